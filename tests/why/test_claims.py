"""`why` and `capacity` read a claim's alternatives, and a claim for all devices, by one rule."""

import pytest

from kubectl_gpu_top.core.answers import capacity, demand, selection
from kubectl_gpu_top.core.facts import cluster
from tests.sim import dra
from tests.sim.dra import MIG, card, holding, published, request, waiting
from tests.why import api

THREE_CARDS = [dra.node(), published([card(0), card(1), card(2)])]
TWO_HOLDERS = [*holding("h0", "gpu-0"), *holding("h1", "gpu-1")]


def answers(*items):
    """Returns the one row of `why`, and the largest fit that `capacity` gives."""
    snapshot = api.facts(*items)
    indexed = cluster.Cluster(snapshot)
    [row] = api.why(snapshot)
    [pending] = demand.pending(indexed, capacity.rows(indexed), selection.Selection()).demands
    return row, pending.largest_fit


def test_a_claim_fits_by_its_first_alternative_that_has_room():
    row, fit = answers(*THREE_CARDS, *TWO_HOLDERS, *waiting("a", request(count=2), request()))
    assert (row.reason, row.gpus, fit) == ("other", 1, 1)
    assert row.message.endswith(f"{dra.NODE} would have room")


def test_a_claim_with_no_alternative_that_has_room_gets_a_reason_and_blockers():
    row, fit = answers(*THREE_CARDS, *TWO_HOLDERS, *waiting("a", request(count=3), request(count=2)))
    assert (row.reason, [blocker.pod for blocker in row.blockers], fit) == ("no-free-gpu", ["h0", "h1"], 1)
    assert "no other alternative of its claim fits" in row.message


def test_a_missing_first_alternative_is_not_blamed_when_the_second_is_only_taken():
    row, _ = answers(*THREE_CARDS, *TWO_HOLDERS, *waiting("a", request(MIG), request(count=2)))
    assert (row.reason, row.blockers) == ("other", [])
    assert "another alternative" in row.message


@pytest.mark.parametrize(("holders", "blockers", "fit"), [([], [], 3), (TWO_HOLDERS, ["h0", "h1"], 0)])
def test_a_claim_for_all_devices_waits_for_every_holder(holders, blockers, fit):
    row, largest_fit = answers(*THREE_CARDS, *holders, *waiting("a", request(allocationMode="All")))
    assert ([blocker.pod for blocker in row.blockers], row.gpus, largest_fit) == (blockers, 3, fit)


def test_dra_serves_an_extended_resource_that_a_removed_device_plugin_left_in_the_capacity():
    node = dra.node()
    node["status"].setdefault("capacity", {})[api.GPU] = "3"
    node["status"].setdefault("allocatable", {})[api.GPU] = "0"
    device_class = dra.device_class("acme-class", extendedResourceName=api.GPU)
    row, fit = answers(node, THREE_CARDS[1], device_class, dra.pod("a", limits={api.GPU: "4"}))
    assert "the largest node has only 3 in all" in row.message
    assert fit == 3
