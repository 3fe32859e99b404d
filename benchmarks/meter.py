"""Measures one command.

A child's peak memory starts at its parent's, so the command is started from a small process of its own: this file.
"""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Cost:
    started_at: float  # seconds since the epoch
    seconds: float
    cpu_seconds: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s, {self.cpu_seconds:6.2f} s of CPU, {self.peak_mib:5.0f} MiB"


def measure(run: Callable[[list[str]], str], output: Path, *command: object) -> Cost:
    """`run` executes an argument list and returns its standard output. The command's own is piped to `output`."""
    return Cost(**json.loads(run([sys.executable, "-I", "-S", __file__, str(output), *map(str, command)])))


def verdict(claim: str, met: bool) -> bool:
    print(f"{'met' if met else 'MISSED':7}{claim}", flush=True)
    return met


def _main(output: str, *command: str) -> int:
    with open(output, "wb") as file:
        started_at, started = time.time(), time.perf_counter()
        child = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert child.stdout
        shutil.copyfileobj(child.stdout, file)
        _, status, usage = os.wait4(child.pid, 0)
    cost = Cost(started_at, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
    print(json.dumps(dataclasses.asdict(cost)))
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
