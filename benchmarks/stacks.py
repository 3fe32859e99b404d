"""The CPU time of `--stacks` for each rank, with 8 loaders and stacks of 60 frames. It needs no lab.

These stacks stand still, which is the dearer case: one that has moved is left alone until the window ends.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from tests.probe import python_ranks

RANKS = 4
WINDOWS_SECONDS = (15, 60)  # Of a longer window, the probe watches only the last minute.
MAX_CPU_SECONDS = 0.3


def main() -> int:
    costs = []
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as started:
        jobs = [python_ranks.running(Path(directory), "training", processes=9) for _ in range(RANKS)]
        pids = [next(iter(started.enter_context(job))) for job in jobs]
        for seconds in WINDOWS_SECONDS:
            before = time.process_time()
            stacks = python_ranks.read(pids, seconds)
            costs.append((time.process_time() - before) / RANKS)
            found = [(stack.role, stack.pids, stack.moving, stack.reason) for stack in stacks]
            if found != [("main", pids, False, None), ("loader", pids, False, None)]:
                raise RuntimeError(f"the wrong stacks: {found}")
            print(f"a window of {seconds} s: {costs[-1]:.2f} s of CPU for each rank, limit {MAX_CPU_SECONDS:g}")
    return int(max(costs) > MAX_CPU_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
