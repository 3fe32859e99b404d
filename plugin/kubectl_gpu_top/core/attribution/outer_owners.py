"""Gives a snapshot the controllers above its `owners`, from a cluster or from a dump."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from kubectl_gpu_top.core.attribution import stale_pods, trimming
from kubectl_gpu_top.core.facts import lineage, objects
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import OuterOwner, Snapshot

Lister = Callable[[str, Collection[str]], Iterable[objects.Object]]  # It lists a kind in at least these namespaces.
_MOST_LEVELS = 3


def fill_in(snapshot: Snapshot, list_kind: Lister) -> None:
    """Lists only the kinds that GPU pods lead to, a level at a time."""
    cluster = Cluster(snapshot)
    pods = list(stale_pods.gpu_users(cluster))
    asked: set[tuple[str, str, str]] = set()
    for _ in range(_MOST_LEVELS):
        known = lineage.Lineage(cluster)
        wanted = {(kind, pod.metadata.namespace, name) for pod in pods for kind, name in known.names(pod)} - asked
        asked |= wanted
        if not (found := _read(wanted, list_kind)):
            return
        snapshot.outer_owners = snapshot.outer_owners + found


def _read(wanted: set[tuple[str, str, str]], list_kind: Lister) -> list[OuterOwner]:
    namespaces = defaultdict(set)
    for kind, namespace, _ in wanted:
        namespaces[kind].add(namespace)
    return [
        OuterOwner(kind, trimming.trim(owner).metadata)
        for kind in sorted(namespaces)
        for owner in list_kind(kind, namespaces[kind])
        if (kind, *owner.metadata.key) in wanted
    ]
