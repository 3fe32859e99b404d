"""What tells a working card from one that polls, and what a failure to read it may cost."""

import contextlib
import dataclasses

import pytest

from gpu_probe import options, window, wire
from gpu_probe.gpus.amd import collector as amd
from kubectl_gpu_top.core.attribution import node_status
from tests.core import build
from tests.probe.node import reading, source
from tests.probe.test_details import WINDOW, cards
from tests.probe.test_drm import sampler
from tests.sim import nvml, sysfs

BUSY = {"memory_utilization": 40, "clocks": (1200, 2619), "clock_reasons": 32, "pcie_kib_per_s": 2048}


def test_effort_is_read_on_each_generation_and_is_never_a_false_zero(node):
    flowing = BUSY | {"growth": {"nvlink_kib": 1000}}
    no_pcie_call = {"faults": {"nvmlDeviceGetPcieThroughput": 3}}
    planted = cards(
        "H100",
        flowing | no_pcie_call,
        flowing | {"gpm": False, "nvlink_version": 3, "faults": {"nvmlDeviceGetSamples": 3}},
        flowing | {"nvlink_version": 5},
        {},
        {"nvlinks": None, "pcie_kib_per_s": None, "clocks": None, "utilization": None},
        {"nvlinks": (0, 0)},
        {"mig_mode": True},
        {"nvlink_kib": 10**6, "growth": {"nvlink_kib": -1000}},
    )
    node.install(*planted)
    first, last = node.follow("--duration=0.5", "--interval=0.5", "--quick")
    assert {each.effort.nvlink_bytes_per_second for each in first.sample.readings} == {None}
    *working, quiet, bare, down, sliced, reset = (reading(last, each).effort for each in planted)
    for each in working:
        assert each == wire.Effort(40, 1200, ["sw_thermal"], pytest.approx(2_048_000, rel=0.7), 4 << 20)
    assert (quiet, bare) == (wire.Effort(0, 345, [], 0, 0), wire.Effort(clock_reasons=[]))
    assert [each.nvlink_bytes_per_second for each in (down, sliced, reset)] == [None] * 3


def test_memory_utilisation_is_the_mean_since_the_sample_before(node):
    node.install(nvml.Card(memory_utilization=90, burst=(0.5, 0.25)))
    _, last = node.follow("--duration=0.6", "--interval=0.6")
    assert 0 < last.sample.readings[0].effort.memory_percent < 90


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", False),
        ("--duration=9 --quick", True),
        ("--duration=9 --stream", True),
        ("--duration=9 --stream --quick", False),
        ("--duration=9 --stream --quick --ranks", True),
    ],
)
def test_only_a_window_that_shows_it_pays_for_it(flags, expected):
    assert options.parse(flags.split()).follows_work == expected


def test_a_quick_stream_has_neither_effort_nor_progress(node, spawn):
    node.install(nvml.Card(processes=[nvml.Process(spawn("train"))]))
    with contextlib.closing(node.follow(*WINDOW, "--stream", "--quick")) as reports:
        [card] = next(reports).sample.readings
    assert (card.effort, card.processes[0].progress) == (None, None)


@pytest.mark.parametrize(("fault", "status"), [("hang", "timeout"), ("crash", "failed")])
def test_a_hang_or_a_crash_costs_nothing_else(node, fault, status):
    planted = cards("A100", BUSY | {"utilization": 40, "faults": {"nvmlDeviceGetPcieThroughput": fault}}, BUSY)
    node.install(*planted)
    for report in node.follow(*WINDOW):
        statuses = [source(report, name).status for name in ("nvml", wire.NVML_DETAILS, wire.NVML_EFFORT)]
        assert statuses == ["ok", "ok", status]
        assert node_status.faulty_sources(report, build.node(), local=True) == []
        stuck, other = (reading(report, each) for each in planted)
        assert (stuck.utilization_percent, report.devices[0].nvlinks.up) == (40, 12)
        if fault == "hang":
            assert (stuck.effort.memory_percent, stuck.effort.pcie_bytes_per_second) == (40, None)
            assert other.effort.pcie_bytes_per_second == 4 << 20


def test_an_amd_card_gives_what_its_sysfs_has(node):
    node.set_sysfs(*sysfs.amd_cards(2))
    node.write(f"sys/{sysfs.directory(0)}/mem_busy_percent", "35\n")
    node.write(f"sys/{sysfs.directory(0)}/hwmon/hwmon0/freq1_input", "2100000000\n")
    assert [each.effort for each in sampler(amd, node, duration=1)()] == [wire.Effort(35, 2100), wire.Effort()]
    assert [each.effort for each in sampler(amd, node)()] == [None, None]


def folded(efforts=(), progresses=()):
    readings = [wire.Reading("GPU-A", effort=each) for each in efforts]
    readings += [wire.Reading("GPU-A", processes=[wire.Process(7, progress=each)]) for each in progresses]
    [card] = window.fold([wire.Sample(0, 1, [each]) for each in readings]).readings
    return card.processes[0].progress if progresses else card.effort


def test_folding_keeps_any_sign_of_work_and_invents_no_stillness():
    still = wire.Effort(0, 900, ["sw_thermal", "sw_power_cap"], 0, 0)
    assert folded([still, wire.Effort(30, 1900, ["sw_thermal"], 5, 6), still]) == wire.Effort(
        30, 1900, ["sw_thermal"], 5, 6
    )
    assert (folded([still, still]), folded([None, None])) == (still, None)
    assert folded([None, dataclasses.replace(still, memory_percent=9)]) == wire.Effort(9, 900, still.clock_reasons)
    stuck, working = wire.Progress("blocked", 0, 0, 0, 0), wire.Progress("running", 1, 2, 3, 4)
    assert folded(progresses=[stuck, working, stuck]) == working
    assert folded(progresses=[stuck, stuck]) == stuck
    assert folded(progresses=[None, stuck]) == wire.Progress()


@pytest.mark.parametrize(
    ("states", "expected"),
    [("stopped stopped", "stopped"), ("sleeping stopped", "sleeping"), ("running dead", "dead")],
)
def test_a_folded_process_is_stopped_only_if_it_always_was(states, expected):
    assert folded(progresses=[wire.Progress(each) for each in states.split()]).state == expected
