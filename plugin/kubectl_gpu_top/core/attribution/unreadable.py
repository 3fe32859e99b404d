"""An object that could be read only in part may hold a GPU. On its node, none is called free and no pod is accused."""

from kubectl_gpu_top.core.attribution import supply_row
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Unreadable


def doubt(cluster: Cluster, node: objects.Node) -> str | None:
    found = (
        each for each in cluster.snapshot.unreadable if each.matters and _concerns(cluster, each, node.metadata.name)
    )
    return next((f"{each.title} could not be read" for each in found), None)


def _concerns(cluster: Cluster, damaged: Unreadable, node: str) -> bool:
    if damaged.node:
        return damaged.node == node
    if damaged.kind == "ResourceClaim":
        users = cluster.claims.nodes_using(damaged.namespace, damaged.name)
        return node in (users or cluster.claims.on_node)
    if damaged.kind == "DeviceTaintRule":
        return node in cluster.claims.on_node
    return damaged.kind not in ("DeviceClass", "Node")


def in_rows(cluster: Cluster, node: objects.Node, rows: list[supply_row.Row]) -> None:
    if why := doubt(cluster, node):
        for row in rows:
            row.reserved, row.reason = None, row.reason or why
            row.set_free(0 if cluster.why_closed(node) else None)
