"""Replays NVIDIA captures through the simulated library, the real binding and the real probe."""

import copy
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpu_probe import wire
from tests.captures import recordings, smi
from tests.probe.node import Node
from tests.sim import nvml


class Replay(NamedTuple):
    name: str  # the file and its section
    printed: nvml.Driver  # what nvidia-smi said
    report: wire.Report


def captures() -> list[Path]:
    return sorted(recordings.ROOT.glob("nvidia/*"))


def reports(*paths: Path) -> Iterator[Replay]:
    """Of these captures, or of all. There is no kubelet, and the processes' PIDs are those of another machine."""
    for path in paths or captures():
        yield from copy.deepcopy(_replayed_once(path))  # a test may change its copy


@functools.cache
def _replayed_once(path: Path) -> list[Replay]:
    replays = []
    for section, driver in smi.drivers(path).items():
        with tempfile.TemporaryDirectory() as directory:
            node = Node(Path(directory))
            nvml.install(node.root / "usr/lib64", driver)
            report = node.probe()
        for reading in report.sample.readings:  # a PID may happen to exist here too
            reading.processes = reading.processes and [_unidentified(each) for each in reading.processes]
        replays.append(Replay(f"{path.name}:{section}", driver, report))
    return replays


def _unidentified(process: wire.Process) -> wire.Process:
    return wire.Process(process.pid, process.memory_used_bytes, process.utilization_percent, process.video_percent)
