"""Presses keys on every tab of the live view of a snapshot, and prints each one's seconds.

The released build runs this file too, so it imports only what both have.
"""

import asyncio
import functools
import gc
import json
import sys
import time
from datetime import datetime, timezone
from pathlib import Path

import msgspec
from textual import events
from textual.strip import Strip

from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.core.facts import snapshot
from kubectl_gpu_top.tui import app, frames

TABS = ("GPUs", "Pods", "Processes", "Nodes", "Findings", "Jobs")
KEYS = ("j", "s", "G", "enter", "k", "enter", "n", "escape", "slash", "7", "escape")


async def key_seconds(file: Path) -> list[tuple[str, float]]:
    """Times each key until the table's last line is drawn again, while new frames are being built."""
    # As from a live feed, the reports arrive once the view is up.
    load = functools.cache(lambda: msgspec.json.decode(file.read_bytes(), type=snapshot.Snapshot))
    builder = frames.Builder(selection.Selection())

    def next_frame() -> frames.Frame:
        return builder.build(msgspec.structs.replace(load(), taken_at=datetime.now(timezone.utc)))

    view, taken = app.LiveView(next_frame, 2, "benchmark"), []
    async with view.run_test(size=(160, 50)):
        while not (view.frame.summary or view.frame.trouble):
            await asyncio.sleep(0.05)
        if view.frame.trouble:
            raise RuntimeError(view.frame.trouble)
        drawn, render_line = asyncio.Event(), view.table.render_line

        def noting(y: int) -> Strip:
            if y == view.table.size.height - 1:
                drawn.set()
            return render_line(y)

        view.table.render_line = noting  # type: ignore[method-assign]
        for number, title in enumerate(TABS, 1):
            for key in (str(number), *KEYS):
                await asyncio.sleep(0.1)
                drawn.clear()
                started = time.perf_counter()
                view.post_message(events.Key(key, "/" if key == "slash" else key if len(key) == 1 else None))
                await asyncio.wait_for(drawn.wait(), 10)
                taken.append((f"{key} on {title}", time.perf_counter() - started))
                # A tab's rows come after its key was answered, and the other keys are to be timed with them.
                while key == str(number) and not view.table.lines:
                    await asyncio.sleep(0.05)
    return taken


if __name__ == "__main__":
    gc.set_threshold(50_000)  # The command does the same.
    print(json.dumps(asyncio.run(key_seconds(Path(sys.argv[1])))))
