"""`why --from` against the released client, on two fleets of which one is ten times the size of the other. No lab."""

import json
import sys
import tempfile
from pathlib import Path

import msgspec

from benchmarks import audit, meter, released, waiting_work
from kubectl_gpu_top.files import dumps, snapshots

RUNS = 3
MAX_CPU_RATIO = 1.2


def _save(nodes: int, file: str) -> None:
    dump = dumps.Dump(file, with_backlog=True)
    for manifest in waiting_work.cluster(nodes):
        dump.add(msgspec.json.encode(manifest))
    facts = dump.finish()
    facts.done_without = []  # The fleet has no controllers' objects, which every run would warn of.
    snapshots.save(facts, file)


def _rows(output: Path) -> dict[str, dict]:
    return {row["name"]: row for row in json.loads(output.read_bytes())["waiting"]}


def _check_names(output: Path, nodes: int) -> None:
    """The released client gives other reasons for some of the work, but must list all of it."""
    if strays := _rows(output).keys() ^ {work.name for work in waiting_work.planted(nodes)}:
        raise RuntimeError(f"these are missing, or don't wait: {sorted(strays)[:5]}")


def _check(output: Path, nodes: int) -> None:
    _check_names(output, nodes)
    rows = _rows(output)
    for work in waiting_work.planted(nodes):
        row = rows[work.name]
        blockers, can_be_helped = row["blockers"], bool(work.freed) or work.reason == "cpu-or-memory"
        on = {each["node"] for each in blockers}
        if (row["reason"], row["pods"], len(on)) != (work.reason, work.pods, can_be_helped):
            raise RuntimeError(f"{work} got {row}")
        if sum(each["gpus"] for each in blockers) < work.freed:
            raise RuntimeError(f"the end of its blockers makes no room for {work}: {row}")


def main() -> int:
    commands = [([str(released.command()), "why"], _check_names), ([*audit.OURS, "why"], _check)]
    with tempfile.TemporaryDirectory() as directory:
        for nodes in audit.SIZES:
            _save(nodes, f"{directory}/{nodes}.json")
        before, now = audit.alternate(Path(directory), commands, RUNS)
    print(f"why --from -o json, {audit.PODS_PER_NODE} pods a node; the median of {RUNS} alternating runs")
    for name, costs in (("released", before), ("now", now)):
        for nodes, cost in zip(audit.SIZES, costs, strict=True):
            print(f"{name:8} {nodes:5} nodes, {waiting_work.PODS_PER_NODE * nodes:6} waiting pods {cost}")
    ratio = now[-1].cpu_seconds / before[-1].cpu_seconds
    is_cheap = meter.verdict(f"{ratio:.2f}x the released CPU (at most {MAX_CPU_RATIO}x)", ratio <= MAX_CPU_RATIO)
    return int(not (audit.grows_in_step(*now) and is_cheap))


if __name__ == "__main__":
    sys.exit(main())
