"""Tells a cluster's GPU nodes from the rest."""

from collections.abc import Iterable

from kubectl_gpu_top.core.facts import machines, nodes, objects, quantities, resources
from kubectl_gpu_top.core.facts.dra import device_nodes
from kubectl_gpu_top.core.facts.snapshot import Snapshot


def marked(candidates: Iterable[objects.Node], snapshot: Snapshot) -> list[objects.Node]:
    """Returns the nodes that have a GPU by their own account, or by that of the snapshot's slices and VMs."""
    passed_through = machines.gpu_resources(snapshot.vmis)
    published = {
        name
        for resource_slice in snapshot.resource_slices
        for part in device_nodes.parts(resource_slice.spec)
        for name in part or ()
    }
    return [
        node
        for node in candidates
        if nodes.gpu_vendors(node)
        or _offers_other_kinds(node)
        or node.metadata.name in published
        or passed_through & node.status.capacity.keys()
    ]


def _offers_other_kinds(node: objects.Node) -> bool:
    """Tells whether the node offers GPU memory, GPU cores or an unknown resource that sounds like a GPU."""
    offered = (name for name, amount in node.status.capacity.items() if "/" in name and quantities.count(amount))
    return any(resources.is_auxiliary(name) or resources.looks_like_a_gpu(name) for name in offered)
