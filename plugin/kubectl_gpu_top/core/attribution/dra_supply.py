"""Counts what DRA's drivers offer on a node, as the scheduler does."""

from collections import defaultdict
from collections.abc import Iterator

from kubectl_gpu_top.core.attribution import faults, model
from kubectl_gpu_top.core.attribution.checks import dra_taints
from kubectl_gpu_top.core.facts import objects, resources, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra import node_offer, published_devices


def rows(cluster: Cluster, node: objects.Node, closed: str | None) -> list[model.SupplyRow]:
    """Returns a row for each type of device. `closed` says why the node takes no new pods, if it doesn't."""
    published = list(_published_rows(cluster, node.metadata.name, closed))
    if cluster.snapshot.gap("resourceslices"):
        return published
    drivers = {driver for driver, _, _ in cluster.claims.unpublished_devices.get(node.metadata.name, ())}
    drivers |= cluster.claims.why_unknown_on(node.metadata.name).keys() - {row.resource for row in published}
    return published + [_unpublished_row(cluster, node.metadata.name, driver, closed) for driver in sorted(drivers)]


def _empty_row(cluster: Cluster, node: str, driver: str, held: int) -> model.SupplyRow:
    return model.SupplyRow(
        node=node,
        resource=driver,
        gpu_type=driver,
        unit="gpu",
        capacity=0,
        allocatable=0,
        reserved=None if cluster.snapshot.gap("resourceclaims") else held,
        free=None,
        unavailable=None,
        vendor=vendors.BY_DRA_DRIVER[driver],
        reason=None,
    )


def _unpublished_row(cluster: Cluster, node: str, driver: str, closed: str | None) -> model.SupplyRow:
    """Returns the row of a driver whose devices are held or expected here, and are in no ResourceSlice."""
    unpublished = cluster.claims.unpublished_devices.get(node, ())
    held = sum(key[0] == driver and node == _reserving_node(cluster, key) for key in unpublished)
    why_unknown = cluster.claims.why_unknown_on(node).get(driver)
    row = _empty_row(cluster, node, driver, held)
    row.reason = closed or why_unknown or "held, and no longer published by its DRA driver"
    row.set_free(None if why_unknown and not closed else 0)
    return row


def _reserving_node(cluster: Cluster, key: published_devices.Key) -> str | None:
    """Chooses the one node on which an unpublished device counts as reserved, since pods of several may share it.

    Returns None for a device that another node publishes, as it is counted there.
    """
    claims = cluster.claims
    if key in claims.devices and any(key in keys for keys in claims.on_node.values()):
        return None
    pods = filter(None, map(cluster.pods_by_uid.get, claims.holders[key]))
    return min(pod.spec.node_name for pod in pods if pod.active and pod.spec.node_name)


def _published_rows(cluster: Cluster, node: str, closed: str | None) -> Iterator[model.SupplyRow]:
    if node not in cluster.claims.on_node:
        return
    offer = cluster.claims.offer(node)
    faulty = dra_taints.by_card(offer)
    for (driver, gpu_type, unit), keys in sorted(_group_by_type(offer).items()):
        held = sum(key in offer.shares for key in keys)
        row = _empty_row(cluster, node, driver, held)
        row.gpu_type, row.unit, row.reason = gpu_type, unit, closed
        row.capacity, row.allocatable = len(keys), held + sum(map(offer.is_free, keys))
        row.faulty = sum(any(report.fault.is_serious for report in faulty[offer.card(key)]) for key in keys) or None
        if closed:
            row.set_free(0)
        else:
            _count_free(cluster, row, offer, keys)
        yield row


def _group_by_type(offer: node_offer.Offer) -> dict[tuple[str, str, resources.Unit], list[published_devices.Key]]:
    """Groups the node's devices by their driver, their type of GPU and their unit."""
    groups = defaultdict(list)
    for key in offer.layout:
        device, driver = offer.devices[key], key[0]
        unit: resources.Unit = "slice" if published_devices.is_slice(device) else "gpu"
        product = (published_devices.model(device) or driver).replace(" ", "-")
        groups[driver, product + ("" if "-MIG-" in product else model.UNIT_SUFFIX[unit]), unit].append(key)
    return groups


def _count_free(
    cluster: Cluster, row: model.SupplyRow, offer: node_offer.Offer, keys: list[published_devices.Key]
) -> None:
    """Sets the free count of an open node's row, and explains whatever is neither free nor reserved."""
    free = list(filter(offer.is_free, keys))
    why_unknown = next(filter(None, map(offer.why_unknown.get, free)), None)
    why_unknown = why_unknown or cluster.claims.why_unknown_on(row.node).get(row.resource)
    if row.reserved is not None and not why_unknown:
        row.set_free(len(free))
    notes = [why_unknown] if why_unknown else []
    if withheld := row.capacity - row.allocatable:
        notes.append(f"{withheld} unhealthy or withheld")
    if shared := sum(map(offer.has_room, keys)):
        notes.append(f"{shared} shared, with room for more claims")
    if row.faulty and row.node not in cluster.snapshot.probes:  # With a probe, `reconcile` counts the faulty ones.
        notes.append(f"{row.faulty} {faults.NOTE}")
    row.reason = "; ".join(notes) or None
