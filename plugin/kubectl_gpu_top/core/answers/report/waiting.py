"""Turns the rows of `why` into items, and tells both sides where work waits for wasted cards."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers import pod_use
from kubectl_gpu_top.core.answers.report import unseen
from kubectl_gpu_top.core.answers.report.model import Item
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.answers.why import rows as why_rows
from kubectl_gpu_top.core.errors import Problem
from kubectl_gpu_top.core.facts.cluster import Cluster

_PASSING = ("queued", "gated", "scaling-up")  # Someone means such work to wait, or its node is on the way.
_NO_BACKLOG = Problem(
    "quotas and queues were not read, so work that has no pod yet is not seen", unseen.SAVE, "backlog"
)


def find(cluster: Cluster, selection: Selection, use: pod_use.Uses) -> tuple[list[why_rows.Row], list[Problem]]:
    """Returns the rows of `why`, and what it could not see. Work that waits is on no node, so --node selects none."""
    snapshot = cluster.snapshot
    if selection.node_scope or snapshot.source == "local":
        return [], []
    if snapshot.node_scope or snapshot.read_by_exec:  # Where work would fit depends on all nodes.
        return [], [Problem("only a part of the cluster was read, so work that waits is not seen", code="waiting")]
    answer = why_rows.Waiting(cluster, selection, selection.pods, use)
    problems = [Problem(warning, code="waiting") for warning in answer.warnings]
    return answer.rows, problems + ([_NO_BACKLOG] if snapshot.backlog is None else [])


def items(cluster: Cluster, rows: Sequence[why_rows.Row]) -> Iterator[Item]:
    """Yields an item for each workload that waits. It holds no card, and so it costs nothing."""
    pods = {pod.metadata.key: pod for pod in cluster.snapshot.pods} if rows else {}
    for row in rows:
        item = Item(
            category="waiting",
            severity="info" if row.reason in _PASSING else "warning",
            namespace=row.namespace,
            name=row.name,
            kind=row.kind,
            node=None,
            gpus=row.gpus,
            hourly_cost=0.0,
            owner=None,
            summary=_summary(row),
        )
        item.basis.waiting = row
        item.basis.pods = [pods[row.namespace, name] for name in row.pending_pods if (row.namespace, name) in pods]
        yield item


def _summary(row: why_rows.Row) -> str:
    """Makes a sentence of the row's message, which leaves out its subject if that is the workload."""
    if not row.message.startswith(("wants ", "waits ", "has ")):
        return f"{_how_long(row)}: {row.message}"
    return f"{_how_long(row)}: it {row.message}" if _seconds_waited(row) else f"It {row.message}"


def _how_long(row: why_rows.Row) -> str:
    return f"It has waited {text.duration(seconds)}" if (seconds := _seconds_waited(row)) else "It waits"


def _seconds_waited(row: why_rows.Row) -> float | None:
    """Only a pod's age tells. A controller that has no pod may have run for most of its life."""
    return row.age_seconds if row.pending_pods else None


def link(all_items: Sequence[Item]) -> None:
    """Names the other side in the summaries of waiting work, and of the workloads that waste what it waits for."""
    wasters = (item for item in all_items if item.category == "stalled" or item.basis.wasted)
    by_pod = {pod.metadata.key: item for item in wasters for pod in item.basis.pods}
    held_up: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for item, row in ((item, item.basis.waiting) for item in all_items if item.basis.waiting):
        keys = ((blocker.namespace, blocker.pod) for blocker in row.blockers)
        if in_the_way := {by_pod[key].identity: by_pod[key].title for key in keys if key in by_pod}:
            wasting = text.some(list(in_the_way.values()))
            item.summary = f"{_how_long(row)} ({row.reason}) for GPUs that are wasted by {wasting}"
            if others := sum((blocker.namespace, blocker.pod) not in by_pod for blocker in row.blockers):
                item.summary += f", and for {text.plural(others, 'more pod')} to end"
            item.severity = "warning"
            for identity in in_the_way:
                held_up[identity].append(item.title)
    for item in all_items:
        if titles := held_up.get(item.identity):
            item.summary += f", while {text.some(titles)} {'waits' if len(titles) == 1 else 'wait'} for what it holds"
