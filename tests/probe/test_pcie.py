"""From a node's sysfs to the audit's verdict on its PCIe links."""

import functools
import os

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers.checks import expectations
from kubectl_gpu_top.core.attribution import node_status
from tests.core import build, racks
from tests.probe.node import source
from tests.probe.sysfs_racks import cards, files, rack, read, verdict
from tests.sim import sysfs

EVERY_OTHER_CARD = "7 cards on this node and 24 cards on similar nodes"


@pytest.fixture(scope="module")
def healthy():
    return read(cards(), cards())


def switched(acs=False, n=2):
    tree = sysfs.merge(cards(n), sysfs.rdma_adapters(n))
    return functools.reduce(lambda tree, card: sysfs.behind_switch(tree, card, acs), range(n), tree)


@pytest.mark.parametrize(("nodes", "others"), [(4, EVERY_OTHER_CARD), (1, "7 cards on this node")])
def test_a_narrow_link_is_found_by_its_siblings_and_peers(healthy, nodes, others):
    facts = rack(healthy, read(cards(changes={2: {"width": 4}})), nodes)
    assert verdict(facts, "pcie") == ("failed", [("warning", "2", f"x4; {others} have x16")])


def test_a_node_whose_cards_are_all_narrow_is_found_by_its_peers(healthy):
    result, found = verdict(rack(healthy, read(cards(width=8))), "pcie")
    assert (result, [evidence for *_, evidence in found]) == ("failed", ["x8; 24 cards on similar nodes have x16"] * 8)


@pytest.mark.parametrize(
    "tree",
    [cards(width=8), cards(changes={3: {"width": 8}}), cards(changes={3: {"generation": 1}}), cards(generation=4)],
    ids=["cloud", "one slot on every node", "idle", "all a generation below"],
)
def test_links_that_are_so_by_design_pass(tree):
    assert verdict(rack(read(tree)), "pcie") == ("passed", [])


@pytest.mark.parametrize("link", [{"width": 8}, {"width": 0}, {"width": 255}])
def test_a_link_with_no_reading_or_nothing_to_compare_is_unchecked(link):
    assert verdict(rack(read(cards(2, {1: link})), nodes=1, cards=2), "pcie") == ("unchecked", [])


@pytest.mark.parametrize(
    ("link", "evidence"),
    [
        ({"generation": 1}, f"generation 1 under load; {EVERY_OTHER_CARD} have 5"),
        (
            {"generation": 3, "best": (16, 3)},
            f"generation 3 at most; {EVERY_OTHER_CARD} have 5",
        ),
    ],
)
def test_a_slow_link_is_found_under_load_or_by_its_maximum(healthy, link, evidence):
    assert verdict(rack(healthy, read(cards(changes={0: link}))), "pcie") == ("failed", [("warning", "0", evidence)])


def test_a_narrow_bridge_bounds_its_card_and_an_emulated_one_does_not():
    def below(**link):
        tree = sysfs.merge(switched(), sysfs.pcie_link(sysfs.switch_directory(1), **link))
        return verdict(rack(read(switched()), read(tree), cards=2), "pcie")[1]

    evidence = "x4 at the bridge 0000:26:00.0 above it; 1 card on this node and 6 cards on similar nodes have x16"
    assert below(width=4) == [("warning", "1", evidence)]
    assert below(width=1, generation=1, best=(1, 1)) == []


def test_the_drivers_figures_serve_where_the_bus_has_none():
    facts = racks.rack(1)
    for card in racks.report(facts).devices:
        card.pcie = wire.DriverPcie(4 if card.index == 5 else 16, 16, 5, 5, 5, wire.Counter(150, 0, 60))
    assert verdict(facts, "pcie")[1] == [("warning", "5", "x4; 7 cards on this node have x16")]
    for growth, result in ((31, "passed"), (32, "failed"), (None, "unchecked")):
        racks.report(facts).devices[0].pcie.replays.growth = growth
        assert verdict(facts, "pcie-errors")[0] == result


def test_acs_between_a_card_and_its_adapter_is_a_warning_only_if_peers_differ():
    on, off = read(switched(acs=True)), read(switched())
    guest = read(sysfs.merge(switched(acs=True), files("class/dmi/id", sys_vendor="QEMU")))
    apart = read(sysfs.merge(sysfs.behind_switch(cards(2), 0, acs=True), sysfs.rdma_adapter(1)))
    severities = [[each[0] for each in verdict(rack(*trees, cards=2), "pcie")[1]] for trees in ((off, on), (on,))]
    assert severities == [["warning"], ["info"]]
    assert [verdict(rack(off, odd, cards=2), "pcie")[1] for odd in (guest, apart)] == [[], []]


@pytest.mark.parametrize(
    ("before", "after", "result", "severities"),
    [
        ({"correctable": 9000}, {"correctable": 9001}, "passed", []),
        ({"correctable": 9000}, {"correctable": 9900}, "failed", ["warning"]),
        ({"fatal": 3}, {"fatal": 3}, "passed", ["info"]),
        ({"fatal": 3}, {"fatal": 4}, "failed", ["warning"]),
        ({"correctable": 9000}, {"correctable": 0}, "unchecked", []),
    ],
)
def test_aer_errors_are_judged_by_their_growth(healthy, before, after, result, severities):
    outcome, found = verdict(
        rack(healthy, read(*(cards(changes={1: each}) for each in (before, after)))), "pcie-errors"
    )
    assert (outcome, [each[0] for each in found]) == (result, severities)


def test_errors_need_a_window_and_the_quick_mode_reads_none():
    once, quick = read(cards()), read(cards(), cards(), slow_readings=False)
    assert [verdict(rack(each), "pcie-errors") for each in (once, quick)] == [("unchecked", [])] * 2
    assert verdict(rack(quick), "pcie") == ("passed", [])


@pytest.mark.parametrize(("width", "result"), [(16, "passed"), (8, "failed"), (0, "unchecked")])
def test_an_expected_width_holds_for_every_card(width, result):
    facts, wanted = rack(read(cards(changes={7: {"width": width}}))), expectations.parse("pcie-width=16")
    assert verdict(facts, "expectation pcie-width=16", expected=[wanted])[0] == result


def test_a_sleeping_card_is_not_read_and_a_hung_source_costs_only_itself(node):
    node.set_sysfs(*sysfs.merge(cards(2), files(f"{sysfs.directory(1)}/power", runtime_status="suspended")))
    node.set_sysfs(*sysfs.rdma_adapters(1))
    for name in (f"{sysfs.directory(1)}/current_link_width", "class/infiniband/mlx5_0/ports/1/counters/link_downed"):
        (node.root / "sys" / name).unlink()
        os.mkfifo(node.root / "sys" / name)  # whoever opens it waits for ever
    report = node.probe("--timeout=1.5")
    assert [[link.width for link in each.links] for each in report.pcie if not each.is_adapter] == [[16], []]
    assert (source(report, "rdma").status, report.rdma.ports[0].state) == ("timeout", "ACTIVE")
    assert "rdma" not in [each.name for each in node_status.faulty_sources(report, build.node())]
