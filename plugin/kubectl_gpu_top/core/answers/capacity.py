"""Counts each node's capacity, reserved and free GPUs. Cards, slices and replicas are never added together."""

from collections import defaultdict

import msgspec

from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import join, model, supply, usage
from kubectl_gpu_top.core.facts import resources
from kubectl_gpu_top.core.facts.cluster import Cluster

Row = supply.Row


class Total(msgspec.Struct, kw_only=True):
    """Holds the sums for one type of GPU. Field names are those of `-o json`."""

    resource: str
    gpu_type: str
    unit: resources.Unit
    nodes: int
    capacity: int
    allocatable: int
    reserved: int | None
    free: int | None
    unavailable: int | None
    largest_fit: int | None


def count(cluster: Cluster) -> tuple[list[Row], list[model.NodeStatus]]:
    """Returns the rows, and each node's warnings. Where the snapshot has a probe's report, that counts too."""
    joined = join.view(cluster, only_counts=True).by_node
    statuses = [model.NodeStatus(name=name, status="ok", warnings=node.warnings) for name, node in joined.items()]
    return [row for node in joined.values() for row in node.supply], statuses


def rows(cluster: Cluster) -> list[Row]:
    return count(cluster)[0]


def totals(node_rows: list[Row]) -> list[Total]:
    """Adds up the nodes' rows by type of GPU."""
    groups = defaultdict(list)
    for row in node_rows:
        groups[row.gpu_type, row.resource, row.unit].append(row)
    return [
        Total(
            resource=resource,
            gpu_type=gpu_type,
            unit=unit,
            nodes=len(group),
            capacity=sum(row.capacity for row in group),
            allocatable=sum(row.allocatable for row in group),
            reserved=usage.total(row.reserved for row in group),
            free=usage.total(row.free for row in group),
            unavailable=usage.total(row.unavailable for row in group),
            largest_fit=_largest_fit(group),
        )
        for (gpu_type, resource, unit), group in sorted(groups.items())
    ]


def _largest_fit(group: list[Row]) -> int | None:
    fits = [row.largest_fit for row in group]
    return None if None in fits else max(filter(None, fits), default=0)


class Instance(msgspec.Struct, kw_only=True):
    """The GPUs of one resource that a virtual machine holds."""

    node: str
    namespace: str
    name: str
    resource: str
    count: int
    address: str | None


def instances(cluster: Cluster, selection: Selection) -> list[Instance]:
    """Returns a row for each GPU resource of each selected virtual machine."""
    return [
        Instance(
            node=node,
            namespace=vmi.metadata.namespace,
            name=vmi.metadata.name,
            resource=resource,
            count=count,
            address=next((nic.ip_address for nic in vmi.status.interfaces if nic.ip_address), None),
        )
        for node in cluster.nodes
        for vmi in cluster.machines.on_node.get(node, ())
        if selection.wants_labels(vmi.metadata.namespace, vmi.metadata.labels)
        for resource, count in sorted(cluster.machines.request(vmi).items())
    ]
