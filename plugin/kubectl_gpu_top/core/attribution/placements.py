"""Who was granted which device on one node, from every allocator's account."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import allocators, node_sample
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import objects, resources, units, vendors

_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_UUID = re.compile(r"(GPU|MIG)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(?=$|::)")


@dataclass
class Offers:
    """What the device plugins offer."""

    replicas: Counter[str]  # by device
    resources: dict[str, set[str]]  # by device
    complete: bool  # a device that is not among them is not offered
    unresolved: set[str] = field(default_factory=set)  # resources with an ID that names no device


def find(node: node_sample.NodeSample) -> list[base.Placement]:
    placed = []
    for allocator in allocators.ALL:
        for placement in allocator.place(node) if allocator.place else ():
            placement.allocator = allocator.name
            placed.append(placement)
    replaced = {
        (placement.replaces, placement.replaced_resource or placement.resource)
        for placement in placed
        if placement.replaces
    }
    for holding in node.sample.holdings or ():
        if not holding.devices:
            continue
        pod = node.pod_named(holding.namespace, holding.pod)
        if not (pod and node.had_finished(pod)):
            listed = _from_kubelet(node, holding, pod)
            placed += [each for each in listed if ((holding.namespace, holding.pod), each.resource) not in replaced]
    placed = [each for each in placed if not _was_succeeded(each, placed)]
    _adopt_lost_card(node, placed)
    for pod in node.requesting_pods:
        for resource, wanted in sorted(resources.gpu_request(pod).items()):
            if (pod.metadata.key, resource) not in replaced:
                placed += _unlisted(node, pod, resource, wanted, placed)
    return _merge(placed)


def offers(node: node_sample.NodeSample) -> Offers:
    found = Offers(Counter(), {}, complete=node.report.allocatable is not None)
    for offer in node.report.allocatable or ():
        for device_id, count in offer.ids.items():
            if matched := _match(node, offer.resource, device_id):
                found.replicas[matched[1].device.id] += count
                found.resources.setdefault(matched[1].device.id, set()).add(offer.resource)
                continue
            found.unresolved.add(offer.resource)
            if resources.classify(offer.resource) and not names_one_device(device_id):
                found.complete = False
    return found


def unknown_resources(node: node_sample.NodeSample) -> list[str]:
    """What the node offers and we don't understand. IDs that name our devices, or others, settle it."""
    found = node.cluster.unknown_resources(node.node)
    for offer in node.report.allocatable or () if found else ():
        matches = [_match(node, offer.resource, device_id) for device_id in offer.ids]
        are_ours = all(each and not each[1].counter for each in matches)
        are_others = not any(matches) and all(_is_another_pci_device(node, each) for each in offer.ids)
        if offer.resource in found and matches and (are_ours or are_others):
            found.remove(offer.resource)
    return found


def _is_another_pci_device(node: node_sample.NodeSample, device_id: str) -> bool:
    return bool(_PCI_ADDRESS.fullmatch(device_id)) and node.device_called(device_id) is None


def may_hold(placement: base.Placement, device: wire.Device) -> bool:
    """Of a placement whose device is unknown."""
    if resources.vendor(placement.resource) not in (None, device.vendor):
        return False
    return not (device.uuid and names_one_device(placement.reference))


def is_offered(node: node_sample.NodeSample, device: wire.Device, offered: Offers) -> bool:
    if offered.replicas[device.id] or (allocators.needs_no_device_plugin(node.node) and device.parent_id is None):
        return True
    cluster = node.cluster
    if device.vendor in cluster.claims.vendors_on(node.node.metadata.name) or cluster.snapshot.gap("resourceslices"):
        return True
    allocatable = map(resources.classify, resources.counts(node.node.status.allocatable))
    if not any(kind and kind.vendor == device.vendor for kind in allocatable):
        return False
    # The kubelet leaves out devices that their plugin calls unhealthy. That shows only beside one that it does list.
    return not (offered.complete and any(node.by_id[each].vendor == device.vendor for each in +offered.replicas))


def names_one_device(reference: str | None) -> bool:
    """An unresolved UUID is at least none of the devices whose UUID is known."""
    return bool(_UUID.match(reference or ""))


def _match(node: node_sample.NodeSample, resource: str, device_id: str) -> tuple[str, base.Match] | None:
    if not resources.is_auxiliary(resource):
        for allocator in allocators.ALL:
            if allocator.match and (match := allocator.match(node, resource, device_id)):
                return allocator.name, match
    return None


def _from_kubelet(
    node: node_sample.NodeSample, holding: wire.Holding, pod: objects.Pod | None
) -> Iterator[base.Placement]:
    for given in holding.devices:
        left_out = given.count - sum(given.ids.values())
        for device_id, count in (*given.ids.items(), *([(f"{left_out} more", left_out)] if left_out > 0 else [])):
            placement = base.Placement(
                holding.namespace, holding.pod, pod, holding.container, given.resource, None, device_id, count
            )
            matched = _match(node, given.resource, device_id)
            if matched and not matched[1].counter:
                placement.allocator, match = matched
                placement.device, placement.shared = match.device, match.shared
            if (
                placement.device
                or (matched and not resources.looks_like_a_gpu(given.resource))
                or resources.classify(given.resource)
            ):
                yield placement


def _was_succeeded(placement: base.Placement, placed: list[base.Placement]) -> bool:
    """Old kubelets list finished pods. One that the API can't confirm has finished if a live pod has its device."""
    if placement.pod or placement.shared or placement.device is None:
        return False
    return any(
        each.pod and each.device is placement.device and each.reference == placement.reference for each in placed
    )


def _adopt_lost_card(node: node_sample.NodeSample, placed: list[base.Placement]) -> None:
    """A lost card doesn't tell its UUID. If it is the only one, and one UUID is left over, the two belong together."""
    nameless = [device for device in node.devices if device.uuid is None and device.vendor == "nvidia" and device.error]
    orphans = [each for each in placed if each.device is None and names_one_device(each.reference)]
    if len(nameless) == 1 and len({(each.reference or "").partition("::")[0] for each in orphans}) == 1:
        for placement in orphans:
            placement.device, placement.shared = nameless[0], "::" in (placement.reference or "")


def _unlisted(
    node: node_sample.NodeSample, pod: objects.Pod, resource: str, wanted: int, placed: list[base.Placement]
) -> list[base.Placement]:
    """A request that the scheduler counts and the kubelet doesn't list.

    That is every ordinary init container's, a pod's that was just bound, and all of them where the socket is dead.
    """
    # A DRA driver can serve an extended resource, so its devices count too.
    missing = wanted - sum(each.count for each in placed if each.pod is pod and _serves(each, resource))
    if missing <= 0 or not _is_on_offer(node, resource):
        return []
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    container = next((each.name for each in containers if resource in resources.container_request(each)), None)
    in_use = _unclaimed_devices_used_by(node, pod, placed) if node.sample.holdings is not None else []
    found = []
    if len(in_use) <= missing:
        found += [base.Placement.for_pod(pod, container, resource, device, device.id) for device in in_use]
        missing -= len(in_use)
    if missing:
        found.append(base.Placement.for_pod(pod, container, resource, None, None))
        found[-1].count = missing
    for placement in found:
        placement.shared = units.meaning(node.node, resource).unit == "replica"
    return found


def _is_on_offer(node: node_sample.NodeSample, resource: str) -> bool:
    by_claim = resources.vendor(resource) in node.cluster.claims.vendors_on(node.node.metadata.name)
    return base.is_offered(node, resource) or (
        by_claim and resource == vendors.ALL[resources.vendor(resource) or ""].resource
    )


def _serves(placement: base.Placement, resource: str) -> bool:
    return placement.resource == resource or (
        placement.resource in vendors.BY_DRA_DRIVER
        and resources.vendor(placement.resource) == resources.vendor(resource)
    )


def _unclaimed_devices_used_by(
    node: node_sample.NodeSample, pod: objects.Pod, placed: list[base.Placement]
) -> list[wire.Device]:
    taken = {each.device.id for each in placed if each.device and (each.pod is pod or not each.shared)}
    return [
        device
        for device in node.devices
        if device.id not in taken
        and (reading := node.readings.get(device.id))
        and any(node.pod_with_uid(process.pod_uid) is pod for process in reading.processes or ())
    ]


def _merge(placed: list[base.Placement]) -> list[base.Placement]:
    """One placement per container, resource and device, in an order that the inputs' order doesn't affect."""
    merged: dict[tuple[str, ...], base.Placement] = {}
    for each in placed:
        where = each.device.id if each.device else each.reference or ""
        first = merged.setdefault((each.namespace, each.pod_name, each.container or "", each.resource, where), each)
        if first is not each:
            first.count += each.count
            if first.fraction is not None and each.fraction is not None:
                first.fraction += each.fraction
    return [merged[key] for key in sorted(merged)]
