"""Joins devices, grants and processes into one picture, with one verdict on each device."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import (
    api_only,
    card_count,
    dra_devices,
    faults,
    in_pods,
    inspections,
    model,
    node_sample,
    node_status,
    placements,
    processes,
    reconcile,
    states,
    supply,
    usage,
)
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.attribution.inspections import base as inspection
from kubectl_gpu_top.core.facts import machines, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster

# Drivers reserve up to 947 MiB of an empty card, and old ones count that as used.
_MAX_RESERVED_BYTES = 1 << 30


Outcomes = dict[str, inspection.Outcome]  # by inspection
Inspected = dict[str, Outcomes]  # by node


@dataclass
class Joined:
    gpus: list[model.Gpu]
    supply: list[supply.Row]
    cards: int | None
    warnings: list[str]


def inspect(cluster: Cluster) -> Inspected:
    fleet = inspections.Fleet(cluster.unnarrowed)
    return {name: fleet.inspect(name) for name in cluster.nodes}


def view(cluster: Cluster, inspected: Inspected | None = None) -> model.View:
    outcomes = inspections.Fleet(cluster.unnarrowed).inspect if inspected is None else inspected.__getitem__
    by_node = {}
    for name, node in cluster.nodes.items():
        results = outcomes(name)
        joined = on_node(cluster, node, results)
        if cluster.snapshot.from_pods:
            status = node_status.of_pods(cluster, node, joined.gpus)
        else:
            status = node_status.status(cluster.snapshot, node)
        status.warnings = joined.warnings
        probe = cluster.snapshot.probes.get(name)
        report = probe.report if probe else None
        by_node[name] = model.JoinedNode(status, joined.gpus, joined.cards, joined.supply, results, report)
    return model.View(cluster.snapshot.taken_at, by_node)


def on_node(cluster: Cluster, node: objects.Node, outcomes: Outcomes, only_counts: bool = False) -> Joined:
    """`only_counts` spares making devices where the counts don't depend on them."""
    defects = [defect for outcome in outcomes.values() for defect in outcome.defects]
    probe = cluster.snapshot.probes.get(node.metadata.name)
    last = node_sample.NodeSample(cluster, node, probe.report, probe.report.sample) if probe and probe.report else None
    if cluster.snapshot.source == "exec":  # pods can't tell what else their node has
        return Joined(gpus_in(last) if last else [], [], None, [])
    if last and last.devices:
        offers = placements.offers(last)
        offer, gpus = supply.of_node(cluster, node, reconcile.meanings(last, offers)), gpus_in(last, defects, offers)
        reconcile.with_report(last, gpus, offer, offers)
        counted = card_count.take(cluster, node, offer, last)
    else:
        offer = supply.of_node(cluster, node)
        reconcile.without_report(offer.rows if probe else [])
        counted = card_count.take(cluster, node, offer, None)
        gpus = (
            [] if only_counts else card_count.hold_devices(counted, api_only.gpus(cluster, node, offer, probe is None))
        )
    cards = card_count.cards_of_node(counted, gpus)
    return Joined([*gpus, *faults.stand_ins(last, defects)] if last else gpus, offer.rows, cards, counted.warnings)


def gpus_in(
    node: node_sample.NodeSample, defects: Sequence[inspection.Defect] = (), offers: placements.Offers | None = None
) -> list[model.Gpu]:
    from_pods = node.cluster.snapshot.source == "exec"
    placed = in_pods.place(node) if from_pods else placements.find(node)
    offers = offers or placements.offers(node)
    on_device = defaultdict(list)
    for placement in placed:
        on_device[placement.device.id if placement.device else None].append(placement)
    unresolved = on_device[None]
    gpus = []
    for card in node.devices:
        if card.parent_id in node.by_id:
            continue
        devices = [card, *node.slices_of(card)]
        if from_pods and not any(on_device[each.id] for each in devices):
            continue
        family = [_gpu(node, device, placed, on_device[device.id], offers) for device in devices]
        faults.judge(family, card, node.report, defects)
        dra_devices.add_faults(node, family)
        for gpu, device in zip(family, devices, strict=True):
            sharers = [each for each in devices if each is not device and _same_memory(each, device)]
            if from_pods and gpu.grants and in_pods.qualify(node, gpu, on_device[device.id][0]):
                usage.credit_beside_strangers(gpu)
            else:
                usage.credit(gpu, memory_is_own=not sharers)
            states.judge(node, gpu, device, offers, unresolved)
            if sharers:
                gpu.notes.append(f"shares memory with {', '.join(_short_name(node, each) for each in sharers)}")
        if from_pods and family[1:]:
            family[0].state, family[0].notes = "allocated", ["its other slices are not seen", *family[0].notes]
        elif card.partitioned and (family[1:] or not card.error):
            _sum_up_slices(family, devices)
        gpus += family
    if from_pods:
        return gpus + [_unread(node, placement) for placement in unresolved]
    stand_ins = [_stand_in(node, placement) for placement in unresolved]
    _price_at_most_the_rest(stand_ins, gpus)
    return gpus + stand_ins


def _price_at_most_the_rest(stand_ins: list[model.Gpu], gpus: list[model.Gpu]) -> None:
    for vendor in {each.vendor for each in stand_ins}:
        own = [gpu for gpu in gpus if gpu.vendor == vendor]
        rest = sum(gpu.kind == "card" for gpu in own) - sum(g.card_fraction or 0 for gpu in own for g in gpu.grants)
        grants = [each.grants[0] for each in stand_ins if each.vendor == vendor]
        if sum(grant.card_fraction or 0 for grant in grants) > rest + 1e-9:
            for grant in grants:
                grant.card_fraction = None


def _gpu(
    node: node_sample.NodeSample,
    device: wire.Device,
    placed: list[base.Placement],
    own: list[base.Placement],
    offers: placements.Offers,
) -> model.Gpu:
    reading = node.readings.get(device.id) or wire.Reading(device.id)
    parent = node.by_id.get(device.parent_id or "")
    used = reading.memory_used_bytes
    if reading.memory_includes_reserved and reading.processes == [] and used and used <= _MAX_RESERVED_BYTES:
        used = 0
    grants = [_grant(node, placement) for placement in own]
    shared = (
        len({grant.holder for grant in grants}) > 1 or offers.replicas[device.id] > 1 or any(g.shared for g in grants)
    )
    for grant, fraction in zip(grants, _fractions(node, device, own, offers), strict=True):
        grant.card_fraction, grant.shared = fraction, shared
    listed = sorted(reading.processes or (), key=lambda process: process.pid)
    return model.Gpu(
        node=node.node.metadata.name,
        uuid=device.uuid,
        index=device.index,
        parent_uuid=parent.uuid if parent else None,
        vendor=device.vendor,
        model=device.model,
        utilization_percent=reading.utilization_percent,
        memory_used_bytes=used,
        memory_total_bytes=device.memory_total_bytes,
        temperature_celsius=reading.temperature_celsius,
        power_watts=reading.power_watts,
        grants=grants,
        processes=[processes.identify(node, process, reading, placed) for process in listed],
        kind="slice" if parent else "card",
        id=device.id,
        parent_id=device.parent_id,
        device=_short_name(node, device),
        profile=device.profile,
        shared=shared,
        processes_known=reading.processes is not None,
        peak_utilization_percent=reading.peak_utilization_percent,
        encoder_percent=reading.encoder_percent,
        decoder_percent=reading.decoder_percent,
        sm_percent=reading.sm_percent,
        tensor_percent=reading.tensor_percent,
        power_limit_watts=device.power_limit_watts,
        pci_address=device.pci_address,
        driver_version=device.driver_version,
    )


def _grant(node: node_sample.NodeSample, placement: base.Placement) -> model.Grant:
    pod = placement.pod
    return model.Grant(
        namespace=placement.namespace,
        pod=placement.pod_name,
        container=placement.container,
        resource=placement.resource,
        count=placement.count,
        pod_uid=pod.metadata.uid if pod else None,
        workload=node.cluster.workload(pod) if pod else None,
        vm=machines.vm_name(pod) if pod else None,
        allocator=placement.allocator,
        shared=placement.shared,
    )


def _fractions(
    node: node_sample.NodeSample, device: wire.Device, own: list[base.Placement], offers: placements.Offers
) -> list[float | None]:
    """Each placement's part of the physical card. Schedulers can overcommit; the parts never exceed the whole."""
    whole = 1.0 if device.parent_id is None else device.fraction or resources.profile_fraction(device.model)
    if whole is None:
        return [None] * len(own)
    parts = []
    for each in own:
        replicas = (
            max(offers.replicas[device.id] or _replicas_by_capacity(node, each), each.count)
            if each.shared
            else each.count
        )
        parts.append(each.count / replicas if each.fraction is None else each.fraction)
    return [whole * part / max(1.0, sum(parts)) for part in parts]


def _replicas_by_capacity(node: node_sample.NodeSample, placement: base.Placement) -> int:
    """For kubelets that don't list what is allocatable."""
    assert placement.device
    alike = sum(each.model == placement.device.model and not each.partitioned for each in node.devices)
    return resources.counts(node.node.status.capacity).get(placement.resource, 0) // max(1, alike)


def _same_memory(one: wire.Device, other: wire.Device) -> bool:
    """The compute instances of one GPU instance each report all of its memory."""
    return one.gpu_instance is not None and one.gpu_instance == other.gpu_instance


def _sum_up_slices(family: list[model.Gpu], devices: list[wire.Device]) -> None:
    card, *slices = family
    if card.memory_used_bytes is None and slices:
        pools = {
            device.id if device.gpu_instance is None else device.gpu_instance: gpu.memory_used_bytes
            for gpu, device in zip(slices, devices[1:], strict=True)
        }
        card.memory_used_bytes = usage.total(pools.values())
    states.judge_partitioned(card, slices)


def _short_name(node: node_sample.NodeSample, device: wire.Device) -> str:
    parent = node.by_id.get(device.parent_id or "")
    if parent is None:
        if device.index is None:
            return (device.pci_address or device.id).removeprefix("0000:")
        mixed = any(each.vendor != device.vendor and each.index is not None for each in node.devices)
        return f"{device.vendor}:{device.index}" if mixed else str(device.index)
    if device.gpu_instance is None:
        return f"{_short_name(node, parent)}/{device.id[:8] if device.index is None else f'p{device.index}'}"
    split = sum(_same_memory(each, device) for each in node.slices_of(parent)) > 1
    return f"{_short_name(node, parent)}/gi{device.gpu_instance}" + (f"/ci{device.compute_instance}" if split else "")


def _unread(node: node_sample.NodeSample, placement: base.Placement) -> model.Gpu:
    """Like a stand-in, but it borrows nothing from the node's other devices, which other pods have described."""
    gpu = model.Gpu(node=node.node.metadata.name, kind="unresolved", vendor=resources.vendor(placement.resource))
    gpu.grants, gpu.sole_user, gpu.notes = [_grant(node, placement)], True, [placement.note or "not read"]
    return gpu


def _uses_no_card(node: node_sample.NodeSample, placement: base.Placement) -> bool:
    """Whether every user of the node's devices is known, and none of them is this pod."""
    for device in node.devices:
        reading = node.readings.get(device.id)
        if reading is None or reading.processes is None:
            return False
        if not reading.processes and (
            reading.utilization_percent or (reading.memory_used_bytes or 0) > _MAX_RESERVED_BYTES
        ):
            return False
        if any(each.name is None or node.pod_with_uid(each.pod_uid) is placement.pod for each in reading.processes):
            return False
    return True


def _stand_in(node: node_sample.NodeSample, placement: base.Placement) -> model.Gpu:
    if placement.reference is not None:
        note = f"unresolved: {placement.resource} {placement.reference}"
    else:
        why = "the kubelet can't be asked" if node.sample.holdings is None else "not listed by the kubelet"
        note = f"holds {placement.count} {placement.resource}, unknown which: {why}"
    grant, vendor = _grant(node, placement), placement.vendor or resources.vendor(placement.resource)
    cards = [each for each in node.devices if each.vendor == vendor]
    alike = len({each.model for each in cards}) == 1
    if placement.is_guess:
        note = f"holds {placement.count} {placement.resource}, unknown where: its annotation names no card with room"
        grant.card_fraction = placement.fraction
        if _uses_no_card(node, placement):
            grant.utilization_percent, grant.video_percent, grant.memory_used_bytes = 0, 0, 0
    elif alike and placement.reference is None and not grant.shared and not any(each.parent_id for each in cards):
        grant.card_fraction = placement.count
    return model.Gpu(
        node=node.node.metadata.name,
        vendor=vendor,
        model=cards[0].model if alike else None,
        kind="unresolved",
        unresolved_id=placement.reference,
        grants=[grant],
        sole_user=True,
        notes=[note],
    )
