"""The live view: how soon keys are answered on a large cluster, and whether memory grows. It needs no lab."""

import asyncio
import gc
import itertools
import statistics
import sys
import time

import psutil
from textual import events
from textual.strip import Strip

from benchmarks import audit, meter
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.core.facts import snapshot
from kubectl_gpu_top.tui import app, frames

NODES = 1000
KEYS = ("j", "s", "n", "2", "s", "3", "G", "enter", "k", "enter", "4", "5", "1", "escape", "slash", "7", "escape")
ROUNDS = 12
MAX_KEY_SECONDS = 0.1
FRAMES = 1800  # an hour at the default interval
CHURNING_NODES = 10
MAX_GROWTH = 1.05


async def key_seconds() -> list[float]:
    """From a key's arrival until the table's last line was drawn again, while new frames are being built."""
    facts, builder = audit.fleet(NODES), frames.Builder(selection.Selection())
    view, taken = app.LiveView(lambda: builder.build(facts), 2, "benchmark"), []
    async with view.run_test(size=(160, 50)):
        while not view.frame.summary:
            await asyncio.sleep(0.05)
        drawn, render_line = asyncio.Event(), view.table.render_line

        def noting(y: int) -> Strip:
            if y == view.table.size.height - 1:
                drawn.set()
            return render_line(y)

        view.table.render_line = noting  # type: ignore[method-assign]
        for key in KEYS * ROUNDS:
            drawn.clear()
            started = time.perf_counter()
            view.post_message(events.Key(key, "/" if key == "slash" else key if len(key) == 1 else None))
            await asyncio.wait_for(drawn.wait(), 10)
            taken.append(time.perf_counter() - started)
            await asyncio.sleep(0.1)
    return taken


async def mebibytes() -> tuple[float, float]:
    """After the first tenth of an hour's frames, and after all. Every frame has new processes and new pods."""
    facts, builder = audit.fleet(CHURNING_NODES), frames.Builder(selection.Selection())
    view, sizes = app.LiveView(lambda: builder.build(facts), 3600, "benchmark"), []
    async with view.run_test(size=(160, 50)):
        while not view.frame.summary:
            await asyncio.sleep(0.05)
        for number in range(1, FRAMES + 1):
            _churn(facts, number)
            drawn = asyncio.Event()
            view.post_message(app.Arrived(builder.build(facts)))
            view.call_later(view.table.call_after_refresh, drawn.set)
            await drawn.wait()
            if number in (FRAMES // 10, FRAMES):
                gc.collect()
                sizes.append(psutil.Process().memory_info().rss / 2**20)
    return sizes[0], sizes[1]


def _churn(facts: snapshot.Snapshot, number: int) -> None:
    pids = itertools.count(number * 1000)
    for sample in (probe.report.sample for probe in facts.probes.values() if probe.report):
        for process in (each for reading in sample.readings for each in reading.processes or ()):
            process.pid = next(pids)
        for holding in sample.holdings or ():
            holding.pod = f"{holding.pod.partition('.')[0]}.{number}"
    for pod in facts.pods:
        pod.metadata.name = f"{pod.metadata.name.partition('.')[0]}.{number}"


def main() -> int:
    gc.set_threshold(50_000)  # as the command does
    early, late = asyncio.run(mebibytes())
    taken = sorted(asyncio.run(key_seconds()))
    marks = {"median": statistics.median(taken), "95th percentile": taken[len(taken) * 95 // 100], "slowest": taken[-1]}
    slowest = ", ".join(f"{name} {1000 * seconds:.0f} ms" for name, seconds in marks.items())
    met = [
        meter.verdict(
            f"{len(taken)} keys with {NODES * 8} GPUs: {slowest} (at most 100 ms)", taken[-1] <= MAX_KEY_SECONDS
        ),
        meter.verdict(
            f"{FRAMES} frames: {early:.1f} MiB, then {late:.1f} MiB: {late / early:.2f}x (at most {MAX_GROWTH}x)",
            late <= MAX_GROWTH * early,
        ),
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
