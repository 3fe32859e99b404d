"""Links, settings and wear, through the real binding; and what their failure may cost."""

import dataclasses
from pathlib import Path

import pytest

from gpu_probe import host, wire
from kubectl_gpu_top.core.attribution import node_status
from tests.core import build
from tests.probe.node import reading, source
from tests.sim import nvml, sysfs

WINDOW = ("--duration=0.3", "--interval=0.15")


def cards(model, *changes):
    return [
        dataclasses.replace(c, **fields) for c, fields in zip(nvml.cards(len(changes), model), changes, strict=True)
    ]


def test_links_are_up_asleep_down_absent_or_unknown(node):
    refusing = {"faults": {"nvmlDeviceGetNvLinkState": 999}}
    direct = {"nvlinks": (1, 0), "nvlink_version": 3, "nvlink_far_end": 0}
    node.install(*cards("H100", {"nvlinks": (1, 2, 0, 3, 1)}, direct, {"nvlinks": None}, refusing, {"mig_mode": True}))
    expected = [wire.NvLinks(2, 1, [2, 3], True), wire.NvLinks(1, 0, [1], False), wire.NvLinks(0), None, None]
    assert [each.nvlinks for each in node.probe().devices] == expected


def test_errors_and_traffic_grow_on_each_generation_and_on_any_link(node):
    def noisy(version, counter):
        growth = {counter: 1000, "nvlink_kib": 1000, "pcie_replays": 1000}
        return {"nvlink_version": version, "nvlink_noisy": 7, "nvlink_recoveries": 4, "growth": growth}

    node.install(
        *cards("H100", noisy(3, "nvlink_replays"), noisy(4, "nvlink_crc_errors"), noisy(5, "nvlink_symbol_errors"))
    )
    first, *_, last = node.follow(*WINDOW)
    assert {each.nvlink_counters.errors["recovery"].growth for each in first.devices} == {None}
    for device, kind in zip(last.devices, ("replay", "crc", "symbol"), strict=True):
        counted = device.nvlink_counters
        assert ([name for name, each in counted.errors.items() if each.growth], counted.growing) == ([kind], [7])
        assert (counted.errors["recovery"].total, counted.errors["recovery"].growth) == (4, 0)
        assert counted.sent_bytes.growth >= 1024
        assert device.pcie.replays.growth > 0


def test_the_fabric_is_read_with_each_version_of_its_struct(node):
    sick = {"fabric_summary": 3, "fabric_mask": 0b0101_10_10_10_01, "fabric_cluster": "ab" * 16, "fabric_clique": 2}
    versions = [sick | {"fabric_version": each} for each in (3, 2, 1)]
    node.install(*cards("B200", {}, *versions, {"fabric_state": 2, "fabric_status": 999}, {"fabric_state": None}))
    domain, troubles = ("abababab-abab-abab-abab-abababababab", 2), ["degraded_bandwidth", "too_few_links"]
    assert [each.fabric for each in node.probe().devices] == [
        wire.Fabric("completed", 0, "healthy"),
        wire.Fabric("completed", 0, "limited", troubles, *domain),
        wire.Fabric("completed", 0, None, troubles, *domain),
        wire.Fabric("completed", 0, None, [], *domain),
        wire.Fabric("in_progress"),
        wire.Fabric("unsupported"),
    ]


def test_settings_and_wear_tell_what_a_card_lacks_from_what_was_refused(node):
    worn = {"sram_errors": (5, 1, True), "spare_rows": (9, 4, 3, 2, 1), "repair_pending": (False, True)}
    worn |= {"unrepairable": True, "remapped_rows": (2, 8, False, False), "inforom_corrupt": True}
    worn |= {"ecc_mode": False, "ecc_mode_pending": True, "power_limit_w": 300, "pcie_width": 4, "pcie_generation": 1}
    refusing = {"faults": {"nvmlDeviceGetSramEccErrorStatus": 4, "nvmlDeviceGetApplicationsClock": 26}}
    node.install(*cards("H100", worn, refusing), *nvml.cards(1, "T4"))
    first, second, plain = node.probe().devices
    assert (first.wear, first.inforom.state) == (wire.Wear(2, 8, [9, 4, 3, 2, 1], 5, 1, True, True, True), "corrupt")
    assert dataclasses.astuple(first.settings)[:5] == (False, True, True, None, 700)
    assert first.pcie == wire.DriverPcie(4, 16, 1, 5, replays=wire.Counter(0))
    assert (second.wear.incomplete, second.settings.incomplete, plain.wear) == (True, False, wire.Wear())


def test_a_quick_run_makes_none_of_the_slow_calls(node):
    slow = dict.fromkeys(("nvmlDeviceValidateInforom", "nvmlDeviceGetNvLinkErrorCounter"), "crash")
    node.install(nvml.Card(faults=slow))
    report = node.probe("--quick")
    [device] = report.devices
    assert (source(report, wire.NVML_DETAILS).status, device.nvlinks.up) == ("ok", 18)
    assert (device.inforom, device.nvlink_counters) == (None, None)


@pytest.mark.parametrize(("fault", "status"), [("hang", "timeout"), ("crash", "failed")])
def test_a_hang_or_a_crash_costs_no_basic_reading_and_no_status(node, fault, status):
    planted = cards("A100", {"utilization": 40, "faults": {"nvmlDeviceGetSramEccErrorStatus": fault}}, {})
    node.install(*planted)
    for report in node.follow(*WINDOW):
        assert (source(report, "nvml").status, source(report, wire.NVML_DETAILS).status) == ("ok", status)
        assert [each.name for each in node_status.faulty_sources(report, build.node(), local=True)] == []
        assert reading(report, planted[0]).utilization_percent == 40
        stuck, other = report.devices
        assert (stuck.error, stuck.health.ecc_uncorrected, stuck.wear) == (None, 0, None)
        if fault == "hang":
            assert (stuck.nvlinks.up, other.wear.sram_exceeded) == (12, False)


def test_fabric_manager_is_looked_for_where_switches_are_on_the_bus(node, spawn):
    node.install(nvml.Card())
    switches = (
        sysfs.pci_function(8 + n, "10de:22a3", driver, "068000")
        for n, driver in enumerate(("nvidia-nvswitch", "vfio-pci"))
    )
    node.set_sysfs(*sysfs.merge(sysfs.nvidia_cards(1), *switches))
    node.write("proc/uptime", "1234.56 9000.00\n")
    if any(host.read_text(each) == "nv-fabricmanage" for each in Path("/proc").glob("[0-9]*/comm")):
        pytest.skip("needs a machine that doesn't run Fabric Manager itself")
    spawn("kthreadd")
    assert node.probe().switches == wire.Switches(1, False, 1234)
    spawn("nv-fabricmanager")
    assert node.probe().switches.manager_runs


def test_a_disconnected_global_fabric_manager_is_named(node):
    node.install(*cards("B200", {"fabric_mask": 2 << 14}, {"fabric_mask": 1 << 14}))
    assert [each.fabric.troubles for each in node.probe().devices] == [["global_manager_disconnected"], []]


def test_only_a_vgpu_is_asked_for_its_licence(node):
    guests = [{"virtualization": 2, "licensed": licensed} for licensed in (True, False, None)]
    node.install(*cards("H100", *guests, {"virtualization": 1, "licensed": False}))
    assert [each.health.vgpu_license for each in node.probe().devices] == ["licensed", "unlicensed", None, "not_needed"]
