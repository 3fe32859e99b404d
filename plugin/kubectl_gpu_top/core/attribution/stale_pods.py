"""The pod list is older than the probes' reports. This finds where that matters, and merges in a newer list."""

from collections.abc import Iterator

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_sample, trimming
from kubectl_gpu_top.core.facts import objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster


def nodes_out_of_step(cluster: Cluster) -> set[str]:
    return {node.node.metadata.name for node in _last_samples(cluster) if _is_out_of_step(node)}


def occupants(sample: wire.Sample) -> object:
    """Equal for two samples of a node that the same list of pods would explain."""
    users = {(process.pod_uid, process.container_id) for process in _processes(sample)}
    return users, {(holding.namespace, holding.pod) for holding in sample.holdings or ()}


def merge_pods(earlier: list[objects.Pod], later: list[objects.Pod], nodes: set[str]) -> list[objects.Pod]:
    """Keeps a pod that has vanished, marked as gone: a sample may well have been taken while it ran."""
    merged = {
        pod.metadata.uid: msgspec.structs.replace(pod, gone=True) if pod.spec.node_name in nodes else pod
        for pod in earlier  # a live view may be reading these
    }
    return list((merged | {pod.metadata.uid: pod for pod in later}).values())


def gpu_users(cluster: Cluster) -> Iterator[objects.Pod]:
    """Pods that ask for a GPU, or use one without asking."""
    yield from filter(trimming.wants_gpu, cluster.snapshot.pods)
    for probe in cluster.snapshot.probes.values():
        for process in _processes(probe.report.sample) if probe.report else ():
            if pod := cluster.pods_by_uid.get(process.pod_uid or ""):
                yield pod


def _last_samples(cluster: Cluster) -> Iterator[node_sample.NodeSample]:
    for name, probe in cluster.snapshot.probes.items():
        if probe.report:
            yield node_sample.NodeSample(cluster, cluster.nodes[name], probe.report, probe.report.sample)


def _is_out_of_step(node: node_sample.NodeSample) -> bool:
    for process in _processes(node.sample):
        pod = node.pod_with_uid(process.pod_uid)
        if process.pod_uid and not (
            pod and any(each.container_id.endswith(process.container_id or "") for each in pod.statuses)
        ):
            return True
    if node.sample.holdings is None:
        return False
    holders = {(holding.namespace, holding.pod) for holding in node.sample.holdings}
    live = {pod.metadata.key: pod for pod in node.live_pods}
    return bool(holders - live.keys()) or any(resources.gpu_request(live[key]) for key in live.keys() - holders)


def _processes(sample: wire.Sample) -> Iterator[wire.Process]:
    return (process for reading in sample.readings for process in reading.processes or ())
