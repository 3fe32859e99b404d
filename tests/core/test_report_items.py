"""Which items a report has, in what order, and what it says that it could not see."""

import msgspec
import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers import names, prices
from kubectl_gpu_top.core.facts import selectors
from kubectl_gpu_top.core.facts.backlog import Backlog
from tests.core import build, served, training
from tests.core import test_server_verdicts as servers
from tests.core.build import GPU, A, B
from tests.core.reported import listed, report, unseen
from tests.core.training import IDLE, SPIN, WORK, one_odd

STOPPED = IDLE.but(state="stopped")


def node_with(*loads, health=None, others=(), seconds=5, **fields):
    """Two cards. For each load, a replica of ml/web holds the next one. `health` is the first card's."""
    cards = [build.card(A, 0, health=health or wire.Health()), build.card(B, 1, health=wire.Health())]
    keys = [f"ml/web-{number}" for number in range(len(loads))]
    marks = {"ownerReferences": build.owned_by("StatefulSet", "web"), "labels": {"app": "web"}}
    pods = [build.pod(key, {GPU: "1"}, **marks) for key in keys]
    readings = [
        build.reading(card.id, build.process(key, busy=busy, pid=100 + card.index), busy=busy)
        for card, key, busy in zip(cards, keys, loads, strict=False)
    ]
    holdings = [build.holding(key, card.id) for key, card in zip(keys, cards, strict=False)]
    reports = [build.report(cards, readings, holdings, [A, B]) for _ in range(3)]
    return build.facts(build.window(*reports, seconds=seconds), [*pods, *others], **{"backlog": Backlog()} | fields)


def waiting_pod():
    return build.pod("dev/next", {GPU: "1"}, node=None, phase="Pending")


def test_a_cluster_that_works_has_no_item():
    assert listed(node_with(90, 90)) == []


def test_a_workload_that_wastes_two_cards_is_one_item():
    assert listed(node_with(0, 0)) == [("waste", "web", 2)]


def test_a_workload_is_charged_only_for_the_cards_that_it_wastes():
    [item] = report(node_with(90, 0)).items
    assert (item.hourly_cost, item.summary) == (1, "It did no work on 1 of its 2 GPUs in 10s.")


def test_a_stalled_job_is_one_item_whose_spinning_cards_are_wasted():
    result = report(training.job(one_odd(STOPPED)))
    [item] = result.items
    assert (item.category, item.severity, item.node, item.hourly_cost) == ("stalled", "critical", "node-1", 8)
    assert item.basis.nodes == ["node-0", "node-1"]
    assert (result.totals.wasted, result.totals.working) == (8, 0)


def test_a_faulty_card_under_a_stalled_job_is_charged_to_the_job_alone():
    facts = training.job(one_odd(STOPPED))
    facts.probes["node-1"].report.devices[1].health = wire.Health(ecc_uncorrected=2)
    assert listed(facts) == [("stalled", "train", 8), ("fault", "node-1/1", 0)]


def test_an_unheld_faulty_card_is_charged_to_its_fault_alone():
    assert listed(node_with(health=wire.Health(ecc_uncorrected=2))) == [
        ("fault", "node-1/0", 1),
        ("unheld", "node-1", 1),
    ]


def test_a_fault_and_its_effect_are_one_item():
    [item] = report(node_with(90, 90, health=wire.Health(ecc_uncorrected=2, remap_pending=True))).items
    assert [finding.code for finding in item.basis.incident.members] == ["ecc", "row-remap"]


def test_a_finding_that_is_only_info_is_no_item():
    assert listed(node_with(90, 90, health=wire.Health(ecc_corrected=5000))) == []


def test_a_critical_fault_comes_before_dearer_waste():
    facts = node_with(0, 0, health=wire.Health(ecc_uncorrected=2))
    first, second = report(facts).items
    assert (first.category, second.category) == ("fault", "waste")
    assert first.hourly_cost <= second.hourly_cost


@pytest.mark.parametrize(
    ("doings", "severity"),
    [
        ([WORK.but(busy=22, watts=200)] * 8, "info"),
        (one_odd(WORK.but(clock=900, reasons=("hw_thermal",)), WORK), "warning"),
    ],
)
def test_a_starved_job_and_one_with_a_straggler_are_slow(doings, severity):
    slow = [item for item in report(training.job(doings)).items if item.category == "slow"]
    assert [(item.name, item.severity, item.hourly_cost) for item in slow] == [("train", severity, 8)]


def test_a_stuck_server_is_stalled():
    assert listed(served.facts("stuck", 100)) == [("stalled", "chat", 1)]


def test_a_light_server_is_charged_for_the_replicas_that_it_can_spare():
    items = report(servers.facts(servers.replicas(*[servers.LIGHT] * 6))).items
    [item] = (item for item in items if item.category == "underused")
    assert item.hourly_cost == 6 - item.basis.server.replicas_needed == 4


def test_a_workload_that_would_fit_a_slice_is_charged_for_the_saving_after_a_long_window():
    assert listed(node_with(8, 8)) == []
    assert listed(node_with(8, 8, seconds=150)) == [("underused", "web", pytest.approx(2 * 6 / 7, abs=0.001))]


def test_work_that_waits_for_wasted_cards_is_named_in_both_items():
    wasted, waits = report(node_with(0, 0, others=[waiting_pod()])).items
    assert "while dev/next waits" in wasted.summary
    assert "wasted by ml/web" in waits.summary


def test_work_that_waits_for_working_cards_blames_no_waste():
    [item] = report(node_with(90, 90, others=[waiting_pod()])).items
    assert (item.category, item.hourly_cost) == ("waiting", 0)
    assert "wasted" not in item.summary


def test_a_node_that_only_cpu_pods_keep_up_names_them():
    [item] = report(node_with(others=[build.pod("web/nginx")])).items
    assert (item.category, item.severity, item.hourly_cost) == ("unheld", "warning", 2)
    assert "web/nginx" in item.summary


@pytest.mark.parametrize(
    ("chosen", "categories"),
    [
        ({}, ["waste", "unheld", "waiting"]),
        ({"namespace": "ml"}, ["waste"]),
        ({"namespace": "dev"}, ["waiting"]),
        ({"selector": selectors.Selector("app=web")}, ["waste"]),
        ({"node": ("node-1",)}, ["waste", "unheld"]),
    ],
)
def test_a_selection_chooses_items(chosen, categories):
    too_large = build.pod("dev/next", {GPU: "4"}, node=None, phase="Pending")
    assert sorted(item.category for item in report(node_with(0, others=[too_large]), **chosen).items) == sorted(
        categories
    )


def test_naming_another_pod_leaves_out_a_stalled_job():
    facts = training.job(one_odd(STOPPED))
    assert listed(facts, pods=(names.Name("other", "other"),)) == []
    assert listed(facts, pods=(names.Name("train-0", "train-0"),)) == [("stalled", "train", 8)]


def test_cards_without_a_price_are_counted_and_have_no_cost():
    result = report(node_with(0), prices.Table((prices.Price("T4", 1.0, "a test"),)))
    assert [item.hourly_cost for item in result.items] == [None, None]
    assert (result.totals.total, result.totals.unpriced_gpus) == (0, 2)


def test_what_an_item_was_made_from_stays_out_of_its_json():
    [item] = report(node_with(0, 0)).items
    assert len(item.basis.wasted) == 2
    assert "basis" not in msgspec.to_builtins(item)


def test_nothing_is_unseen_in_a_cluster_that_was_read_in_full():
    assert unseen(node_with(90, 90)) == {}


def test_each_blind_spot_is_named():
    one_reading = node_with(0, 0)
    one_reading.probes["node-1"].earlier = []
    assert listed(one_reading) == []
    assert "window" in unseen(one_reading)
    assert "backlog" in unseen(node_with(90, 90, backlog=None))
    assert "waiting" in unseen(node_with(90, 90, node_scope="--node node-1"))
    assert "node-1" in unseen(build.facts())["nodes"]
    assert "ml/web" in unseen(node_with(None, 90))["use"]
    assert "ml/chat" in unseen(served.facts("unread", 100))["servers"]


def test_a_job_that_was_not_watched_for_long_enough_is_unseen_and_not_stalled():
    facts = training.job([SPIN] * 8)
    facts.second_look = {}
    assert listed(facts) == []
    assert "ml/train" in unseen(facts)["jobs"]
