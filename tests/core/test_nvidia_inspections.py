"""NVLink, the fabric, settings, wear and the driver's age: each fault is found, and each look-alike is left alone."""

import copy
import dataclasses
from datetime import datetime, timezone

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers.checks import expectations
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.core import racks

CHECKS = ("nvlink", "nvlink-errors", "fabric", "fabric-manager", "gpu-config", "gpu-config-inforom", "wear")
DOMAIN = "00000001-0000-0000-0000-000000000001"
QUIET = wire.Counter(0, 0, 60)
HEALTHY = {
    "power_limit_watts": 700,
    "health": wire.Health(remap_failed=False),
    "nvlinks": wire.NvLinks(18, to_switch=True),
    "nvlink_counters": wire.NvLinkCounters({"crc": QUIET, "recovery": QUIET}, sent_bytes=QUIET),
    "fabric": wire.Fabric("completed", 0, "healthy"),
    "settings": wire.Settings(True, True, True, 700, 700, *[[1980, 2619]] * 4, True, True, "692-A", False),
    "inforom": wire.Inforom("valid", "G520.5"),
    "wear": wire.Wear(0, 0, [2560, 0, 0, 0, 0], 0, 0, False, False, False),
}
ALL_DOWN = wire.NvLinks(0, down=list(range(18)))
ONE_DOWN = wire.NvLinks(17, down=[5], to_switch=True)


def rack(nodes=4, cards=8, labels=None, switches=4, **fields):
    facts = racks.rack(nodes, cards, labels)
    for node in range(nodes):
        racks.report(facts, node).switches = wire.Switches(switches, switches > 0 or None, 86400)
        plant(facts, node, range(cards), **HEALTHY | fields)
    return facts


def plant(facts, node=0, cards=(0,), **fields):
    """A dict changes only those fields of a record."""
    for card in (racks.report(facts, node).devices[each] for each in cards):
        for name, value in copy.deepcopy(fields).items():
            setattr(card, name, dataclasses.replace(getattr(card, name), **value) if isinstance(value, dict) else value)
    return facts


def verdict(facts, check):
    """Of node-0: the check's result, and the severity of each of its findings."""
    result = racks.audited(facts)
    own = [each for each in result.findings if each.node == "node-0" and (each.check or each.code) == check]
    return racks.results(result, check)[0], *(each.severity for each in own)


def errors(kind, total, growth, seconds=60):
    return {"errors": {kind: wire.Counter(total, growth, seconds)}, "growing": [3] if growth else []}


def test_a_healthy_rack_passes_every_check():
    result = racks.audited(rack())
    assert result.findings == []
    assert {each.result for each in result.checks if each.check in (*CHECKS, "gpu-config-drift")} == {"passed"}


def test_the_order_of_the_cards_changes_no_reason():
    facts = plant(plant(rack(cards=2), partitioned=True), cards=[1], nvlinks=None, nvlink_counters=None)
    in_order = racks.audited(facts).checks
    racks.report(facts, 0).devices.reverse()
    assert racks.audited(facts).checks == in_order


def test_an_older_probe_passes_none():
    assert {each.result for each in racks.audited(racks.rack()).checks if each.check in CHECKS} == {"unchecked"}


@pytest.mark.parametrize(
    ("fields", "check", "expected"),
    [
        ({"nvlinks": ONE_DOWN}, "nvlink", ("failed", "critical")),
        ({"nvlinks": ALL_DOWN}, "nvlink", ("failed", "critical")),
        ({"nvlinks": wire.NvLinks(0)}, "nvlink", ("failed", "critical")),
        ({"nvlinks": wire.NvLinks(0, 18)}, "nvlink", ("passed",)),
        ({"nvlinks": ALL_DOWN, "partitioned": True}, "nvlink", ("unchecked",)),
        ({"nvlinks": None}, "nvlink", ("unchecked",)),
        ({"nvlink_counters": errors("crc", 9, 9)}, "nvlink-errors", ("failed", "warning")),
        ({"nvlink_counters": errors("crc", 6000, 6000)}, "nvlink-errors", ("failed", "critical")),
        ({"nvlink_counters": errors("recovery", 1, 1)}, "nvlink-errors", ("failed", "critical")),
        ({"nvlink_counters": errors("recovery", 500, 0)}, "nvlink-errors", ("passed", "info")),
        ({"nvlink_counters": errors("replay", 500, None, 0)}, "nvlink-errors", ("unchecked", "info")),
        ({"nvlink_counters": errors("replay", 0, None)}, "nvlink-errors", ("unchecked",)),
        ({"nvlink_counters": {"errors": {}}}, "nvlink-errors", ("unchecked",)),
        ({"fabric": wire.Fabric("in_progress")}, "fabric", ("failed", "critical")),
        ({"fabric": {"status": 999}}, "fabric", ("failed", "critical")),
        ({"fabric": {"health": "unhealthy"}}, "fabric", ("failed", "critical")),
        ({"fabric": {"health": None, "troubles": ["route_unhealthy"]}}, "fabric", ("failed", "critical")),
        ({"fabric": {"health": "limited"}}, "fabric", ("failed", "warning")),
        ({"fabric": {"troubles": ["degraded_bandwidth"]}}, "fabric", ("failed", "warning")),
        ({"fabric": wire.Fabric("unsupported")}, "fabric", ("passed",)),
        ({"settings": {"ecc": False, "ecc_pending": False}}, "gpu-config", ("failed", "warning")),
        ({"settings": {"ecc_pending": False}}, "gpu-config", ("failed", "warning")),
        ({"power_limit_watts": 300}, "gpu-config", ("failed", "warning")),
        ({"power_limit_watts": 720}, "gpu-config", ("passed",)),
        ({"settings": {"application_clocks_mhz": [1200, 2619]}}, "gpu-config", ("failed", "warning")),
        ({"settings": {"clocks_mhz": [345, 2619]}}, "gpu-config", ("passed",)),
        ({"settings": {"incomplete": True}}, "gpu-config", ("unchecked",)),
        ({"inforom": {"state": "corrupt"}}, "gpu-config-inforom", ("failed", "warning")),
        ({"inforom": {"state": "absent"}}, "gpu-config-inforom", ("passed",)),
        ({"settings": {"persistence": False}}, "gpu-config-drift", ("passed", "info")),
        ({"inforom": {"version": "G520.6"}}, "gpu-config-drift", ("passed", "info")),
        ({"inforom": {"version": "G520.6"}, "settings": {"part_number": "695-B"}}, "gpu-config-drift", ("passed",)),
        ({"wear": {"sram_exceeded": True}}, "wear", ("failed", "critical")),
        ({"wear": {"unrepairable": True}}, "wear", ("failed", "critical")),
        ({"wear": None, "health": {"remap_failed": True}}, "wear", ("failed", "critical")),
        ({"wear": {"spare_banks": [2559, 0, 0, 0, 1]}}, "wear", ("failed", "warning")),
        ({"wear": {"repair_pending": True}}, "wear", ("failed", "warning")),
        ({"wear": {"rows_uncorrected": 8, "sram_parity": 9, "spare_banks": [2552, 8, 0, 0, 0]}}, "wear", ("passed",)),
        ({"wear": {"incomplete": True}}, "wear", ("unchecked",)),
    ],
)
def test_one_card_in_a_healthy_rack(fields, check, expected):
    assert verdict(plant(rack(3), **fields), check) == expected


def test_a_down_link_names_its_like_and_the_pod_at_risk():
    [finding] = racks.audited(plant(rack(), nvlinks=ONE_DOWN)).findings
    assert finding.evidence == "17 links; 7 cards on this node and 24 cards on similar nodes have 18 (down: 5)"
    assert finding.pods == ["ml/train-0"]


def test_a_dead_switch_shows_against_the_design_without_any_peer():
    facts = rack(1, nvlinks=wire.NvLinks(14, down=[0, 1, 2, 3], to_switch=True))
    assert verdict(facts, "nvlink") == ("failed", *["critical"] * 8)


@pytest.mark.parametrize(
    ("nodes", "cards", "model", "links", "result"),
    [
        (4, 1, "NVIDIA H100 80GB HBM3", ALL_DOWN, "passed"),
        (4, 3, "NVIDIA H100 NVL", ALL_DOWN, "passed"),
        (1, 2, "NVIDIA H100 80GB HBM3", wire.NvLinks(6, down=list(range(12)), to_switch=False), "unchecked"),
        (1, 8, "NVIDIA H100 80GB HBM3", wire.NvLinks(0), "unchecked"),
        (4, 4, "Tesla T4", wire.NvLinks(0), "passed"),
    ],
)
def test_links_that_may_be_off_on_purpose_are_no_fault(nodes, cards, model, links, result):
    assert verdict(rack(nodes, cards, switches=0, model=model, nvlinks=links), "nvlink") == (result,)


def test_a_card_without_a_bridge_is_blamed_only_if_its_peers_have_one_there():
    facts = rack(3, 4, switches=0, model="NVIDIA A100 80GB PCIe", nvlinks=wire.NvLinks(12, to_switch=False))
    assert verdict(plant(facts, 0, (2, 3), nvlinks=ALL_DOWN), "nvlink") == ("failed", "critical", "critical")
    assert verdict(plant(facts, 1, (2, 3), nvlinks=ALL_DOWN), "nvlink") == ("passed",)


def test_a_fabric_that_is_not_up_is_excused_only_by_a_fresh_boot_or_the_lack_of_a_switch():
    waiting = wire.Fabric("not_started")
    facts = rack(1, fabric=waiting)
    assert verdict(facts, "fabric") == ("failed", *["critical"] * 8)
    racks.report(facts).switches.uptime_seconds = 100
    assert verdict(facts, "fabric") == ("unchecked",)
    assert verdict(rack(1, 1, switches=0, fabric=waiting, nvlinks=ALL_DOWN), "fabric") == ("unchecked",)


def test_a_clique_is_compared_with_siblings_only_and_survives_redaction():
    facts = rack(3, 4, fabric=wire.Fabric("completed", 0, cluster_uuid=DOMAIN, clique=2))
    assert verdict(plant(facts, 0, range(4), fabric={"clique": 7}), "fabric") == ("passed",)
    hidden = redaction.redact(plant(facts, fabric={"clique": 8}), pseudonyms.Pseudonyms(b"key"))
    assert [(each.code, each.severity) for each in racks.audited(hidden).findings] == [("fabric", "warning")]
    assert DOMAIN not in repr(hidden)


@pytest.mark.parametrize(
    ("runs", "fields", "expected"),
    [
        (False, {}, ("failed", "critical")),
        (None, {}, ("unchecked",)),
        (False, {"settings": {"in_vm": True}}, ("unchecked",)),
        (False, {"settings": {"in_vm": True}, "nvlinks": ALL_DOWN}, ("failed", "critical")),
    ],
)
def test_switches_need_their_manager(runs, fields, expected):
    facts = plant(rack(1), 0, range(8), **fields)
    racks.report(facts).switches.manager_runs = runs
    assert verdict(facts, "fabric-manager") == expected


@pytest.mark.parametrize(
    ("nodes", "capped", "result", "severity"),
    [(4, 1, "failed", "warning"), (4, 4, "passed", "info"), (4, 2, "unchecked", "info"), (1, 1, "unchecked", "info")],
)
def test_a_cap_on_a_whole_node_is_a_fault_only_against_its_peers(nodes, capped, result, severity):
    facts = rack(nodes)
    for node in range(capped):
        plant(facts, node, range(8), power_limit_watts=300)
    assert verdict(facts, "gpu-config") == (result, *[severity] * 8)


@pytest.mark.parametrize(
    ("nodes", "default", "expected"),
    [(1, True, ("failed", "warning")), (3, True, ("passed", "info")), (1, False, ("passed",))],
)
def test_ecc_that_is_off_everywhere_is_judged_by_the_default(nodes, default, expected):
    assert verdict(rack(nodes, 1, settings=wire.Settings(False, False, default)), "gpu-config") == expected


def test_another_model_in_the_node_is_no_sibling():
    small = {"model": "Tesla T4", "nvlinks": wire.NvLinks(0), "power_limit_watts": 70}
    assert racks.serious(racks.audited(plant(rack(), settings={"power_default_watts": 70}, **small))) == []


def test_a_worn_card_has_all_that_a_ticket_needs():
    facts = plant(rack(1), wear={"sram_exceeded": True, "sram_parity": 5})
    [finding], card = racks.audited(facts).findings, racks.report(facts).devices[0]
    for part in ("over the threshold", "5 parity", f"serial {card.serial}", card.uuid, card.model, "692-A", "570.148"):
        assert part in finding.evidence


@pytest.mark.parametrize(
    ("version", "day", "expected"),
    [
        ("535.54.03", (2026, 6, 30), ("passed",)),
        ("535.54.03", (2026, 7, 1), ("passed", "info")),
        ("610.10", (2030, 1, 1), ("unchecked",)),
    ],
)
def test_a_driver_is_old_by_the_date_of_the_snapshot(version, day, expected):
    facts = rack(1, driver_version=version)
    facts.taken_at = datetime(*day, tzinfo=timezone.utc)
    assert verdict(facts, "old-driver") == expected
    result = racks.audited(facts)
    said = [finding.evidence for finding in result.findings if finding.code == "old-driver"]
    said = said or [check.reason for check in result.checks if check.check == "old-driver"]
    assert "gpu-top's list of 20" in said[0]


def test_expected_links_count_those_asleep_and_are_unknown_under_mig():
    facts = plant(plant(plant(rack(3), 0, nvlinks=wire.NvLinks(2, 16)), 1, nvlinks=ONE_DOWN), 2, partitioned=True)
    result = racks.audited(facts, expected=[expectations.parse("nvlinks=18")])
    assert racks.results(result, "expectation nvlinks=18") == ["passed", "failed", "unchecked"]
