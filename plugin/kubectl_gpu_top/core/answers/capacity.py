"""Capacity, reserved and free. Cards, slices and replicas are never added together."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from kubectl_gpu_top.core.attribution import join, model, supply, usage
from kubectl_gpu_top.core.facts import resources
from kubectl_gpu_top.core.facts.cluster import Cluster

Row = supply.Row


class Total(msgspec.Struct, kw_only=True):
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
    """Where the snapshot has a probe's report, what that knows counts too."""
    joined = join.view(cluster, only_counts=True).by_node
    statuses = [model.NodeStatus(name=name, status="ok", warnings=each.warnings) for name, each in joined.items()]
    return [row for each in joined.values() for row in each.supply], statuses


def rows(cluster: Cluster) -> list[Row]:
    return count(cluster)[0]


def totals(found: list[Row]) -> list[Total]:
    groups = defaultdict(list)
    for row in found:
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
            largest_fit=largest_fit(group),
        )
        for (gpu_type, resource, unit), group in sorted(groups.items())
    ]


def largest_fit(found: Iterable[Row]) -> int | None:
    fits = [row.largest_fit for row in found]
    return None if None in fits else max(filter(None, fits), default=0)
