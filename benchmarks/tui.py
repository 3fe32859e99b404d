"""Measures the live view: a frame's CPU, how soon keys are answered, and whether memory grows. It needs no lab."""

import asyncio
import gc
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks import audit, frame_timer, meter, released, typist
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.core.facts import snapshot
from kubectl_gpu_top.files import snapshots
from kubectl_gpu_top.tui import app, frames

NODES = 1000
RUNS = 2
MAX_FRAME_RATIO = 0.4
MAX_KEY_SECONDS = 0.1
FRAMES = 1800  # This is an hour at the default interval.
CHURNING_NODES = 4
MAX_GROWTH = 1.05


def _pythons() -> dict[str, Path]:
    return {"released": released.command().with_name("python"), "this build": Path(sys.executable)}


def frame_cost(file: str) -> bool:
    """Compares the CPU of one frame on each tab. The target is for the tab that the view opens with."""
    pythons, tab_keys = _pythons(), [str(number + 1) for number in range(len(typist.TABS))]
    runs: dict[str, list[list[float]]] = {name: [] for name in pythons}
    for name in [*pythons] * RUNS:
        keys = tab_keys[:1] if name == "released" else tab_keys  # The release builds every tab for each frame.
        runs[name].append(json.loads(subprocess.check_output([pythons[name], "-I", frame_timer.__file__, file, *keys])))
    [before], ours = ([statistics.median(tab) for tab in zip(*runs[name], strict=True)] for name in pythons)
    print(f"one frame of {NODES} nodes, all with new readings; the median of {RUNS} alternating runs")
    print(f"released: {before:.2f} s of CPU")
    for title, seconds in zip(typist.TABS, ours, strict=True):
        print(f"this build, on {title}: {seconds:.2f} s of CPU, {seconds / before:.2f}x")
    ratio = ours[0] / before
    return meter.verdict(f"a frame takes {ratio:.2f}x the CPU (at most {MAX_FRAME_RATIO}x)", ratio <= MAX_FRAME_RATIO)


def key_latency(file: str) -> bool:
    pythons = _pythons()
    taken: dict[str, list[tuple[str, float]]] = {name: [] for name in pythons}
    for name in [*pythons] * RUNS:
        taken[name] += json.loads(subprocess.check_output([pythons[name], "-I", typist.__file__, file]))
    print(f"keys on every tab with {NODES * 8} GPUs, in {RUNS} alternating runs")
    for name, keys in taken.items():
        keys.sort(key=lambda key: key[1])
        marks = {"median": len(keys) // 2, "95th percentile": len(keys) * 95 // 100, f"slowest ({keys[-1][0]})": -1}
        figures = ", ".join(f"{label} {1000 * keys[index][1]:.0f} ms" for label, index in marks.items())
        print(f"{name}, {len(keys)} keys: {figures}")
    slowest = taken["this build"][-1][1]
    return meter.verdict(f"the slowest key takes {1000 * slowest:.0f} ms (under 100 ms)", slowest < MAX_KEY_SECONDS)


async def mebibytes() -> tuple[float, float]:
    """Returns the peak memory of the first tenth of an hour's frames, and of all. Each has new processes and pods."""
    fleet, builder = audit.fleet(CHURNING_NODES), frames.Builder(selection.Selection())
    view, sizes = app.LiveView(lambda: builder.build(fleet), 3600, "benchmark"), []
    async with view.run_test(size=(160, 50)):
        while not view.frame.summary:
            await asyncio.sleep(0.05)
        for number in range(1, FRAMES + 1):
            _churn(fleet, number)
            drawn = asyncio.Event()
            view.post_message(app.Arrived(builder.build(frame_timer.with_new_readings(fleet, number))))
            view.call_later(view.table.call_after_refresh, drawn.set)
            await drawn.wait()
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    return max(sizes[: FRAMES // 10]), max(sizes)


def _churn(fleet: snapshot.Snapshot, number: int) -> None:
    pids = itertools.count(number * 1000)
    for sample in (probe.report.sample for probe in fleet.probes.values() if probe.report):
        for process in (process for reading in sample.readings for process in reading.processes or ()):
            process.pid = next(pids)
        for holding in sample.holdings or ():
            holding.pod = f"{holding.pod.partition('.')[0]}.{number}"
    for pod in fleet.pods:
        pod.metadata.name = f"{pod.metadata.name.partition('.')[0]}.{number}"


def main() -> int:
    gc.set_threshold(50_000)  # The command does the same.
    early, late = asyncio.run(mebibytes())
    claim = f"{FRAMES} frames: {early:.1f} MiB, then {late:.1f} MiB: {late / early:.2f}x (at most {MAX_GROWTH}x)"
    met = [meter.verdict(claim, late <= MAX_GROWTH * early)]
    with tempfile.TemporaryDirectory() as directory:
        snapshots.save(audit.fleet(NODES), file := f"{directory}/fleet.json")
        met += [frame_cost(file), key_latency(file)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
