"""Reads the grants of Dynamic Resource Allocation. A claim names a device, and a ResourceSlice says which that is.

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

_Grant = tuple[tuple[str, str], claims.Key]  # It pairs a pod's namespace and name with a device.


def _place(node: node_sample.NodeSample) -> Iterator[base.Placement]:
    index = node.cluster.claims
    containers = _containers_from_kubelet(node)
    for live_pod in node.live_pods:
        only_container = live_pod.spec.containers[0].name if len(live_pod.spec.containers) == 1 else None
        for key in index.held_by.get(live_pod.metadata.uid, ()):
            containers.setdefault((live_pod.metadata.key, key), only_container)
    for (pod_key, key), container in containers.items():
        (driver, pool, name), published, pod = key, index.devices.get(key), node.pod_named(*pod_key)
        placement = base.Placement(
            *pod_key, pod, container, driver, resolve(node, published), f"claim on {pool}/{name}"
        )
        if published and published.body.allow_multiple_allocations:
            fractions = index.offer(node.node.metadata.name).fractions(key)
            placement.shared, placement.fraction = True, fractions.get(pod.metadata.uid) if pod else None
        yield placement


def _containers_from_kubelet(node: node_sample.NodeSample) -> dict[_Grant, str | None]:
    """Returns the container of each grant that the kubelet lists. Of several, the first by name is kept."""
    containers: dict[_Grant, str | None] = {}
    for holding in node.sample.holdings or ():
        if not holding.claims:
            continue
        pod = node.pod_named(holding.namespace, holding.pod)
        if pod and node.had_finished(pod):
            continue
        for held in holding.claims:
            if held.driver in vendors.BY_DRA_DRIVER and not node.cluster.claims.is_admin(holding.namespace, held.claim):
                grant = (holding.namespace, holding.pod), (held.driver, held.pool or "", held.device or "")
                containers[grant] = min(containers.get(grant, holding.container) or "", holding.container)
    return containers


def resolve(node: node_sample.NodeSample, published: api_objects.SliceDevice | None) -> wire.Device | None:
    """Returns the probed device that a ResourceSlice's device is, if that can be told."""
    if published is None:
        return None
    if parent := node.by_id.get(published.attribute("parentUUID") or ""):
        return _resolve_slice(node, parent, published)
    # AMD's driver names a card or a partition by its DRM numbers.
    drm_numbers = re.fullmatch(r"gpu-(\d+)-\d{3}", published.name)
    if drm_numbers and (device := node.device_called(f"card{drm_numbers[1]}")):
        return device
    for name in filter(None, map(published.attribute, ("uuid", "pciBusID", "pciAddr", "pciAddress"))):
        if device := node.device_called(name) or node.device_called(name.lower()[-12:]):
            return device
    return None


def _resolve_slice(
    node: node_sample.NodeSample, card: wire.Device, published: api_objects.SliceDevice
) -> wire.Device | None:
    if uuid := published.attribute("uuid"):
        return node.by_id.get(uuid)
    # A slice that is made on demand has no UUID. Its profile identifies it only if no other slice has that profile.
    same_profile = [mig for mig in node.slices_of(card) if mig.profile == published.attribute("profile")]
    return same_profile[0] if len(same_profile) == 1 else None


def card_of(node: node_sample.NodeSample, published: api_objects.SliceDevice) -> str | None:
    """Returns the ID of the probed card that a published device is, or is a slice of."""
    device = node.by_id.get(published.attribute("parentUUID") or "") or resolve(node, published)
    return (device.parent_id or device.id) if device else None


ALLOCATOR = base.Allocator("dra", place=_place)
