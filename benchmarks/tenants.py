"""What one tenant's heavy objects add to each command's CPU time, at two sizes, from a dump. No lab."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import audit, meter
from tests.why import api, heavy

NODES = 50  # of each of the two kinds
COMMANDS = (("why",), ("capacity",), ("top", "--redact"))
GROWTH = 4
# The smaller size of each shape. The first table's stay within the limits at both sizes, and the second's go past them.
Shapes = dict[Callable[[int], list[Any]], int]
WITHIN: Shapes = {
    heavy.selector_and_affinity: 80,
    heavy.affinity_values: 5000,
    heavy.owner_references: 2500,
    heavy.different_pods: 1000,
    heavy.selector_subsets: 24,
    heavy.claim_tolerations: 24,
    heavy.slow_patterns: 24,
    heavy.long_selectors: 1,
}
PAST: Shapes = {
    heavy.selector_and_affinity: 2500,
    heavy.tolerations: 2500,
    heavy.sidecars: 2000,
    heavy.running_sidecars: 2000,
    heavy.different_resources: 1000,
    heavy.claims_of_one_pod: 1000,
    heavy.alternatives: 256,
    heavy.selector_subsets: 500,
    heavy.claim_tolerations: 500,
    heavy.slow_patterns: 500,
    heavy.long_selectors: 100,
    heavy.searched_text: 2500,
}


def _run(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return result.stdout


def _check(command: str, document: dict[str, Any]) -> None:
    """The other tenant's answers are what they are without the heavy objects."""
    for pod, (reason, resource, fit) in heavy.NEIGHBOURS_ANSWERS.items():
        if command == "why":
            [row] = [row for row in document["waiting"] if (row["namespace"], row["name"]) == (heavy.NEIGHBOUR, pod)]
            is_right = row["reason"] == reason
        elif command == "capacity":
            [row] = [row for row in document["pending"] if f"{heavy.NEIGHBOUR}/{pod}" in row["waiting"]]
            is_right = row["resource"] == resource and row["largest_fit"] in (fit, 0 if row["pods"] > 1 else fit)
        else:
            return
        if not is_right:
            raise RuntimeError(f"{command} got {row}")


def _cpu_seconds(directory: Path, items: list[Any]) -> list[float]:
    """Of each command."""
    dump, output = directory / "dump.json", directory / "output.json"
    dump.write_text(json.dumps(api.listed(*heavy.cluster(NODES), *items)))
    seconds = []
    for command in COMMANDS:
        seconds.append(meter.measure(_run, output, *audit.OURS, *command, "--from", dump, "-o", "json").cpu_seconds)
        _check(command[0], json.loads(output.read_bytes()))
    return seconds


def main() -> int:
    shapes = [(limit, *entry) for limit, table in (("within", WITHIN), ("past", PAST)) for entry in table.items()]
    baselines, pairs = [], []
    with tempfile.TemporaryDirectory() as name:
        for place, (_, shape, size) in enumerate(shapes):
            if place % 4 == 0:  # The machine's speed drifts, so the baseline is taken throughout the run.
                baselines.append(_cpu_seconds(Path(name), []))
            pairs.append([_cpu_seconds(Path(name), shape(factor * size)) for factor in (1, GROWTH)])
    alone = [statistics.median(runs) for runs in zip(*baselines, strict=True)]
    print(f"CPU time at each size, as a multiple of that without the tenant, on {2 * NODES} nodes")
    print("without it:", ", ".join(f"{' '.join(c)} {s:.2f} s" for c, s in zip(COMMANDS, alone, strict=True)))
    worst_growth = 0.0
    for (limit, shape, size), (small, large) in zip(shapes, pairs, strict=True):
        costs = list(zip(alone, small, large, strict=True))
        ratios = "   ".join(f"{first / base:4.1f} {second / base:4.1f}" for base, first, second in costs)
        print(f"{limit:7}{shape.__name__:22}{size:6}{GROWTH * size:6}   {ratios}")
        worst_growth = max(worst_growth, *(second / first for _, first, second in costs))
    claim = f"{GROWTH} times the size takes at most {GROWTH} times the CPU time: {worst_growth:.1f} at worst"
    return int(not meter.verdict(claim, worst_growth <= GROWTH))


if __name__ == "__main__":
    sys.exit(main())
