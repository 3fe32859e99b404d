"""Judging one stalled job of 4,096 ranks, beside one of a tenth the size, with their stacks. It needs no lab."""

import statistics
import sys
import time

from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.jobs import rows, stacks
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster, snapshot
from tests.core import stacked, training

SIZES = (408, 4096)  # ranks
RUNS = 5
DEPTH = 60  # frames


def stalled_job(size: int) -> snapshot.Snapshot:
    """Every card spins, so that only the stacks show the odd rank. No two stacks are merged."""
    deep = stacked.WAITS.but(main=[*stacked.WAITS.main, *[stacked.library("hooks.py", "call", 9)] * DEPTH])
    facts = training.job([training.SPIN] * size, per_pod=8)
    return stacked.add(facts, training.one_odd(stacked.STARVES, deep, at=size - 3, size=size))


def main() -> int:
    jobs = {size: stalled_job(size) for size in SIZES}
    seconds: dict[int, list[float]] = {size: [] for size in SIZES}
    for size in SIZES * RUNS:
        started = time.process_time()
        whole = cluster.Cluster(jobs[size])
        [judged] = rows.judge(whole, join.view(whole))
        job = rows.job(rows.with_stacks(judged, stacks.by_process(jobs[size])), prices.Table())
        seconds[size].append(time.process_time() - started)
        if (job.verdict, [each.rank for each in job.suspects]) != ("stalled", [size - 3]):
            raise RuntimeError(f"the wrong verdict: {job.verdict}, {job.evidence}")
    small, large = (statistics.median(seconds[size]) for size in SIZES)
    print(f"the join, the verdict and the grouping of stacks; CPU time, the median of {RUNS} alternating runs")
    print(f"{SIZES[0]} ranks: {small:.3f} s; {SIZES[1]} ranks: {large:.3f} s, {large / small:.1f}x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
