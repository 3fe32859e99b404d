"""Works out who was granted which device on one node, from the kubelet and from every allocator."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import allocators
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.attribution.allocators.base import Placement
from kubectl_gpu_top.core.attribution.node_sample import NodeSample
from kubectl_gpu_top.core.facts import objects, resources, units, vendors

_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_UUID = re.compile(r"(GPU|MIG)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(?=$|::)")


@dataclass
class Offers:
    """Holds what a node's device plugins offer, as the kubelet lists it."""

    replicas: Counter[str]  # It counts how many times each device is offered, by the device's ID.
    resources: dict[str, set[str]]  # It has the resources that each device is offered as, by the device's ID.
    complete: bool  # If this is true, a device that is not listed here is not offered.
    unresolved: set[str] = field(default_factory=set)  # These resources have an ID that names no probed device.


class _Recognised(NamedTuple):
    allocator: str
    match: base.Match


def find(node: NodeSample) -> list[Placement]:
    """Returns every grant on the node. An allocator's own record outweighs the IDs that the kubelet lists."""
    placed = list(_from_allocators(node))
    replaced = {(grant.replaces, grant.replaced_resource or grant.resource) for grant in placed if grant.replaces}
    placed += [
        grant for grant in _from_kubelet(node) if ((grant.namespace, grant.pod_name), grant.resource) not in replaced
    ]
    placed = [grant for grant in placed if not _has_passed_to_a_live_pod(grant, placed)]
    _adopt_lost_card(node, placed)
    for pod, request in node.requests:
        for resource, requested in sorted(request.items()):
            if resources.classify(resource) and (pod.metadata.key, resource) not in replaced:
                placed += _unlisted(node, pod, resource, requested, placed)
    return _merge(placed)


def offers(node: NodeSample) -> Offers:
    """Matches the IDs that the device plugins offer with the probed devices."""
    offered = Offers(Counter(), {}, complete=node.report.allocatable is not None)
    for offer in node.report.allocatable or ():
        for device_id, count in offer.ids.items():
            if recognised := _recognise(node, offer.resource, device_id):
                device = recognised.match.device
                offered.replicas[device.id] += count
                offered.resources.setdefault(device.id, set()).add(offer.resource)
                continue
            offered.unresolved.add(offer.resource)
            if resources.classify(offer.resource) and not names_one_device(device_id):
                offered.complete = False
    return offered


def unknown_resources(node: NodeSample) -> list[str]:
    """Returns the node's resources that look like GPUs and that we don't understand, even with the kubelet's IDs."""
    unknown = list(node.unknown_resources)
    for offer in node.report.allocatable or ():
        if offer.resource in unknown and _ids_tell_what_it_is(node, offer.resource, list(offer.ids)):
            unknown.remove(offer.resource)
    return unknown


def may_hold(placement: Placement, device: wire.Device) -> bool:
    """Tells whether a placement whose device is unknown may be for this device."""
    if resources.vendor(placement.resource) not in (None, device.vendor):
        return False
    return not (device.uuid and names_one_device(placement.reference))


def is_offered(node: NodeSample, device: wire.Device, offered: Offers) -> bool:
    """Tells whether a pod could be given the device. In doubt, it could."""
    if offered.replicas[device.id] or (device.parent_id is None and allocators.needs_no_device_plugin(node.node)):
        return True
    cluster = node.cluster
    if device.vendor in cluster.claims.vendors_on(node.node.metadata.name) or cluster.snapshot.gap("resourceslices"):
        return True
    kinds = map(resources.classify, resources.counts(node.node.status.allocatable))
    if not any(kind and kind.vendor == device.vendor for kind in kinds):
        return False
    # The kubelet leaves out devices that their plugin calls unhealthy. That shows only beside one that it does list.
    lists_a_sibling = any(node.by_id[device_id].vendor == device.vendor for device_id in +offered.replicas)
    return not (offered.complete and lists_a_sibling)


def names_one_device(reference: str | None) -> bool:
    """Tells whether a reference is a UUID. If it is unresolved, it is then none of the devices whose UUID is known."""
    return bool(_UUID.match(reference or ""))


def _recognise(node: NodeSample, resource: str, device_id: str) -> _Recognised | None:
    """Returns the first allocator that finds a probed device behind one of the kubelet's IDs."""
    if not resources.is_auxiliary(resource):
        for allocator in allocators.ALL:
            if allocator.match and (match := allocator.match(node, resource, device_id)):
                return _Recognised(allocator.name, match)
    return None


def _ids_tell_what_it_is(node: NodeSample, resource: str, device_ids: list[str]) -> bool:
    """Tells whether a resource's IDs all name probed GPUs, or all name other PCI devices."""
    recognised = [_recognise(node, resource, device_id) for device_id in device_ids]
    if any(recognised):
        return all(result and not result.match.counter for result in recognised)
    return bool(device_ids) and all(
        _PCI_ADDRESS.fullmatch(name) and not node.device_called(name) for name in device_ids
    )


def _from_allocators(node: NodeSample) -> Iterator[Placement]:
    for allocator in allocators.ALL:
        if allocator.place:
            for placement in allocator.place(node):
                placement.allocator = allocator.name
                yield placement


def _from_kubelet(node: NodeSample) -> Iterator[Placement]:
    for holding in node.sample.holdings or ():
        if not holding.devices:
            continue
        pod = node.pod_named(holding.namespace, holding.pod)
        if pod and node.had_finished(pod):
            continue
        for given in holding.devices:
            counts = list(given.ids.items())
            if (left_out := given.count - sum(given.ids.values())) > 0:  # The probe cuts a long list of IDs short.
                counts.append((f"{left_out} more", left_out))
            for device_id, count in counts:
                placement = Placement(
                    holding.namespace, holding.pod, pod, holding.container, given.resource, None, device_id, count
                )
                if _resolve(node, placement, device_id):
                    yield placement


def _resolve(node: NodeSample, placement: Placement, device_id: str) -> bool:
    """Fills in the device behind the kubelet's ID if it names one, and tells whether the grant is for a GPU."""
    recognised = _recognise(node, placement.resource, device_id)
    if recognised and not recognised.match.counter:
        placement.allocator = recognised.allocator
        placement.device, placement.shared = recognised.match.device, recognised.match.shared
        return True
    if recognised and not resources.looks_like_a_gpu(placement.resource):
        return True
    return resources.classify(placement.resource) is not None


def _has_passed_to_a_live_pod(placement: Placement, placed: list[Placement]) -> bool:
    """Tells whether a pod that the API doesn't know has finished, as a live pod has its device.

    Old kubelets go on listing pods that have finished.
    """
    if placement.pod or placement.shared or placement.device is None:
        return False
    return any(
        other.pod and other.device is placement.device and other.reference == placement.reference for other in placed
    )


def _adopt_lost_card(node: NodeSample, placed: list[Placement]) -> None:
    """Gives the only unresolved UUID to the only lost card, which can no longer tell its UUID."""
    lost = [device for device in node.devices if device.uuid is None and device.vendor == "nvidia" and device.error]
    unresolved = [grant for grant in placed if grant.device is None and names_one_device(grant.reference)]
    uuids = {(grant.reference or "").partition("::")[0] for grant in unresolved}
    if len(lost) == 1 and len(uuids) == 1:
        for grant in unresolved:
            grant.device, grant.shared = lost[0], "::" in (grant.reference or "")


def _unlisted(
    node: NodeSample, pod: objects.Pod, resource: str, requested: int, placed: list[Placement]
) -> list[Placement]:
    """Returns placements for the part of a request that the scheduler counts and the kubelet doesn't list.

    That happens to an ordinary init container, to a pod that was just bound, and to all pods if the socket is dead.
    """
    missing = requested - sum(grant.count for grant in placed if grant.pod is pod and _serves(grant, resource))
    if missing <= 0 or not _is_on_offer(node, resource):
        return []
    container = _container_that_requests(pod, resource)
    in_use = [] if node.sample.holdings is None else _ungranted_devices_used_by(node, pod, placed)
    if len(in_use) > missing:  # Which of them were granted is unknown.
        in_use = []
    unlisted = [Placement.for_pod(pod, container, resource, device, device.id) for device in in_use]
    if len(in_use) < missing:
        unresolved = Placement.for_pod(pod, container, resource, None, None)
        unresolved.count = missing - len(in_use)
        unlisted.append(unresolved)
    for placement in unlisted:
        placement.shared = units.meaning(node.node, resource).unit == "replica"
    return unlisted


def _container_that_requests(pod: objects.Pod, resource: str) -> str | None:
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    return next(
        (container.name for container in containers if resource in resources.container_request(container)), None
    )


def _is_on_offer(node: NodeSample, resource: str) -> bool:
    """Tells whether a device plugin offers a resource, or a DRA driver may serve it."""
    if base.is_offered(node, resource):
        return True
    dra_vendors = node.cluster.claims.vendors_on(node.node.metadata.name)
    return any(vendors.ALL[vendor].resource == resource for vendor in dra_vendors)


def _serves(placement: Placement, resource: str) -> bool:
    """Tells whether a placement meets a request for a resource. A DRA driver can serve its vendor's resource."""
    dra_vendor = vendors.BY_DRA_DRIVER.get(placement.resource)
    return placement.resource == resource or (dra_vendor is not None and dra_vendor == resources.vendor(resource))


def _ungranted_devices_used_by(node: NodeSample, pod: objects.Pod, placed: list[Placement]) -> list[wire.Device]:
    """Returns the devices where the pod has a process, except those that it was granted or another holds alone."""
    taken = {grant.device.id for grant in placed if grant.device and (grant.pod is pod or not grant.shared)}
    return [
        device
        for device in node.devices
        if device.id not in taken
        and (reading := node.readings.get(device.id))
        and any(node.pod_with_uid(process.pod_uid) is pod for process in reading.processes or ())
    ]


def _merge(placed: list[Placement]) -> list[Placement]:
    """Returns one placement for each container, resource and device, in an order that doesn't depend on the input's."""
    merged: dict[tuple[str, ...], Placement] = {}
    for grant in placed:
        device = grant.device.id if grant.device else grant.reference or ""
        first = merged.setdefault(
            (grant.namespace, grant.pod_name, grant.container or "", grant.resource, device), grant
        )
        if first is not grant:
            first.count += grant.count
            if first.fraction is not None and grant.fraction is not None:
                first.fraction += grant.fraction
    return [merged[key] for key in sorted(merged)]
