"""Measures `audit --checks --from` on two fleets, one ten times the size of the other. No lab."""

import functools
import itertools
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path

import msgspec

from benchmarks import meter
from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import objects, snapshot
from kubectl_gpu_top.files import snapshots
from tests.lab import fleet_objects, fleet_reports

SIZES = (500, 5000)  # nodes
PODS_PER_NODE = 20
RUNS = 3
MAX_GROWTH = 12
OURS = (sys.executable, "-m", "kubectl_gpu_top")

Check = Callable[[Path, int], None]  # of an output, for so many nodes


def main() -> int:
    with tempfile.TemporaryDirectory() as directory:
        for nodes in SIZES:
            snapshots.save(fleet(nodes), f"{directory}/{nodes}.json")
        [costs] = alternate(Path(directory), [([*OURS, "audit", "--checks"], _check_with_checks)], RUNS)
    print(f"audit --checks --from -o json, {PODS_PER_NODE} pods a node; the median of {RUNS} alternating runs")
    for nodes, cost in zip(SIZES, costs, strict=True):
        print(f"{nodes * fleet_objects.CARDS:6} GPUs {cost}")
    return int(not grows_in_step(*costs))


def alternate(directory: Path, commands: list[tuple[list[str], Check]], runs: int) -> list[list[meter.Cost]]:
    """For each command, its median cost at each size, from the snapshots in `directory`."""
    costs, output = defaultdict(list), directory / "output"
    run = functools.partial(subprocess.check_output, text=True)
    for nodes, (number, (command, check)) in itertools.product(SIZES * runs, enumerate(commands)):
        file = directory / f"{nodes}.json"
        costs[number, nodes].append(meter.measure(run, output, *command, "--from", file, "-o", "json"))
        check(output, nodes)
    return [
        [sorted(costs[number, nodes], key=lambda cost: cost.seconds)[runs // 2] for nodes in SIZES]
        for number in range(len(commands))
    ]


def grows_in_step(small: meter.Cost, large: meter.Cost) -> bool:
    growth = {"time": large.seconds / small.seconds, "memory": large.peak_mib / small.peak_mib}
    met = [
        meter.verdict(f"{name} grows {x:.1f}x (at most {MAX_GROWTH}x)", x <= MAX_GROWTH) for name, x in growth.items()
    ]
    return all(met)


def fleet(nodes: int, probed: bool = True) -> snapshot.Snapshot:
    facts = snapshot.new(datetime.now(timezone.utc), "probes" if probed else "api")
    for number in range(nodes):
        facts.nodes.append(trimming.trim(msgspec.convert(fleet_objects.node(number, nodes, 10250), objects.Node)))
        for role in fleet_objects.roles(PODS_PER_NODE):
            facts.pods.append(trimming.trim(msgspec.convert(fleet_objects.pod(number, role), objects.Pod)))
        if probed:
            report = fleet_reports.report(number, PODS_PER_NODE, facts.taken_at.timestamp())
            facts.probes[fleet_objects.node_name(number)] = snapshot.Probe(report)
    return facts


def _check(output: Path, nodes: int) -> None:
    document = json.loads(output.read_bytes())
    found = Counter(finding["code"] for finding in document["findings"] if finding["code"] != "old-driver")
    planted = {"idle-grant": nodes, "xid": nodes // fleet_reports.XID_EVERY}
    if found != planted or len(document["inventory"]) != nodes * fleet_objects.CARDS:
        raise RuntimeError(f"the audit found {dict(found)} on {len(document['inventory'])} cards, not {planted}")


def _check_with_checks(output: Path, nodes: int) -> None:
    _check(output, nodes)
    checks = json.loads(output.read_bytes())["checks"]
    lengths = Counter(Counter(each["node"] for each in checks).values())
    flagged = {(each["node"], each["check"]) for each in checks if each["severity"]}
    names = list(map(fleet_objects.node_name, range(nodes)))
    planted = {(name, "idle-grant") for name in names} | {(name, "xid") for name in names[:: fleet_reports.XID_EVERY]}
    if list(lengths.values()) != [nodes] or any(check != "old-driver" for _, check in flagged ^ planted):
        raise RuntimeError(f"wrong checks: {sorted(flagged ^ planted)[:5]}; nodes by their number of checks: {lengths}")


if __name__ == "__main__":
    sys.exit(main())
