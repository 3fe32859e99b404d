"""Decides whose alerts the annotation `gpu-top/snooze-until` holds back. It changes no cost, gate or verdict.

A tenant can write it on a pod or a controller, so there it covers only that workload's waste. On a node it covers
only the node's own items, and not those of the workloads that run there.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date

from kubectl_gpu_top.core.facts import objects, snooze_dates
from kubectl_gpu_top.core.facts.cluster import Cluster

_WASTE = ("waste", "underused")
_A_NODES_OWN = ("fault", "unheld")


@dataclass(frozen=True)
class Snoozes:
    """Holds the last date of each snooze that is in force."""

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


class Lineage:
    """Finds the controllers above a pod. They are always in the pod's own namespace, whatever it refers to."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, snapshot = cluster, cluster.snapshot
        direct = (owner.metadata for owner in (*snapshot.owners, *snapshot.vmis))
        self._direct = {(owner.namespace, owner.uid): owner for owner in direct}
        self._outer = {(owner.kind, *owner.metadata.key): owner.metadata for owner in snapshot.outer_owners}

    def of(self, pod: objects.Pod) -> Iterator[objects.Metadata]:
        """Yields the pod's metadata, and that of each controller above it that was read."""
        yield pod.metadata
        namespace, owner = pod.metadata.namespace, pod.metadata.controller
        if owner and (direct := self._direct.get((namespace, owner.uid))):
            yield direct
        chain = self._cluster.controllers(pod) if self._outer else []
        for kind, name in chain:  # The chain grows as outer controllers name their own.
            if outer := self._outer.get((kind, namespace, name)):
                yield outer
                if (above := outer.controller) and (above.kind, above.name) not in chain:
                    chain.append((above.kind, above.name))
