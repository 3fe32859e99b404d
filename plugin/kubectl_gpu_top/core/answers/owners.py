"""Says whom to tell about a workload or a node: the value of `--owner-label`, or else the namespace."""

from collections.abc import Iterable, Iterator

from kubectl_gpu_top.core.facts import objects, valid_names
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.lineage import Lineage


class Owners:
    def __init__(self, cluster: Cluster, label_keys: str | None) -> None:
        """`label_keys` has one key, or several with commas between them, as the snapshot spells them."""
        self._cluster, self._lineage = cluster, Lineage(cluster)
        self._keys = label_keys.split(",") if label_keys else []
        backlog = cluster.snapshot.backlog
        # Work that has no pod yet has only these. The key is a namespace, a kind and a name.
        self.templates: dict[tuple[str | None, str, str], list[objects.Pod]] = {
            (controller.pod.metadata.namespace, *cluster.job(controller.pod)): [controller.pod]
            for controller in (backlog.controllers if backlog else ())
        }

    def of(self, namespace: str | None, pods: Iterable[objects.Pod] = (), node: str | None = None) -> str | None:
        """Returns the owner of the pods in a namespace, or of the node if there is no namespace."""
        if self._keys:
            for metadata in self._of_pods(pods) if namespace else self._of_node(node):
                if value := next(filter(None, map(metadata.labels.get, self._keys)), None):
                    return valid_names.name(value)  # A template's labels are not checked until a pod is made from it.
        return namespace

    def _of_pods(self, pods: Iterable[objects.Pod]) -> Iterator[objects.Metadata]:
        """Yields the pods and then their controllers, in an order that is the same in every run."""
        in_order = sorted(pods, key=lambda pod: pod.metadata.name)
        yield from (pod.metadata for pod in in_order)
        for pod in in_order:
            yield from self._lineage.of(pod)

    def _of_node(self, name: str | None) -> Iterator[objects.Metadata]:
        if node := self._cluster.nodes.get(name or ""):
            yield node.metadata
