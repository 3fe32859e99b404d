"""Tells a stall from a pause. Without a hard fault, a job is stalled only if it stood still for two minutes."""

import dataclasses
import math
from collections.abc import Hashable, Sequence

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.jobs import ranks, rows, verdicts
from kubectl_gpu_top.core.attribution import join, model
from kubectl_gpu_top.core.facts import gangs
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot

SECONDS = 120
STRETCH_SECONDS = 15  # Each part of this length is judged alone, since a mean over all would hide a short movement.
_SLACK_SECONDS = 1  # The samples of a full window may add up to a little less.
_WATCH_ON = "It may only be pausing. kubectl gpu-top jobs watches it for the whole time."


def judge(cluster: Cluster, view: model.View) -> list[rows.Judged]:
    """Judges every job: by both looks if it seemed stalled at first, and else by the first look alone."""
    jobs, snapshot = rows.judge(cluster, view), cluster.unnarrowed
    if snapshot.second_look is None:
        return jobs
    both = snapshot.with_both_looks()
    return settle(jobs, both, ranks.windows(Cluster(both)))


def doubted(jobs: Sequence[rows.Judged]) -> list[rows.Judged]:
    """Returns the jobs that seem stalled without a hard fault."""
    return [job for job in jobs if _seems_stalled(job) and _row(job).needs_longer_look]


def nodes_of(jobs: Sequence[rows.Judged]) -> set[str]:
    return {rank.node for job in jobs for rank in job.group.members if rank.node}


def seconds_left(jobs: Sequence[rows.Judged]) -> int:
    """Returns for how much longer these jobs must be watched."""
    return math.ceil(SECONDS - min(_row(job).window_seconds or 0 for job in jobs))


def settle(jobs: list[rows.Judged], snapshot: Snapshot, windows: ranks.Windows) -> list[rows.Judged]:
    """Judges the doubted jobs again by these longer windows, and keeps the others as they are."""
    if not (in_doubt := doubted(jobs)):
        return jobs
    watch = Watch(in_doubt, snapshot, windows)
    settled = {_identity(job): watch.outcome(job) for job in in_doubt}
    return [settled.get(_identity(job), job) for job in jobs]


class Watch:
    """Holds how some jobs look over the whole of a long window, and in each stretch of it."""

    def __init__(self, jobs: Sequence[rows.Judged], snapshot: Snapshot, windows: ranks.Windows) -> None:
        self._cluster = Cluster(_around(jobs, snapshot))
        self._view = join.view(self._cluster)
        watched = {name: windows[name] for name in self._cluster.nodes.keys() & windows.keys()}
        self._whole = self._judge(watched)
        self._stretches = [
            self._judge({name: stretch(samples, start) for name, samples in watched.items()})
            for start in range(0, int(max(map(length_seconds, watched.values()), default=0)), STRETCH_SECONDS)
        ]

    def _judge(self, windows: ranks.Windows) -> dict[Hashable, rows.Judged]:
        return {_identity(job): job for job in rows.judge(self._cluster, self._view, windows)}

    def is_open(self, job: rows.Judged) -> bool:
        """Tells whether the job still seems stalled without a hard fault, and has done so all along."""
        whole = self._whole.get(_identity(job))
        return bool(whole and doubted([whole])) and self._break_in_stall(job) is None

    def outcome(self, job: rows.Judged) -> rows.Judged:
        """Returns the judgement that takes the place of a doubted job's first one."""
        whole = self._whole.get(_identity(job))
        if whole is None:
            return _not_stalled(job, "it seemed stalled, and then ended or changed")
        if not doubted([whole]):
            return whole
        if what_happened := self._break_in_stall(job):
            return _not_stalled(whole, f"it paused, but not all the time ({what_happened})")
        seconds = _row(whole).window_seconds or 0
        if seconds < SECONDS - _SLACK_SECONDS:
            watched = f"{text.duration(seconds)} of {text.duration(SECONDS)}"
            return _not_stalled(whole, f"it seems stalled, but was watched for only {watched}", _WATCH_ON)
        confirmed = [dataclasses.replace(judgement, needs_longer_look=False) for judgement in whole.judgements]
        return dataclasses.replace(whole, judgements=confirmed)

    def _break_in_stall(self, job: rows.Judged) -> str | None:
        """Returns the evidence of the first stretch in which the job did not seem stalled, if there is one."""
        parts = (jobs[_identity(job)] for jobs in self._stretches if _identity(job) in jobs)
        return next((_row(part).evidence for part in parts if not _seems_stalled(part)), None)


def _around(jobs: Sequence[rows.Judged], snapshot: Snapshot) -> Snapshot:
    """Keeps only the nodes that have a pod or a rank of these jobs, since they are judged several times over."""
    families = {gangs.job_key(rank.pod) for job in jobs for rank in job.group.members if rank.pod}
    names = nodes_of(jobs) | {pod.spec.node_name for pod in snapshot.pods if gangs.job_key(pod) in families}
    return msgspec.structs.replace(snapshot, nodes=[node for node in snapshot.nodes if node.metadata.name in names])


def length_seconds(samples: Sequence[wire.Sample]) -> float:
    return sum(sample.span_seconds for sample in samples)


def stretch(samples: Sequence[wire.Sample], start_seconds: float = math.inf) -> list[wire.Sample]:
    """Returns the samples of the stretch that begins so far into the window, or else those of its last stretch."""
    start_seconds = min(start_seconds, max(0, length_seconds(samples) - STRETCH_SECONDS))
    chosen, elapsed = [], 0.0
    for sample in samples:
        if elapsed + sample.span_seconds > start_seconds and elapsed < start_seconds + STRETCH_SECONDS:
            chosen.append(sample)
        elapsed += sample.span_seconds
    return chosen or list(samples[-1:])


def _not_stalled(job: rows.Judged, why: str, remedy: str | None = None) -> rows.Judged:
    """Makes the job's stalls `unknown`. Nobody is blamed then, though the evidence still says who stood out."""
    judgements = [
        verdicts.Judgement("unknown", f"{why}: {old.evidence}", remedy) if old.verdict == "stalled" else old
        for old in job.judgements
    ]
    return dataclasses.replace(job, judgements=judgements)


def _seems_stalled(job: rows.Judged) -> bool:
    """A job that may only be finishing counts too, since it is stalled if it goes on spinning."""
    return any(judgement.verdict == "stalled" or judgement.needs_longer_look for judgement in job.judgements)


def _row(job: rows.Judged) -> rows.Job:
    return rows.job(job, prices.Table())


def _identity(job: rows.Judged) -> Hashable:
    """Returns what tells a job from all others in each look. Outside a cluster, two jobs may have one name."""
    group = job.group
    first_device = min(((rank.node or "", rank.gpu.id or "") for rank in group.members if rank.gpu), default=None)
    return group.namespace, group.kind, group.name, first_device
