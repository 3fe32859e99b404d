"""Decides whose alerts the annotation `gpu-top/snooze-until` holds back. It changes no cost, gate or verdict.

A tenant can write it on a pod or a controller, so there it covers only that workload's waste. On a node it covers
only the node's own items, and not those of the workloads that run there.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from kubectl_gpu_top.core.facts import objects, snooze_dates
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.lineage import Lineage

_WASTE = ("waste", "underused")
_A_NODES_OWN = ("fault", "unheld")


@dataclass(frozen=True)
class Snoozes:
    """Holds the date on which each snooze that is in force ends."""

    by_node: dict[str, date]
    by_pod: dict[tuple[str | None, str | None], date]  # The key is a namespace and a name.

    def of(
        self, category: str, node: str | None = None, namespace: str | None = None, pods: Iterable[str | None] = ()
    ) -> date | None:
        """Returns until when an item of one of `report`'s categories is snoozed, or None if it is not.

        `pods` names those whose waste the item is. All must be snoozed, so that one can't speak for the others.
        """
        if category in _A_NODES_OWN:
            return self.by_node.get(node or "")
        keys = [(namespace, pod) for pod in pods]
        if category in _WASTE and keys and all(key in self.by_pod for key in keys):
            return min(self.by_pod[key] for key in keys)
        return None


def until(cluster: Cluster) -> Snoozes:
    """Returns the snoozes that are in force at the snapshot's time. Call it once, and ask the result for each item."""
    snapshot = cluster.snapshot

    def latest(marked: Iterable[objects.Metadata]) -> date | None:
        texts = filter(None, (metadata.annotations.get(snooze_dates.ANNOTATION) for metadata in marked))
        end = max(filter(None, map(snooze_dates.parse, texts)), default=None)
        return end.date() if end and end > snapshot.taken_at else None

    lineage = Lineage(cluster)
    return Snoozes(
        {name: end for name, node in cluster.nodes.items() if (end := latest([node.metadata]))},
        {pod.metadata.key: end for pod in snapshot.pods if (end := latest(lineage.of(pod)))},
    )
