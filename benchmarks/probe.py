"""The probe's cost on a simulated node with 8 GPUs and 2,000 real processes, all of them on a GPU.

It takes every reading, as for `audit`. The node has NVSwitches and no Fabric Manager, so all processes are searched.
Memory is measured over a short window with ranks, as for `jobs`, which has the most workers.

CPU is user and system time of the probe and its workers. The probe never waits for those, so this process adopts them.

Memory is the peak, over samples of /proc/PID/smaps, of the distinct resident pages of all these processes, much as a
container would be charged: anonymous pages by their PSS, and each mapped file's pages once and in full. Plain PSS is
shown too. It is lower, because it splits Python's and gRPC's code with whatever else on the machine has it loaded.
"""

import contextlib
import ctypes
import os
import re
import select
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kubectl_gpu_top.core.probe_runs import report_reader
from tests.probe.node import Node
from tests.sim import kubelet, nvml, sysfs

GPUS = 8
PROCESSES = 2000
PODS = 110  # the kubelet's default limit
RUNS = 5
MAX_MIB = 90
MAX_CPU_SECONDS = 1.2

_PR_SET_CHILD_SUBREAPER = 36
_MAPPING = re.compile(r"^\S+ \S+ (\S+ \S+ [1-9]\d*) .*\n(?:.*\n)*?Rss: +(\d+)(?:.*\n)+?Anonymous: +(\d+)", re.MULTILINE)


def main() -> int:
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("can't adopt the probe's workers")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as directory, _idle_processes() as pids:
        node, cards = Node(Path(directory)), nvml.cards(GPUS)
        for index, card in enumerate(cards):
            card.processes = [nvml.Process(pid, 256, utilization=1) for pid in pids[index::GPUS]]
        node.install(*cards)
        switches = (sysfs.pci_function(GPUS + number, "10de:22a3", "nvidia-nvswitch", "068000") for number in range(4))
        node.set_sysfs(*sysfs.merge(sysfs.nvidia_cards(GPUS), *switches))
        ids = [f"{cards[number % GPUS].uuid}::{number // GPUS}" for number in range(PODS)]
        pods = [kubelet.pod(f"ml/pod-{number}", each) for number, each in enumerate(ids)]
        with kubelet.serve(node.kubelet_root, pods, {"nvidia.com/gpu": ids}):
            _cpu_seconds(node)  # fills the bytecode cache, which the image has built in
            cpu = [_cpu_seconds(node) for _ in range(RUNS)]
            resident, pss = zip(*(_peak_mib(node) for _ in range(RUNS)), strict=True)
    print(f"{GPUS} GPUs, {PROCESSES} processes, {PODS} pods; median (least to most) of {RUNS} runs")
    for name, values, limit in (
        ("CPU seconds", cpu, MAX_CPU_SECONDS),
        ("peak resident MiB", resident, MAX_MIB),
        ("peak PSS MiB", pss, MAX_MIB),
    ):
        print(f"{name:18}{statistics.median(values):6.2f} ({min(values):.2f} to {max(values):.2f}), limit {limit:g}")
    return int(statistics.median(cpu) > MAX_CPU_SECONDS or statistics.median(resident) > MAX_MIB)


@contextlib.contextmanager
def _idle_processes() -> Iterator[list[int]]:
    """They all wait on one pipe, so they end with this process however it ends."""
    waiting, held = os.pipe()
    children = []
    try:
        for _ in range(PROCESSES):
            children.append(subprocess.Popen(["cat"], stdin=waiting))
        yield [child.pid for child in children]
    finally:
        os.close(held)
        os.close(waiting)
        for child in children:
            child.wait()


def _cpu_seconds(node: Node) -> float:
    with node.start() as probe:
        return _finish(probe)


def _peak_mib(node: Node) -> tuple[float, float]:
    """The report overfills the pipe, so the last sample finds the probe writing it, with every worker still alive."""
    with node.start("--duration=0.1", "--interval=0.1", "--ranks") as probe:
        assert probe.stdout
        samples = []
        for is_last in (False, True):
            while not select.select([probe.stdout], [], [], 0.005)[0]:
                samples.append(_memory_kib(probe.pid))
            samples.append(_memory_kib(probe.pid))
            while not is_last and not re.match(rb"GPU-TOP/\d+ end ", probe.stdout.readline()):
                pass
        _finish(probe)
    return max(each[0] for each in samples) / 1024, max(each[1] for each in samples) / 1024


def _memory_kib(pid: int) -> tuple[int, int]:
    anonymous = pss = 0
    files: dict[str, int] = {}
    for each in (pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
        totals = dict(re.findall(r"(\w+): +(\d+) kB", Path(f"/proc/{each}/smaps_rollup").read_text()))
        anonymous += int(totals["Pss_Anon"])
        pss += int(totals["Pss"])
        for place, resident, copied in _MAPPING.findall(Path(f"/proc/{each}/smaps").read_text()):
            files[place] = max(files.get(place, 0), int(resident) - int(copied))
    return anonymous + sum(files.values()), pss


def _finish(probe: "subprocess.Popen[bytes]") -> float:
    """Check that the probe did all its work, and return the CPU time of its process group."""
    assert probe.stdout
    [report] = report_reader.Reader().feed(probe.stdout.read())
    seconds = 0.0
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status, usage = os.wait4(-probe.pid, 0)
            seconds += usage.ru_utime + usage.ru_stime
            if pid == probe.pid:
                probe.returncode = os.waitstatus_to_exitcode(status)
    named = sum(process.name == "cat" for reading in report.sample.readings for process in reading.processes or ())
    is_thorough = all(each.nvlink_counters and each.inforom for each in report.devices) and report.switches
    if named != PROCESSES or not is_thorough or len(report.sample.holdings or ()) != PODS:
        raise RuntimeError(f"the report is incomplete: {named} processes, {report.sources}")
    return seconds


if __name__ == "__main__":
    sys.exit(main())
