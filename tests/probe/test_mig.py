"""MIG slices, GPM and health."""

import pynvml
import pytest

from gpu_probe import wire
from tests.probe.node import MIB, reading
from tests.sim import nvml

NO_PERMISSION = pynvml.NVML_ERROR_NO_PERMISSION


def slices():
    return [
        nvml.Slice("MIG-a", gi=2, ci=0, profile="1c.3g.71gb", processes=[nvml.Process(4000001, 100)]),
        nvml.Slice("MIG-b", gi=2, ci=1, profile="2c.3g.71gb", processes=[nvml.Process(4000002, 200)]),
        nvml.Slice("MIG-c", gi=9, index=5, utilization=60),
    ]


def pids(report):
    return [None if r.processes is None else [each.pid for each in r.processes] for r in report.sample.readings]


def test_slices_are_found_past_a_gap_and_described(node):
    card = nvml.Card(slices=slices())
    node.install(card)
    parent, *found = node.probe().devices
    assert parent.partitioned
    assert {(each.parent_id, each.driver, each.driver_version) for each in found} == {
        (card.uuid, "nvidia", "570.148.08")
    }
    assert [(d.id, d.index, d.profile, d.gpu_instance, d.compute_instance, d.fraction) for d in found] == [
        ("MIG-a", 0, "1c.3g.71gb", 2, 0, 1 / 7),
        ("MIG-b", 1, "2c.3g.71gb", 2, 1, 2 / 7),
        ("MIG-c", 5, "1g.10gb", 9, 0, 1 / 7),
    ]


def test_a_card_in_mig_mode_without_slices_is_partitioned(node):
    node.install(nvml.Card(mig_mode=True))
    assert [each.partitioned for each in node.probe().devices] == [True]


@pytest.mark.parametrize("faults", [{}, {"nvmlDeviceGetComputeRunningProcesses": NO_PERMISSION}])
def test_a_process_is_on_its_slice_only_even_if_the_slice_will_not_list_it(node, faults):
    card = nvml.Card(slices=slices(), processes=[nvml.Process(4000003)])
    card.slices[1].faults = faults
    node.install(card)
    report = node.probe()
    assert pids(report) == [[4000003], [4000001], [4000002], []]
    assert reading(report, card.slices[1]).memory_used_bytes == 300 * MIB


def test_the_processes_of_a_slice_that_cannot_be_opened_stay_on_the_card(node):
    card = nvml.Card(slices=slices())
    card.slices[0].faults = {"nvmlDeviceGetMigDeviceHandleByIndex": NO_PERMISSION}
    node.install(card)
    assert pids(node.probe()) == [[4000001], [4000002], []]


@pytest.mark.parametrize(("gpm", "expected"), [(True, (60, 48, 30)), (False, (None, None, None))])
def test_a_slices_activity_comes_from_gpm_in_every_sample_or_is_unknown(node, gpm, expected):
    card = nvml.Card(slices=slices(), gpm=gpm)
    node.install(card)
    reports = list(node.follow("--duration=0.4", "--interval=0.2", "--stream"))
    assert len(reports) > 1
    for report in reports:
        busy = reading(report, card.slices[2])
        assert (busy.utilization_percent, busy.sm_percent, busy.tensor_percent) == expected
        assert reading(report, card).utilization_percent is None


@pytest.mark.parametrize(("faults", "expected"), [({}, (40, 25)), ({"nvmlGpmSampleGet": 999}, (None, None))])
def test_a_whole_card_has_sm_and_tensor_activity_where_gpm_works(node, faults, expected):
    node.install(nvml.Card(utilization=50, faults=faults))
    [figures] = node.probe().sample.readings
    assert (figures.utilization_percent, figures.sm_percent, figures.tensor_percent) == (50, *expected)


def test_the_slices_of_a_lost_card_lose_their_readings(node):
    node.install(nvml.Card(slices=slices(), faults={"nvmlDeviceGetPowerUsage": pynvml.NVML_ERROR_GPU_IS_LOST}))
    report = node.probe()
    assert ([each.lost for each in report.devices], report.sample.readings) == ([True] * 4, [])


def test_health_is_reported_by_name_and_is_unknown_where_the_card_is_silent(node):
    sick, silent, future = nvml.cards(3)
    sick.ecc_uncorrected, sick.ecc_corrected, sick.ecc_corrected_lifetime = 2, 7, 99
    sick.remapped_rows, sick.retired_pages_pending = (0, 1, True, False), True
    sick.clock_reasons, sick.recovery_action = 0x48, 4
    silent.ecc_uncorrected = silent.ecc_corrected = silent.remapped_rows = None
    silent.clock_reasons = silent.recovery_action = None
    future.recovery_action = 12
    node.install(sick, silent, future, missing=["nvmlDeviceGetCurrentClocksEventReasons"])
    assert [each.health for each in node.probe().devices] == [
        wire.Health(2, 7, True, False, True, ["hw_slowdown", "hw_thermal"], "drain_and_reset", None, "not_needed"),
        wire.Health(vgpu_license="not_needed"),
        wire.Health(0, 0, False, False, None, [], "unknown_12", None, "not_needed"),
    ]
