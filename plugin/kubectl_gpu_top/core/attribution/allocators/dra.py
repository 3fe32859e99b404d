"""Dynamic Resource Allocation. A claim names a driver's device, and a ResourceSlice says which device that is.

Claims come from the API and from the kubelet, since either may be missing: kubelets before 1.34 don't report them, and
a user may lack the right to list them.
"""

import re
from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import vendors
from kubectl_gpu_top.core.facts.dra import api_objects, claims


def _place(node: node_sample.NodeSample) -> Iterator[base.Placement]:
    index = node.cluster.claims
    found: dict[tuple[tuple[str, str], claims.Key], str | None] = {}
    for holding in (each for each in node.sample.holdings or () if each.claims):
        pod = node.pod_named(holding.namespace, holding.pod)
        for each in () if pod and node.had_finished(pod) else holding.claims:
            key = (each.driver or "", each.pool or "", each.device or "")
            if each.driver in vendors.BY_DRA_DRIVER and not index.is_admin(holding.namespace, each.claim):
                first = found.setdefault(((holding.namespace, holding.pod), key), holding.container)
                found[(holding.namespace, holding.pod), key] = min(first or "", holding.container)
    for pod in node.live_pods:
        for key in index.held_by.get(pod.metadata.uid, ()):
            found.setdefault(
                (pod.metadata.key, key), pod.spec.containers[0].name if len(pod.spec.containers) == 1 else None
            )
    for (owner, key), container in found.items():
        device = resolve(node, index.devices.get(key))
        pod = node.pod_named(*owner)
        placement = base.Placement(*owner, pod, container, key[0], device, f"claim on {key[1]}/{key[2]}")
        if key in index.devices and index.devices[key].body.allow_multiple_allocations:
            placement.shared = True
            placement.fraction = (
                index.offer(node.node.metadata.name).fractions(key).get(pod.metadata.uid if pod else "")
            )
        yield placement


def resolve(node: node_sample.NodeSample, published: api_objects.SliceDevice | None) -> wire.Device | None:
    if published is None:
        return None
    names = filter(None, map(published.attribute, ("uuid", "pciBusID", "pciAddr", "pciAddress")))
    if parent := node.by_id.get(published.attribute("parentUUID") or ""):
        # A slice that is made on demand has no UUID. Its profile identifies it only if no other slice has that.
        alike = [each for each in node.slices_of(parent) if each.profile == published.attribute("profile")]
        uuid = published.attribute("uuid")
        return node.by_id.get(uuid) if uuid else alike[0] if len(alike) == 1 else None
    if (card := re.fullmatch(r"gpu-(\d+)-\d{3}", published.name)) and (device := node.device_called(f"card{card[1]}")):
        return device  # AMD's driver names a card or partition by its DRM numbers
    return next(
        filter(None, (node.device_called(name) or node.device_called(name.lower()[-12:]) for name in names)), None
    )


def card_of(node: node_sample.NodeSample, published: api_objects.SliceDevice) -> str | None:
    """The ID of the probed card that a device is, or is on."""
    device = node.by_id.get(published.attribute("parentUUID") or "") or resolve(node, published)
    return (device.parent_id or device.id) if device else None


ALLOCATOR = base.Allocator("dra", place=_place)
