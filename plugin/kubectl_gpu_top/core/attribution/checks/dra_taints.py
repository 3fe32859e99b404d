"""Finds the faults that a DRA driver reports by tainting a device in its ResourceSlice. This needs no probe."""

import re
from collections import defaultdict
from typing import NamedTuple

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model, node_sample
from kubectl_gpu_top.core.attribution.allocators import dra
from kubectl_gpu_top.core.attribution.checks import base, lost, xid
from kubectl_gpu_top.core.facts.dra import api_objects, node_offer, published_devices
from kubectl_gpu_top.core.facts.snapshot import DRA_KINDS

XID, LOST = "gpu.nvidia.com/xid", "gpu.nvidia.com/gpu-lost"
UNHEALTHY_KEY = re.compile(r"health|fault|error|fail", re.IGNORECASE)
_UNHEALTHY = model.Fault("count-mismatch", "warning", "unhealthy")


class FaultTaint(NamedTuple):
    fault: model.Fault
    taint: api_objects.Taint
    key: published_devices.Key


def by_card(offer: node_offer.Offer) -> defaultdict[str, list[FaultTaint]]:
    """Returns the faults of each card. A driver taints every device of a card, so each fault is taken once."""
    cards: defaultdict[str, list[FaultTaint]] = defaultdict(list)
    for key, device in sorted(offer.devices.items()):
        for taint in device.body.taints:
            known, fault = cards[offer.card(key)], _fault(taint)
            if fault and all(other.fault.cause != fault.cause for other in known):
                known.append(FaultTaint(fault, taint, key))
    return cards


def _xid_code(taint: api_objects.Taint) -> int | None:
    return int(taint.value) if taint.key == XID and re.fullmatch(r"[0-9]{1,4}", taint.value) else None


def _fault(taint: api_objects.Taint) -> model.Fault | None:
    """Returns the fault that a taint stands for, or None if it says nothing about the card's health."""
    if taint.key == LOST:
        return lost.LOST
    if (code := _xid_code(taint)) is not None:
        fault = xid.fault_for(wire.Xid("", code))
        is_withdrawn = node_offer.blocks(taint) and not fault.is_serious
        return msgspec.structs.replace(fault, severity="warning") if is_withdrawn else fault
    return _UNHEALTHY if node_offer.blocks(taint) and (taint.key == XID or UNHEALTHY_KEY.search(taint.key)) else None


def _run(facts: base.NodeFacts) -> base.Result:
    cluster, name = facts.cluster, facts.node.metadata.name
    defects = []
    if name in cluster.claims.on_node:
        offer, from_probe = cluster.claims.offer(name), base.all_defects(facts.results)
        for taints in by_card(offer).values():
            defects += [_defect(taint, _card(offer, taint.key, facts.sample)) for taint in taints]
        defects = [defect for defect in defects if not any(_covers(other, defect) for other in from_probe)]
    return base.Result(defects=defects, checked=not cluster.snapshot.gap(DRA_KINDS))


def _card(offer: node_offer.Offer, key: published_devices.Key, sample: node_sample.NodeSample | None) -> base.Place:
    """Returns the card that a published device is on: as the probe saw it, or else as the DRA driver names it."""
    if sample and (probed := sample.by_id.get(dra.card_of(sample, offer.devices[key]) or "")):
        return probed
    aliases: set[str | None] = set()
    for other_key, device in offer.devices.items():
        if offer.card(other_key) == offer.card(key):
            uuids = device.attribute("uuid"), device.attribute("parentUUID")
            aliases.update((device.name, published_devices.address(device), *uuids))
    return base.PublishedCard(key[2], frozenset(filter(None, aliases)))


def _defect(tainted: FaultTaint, card: base.Place) -> base.Defect:
    fault, taint, key = tainted
    message = f"{fault.cause}: the DRA driver has tainted the GPU"
    return base.Defect(
        fault,
        card,
        message,
        evidence=f"taint {taint.key}{taint.value and '='}{taint.value}:{taint.effect} on device {key[2]}",
        remedy=lost.LOST_CARDS.remedy if fault == lost.LOST else None,
        subject=str(_xid_code(taint) or ""),
        title=message,
        pods=None if fault.is_serious else [],
    )


def _covers(from_probe: base.Defect, from_taint: base.Defect) -> bool:
    """Tells whether the probe found the same fault on the same card, and takes it at least as seriously."""
    if isinstance(from_probe.where, base.MissingCard) and isinstance(from_taint.where, base.PublishedCard):
        is_same_card = from_probe.where.pci_address in from_taint.where.aliases
    else:
        is_same_card = from_probe.where is from_taint.where and from_probe.gpu_instance is None
    is_as_severe = base.SEVERITIES.index(from_probe.fault.severity) >= base.SEVERITIES.index(from_taint.fault.severity)
    return is_same_card and from_probe.fault.cause == from_taint.fault.cause and is_as_severe


CHECK = base.Check(
    "dra-taints",
    "count-mismatch",
    "Read the log of the DRA driver's pod on this node, and the node's kernel log.",
    _run,
    has_row=False,
)
