"""Says whom to tell about a workload or a node: the value of `--owner-label`, or else the namespace."""

from collections.abc import Iterable, Iterator

from kubectl_gpu_top.core.facts import objects, valid_names
from kubectl_gpu_top.core.facts.cluster import Cluster

_MAX_CONTROLLERS = 8  # A tenant can make owners own each other.


class Owners:
    def __init__(self, cluster: Cluster, label: str | None) -> None:
        """`label` is the label's key as the snapshot spells it, which --redact may have changed."""
        self._cluster, self._label = cluster, label
        snapshot = cluster.snapshot
        self._controllers = {owner.metadata.uid: owner.metadata for owner in (*snapshot.owners, *snapshot.vmis)}

    def of(self, namespace: str | None, pods: Iterable[objects.Pod] = (), node: str | None = None) -> str | None:
        """Returns the owner of the pods in a namespace, or of the node if there is no namespace."""
        if self._label:
            for metadata in self._labelled(pods) if namespace else self._labelled_node(node):
                if value := metadata.labels.get(self._label):
                    return valid_names.name(value)
        return namespace

    def controllers(self, pod: objects.Pod) -> Iterator[objects.Metadata]:
        """Yields the pod's controllers that were read, from its own outwards."""
        metadata = pod.metadata
        for _ in range(_MAX_CONTROLLERS):
            if not metadata.controller or metadata.controller.uid not in self._controllers:
                return
            metadata = self._controllers[metadata.controller.uid]
            yield metadata

    def _labelled(self, pods: Iterable[objects.Pod]) -> Iterator[objects.Metadata]:
        """Yields the pods and then their controllers, in an order that is the same in every run."""
        in_order = sorted(pods, key=lambda pod: pod.metadata.name)
        yield from (pod.metadata for pod in in_order)
        for pod in in_order:
            yield from self.controllers(pod)

    def _labelled_node(self, name: str | None) -> Iterator[objects.Metadata]:
        if node := self._cluster.nodes.get(name or ""):
            yield node.metadata
