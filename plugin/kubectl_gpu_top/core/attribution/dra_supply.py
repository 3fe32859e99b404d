"""What DRA's drivers offer on a node, as the scheduler counts."""

from collections import defaultdict
from collections.abc import Iterator

from kubectl_gpu_top.core.attribution import dra_faults, faults, supply_row
from kubectl_gpu_top.core.facts import objects, resources, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra import published_devices


def rows(cluster: Cluster, node: objects.Node, closed: str | None) -> Iterator[supply_row.Row]:
    found = list(_published(cluster, node, closed))
    yield from found
    name, index = node.metadata.name, cluster.claims
    if cluster.snapshot.gap("resourceslices"):
        return
    strays, doubts = index.unpublished_devices.get(name, {}), index.why_unknown_on(name)
    for driver in sorted({key[0] for key in strays} | (doubts.keys() - {row.resource for row in found})):
        # Pods of several nodes may share a device, which is then reserved on the first.
        held = sum(key[0] == driver and name == _first_node(cluster, key) for key in strays)
        row = supply_row.Row(
            node=name,
            resource=driver,
            gpu_type=driver,
            unit="gpu",
            capacity=0,
            allocatable=0,
            reserved=None if cluster.snapshot.gap("resourceclaims") else held,
            free=None,
            unavailable=None,
            vendor=vendors.BY_DRA_DRIVER[driver],
            reason=closed or doubts.get(driver) or "held, and no longer published by its DRA driver",
        )
        row.set_free(None if driver in doubts and not closed else 0)
        yield row


def _first_node(cluster: Cluster, key: published_devices.Key) -> str:
    """Of those that have a stray's holders; none if the device is another node's, and so reserved there."""
    index = cluster.claims
    if key in index.devices and any(key in keys for keys in index.on_node.values()):
        return ""
    pods = filter(None, map(cluster.pods_by_uid.get, index.holders[key]))
    return min(pod.spec.node_name for pod in pods if pod.active and pod.spec.node_name)


def _published(cluster: Cluster, node: objects.Node, closed: str | None) -> Iterator[supply_row.Row]:
    if node.metadata.name not in cluster.claims.on_node:
        return
    offer = cluster.claims.offer(node.metadata.name)
    faulty = dra_faults.by_card(offer)
    groups = defaultdict(list)
    for key in offer.layout:
        device = offer.devices[key]
        unit: resources.Unit = "slice" if published_devices.is_slice(device) else "gpu"
        model = (published_devices.model(device) or key[0]).replace(" ", "-")
        groups[key[0], model + ("" if "-MIG-" in model else supply_row.UNIT_SUFFIX[unit]), unit].append(key)
    for (driver, gpu_type, unit), keys in sorted(groups.items()):
        held, free = sum(key in offer.shares for key in keys), list(filter(offer.is_free, keys))
        row = supply_row.Row(
            node=node.metadata.name,
            resource=driver,
            gpu_type=gpu_type,
            unit=unit,
            capacity=len(keys),
            allocatable=held + len(free),
            reserved=None if cluster.snapshot.gap("resourceclaims") else held,
            free=None,
            unavailable=None,
            vendor=vendors.BY_DRA_DRIVER[driver],
            faulty=sum(any(each.fault.is_serious for each in faulty[offer.card(key)]) for key in keys) or None,
            reason=closed,
        )
        doubt = next(
            filter(None, map(offer.why_unknown.get, free)), cluster.claims.why_unknown_on(row.node).get(driver)
        )
        if closed or (row.reserved is not None and not doubt):
            row.set_free(0 if closed else len(free))
        withheld, shared = row.capacity - row.allocatable, sum(map(offer.has_room, keys))
        notes = (
            doubt,
            withheld and f"{withheld} unhealthy or withheld",
            shared and f"{shared} shared, with room for more claims",
            row.faulty and node.metadata.name not in cluster.snapshot.probes and f"{row.faulty} {faults.NOTE}",
        )
        row.reason = closed or "; ".join(each for each in notes if isinstance(each, str)) or None
        yield row
