"""Prints the CPU seconds of one frame of the live view, for each tab whose key is given after the snapshot.

The released build runs this file too, so it imports only what both have.
"""

import asyncio
import dataclasses
import gc
import json
import sys
import time
from datetime import timedelta
from pathlib import Path

import msgspec
from textual import events

from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.tui import app, frames


def with_new_readings(snapshot: Snapshot, seconds_later: int) -> Snapshot:
    """Returns the snapshot with a new sample from every node, so that no frame can reuse the one before."""
    probes = {}
    for name, probe in snapshot.probes.items():
        assert probe.report
        sample = dataclasses.replace(probe.report.sample, taken_at=probe.report.sample.taken_at + seconds_later)
        probes[name] = msgspec.structs.replace(probe, report=dataclasses.replace(probe.report, sample=sample))
    taken_at = snapshot.taken_at + timedelta(seconds=seconds_later)
    return msgspec.structs.replace(snapshot, probes=probes, taken_at=taken_at)


async def frame_seconds(snapshot: Snapshot, keys: list[str]) -> list[float]:
    """Measures the whole process from the start of one frame to that of the next, drawing included."""
    builder, starts = frames.Builder(Selection()), list[float]()

    def next_frame() -> frames.Frame:
        starts.append(time.process_time())
        if len(starts) > len(keys) + 1:
            return frames.Frame()
        if len(starts) > 1:  # The first frame only warms up.
            view.post_message(events.Key(keys[len(starts) - 2], None))
        return builder.build(with_new_readings(snapshot, len(starts)))

    view = app.LiveView(next_frame, 0, "benchmark")
    async with view.run_test(size=(160, 50)):
        while len(starts) < len(keys) + 2:
            await asyncio.sleep(0.1)
            if view.frame.trouble:
                raise RuntimeError(view.frame.trouble)
    return [starts[number + 2] - starts[number + 1] for number in range(len(keys))]


if __name__ == "__main__":
    gc.set_threshold(50_000)  # The command does the same.
    fleet = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Snapshot)
    print(json.dumps(asyncio.run(frame_seconds(fleet, sys.argv[2:]))))
