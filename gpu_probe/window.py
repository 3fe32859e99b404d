"""Keeps a long window's output small, without losing what happened between reports."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpu_probe import wire

_AVERAGED = ("utilization_percent", "encoder_percent", "decoder_percent", "sm_percent", "tensor_percent", "power_watts")


def thin(reports: Iterable[wire.Report], every: int) -> Iterator[wire.Report]:
    """Yields the first, the last and every Nth report, each with the samples left out before it.

    A change of grants always gets a report, so that a folded sample never mixes two holders.
    """
    skipped: list[wire.Sample] = []
    previous: wire.Sample | None = None
    for report in reports:
        sample = report.sample
        if previous is None or report.final or len(skipped) + 1 >= every or sample.holdings != previous.holdings:
            report.skipped = fold(skipped) if skipped else None
            skipped = []
            yield report
        else:
            skipped.append(sample)
        previous = sample


def fold(samples: list[wire.Sample]) -> wire.Sample:
    """Returns one sample that stands for all of these."""
    by_device = defaultdict(list)
    for sample in samples:
        for reading in sample.readings:
            by_device[reading.device_id].append(reading)
    return dataclasses.replace(
        samples[-1],
        span_seconds=round(sum(sample.span_seconds for sample in samples), 3),
        readings=[_fold_readings(readings) for readings in by_device.values()],
    )


def _fold_readings(readings: list[wire.Reading]) -> wire.Reading:
    """Returns one device's mean load and peak memory over several readings."""
    folded = dataclasses.replace(readings[-1])
    for name in _AVERAGED:
        setattr(folded, name, _mean(getattr(reading, name) for reading in readings))
    peaks = [
        value
        for reading in readings
        for value in (reading.peak_utilization_percent, reading.utilization_percent)
        if value is not None
    ]
    folded.peak_utilization_percent = max(peaks, default=None)
    folded.memory_used_bytes = _most(reading.memory_used_bytes for reading in readings)
    folded.effort = _fold_effort([reading.effort for reading in readings])
    lists = [reading.processes for reading in readings if reading.processes is not None]
    folded.processes = _fold_processes(lists) if lists else None
    return folded


def _fold_processes(lists: list[list[wire.Process]]) -> list[wire.Process]:
    """Returns every process that is in any of the lists, with its mean load and peak memory."""
    by_pid = defaultdict(list)
    for processes in lists:
        for process in processes:
            by_pid[process.pid].append(process)
    folded = []
    for sightings in by_pid.values():
        presence = len(sightings) / len(lists)  # A process does no work before it starts or after it ends.
        folded.append(
            dataclasses.replace(
                next((process for process in reversed(sightings) if process.name is not None), sightings[-1]),
                memory_used_bytes=_most(process.memory_used_bytes for process in sightings),
                utilization_percent=_mean((process.utilization_percent for process in sightings), presence),
                video_percent=_mean((process.video_percent for process in sightings), presence),
                rank=next((process.rank for process in reversed(sightings) if process.rank), None),
                progress=_fold_progress([process.progress for process in sightings]),
            )
        )
    return folded


def _fold_effort(efforts: list[wire.Effort | None]) -> wire.Effort | None:
    """Returns the strongest signs of work. A card counts as held back only by what held it back throughout."""
    if not any(efforts):
        return None
    known = [effort or wire.Effort() for effort in efforts]
    reasons = [effort.clock_reasons for effort in known if effort.clock_reasons is not None]
    return wire.Effort(
        memory_percent=_strongest([effort.memory_percent for effort in known]),
        sm_clock_mhz=_most(effort.sm_clock_mhz for effort in known),
        clock_reasons=[name for name in reasons[0] if all(name in effort for effort in reasons)] if reasons else None,
        nvlink_bytes_per_second=_strongest([active.nvlink_bytes_per_second for active in known]),
        pcie_bytes_per_second=_strongest([effort.pcie_bytes_per_second for effort in known]),
    )


def _fold_progress(progresses: list[wire.Progress | None]) -> wire.Progress | None:
    """Returns the strongest signs of progress. A process counts as blocked or stopped only if it always was."""
    if not any(progresses):
        return None
    known = [progress or wire.Progress() for progress in progresses]
    states = {progress.state for progress in known}
    is_settled = len(states) == 1 or known[-1].state == "dead"
    return wire.Progress(
        state=known[-1].state
        if is_settled
        else next((state for state in ("running", "sleeping") if state in states), None),
        read_bytes_per_second=_strongest([progress.read_bytes_per_second for progress in known]),
        written_bytes_per_second=_strongest([progress.written_bytes_per_second for progress in known]),
        cpu_percent=_strongest([progress.cpu_percent for progress in known]),
        children_cpu_percent=_strongest([progress.children_cpu_percent for progress in known]),
        # These are means, so that one burst, such as a scrape of metrics, doesn't stand for all the samples.
        busiest_child_cpu_percent=_mean(progress.busiest_child_cpu_percent for progress in known),
        network_bytes_per_second=_mean(progress.network_bytes_per_second for progress in known),
        network_packets_per_second=_mean(progress.network_packets_per_second for progress in known),
        throttled_percent=_mean(progress.throttled_percent for progress in known),
    )


def _strongest(values: list[float | None]) -> float | None:
    """Returns the highest value. Zero is returned only if every sample had a value."""
    most = max((value for value in values if value is not None), default=None)
    return most if most or None not in values else None


def _mean(values: Iterable[float | None], scale: float = 1.0) -> float | None:
    known = [value for value in values if value is not None]
    return round(scale * sum(known) / len(known), 2) if known else None


def _most(values: Iterable[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)
