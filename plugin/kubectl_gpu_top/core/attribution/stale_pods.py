"""The pod list is older than the probes' reports. This finds where that matters, and merges in a newer list."""

from collections.abc import Iterator

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_sample, trimming
from kubectl_gpu_top.core.facts import objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster


def nodes_out_of_step(cluster: Cluster) -> set[str]:
    """Returns the nodes whose last sample has holders or processes that the pod list does not explain."""
    samples = (node_sample.NodeSample.latest(cluster, node) for node in cluster.nodes.values())
    return {sample.node.metadata.name for sample in samples if sample and _is_out_of_step(sample)}


def occupants(sample: wire.Sample) -> object:
    """Returns a value that is equal for two samples of a node if the same list of pods would explain both."""
    users = {(process.pod_uid, process.container_id) for process in node_sample.processes_in(sample)}
    return users, {(holding.namespace, holding.pod) for holding in sample.holdings or ()}


def merge_pods(earlier: list[objects.Pod], later: list[objects.Pod], nodes: set[str]) -> list[objects.Pod]:
    """Merges two pod lists. A pod that has vanished from `nodes` stays, marked as gone, since a sample may show it."""
    merged = {
        pod.metadata.uid: msgspec.structs.replace(pod, gone=True) if pod.spec.node_name in nodes else pod
        for pod in earlier  # They are copied, since a live view may be reading them.
    }
    return list((merged | {pod.metadata.uid: pod for pod in later}).values())


def gpu_users(cluster: Cluster) -> Iterator[objects.Pod]:
    """Yields the pods that ask for a GPU, or use one without asking."""
    yield from filter(trimming.wants_gpu, cluster.snapshot.pods)
    for probe in cluster.snapshot.probes.values():
        if probe.report:
            uids = (process.pod_uid for process in node_sample.processes_in(probe.report.sample))
            yield from (cluster.pods_by_uid[uid] for uid in uids if uid in cluster.pods_by_uid)


def _is_out_of_step(node: node_sample.NodeSample) -> bool:
    for process in node_sample.processes_in(node.sample):
        pod = node.pod_with_uid(process.pod_uid)
        is_known = pod and any(status.container_id.endswith(process.container_id or "") for status in pod.statuses)
        if process.pod_uid and not is_known:
            return True
    if node.sample.holdings is None:
        return False
    holders = {(holding.namespace, holding.pod) for holding in node.sample.holdings}
    live = {pod.metadata.key: pod for pod in node.live_pods}
    return bool(holders - live.keys()) or any(resources.gpu_request(live[key]) for key in live.keys() - holders)
