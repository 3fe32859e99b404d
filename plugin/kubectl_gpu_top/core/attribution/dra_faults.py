"""The faults that a DRA driver reports, by tainting a device in its ResourceSlice."""

import re
from collections import defaultdict
from typing import NamedTuple

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import faults, model
from kubectl_gpu_top.core.facts.dra import api_objects, node_offer, published_devices

XID, LOST = "gpu.nvidia.com/xid", "gpu.nvidia.com/gpu-lost"
UNHEALTHY_KEY = re.compile(r"health|fault|error|fail", re.IGNORECASE)
_UNHEALTHY = model.Fault("count-mismatch", "warning", "unhealthy")


class Reported(NamedTuple):
    fault: model.Fault
    taint: api_objects.Taint
    key: published_devices.Key


def by_card(offer: node_offer.Offer) -> defaultdict[str, list[Reported]]:
    """A driver taints every device of a card, so each fault is taken once."""
    found: defaultdict[str, list[Reported]] = defaultdict(list)
    for key, device in sorted(offer.devices.items()):
        for taint in device.body.taints:
            own, fault = found[offer.card(key)], _fault(taint, published_devices.address(device) or "")
            if fault and all(each.fault.cause != fault.cause for each in own):
                own.append(Reported(fault, taint, key))
    return found


def xid(taint: api_objects.Taint) -> int | None:
    return int(taint.value) if taint.key == XID and re.fullmatch(r"[0-9]{1,4}", taint.value) else None


def _fault(taint: api_objects.Taint, address: str) -> model.Fault | None:
    if taint.key == LOST:
        return faults.LOST
    if (code := xid(taint)) is not None:
        fault = faults.of_xid(wire.Xid(address, code))
        withdrawn = node_offer.blocks(taint) and not fault.is_serious
        return msgspec.structs.replace(fault, severity="warning") if withdrawn else fault
    return _UNHEALTHY if node_offer.blocks(taint) and (taint.key == XID or UNHEALTHY_KEY.search(taint.key)) else None
