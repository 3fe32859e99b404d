"""Measures the CPU of `top`, `capacity` and `audit` on a snapshot of 1,000 nodes, beside the release. No lab."""

import compileall
import functools
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import kubectl_gpu_top
from benchmarks import audit, meter, released
from kubectl_gpu_top.files import snapshots
from tests.lab import fleet_objects

NODES = 1000
RUNS = 5
MAX_CPU_SHARE = 0.8
# Each table must have at least this many rows that name a node, or the run was cheap because it did nothing.
MIN_ROWS = {"top": NODES * fleet_objects.CARDS, "capacity": NODES, "audit": 1}


def main() -> int:
    # The release was compiled when it was installed, and a working tree may not be.
    compileall.compile_dir(Path(kubectl_gpu_top.__file__).parent, quiet=1)
    programs = [[str(released.command())], list(audit.OURS)]
    print(f"--from a snapshot of {NODES:,} nodes, to a pipe; the median CPU of {RUNS} alternating runs")
    with tempfile.TemporaryDirectory() as directory:
        snapshot = Path(directory, "fleet.json")
        snapshots.save(audit.fleet(NODES), str(snapshot))
        met = [_compare(programs, command, snapshot) for command in MIN_ROWS]
    return int(not all(met))


def _compare(programs: list[list[str]], command: str, snapshot: Path) -> bool:
    """Runs the command with the release and with this build in turn, and prints whether the target was met."""
    rounds = [[_cpu_seconds(program, command, snapshot) for program in programs] for _ in range(RUNS)]
    before, now = map(statistics.median, zip(*rounds, strict=True))
    claim = f"{command}: {now:.2f} s, {now / before:.2f} of the release's {before:.2f} s (at most {MAX_CPU_SHARE})"
    return meter.verdict(claim, now <= MAX_CPU_SHARE * before)


def _cpu_seconds(program: list[str], command: str, snapshot: Path) -> float:
    output = snapshot.with_name("output")
    run = functools.partial(subprocess.check_output, text=True, stderr=subprocess.DEVNULL)
    cost = meter.measure(run, output, *program, command, "--from", snapshot)
    prefix = fleet_objects.node_name(0).rstrip("0")
    rows = sum(prefix in line for line in output.read_text().splitlines())
    if rows < MIN_ROWS[command]:
        raise RuntimeError(f"{program[0]} {command} listed {rows} rows, not {MIN_ROWS[command]}")
    return cost.cpu_seconds


if __name__ == "__main__":
    sys.exit(main())
