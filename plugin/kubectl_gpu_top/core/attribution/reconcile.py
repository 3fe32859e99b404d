"""Holds the scheduler's counts and a probe's devices against each other: only what both call free is free."""

import math

from kubectl_gpu_top.core.attribution import faults, model, states
from kubectl_gpu_top.core.attribution.checks import wedged
from kubectl_gpu_top.core.attribution.node_sample import NodeSample
from kubectl_gpu_top.core.attribution.placements import Offers
from kubectl_gpu_top.core.attribution.supply import Row, Supply
from kubectl_gpu_top.core.facts import resources, units, vendors

_UNREAD = "its probe could not read every card"


def meanings(node: NodeSample, offers: Offers) -> dict[str, units.Meaning]:
    """Works out what is behind each resource for which the kubelet lists IDs that all name a device."""
    if not offers.complete:
        return {}
    by_resource = {}
    for offer in node.report.allocatable or ():
        devices = [node.by_id[name] for name, offered_as in offers.resources.items() if offer.resource in offered_as]
        if not devices or offer.resource in offers.unresolved:
            continue
        labelled = units.meaning(node.node, offer.resource)
        is_shared = offer.count > len(devices) or (labelled.unit == "replica" and labelled.devices is not None)
        unit: resources.Unit = "replica" if is_shared else "slice" if devices[0].parent_id else "gpu"
        mixed = len({device.model for device in devices}) > 1
        by_resource[offer.resource] = units.Meaning(unit, len(devices), mixed=mixed)
    return by_resource


def with_report(node: NodeSample, gpus: list[model.Gpu], supply: Supply, offers: Offers) -> None:
    """Lowers what is free, in both `gpus` and the rows of `supply`, until the two agree."""
    _mark_withheld_cards(gpus, supply)
    grantable = [gpu for gpu in gpus if gpu.id and not node.by_id[gpu.id].partitioned]
    for row in supply.rows:
        if row.capacity or row.resource in supply.offered:
            _reconcile_row(node, row, supply.rows, grantable, offers)
    for card in gpus:
        if card.state == "free" and card.id and node.by_id[card.id].partitioned:
            card.state = states.state_from_slices([gpu for gpu in grantable if gpu.parent_id == card.id])


def without_report(rows: list[Row]) -> None:
    """Makes what is free unknown after a failed probe: the cards may be broken, or in use without a grant."""
    for row in rows:
        _make_free_unknown(row)


def _mark_withheld_cards(gpus: list[model.Gpu], supply: Supply) -> None:
    withheld = {card.reference: card.withheld for ledger in supply.ledgers.values() for card in ledger.cards or ()}
    for gpu in gpus:
        if gpu.state == "free" and (why := withheld.get(gpu.id or "")):
            gpu.state, gpu.notes = "unavailable", [f"its allocator has it as {why}", *gpu.notes]


def _reconcile_row(node: NodeSample, row: Row, rows: list[Row], grantable: list[model.Gpu], offers: Offers) -> None:
    vendor_gpus = [gpu for gpu in grantable if gpu.vendor == row.vendor]
    if row.vendor and not vendor_gpus and not node.was_read(row.vendor):
        _make_free_unknown(row)
        return
    siblings = [other for other in rows if other is not row and other.vendor == row.vendor and other.capacity]
    unnamed = _unnamed_devices(row, siblings, vendor_gpus, offers)
    if row.resource in vendors.BY_DRA_DRIVER:
        behind = unnamed or vendor_gpus
    else:
        behind = _named_devices(row, grantable, offers) + unnamed
        may_share_devices = unnamed and any(sibling.unit in (row.unit, "replica") for sibling in siblings)
        if not may_share_devices:
            _limit_free_devices(row, behind)
    if behind or row.vendor:
        _limit_free_count(node, row, behind, offers)
        _count_faulty(row, behind)


def _named_devices(row: Row, gpus: list[model.Gpu], offers: Offers) -> list[model.Gpu]:
    """Returns the devices that the kubelet lists under the row's resource."""
    return [gpu for gpu in gpus if row.resource in offers.resources.get(gpu.id or "", ())]


def _unnamed_devices(row: Row, siblings: list[Row], gpus: list[model.Gpu], offers: Offers) -> list[model.Gpu]:
    """Returns the devices that the kubelet lists under no resource, and that may be behind this row."""
    unnamed = [gpu for gpu in gpus if gpu.id not in offers.resources]
    if siblings and row.unit != "replica":
        return [gpu for gpu in unnamed if (gpu.kind == "slice") == (row.unit == "slice")]
    return unnamed


def _limit_free_devices(row: Row, gpus: list[model.Gpu]) -> None:
    """Stops calling devices free if the scheduler counts fewer. It doesn't say which ones it means."""
    free = [gpu for gpu in gpus if gpu.state == "free"]
    most = row.free
    if most is None and row.allocatable:  # The pods are unknown, but the kubelet knows the holders.
        most = max(0, row.allocatable - sum(grant.count for gpu in gpus for grant in gpu.grants))
    if most is not None and len(free) > most and not (most and row.unit == "replica"):
        for gpu in free:
            gpu.state = "unknown" if most else "unavailable"
            gpu.notes.insert(0, f"the scheduler has {most} {row.resource} free, not {len(free)}")


def _limit_free_count(node: NodeSample, row: Row, gpus: list[model.Gpu], offers: Offers) -> None:
    """Lowers the row's free count to what its devices can still give."""
    most = _room_on_devices(row, gpus, offers)
    is_made_on_demand = row.resource in vendors.BY_DRA_DRIVER and row.unit == "slice"
    if _may_be_broken(node, gpus):
        _make_free_unknown(row)
    elif row.free is not None and row.free > most and not is_made_on_demand:
        row.reason = row.reason or f"{row.free - most} counted by the scheduler can't be had: see top"
        row.set_free(most)


def _room_on_devices(row: Row, gpus: list[model.Gpu], offers: Offers) -> int:
    room = 0
    for gpu in gpus:
        if row.unit != "replica" and not gpu.shared:
            room += gpu.state in ("free", "unknown")
        elif gpu.state in ("free", "unknown", "allocated") and wedged.FAULT not in gpu.faults:
            replicas = offers.replicas[gpu.id or ""] or math.ceil(row.capacity / len(gpus))
            room += max(0, replicas - sum(grant.count for grant in gpu.grants))
    return room


def _may_be_broken(node: NodeSample, gpus: list[model.Gpu]) -> bool:
    """Tells whether a device that the scheduler counts as free may be a lost or an unreadable one."""
    unknown = [gpu for gpu in gpus if gpu.state == "unknown"]
    if not unknown:
        return False
    lost_may_be_unheld = any(gpu.state == "lost" and not gpu.holders_known for gpu in gpus)
    return lost_may_be_unheld or any(node.by_id[gpu.id or ""].error for gpu in unknown)


def _count_faulty(row: Row, gpus: list[model.Gpu]) -> None:
    faulty = [gpu for gpu in gpus if gpu.faults and gpu.serious_faults]
    row.faulty = len(faulty) if faulty or all(gpu.health_known for gpu in gpus) else None
    if faulty:
        row.reason = "; ".join(filter(None, (row.reason, f"{len(faulty)} {faults.NOTE}")))


def _make_free_unknown(row: Row) -> None:
    if row.free != 0:
        row.reason = row.reason or _UNREAD
        row.set_free(None)
