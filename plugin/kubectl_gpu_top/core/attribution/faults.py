"""Puts what the checks found onto the devices, so that every command shows the same faults."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model, node_sample, node_status
from kubectl_gpu_top.core.attribution.checks import base, lost
from kubectl_gpu_top.core.facts import stacks

NOTE = "faulty: see audit"
_STOP_PODS = ("node-down", "gpu-stack", "refuses-pods")


def mark_card(
    gpus: list[model.Gpu], devices: list[wire.Device], report: wire.Report, defects: Sequence[base.Defect]
) -> None:
    """Gives a probed card and its slices their faults. Both lists have the card first, and then its slices."""
    card = devices[0]
    is_log_unread = card.vendor == "nvidia" and node_status.kernel_log_failure(report)
    for gpu in gpus:
        gpu.health_known = card.health is not None and not card.error and not is_log_unread
    for defect in defects:
        if defect.where is None or (isinstance(defect.where, wire.Device) and defect.where.id == card.id):
            _spread(defect.fault, defect.gpu_instance, gpus, devices)


def _spread(fault: model.Fault, instance: int | None, gpus: list[model.Gpu], devices: list[wire.Device]) -> None:
    """Adds a fault to a card and its slices. That of one MIG instance is only noted on the card, with its place."""
    on_card = fault if instance is None else model.Fault(fault.code, fault.severity, f"{fault.cause} in gi{instance}")
    _add(gpus[0], on_card)
    for gpu, device in zip(gpus[1:], devices[1:], strict=True):
        if instance in (None, device.gpu_instance):
            _add(gpu, fault)


def _add(gpu: model.Gpu, fault: model.Fault) -> None:
    """Adds a fault. Of two faults with one cause, only the graver stays."""
    rivals = [fault, *(other for other in gpu.faults if other.cause == fault.cause)]
    gravest = max(rivals, key=lambda rival: base.SEVERITIES.index(rival.severity))
    gpu.faults = [*(other for other in gpu.faults if other.cause != fault.cause), gravest]


def of_node(defects: Sequence[base.Defect]) -> list[model.Fault]:
    """Lists the serious faults of the node as a whole."""
    return [defect.fault for defect in defects if defect.where is None and defect.fault.is_serious]


def why_no_pod_starts(defects: Sequence[base.Defect]) -> str | None:
    """Names the faults for which no new GPU pod can start on the node, whatever the scheduler thinks."""
    critical = (fault for fault in of_node(defects) if fault.severity == "critical")
    return ", ".join(fault.cause for fault in critical if fault.code in _STOP_PODS) or None


def may_hold_up_pod(gpu: model.Gpu, is_running: bool) -> bool:
    """Tells whether the node may be why the device's holder does no work. Most faults stop only new pods."""
    node_faults = (fault for fault in gpu.serious_faults if fault.code in _STOP_PODS)
    return any(not is_running or _stops_running_pods(fault) for fault in node_faults)


def _stops_running_pods(fault: model.Fault) -> bool:
    is_beneath_pods = fault.code == "node-down" or fault.cause.startswith((stacks.DRIVER, stacks.FABRIC_MANAGER))
    return fault.severity == "critical" and is_beneath_pods


def mark_unprobed(gpus: list[model.Gpu], defects: Sequence[base.Defect]) -> None:
    """Gives the faults of a whole node to its cards, where only the API tells of those."""
    node_faults = [defect.fault for defect in defects if defect.where is None]
    if not node_faults:
        return
    for gpu in gpus:
        gpu.faults = [*gpu.faults, *node_faults]
        gpu.notes = [note for note in gpu.notes if note not in notes(gpu)] + notes(gpu)


def mark_supply(gpus: list[model.Gpu], rows: list[model.SupplyRow], defects: Sequence[base.Defect]) -> None:
    """Names the faults of a whole node beside its counts. Where no GPU pod can start, nothing is free."""
    node_faults = of_node(defects)
    if not node_faults:
        return
    for row in rows:
        row.faulty = row.faulty or (row.capacity if row.unit != "replica" else None) or row.cards
        reasons = [*(row.reason or "").split("; "), *(fault.cause for fault in node_faults)]
        reasons = [reason for reason in dict.fromkeys(reasons) if reason and not reason.endswith(NOTE)]
        row.reason = "; ".join([*reasons, f"{row.faulty} {NOTE}" if row.faulty else NOTE])
    if why_no_pod_starts(defects):
        for row in rows:
            row.set_free(row.free and 0)
        for gpu in gpus:
            gpu.state = "unavailable" if gpu.state == "free" else gpu.state


def node_placeholder(node: str, gpus: list[model.Gpu], defects: Sequence[base.Defect]) -> list[model.Gpu]:
    """Makes an entry for a faulty node that lists no device to carry its faults."""
    node_faults = of_node(defects)
    return [_placeholder(node, base.Part("node"), node_faults)] if node_faults and not gpus else []


def placeholders(node: str, sample: node_sample.NodeSample | None, defects: Sequence[base.Defect]) -> list[model.Gpu]:
    """Makes an entry for each faulty card that the driver does not list, and then for each faulty part of the node."""
    faults: dict[base.MissingCard | base.Part, list[model.Fault]] = defaultdict(list)
    if sample:
        for card in _unlisted_cards(sample):
            faults[card].append(lost.UNLISTED)
    for defect in defects:
        if isinstance(defect.where, base.MissingCard):
            faults[base.MissingCard(defect.where.vendor, defect.where.pci_address)].append(defect.fault)
        elif isinstance(defect.where, base.Part):
            faults[defect.where].append(defect.fault)
    gpus = [_placeholder(node, place, faults[place]) for place in sorted(faults, key=lambda place: not place.vendor)]
    return [gpu for gpu in gpus if gpu.serious_faults]


def _placeholder(node: str, place: base.MissingCard | base.Part, faults: list[model.Fault]) -> model.Gpu:
    gpu = model.Gpu(node=node, kind="unresolved", vendor=place.vendor, faults=faults)
    if isinstance(place, base.MissingCard):
        gpu.device = gpu.pci_address = place.pci_address
    else:
        gpu.device = place.name
    gpu.notes = notes(gpu)
    return gpu


def _unlisted_cards(sample: node_sample.NodeSample) -> Iterator[base.MissingCard]:
    for vendor in sorted({card.vendor for card in sample.report.pci}):
        if (addresses := only_on_the_bus(sample, vendor)) and vendor in sample.expected_vendors():
            yield from (base.MissingCard(vendor, address) for address in addresses)


def only_on_the_bus(sample: node_sample.NodeSample, vendor: str) -> list[str]:
    """Lists the addresses of the vendor's cards that the PCI bus has and the driver does not."""
    listed = [card.pci_address for card in sample.cards_of(vendor)]
    on_bus = [card.address for card in sample.report.pci if card.vendor == vendor]
    if len(on_bus) <= len(listed) or not sample.was_read(vendor):
        return []
    return [address for address in on_bus if address not in listed]


def causes(gpu: model.Gpu) -> list[str]:
    """Lists the causes that are worth a note. That a card is lost is not, since its state says so already."""
    return [fault.cause for fault in gpu.serious_faults if fault not in (lost.LOST, lost.LOST_UNTIL_RESET)]


def notes(gpu: model.Gpu) -> list[str]:
    return [*noted, NOTE] if gpu.faults and (noted := causes(gpu)) else []
