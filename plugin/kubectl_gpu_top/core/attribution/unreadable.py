"""An object that could be read only in part may hold a GPU. On its node, none is called free and no pod is accused."""

from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Unreadable


def why_unknown(cluster: Cluster, node: objects.Node) -> str | None:
    """Names an unreadable object that may hold one of the node's GPUs, or returns None."""
    for damaged in cluster.snapshot.unreadable:
        if damaged.matters and _concerns(cluster, damaged, node.metadata.name):
            return f"{damaged.title} could not be read"
    return None


def _concerns(cluster: Cluster, damaged: Unreadable, node: str) -> bool:
    if damaged.node:
        return damaged.node == node
    if damaged.kind == "ResourceClaim":
        users = cluster.claims.nodes_using(damaged.namespace, damaged.name)
        return node in (users or cluster.claims.on_node)
    if damaged.kind == "DeviceTaintRule":
        return node in cluster.claims.on_node
    return damaged.kind not in ("DeviceClass", "Node")
