"""Redacts what is particular to DRA.

A selector may quote anything, and reads attributes that are dropped. So it is replaced by its verdicts: every device
gets an attribute that says whether the selector picks it, and the new selector reads only that.
"""

import re
from collections.abc import Iterator
from typing import Any

from kubectl_gpu_top.core.attribution.checks import dra_taints
from kubectl_gpu_top.core.facts import oversize, vendors
from kubectl_gpu_top.core.facts.dra import api_objects, cel, device_classes, published_devices
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.privacy.pseudonyms import Pseudonyms

_DOMAIN = "selectors.example"
_PUBLIC_ATTRIBUTES = ("type", "productName", "model", "profile")
_REFERENCE_ATTRIBUTES = ("uuid", "parentUUID", "pciBusID", "pciAddr", "pciAddress")
_PUBLIC_TAINTS = (dra_taints.XID, dra_taints.LOST, "gpu.nvidia.com/unmonitored")


def driver(names: Pseudonyms, name: str) -> str:
    """Redacts the name of a DRA driver or a device class, and keeps whether it is named for GPUs."""
    if name in device_classes.STOCK:
        return name
    return ("gpu-" if published_devices.is_named_for_gpus(name) else "") + names.name("driver", name)


def taint_key(names: Pseudonyms, key: str) -> str:
    kind = "unhealthy" if dra_taints.UNHEALTHY_KEY.search(key) else "key"
    return key if key in _PUBLIC_TAINTS else names.name(kind, key)


def taint_value(names: Pseudonyms, value: str) -> str:
    """Redacts a taint's value, unless it is an Xid's number."""
    return value if re.fullmatch(r"[0-9]{1,4}", value) else names.name("value", value)


def amount_name(names: Pseudonyms, name: str) -> str:
    """Redacts the name of a capacity or a counter."""
    return name if name in ("memory", "shares") else names.name("name", name)


def attributes(names: Pseudonyms, given: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Keeps the attributes that name a model, redacts those that identify a card, and drops the rest."""
    device = api_objects.SliceDevice(attributes=given)
    return {
        name: {"string": value if name in _PUBLIC_ATTRIBUTES else names.device_name(value)}
        for name in (*_PUBLIC_ATTRIBUTES, *_REFERENCE_ATTRIBUTES)
        if (value := device.attribute(name)) is not None
    }


def replace_selectors(names: Pseudonyms, real: Snapshot, redacted: Snapshot) -> None:
    """Rewrites the selectors of the redacted snapshot, so that they pick the same devices as the real ones."""
    drivers = sorted({*vendors.BY_DRA_DRIVER, *(resource_slice.spec.driver for resource_slice in real.resource_slices)})
    marks: dict[str, str] = {}
    refused = oversize.refused_claims(real.claims)
    admitted = [claim for claim in real.claims if claim.metadata.key not in refused]
    judged = {selector.expression for selector in _selectors(real, admitted)}
    for old, new in zip(_selectors(real, real.claims), _selectors(redacted, redacted.claims), strict=True):
        if old.expression not in judged:
            new.expression = ""  # Its claim is past a limit, and no device is known to match this.
            continue
        mark = marks.setdefault(old.expression, "s" + names.digest("selector", old.expression)[:12])
        new.expression = _marked_selector(names, old.expression, drivers, mark)
    _mark_devices(real, redacted, marks)


def _marked_selector(names: Pseudonyms, expression: str, drivers: list[str], mark: str) -> str:
    """Returns a selector that goes by the driver where that decides, and else by the device's mark."""
    verdicts = {driver(names, name): cel.selects(expression, cel.subject(name)) for name in drivers}
    always, maybe = ([name for name, verdict in verdicts.items() if verdict is wanted] for wanted in (True, None))
    return f"device.driver in {always} || device.driver in {maybe} && device.attributes['{_DOMAIN}'].{mark}"


def _mark_devices(real: Snapshot, redacted: Snapshot, marks: dict[str, str]) -> None:
    """Gives each redacted device an attribute for each selector, which says whether it picks the real device."""
    devices = [
        (cel.subject(real_slice.spec.driver, device), copy)
        for real_slice, redacted_slice in zip(real.resource_slices, redacted.resource_slices, strict=True)
        for device, copy in zip(real_slice.spec.devices or (), redacted_slice.spec.devices or (), strict=True)
    ]
    for expression, mark in marks.items():
        for subject, copy in devices:
            if (verdict := cel.selects(expression, subject)) is not None:
                copy.body.attributes[f"{_DOMAIN}/{mark}"] = {"bool": verdict}


def _selectors(snapshot: Snapshot, claims: list[api_objects.ResourceClaim]) -> Iterator[api_objects.Cel]:
    lists = (
        *(request.selectors for claim in claims for request in claim.alternatives),
        *(device_class.spec.selectors for device_class in snapshot.device_classes),
        *(rule.spec.device_selector.selectors for rule in snapshot.taint_rules if rule.spec.device_selector),
    )
    return (selector.cel for selectors in lists for selector in selectors)
