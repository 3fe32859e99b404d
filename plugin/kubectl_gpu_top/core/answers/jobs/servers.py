"""Tells a server without requests from a job that hangs. Their cards look the same."""

from kubectl_gpu_top.core.answers.jobs import ranks
from kubectl_gpu_top.core.facts import serving


def may_wait_for_requests(members: list[ranks.Rank]) -> bool:
    """Tells whether ranks that spin may be a server's, and only be waiting for the next request."""
    spinning = [rank for rank in members if rank.activity == "spinning"]
    if all(map(is_marked_as_server, spinning)):
        return True
    return all(map(_runs_for_good, spinning)) and not _looks_like_training(members)


def is_marked_as_server(rank: ranks.Rank) -> bool:
    return serving.is_server(rank.pod, rank.process.name if rank.process else None)


def _runs_for_good(rank: ranks.Rank) -> bool:
    """Tells whether the rank's pod is of a kind that never completes. Slurm runs jobs that do in such pods."""
    controller = rank.pod.metadata.controller if rank.pod else None
    return bool(controller and controller.kind in serving.CONTROLLERS and rank.from_environment.slurm_job is None)


def _looks_like_training(members: list[ranks.Rank]) -> bool:
    """Tells whether a launcher's rank is idle. Rank 0 doesn't count, since that is where a server takes requests."""
    awaited = {rank.from_environment.rank for rank in members if rank.activity == "idle"} - {None}
    return bool(awaited) and 0 not in awaited
