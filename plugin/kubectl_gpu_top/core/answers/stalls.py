"""Marks the cards of stalled jobs. They look like the busiest of all, since they spin."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec

from kubectl_gpu_top.core.attribution import model

if TYPE_CHECKING:  # `top` has no need to load the rules for jobs when it takes a single reading.
    from kubectl_gpu_top.core.answers.jobs import rows

STALLED = "its job is stalled"
SEEMS_STALLED = "its job seems stalled"  # It has no hard fault, and was not watched for long enough to be sure.

_User = tuple[str | None, str | None, str | None]  # It holds a node, a device's ID, and the pod if there is one.


def mark(view: model.View, jobs: Iterable["rows.Judged"]) -> model.View:
    """Returns the view with a note on each device of a stalled job. Only the pods that the view has count."""
    notes = dict(_notes(jobs))

    def marked(gpu: model.Gpu) -> model.Gpu:
        pods = (None, *(grant.holder for grant in gpu.grants), *(process.owner for process in gpu.processes))
        note = next(filter(None, (notes.get((gpu.node, gpu.id, pod)) for pod in pods)), None)
        return msgspec.structs.replace(gpu, notes=[note, *gpu.notes]) if note else gpu

    return view.with_gpus(map(marked, view.gpus)) if notes else view


def is_marked(gpu: model.Gpu) -> bool:
    return STALLED in gpu.notes or SEEMS_STALLED in gpu.notes


def _notes(jobs: Iterable["rows.Judged"]) -> Iterator[tuple[_User, str]]:
    for job in jobs:
        for peers, judgement in zip(job.group.rank_groups, job.judgements, strict=True):
            note = SEEMS_STALLED if judgement.needs_longer_look else STALLED
            for rank in peers.members:
                if rank.gpu and judgement.verdict == "stalled":
                    yield (rank.node, rank.gpu.id, rank.pod_name and f"{rank.namespace}/{rank.pod_name}"), note
