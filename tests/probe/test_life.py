"""The probe samples over a window, and then is gone."""

import contextlib
import dataclasses

import psutil
import pytest

from gpu_probe import run, window, wire
from tests.probe.node import source
from tests.sim import kubelet, nvml


def report(utilization, holder="a", processes=(), final=False):
    reading = wire.Reading("GPU-A", utilization, memory_used_bytes=utilization, processes=list(processes))
    return wire.Report("1", wire.Sample(0, 1, [reading], [wire.Holding("ml", holder, "main")]), final=final)


def test_bursts_between_two_samples_are_seen(node):
    node.install(nvml.Card(utilization=100, burst=(1, 0.4)))
    first, last = node.follow("--duration=2", "--interval=2")
    [reading] = last.sample.readings
    assert (first.final, last.final) == (False, True)
    assert 15 < reading.utilization_percent < 65
    assert reading.peak_utilization_percent == 100


def test_a_long_window_is_folded_unless_it_is_streamed(node):
    node.install(nvml.Card())
    flags = ("--duration=1", "--interval=0.005")
    folded, streamed = list(node.follow(*flags)), list(node.follow(*flags, "--stream"))
    assert len(folded) <= run.MAX_REPORTS + 2
    assert any(each.skipped for each in folded)
    assert not any(each.skipped for each in streamed)
    assert [each.final for each in streamed] == [False] * (len(streamed) - 1) + [True]


def test_a_stream_shows_a_change_of_holder_and_of_load(node):
    card = nvml.Card()
    node.install(card)
    with (
        kubelet.serve(node.kubelet_root, [kubelet.pod("ml/a", card.uuid)]) as server,
        contextlib.closing(node.follow("--duration=30", "--interval=0.1", "--stream")) as reports,
    ):
        assert next(reports).sample.holdings[0].pod == "a"
        server.pods = [kubelet.pod("ml/b", card.uuid)]
        node.install(dataclasses.replace(card, utilization=80))
        assert ("b", 80) in ((r.sample.holdings[0].pod, r.sample.readings[0].utilization_percent) for r in reports)


def test_a_driver_that_crashed_is_started_again(node):
    node.install(nvml.Card(faults={"nvmlDeviceGetPowerUsage": "crash"}))
    with contextlib.closing(node.follow("--duration=30", "--interval=0.1", "--stream")) as reports:
        assert source(next(reports), "nvml").status == "failed"
        node.install(nvml.Card())
        assert "ok" in (source(each, "nvml").status for each in reports)


def test_folding_keeps_means_peaks_and_processes_that_came_and_went():
    brief = wire.Process(7, 500, 90, name="brief")
    reports = [report(0), report(0), report(90, processes=[brief]), report(0), report(0, final=True)]
    _, last = window.thin(reports, every=10)
    [folded] = last.skipped.readings
    assert last.skipped.span_seconds == 3
    assert (folded.utilization_percent, folded.peak_utilization_percent, folded.memory_used_bytes) == (30, 90, 90)
    assert folded.processes == [dataclasses.replace(brief, utilization_percent=30)]


def test_a_folded_sample_never_mixes_two_holders():
    reports = [report(10) for _ in range(3)] + [report(90, "b", final=n == 2) for n in range(3)]
    folded = [each.skipped for each in window.thin(reports, every=10) if each.skipped]
    assert [(each.holdings[0].pod, each.readings[0].utilization_percent) for each in folded] == [("a", 10), ("b", 90)]


@pytest.mark.parametrize(("ending", "status"), [("by itself", 0), ("terminate", 143), ("kill", -9)])
def test_no_child_outlives_the_probe_even_with_a_hung_driver(node, ending, status):
    node.install(nvml.Card(), faults={"nvmlInit": "hang"})
    with node.start("--timeout=0.7", f"--duration={1 if ending == 'by itself' else 60}") as probe:
        probe.stdout.readline()
        children = psutil.Process(probe.pid).children(recursive=True)
        try:
            if ending != "by itself":
                getattr(probe, ending)()
            probe.communicate(timeout=20)  # the log ends only when every child has let go of it
        except BaseException:
            for child in children:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            raise
    assert children
    assert probe.returncode == status
