"""Checks that the bus, the driver, the kubelet and the Node object all know the same cards."""

from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.answers.checks.audited import AuditedNode
from kubectl_gpu_top.core.attribution import faults, model, node_sample, placements, supply
from kubectl_gpu_top.core.attribution.checks import base, lost
from kubectl_gpu_top.core.facts import lifecycle, nodes, objects, resources, units, vendors
from kubectl_gpu_top.core.facts.snapshot import DRA_KINDS

_CODE = "count-mismatch"
_REMEDY = "Read the device plugin's log and restart it. A card that the driver lacks needs a reboot."
_TITLE = "the counts of cards disagree"
_WITHDRAWING = ("xid", "ecc", "row-remap", "reset-required", "driver-error")


def _defect(severity: model.Severity, vendor: str, message: str, evidence: str, pods: list[str]) -> base.Defect:
    fault = model.Fault(_CODE, severity, _TITLE)
    return base.Defect(fault, None, message, evidence, subject=vendor, title=_TITLE, pods=pods)


def _check_unprobed(node: AuditedNode) -> base.Result:
    """Compares the Node object's counts with each other and with its labels, where no probe saw a GPU."""
    if node.sample or node.joined.status.read_by_exec:
        return base.PASSED
    offer, defects = supply.count_resources(node.cluster, node.node), []
    for vendor in sorted(nodes.gpu_vendors(node.node)):
        differences = _differences_in_offer(node.node, offer, vendor) or _fewer_than_labelled(node.node, offer, vendor)
        if not differences:
            continue
        is_registered = _is_registered(node.node, offer, vendor)
        if not is_registered and node.cluster.snapshot.gap(DRA_KINDS):
            differences[0] += ", unless DRA offers them: the dump has no ResourceSlices"
        is_expected = lifecycle.planned_change(node.node, node.cluster.snapshot.taken_at)
        severity: model.Severity = "info" if is_expected else "warning"
        defects.append(_defect(severity, vendor, differences[0], "; ".join(differences), []))
    return base.Result(defects=defects, checked=node.probe is None)  # A failed probe might have found more.


def _is_registered(node: objects.Node, offer: supply.Supply, vendor: str) -> bool:
    return any(resources.vendor(name) == vendor and name in node.status.capacity for name in offer.offered)


def _differences_in_offer(node: objects.Node, offer: supply.Supply, vendor: str) -> list[str]:
    offered = {name: amount for name, amount in offer.offered.items() if resources.vendor(name) == vendor}
    differences = [
        f"only {amount.allocatable} of {amount.capacity} {name} are allocatable"
        for name, amount in sorted(offered.items())
        if amount.allocatable < amount.capacity and not amount.maybe_dra
    ]
    offers_any = any(amount.capacity or amount.maybe_dra for amount in offered.values())
    if offered and not offers_any and not _is_registered(node, offer, vendor):
        differences.append("its labels say that it has GPUs, and no device plugin offers any")
    return differences


def _fewer_than_labelled(node: objects.Node, offer: supply.Supply, vendor: str) -> list[str]:
    """Compares with the labels only if the node offers whole cards of one resource, and nothing else."""
    if [(row.vendor, row.unit) for row in offer.rows if row.capacity] != [(vendor, "gpu")]:
        return []
    labelled = nodes.cloud_cards(node).get(vendor) or units.labelled_devices(node, vendors.ALL[vendor].resource) or 0
    offered = sum(row.capacity for row in offer.rows)
    return [f"its labels count {labelled} cards, and it offers {offered}"] if offered < labelled else []


def _check_probed(node: AuditedNode) -> base.Result:
    defects, unknowns = [], []
    if node.sample:
        vendor_defects = (
            _compare(node.sample, vendor, node.joined.gpus) for vendor in sorted(node.sample.expected_vendors())
        )
        defects = list(filter(None, vendor_defects))
    if report := node.joined.report:
        if not report.pci:
            unknowns.append(base.Unknown("the PCI bus was not read"))
        elif report.allocatable is None and node.cluster.snapshot.source != "local":
            unknowns.append(base.Unknown("the kubelet's list is unknown"))
    return node.conclude(defects, unknowns, "the bus, the driver and the kubelet agree")


def _compare(sample: node_sample.NodeSample, vendor: str, gpus: list[model.Gpu]) -> base.Defect | None:
    """Compares every count of one vendor's cards. It is critical if the driver lacks a card that others know."""
    differences = []
    if absent := faults.only_on_the_bus(sample, vendor):
        differences.append(f"the driver does not have the card at {', '.join(absent)}")
    if vanished := _held_but_vanished(sample, vendor, gpus):
        differences.append(f"{vanished[0].grants[0].holder} holds a device that the driver does not have")
    severity: model.Severity = "critical" if differences else "warning"
    if sample.cluster.snapshot.source != "local":
        withheld = list(_not_allocatable(sample.node, vendor))
        differences += [*withheld, *_kubelet_against_node(sample, vendor)]
        if not withheld:
            differences += _not_offered(sample, vendor, gpus)
        differences += _labels_against_driver(sample, vendor)
    if not differences:
        return None
    at_risk = sorted({grant.holder for gpu in vanished for grant in gpu.grants})
    defect = _defect(severity, vendor, "; ".join(differences), _list_counts(sample, vendor), at_risk)
    if set(absent) - _with_known_fault(gpus):  # No other finding tells of that card, so this one is no mere effect.
        defect.fault, defect.remedy = lost.UNLISTED, lost.LOST_CARDS.remedy
    elif severity == "warning" and _are_only_faulty_cards_withheld(sample, vendor, gpus):
        defect.fault = lost.WITHDRAWN
    return defect


def _are_only_faulty_cards_withheld(sample: node_sample.NodeSample, vendor: str, gpus: list[model.Gpu]) -> bool:
    """Tells whether the node's shortfall is no more than its cards with errors, which a device plugin withdraws."""

    def total(amounts: objects.Quantities) -> int:
        return sum(count for name, count in resources.counts(amounts).items() if resources.vendor(name) == vendor)

    devices = [gpu for gpu in gpus if gpu.id and gpu.vendor == vendor and not sample.by_id[gpu.id].partitioned]
    faulty = sum(any(fault.code in _WITHDRAWING for fault in gpu.serious_faults) for gpu in devices)
    capacity = total(sample.node.status.capacity)
    withheld = capacity - total(sample.node.status.allocatable)
    return withheld > 0 and withheld * len(devices) <= faulty * capacity


def _with_known_fault(gpus: list[model.Gpu]) -> set[str | None]:
    return {gpu.pci_address for gpu in gpus if any(fault != lost.UNLISTED for fault in gpu.serious_faults)}


def _held_but_vanished(sample: node_sample.NodeSample, vendor: str, gpus: list[model.Gpu]) -> list[model.Gpu]:
    unresolved = [gpu for gpu in gpus if gpu.unresolved_id and gpu.vendor == vendor]
    return [gpu for gpu in unresolved if sample.was_read(vendor) and placements.names_one_device(gpu.unresolved_id)]


def _not_allocatable(node: objects.Node, vendor: str) -> Iterator[str]:
    allocatable = resources.counts(node.status.allocatable)
    for resource, capacity in sorted(resources.counts(node.status.capacity).items()):
        if resources.vendor(resource) == vendor and allocatable.get(resource, 0) < capacity:
            yield f"only {allocatable.get(resource, 0)} of {capacity} {resource} are allocatable"


def _kubelet_against_node(sample: node_sample.NodeSample, vendor: str) -> Iterator[str]:
    allocatable = resources.counts(sample.node.status.allocatable)
    for offer in sample.report.allocatable or ():
        if resources.vendor(offer.resource) == vendor and offer.count != allocatable.get(offer.resource, 0):
            yield f"the kubelet has {offer.count} {offer.resource}, the node {allocatable.get(offer.resource, 0)}"


def _not_offered(sample: node_sample.NodeSample, vendor: str, gpus: list[model.Gpu]) -> Iterator[str]:
    offers = placements.offers(sample)
    usable = [
        device for device in sample.devices if device.vendor == vendor and not (device.partitioned or device.error)
    ]
    usable = [device for device in usable if not vendors.is_for_display(device)]
    unoffered = {device.id: device for device in usable if not placements.is_offered(sample, device, offers)}
    if unoffered and (vendor == "nvidia" or not _may_be_onboard_graphics(unoffered, usable)):
        yield f"no device plugin offers GPU {', '.join(gpu.device or '' for gpu in gpus if gpu.id in unoffered)}"


def _may_be_onboard_graphics(unoffered: dict[str, wire.Device], usable: list[wire.Device]) -> bool:
    """Tells whether the devices may be an Intel or AMD processor's own graphics, which a plugin rightly leaves out."""
    offered_models = {device.model for device in usable if device.id not in unoffered}
    is_like_offered = any(device.parent_id or device.model in offered_models for device in unoffered.values())
    return bool(offered_models) and not is_like_offered


def _labels_against_driver(sample: node_sample.NodeSample, vendor: str) -> Iterator[str]:
    if vendor != "nvidia" or not sample.was_read(vendor) or any(device.partitioned for device in sample.devices):
        return
    whole_cards = sum(
        count
        for label, count in nodes.declared_capacity(sample.node).items()
        if resources.classify(label) == resources.Kind(vendor, "gpu")
    )
    labelled = units.labelled_devices(sample.node, "nvidia.com/gpu") or 0
    declared = max(labelled, nodes.cloud_cards(sample.node).get(vendor, 0), whole_cards)
    if declared > (cards := len(sample.cards_of(vendor))):
        yield f"the node declares {declared} cards, and the driver has {cards}"


def _list_counts(sample: node_sample.NodeSample, vendor: str) -> str:
    def listed(counts: dict[str, int]) -> str:
        parts = [f"{count} {name}" for name, count in sorted(counts.items()) if resources.vendor(name) == vendor]
        return " + ".join(parts) or "0"

    report = sample.report
    bus = sum(card.vendor == vendor for card in report.pci) if report.pci else "unknown"
    kubelet = "unknown"
    if report.allocatable is not None:
        kubelet = listed({offer.resource: offer.count for offer in report.allocatable})
    node = listed(resources.counts(sample.node.status.capacity))
    return f"PCI bus: {bus}; driver: {len(sample.cards_of(vendor))}; kubelet: {kubelet}; node capacity: {node}"


PROBED = base.Check(_CODE, _CODE, _REMEDY, _check_probed)
UNPROBED = base.Check(f"{_CODE}-api", _CODE, _REMEDY, _check_unprobed, has_row=False)
