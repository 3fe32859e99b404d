"""Compares the CPU of `report` with that of `audit`, on a saved minute of 1,000 nodes. No lab.

A live run adds the same probes to both. Only `report` also looks for jobs to watch longer, so that is counted too.
"""

import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks import audit, meter
from kubectl_gpu_top.collect import second_look
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts import backlog, snapshot
from kubectl_gpu_top.files import snapshots
from tests.lab import fleet_objects, fleet_reports

NODES = 1000
WINDOW_SECONDS, INTERVAL_SECONDS = 60, 5
RUNS = 3
MAX_RATIO = 1.5


def fleet() -> snapshot.Snapshot:
    facts = audit.fleet(NODES, probed=False)
    facts.source, facts.backlog = "probes", backlog.Backlog()
    started_at = facts.taken_at.timestamp() - WINDOW_SECONDS
    for number in range(NODES):
        probe = facts.probes[fleet_objects.node_name(number)] = snapshot.Probe()
        for at in range(0, WINDOW_SECONDS + 1, INTERVAL_SECONDS):
            span = min(at, INTERVAL_SECONDS)
            probe.add(fleet_reports.report(number, audit.PODS_PER_NODE, started_at + at, span, at == WINDOW_SECONDS))
    return facts


def replay_seconds(command: str, file: Path) -> float:
    run = functools.partial(subprocess.check_output, text=True)
    return meter.measure(run, file.with_name(command), *audit.OURS, command, "--from", file, "-o", "json").cpu_seconds


def search_seconds(facts: snapshot.Snapshot) -> float:
    """Measures the search for jobs that seem stalled."""
    started = time.process_time()
    second_look.SecondLook(facts, Selection())
    return time.process_time() - started


def check(folder: Path) -> None:
    items = json.loads((folder / "report").read_bytes())["items"]
    findings = json.loads((folder / "audit").read_bytes())["findings"]
    found = Counter(item["category"] for item in items if item["category"] == "waste" or item["severity"] == "critical")
    planted = {"waste": NODES, "fault": NODES // fleet_reports.XID_EVERY}
    if found != planted or sum(finding["code"] == "idle-grant" for finding in findings) != NODES:
        raise RuntimeError(f"the report has {dict(found)} and the audit {len(findings)} findings, for {planted}")


def main() -> int:
    facts = fleet()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "fleet.json")
        snapshots.save(facts, str(file))
        runs = [
            (replay_seconds("audit", file), replay_seconds("report", file), search_seconds(facts)) for _ in range(RUNS)
        ]
        check(Path(folder))
    audited, reported, searched = map(statistics.median, zip(*runs, strict=True))
    print(f"{NODES:,} nodes; CPU time, the median of {RUNS} alternating runs")
    print(f"audit: {audited:.1f} s; report: {reported:.1f} s, and {searched:.1f} s to look for stalled jobs")
    ratio = (reported + searched) / audited
    return int(
        not meter.verdict(f"report takes {ratio:.2f}x the CPU of audit (at most {MAX_RATIO}x)", ratio <= MAX_RATIO)
    )


if __name__ == "__main__":
    sys.exit(main())
