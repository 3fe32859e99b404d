"""Lists just the names in a cluster or a snapshot, for shell completion."""

import itertools
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone

from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import gpu_nodes, objects
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra import device_nodes
from kubectl_gpu_top.core.facts.snapshot import Snapshot, new
from kubectl_gpu_top.kube import api, kubeconfig, paging, reader

Pods = Iterator[tuple[Cluster, objects.Pod]]  # Each pod comes with what is known of its controllers.


class Stored:
    """Offers the names in a snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def namespaces(self) -> Iterable[str]:
        return (pod.metadata.namespace for pod in self._snapshot.pods)

    def nodes(self) -> tuple[list[str], list[str]]:
        """Returns the names of the GPU nodes, and those of all nodes."""
        return _names(self._snapshot.nodes), _names(self._snapshot.nodes)

    def gpu_pods(self, namespace: str | None) -> Pods:
        cluster = Cluster(self._snapshot)
        pods = (pod for pod in self._snapshot.pods if namespace in (None, pod.metadata.namespace))
        return ((cluster, pod) for pod in pods if _is_active_gpu_pod(pod))


class Live:
    """Offers the names in a cluster as they arrive, so that a large one gives some before the deadline."""

    def __init__(self, connection: kubeconfig.Connection, own_namespace: bool) -> None:
        self._client = api.connect(connection)
        self._reader = reader.Reader(self._client)
        self._namespace = self._client.target.namespace if own_namespace else None
        self._snapshot = new(datetime.now(timezone.utc), "api")
        if plugin := self._client.target.user.get("exec"):
            plugin["interactiveMode"] = "Never"  # A prompt would take the user's keystrokes.

    def namespaces(self) -> Iterator[str]:
        try:
            listed = paging.items(self._client, "/api/v1/namespaces", objects.Object)
            yield from (namespace.metadata.name for namespace in listed)
        except api.ApiError as error:
            if error.lacks_rights:
                yield self._client.target.namespace

    def nodes(self) -> tuple[list[str], list[str]]:
        all_nodes = self._reader.nodes()
        self._snapshot.resource_slices = self._reader.resource_slices()
        device_nodes.resolve(self._snapshot.resource_slices, all_nodes)
        return _names(gpu_nodes.marked(all_nodes, self._snapshot)), _names(all_nodes)

    def gpu_pods(self, namespace: str | None) -> Pods:
        """Yields each GPU pod twice: as soon as it is listed, and again once its controllers are known."""
        pods, cluster = [], Cluster(self._snapshot)
        for pod in filter(_is_active_gpu_pod, self._pods(namespace or self._namespace)):
            pods.append(pod)
            yield cluster, pod
        self._snapshot.owners = self._reader.owners(pods)
        yield from zip(itertools.repeat(Cluster(self._snapshot)), pods)

    def _pods(self, namespace: str | None) -> Iterator[objects.Pod]:
        try:
            yield from self._reader.pods_in(namespace)
        except api.ApiError as error:
            if error.lacks_rights and namespace is None:
                yield from self._reader.pods_in(self._client.target.namespace)


Source = Stored | Live


def _is_active_gpu_pod(pod: objects.Pod) -> bool:
    return pod.active and trimming.wants_gpu(pod)


def _names(nodes: Iterable[objects.Node]) -> list[str]:
    return [node.metadata.name for node in nodes]
