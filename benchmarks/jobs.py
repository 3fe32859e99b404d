"""Judging one stalled job of 4,096 ranks, beside one of a tenth the size. It needs no lab."""

import statistics
import sys
import time

from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.jobs import rows
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster
from tests.core import training

SIZES = (408, 4096)  # ranks
RUNS = 5


def main() -> int:
    jobs = {size: training.job(training.one_odd(training.IDLE, at=size - 3, size=size), per_pod=8) for size in SIZES}
    seconds: dict[int, list[float]] = {size: [] for size in SIZES}
    for size in SIZES * RUNS:
        started = time.perf_counter()
        whole = cluster.Cluster(jobs[size])
        [job] = [rows.job(each, prices.Table()) for each in rows.judge(whole, join.view(whole))]
        seconds[size].append(time.perf_counter() - started)
        if (job.verdict, [each.rank for each in job.suspects]) != ("stalled", [size - 3]):
            raise RuntimeError(f"the wrong verdict: {job.verdict}, {job.evidence}")
    small, large = (statistics.median(seconds[size]) for size in SIZES)
    print(f"the join and the verdict; the median of {RUNS} alternating runs")
    print(f"{SIZES[0]} ranks: {small:.3f} s; {SIZES[1]} ranks: {large:.3f} s, {large / small:.1f}x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
