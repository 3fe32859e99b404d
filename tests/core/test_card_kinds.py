"""Cards that a rule must know by their kind: B300s on a board, a display card, and vGPUs."""

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers.checks import expectations
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster
from tests.core import build, racks


def codes(facts, **options):
    return sorted({code for code, *_ in racks.serious(racks.audited(facts, **options))})


@pytest.mark.parametrize(
    ("links", "fabric", "expected"),
    [
        (wire.NvLinks(0, down=list(range(18))), wire.Fabric("in_progress"), ["fabric", "nvlink"]),
        (wire.NvLinks(18), wire.Fabric("completed", 0, "healthy"), []),
    ],
)
def test_a_b300_is_known_to_need_its_fabric(links, fabric, expected):
    facts = racks.rack(1)
    for card in racks.report(facts).devices:
        card.model, card.nvlinks, card.fabric = "NVIDIA B300 SXM6 AC", links, fabric
    assert codes(facts) == expected


@pytest.mark.parametrize(
    ("model", "expected", "count"),
    [("NVIDIA DGX Display", [], 4), ("NVIDIA H100 80GB HBM3", ["count-mismatch", "expectation"], 5)],
)
def test_a_card_that_no_plugin_offers_is_missed_unless_it_is_for_display(model, expected, count):
    facts = racks.rack(1, cards=4)
    report = racks.report(facts)
    report.devices.append(build.card(build.B, 4, model, pci_address="0000:c1:00.0"))
    report.pci.append(wire.PciDevice("0000:c1:00.0", "nvidia", "1fb0", "nvidia"))
    assert codes(facts, expected=[expectations.parse("gpus=4")]) == expected
    assert join.view(cluster.Cluster(facts)).by_node["node-0"].card_count == count


@pytest.mark.parametrize(
    ("state", "uptime_seconds", "expected"),
    [("unlicensed", 9000, ["vgpu-license"]), ("unlicensed", 200, []), ("licensed", 9000, [])],
)
def test_an_unlicensed_vgpu_is_faulty_once_it_has_had_time_to_get_a_licence(state, uptime_seconds, expected):
    facts = racks.rack(1, cards=1)
    racks.report(facts).devices[0].health = wire.Health(vgpu_license=state)
    racks.report(facts).switches = wire.Switches(0, uptime_seconds=uptime_seconds)
    assert codes(facts) == expected


def test_a_licence_that_was_not_read_is_unchecked():
    assert racks.results(racks.audited(racks.rack(1)), "vgpu-license") == ["unchecked"]


def test_a_disconnected_global_fabric_manager_is_a_warning():
    facts = racks.rack(1, cards=1)
    racks.report(facts).devices[0].fabric = wire.Fabric("completed", 0, troubles=["global_manager_disconnected"])
    assert racks.serious(racks.audited(facts)) == [("fabric", "warning", "node-0", "0")]
