"""The virtual machines that hold GPUs."""

import msgspec

from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts.cluster import Cluster


class Instance(msgspec.Struct, kw_only=True):
    node: str
    namespace: str
    name: str
    resource: str
    count: int
    address: str | None


def instances(cluster: Cluster, selection: Selection) -> list[Instance]:
    return [
        Instance(
            node=node,
            namespace=vmi.metadata.namespace,
            name=vmi.metadata.name,
            resource=resource,
            count=count,
            address=next((each.ip_address for each in vmi.status.interfaces if each.ip_address), None),
        )
        for node in cluster.nodes
        for vmi in cluster.machines.on_node.get(node, ())
        if selection.wants_labels(vmi.metadata.namespace, vmi.metadata.labels)
        for resource, count in sorted(cluster.machines.request(vmi).items())
    ]
