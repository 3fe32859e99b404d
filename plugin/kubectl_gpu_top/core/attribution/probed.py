"""Lists the devices of a node from its probe's report, with placeholders for grants whose device is unknown."""

from collections.abc import Sequence

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import crowding, devices, model, placements, states, usage
from kubectl_gpu_top.core.attribution.allocators.base import Placement
from kubectl_gpu_top.core.attribution.checks.base import Defect
from kubectl_gpu_top.core.attribution.node_sample import NodeSample
from kubectl_gpu_top.core.facts import resources


def gpus(
    node: NodeSample, offers: placements.Offers, defects: Sequence[Defect] = (), only_states: bool = False
) -> list[model.Gpu]:
    """Returns each card followed by its slices, and then the placeholders.

    With `only_states`, processes and their load are left out, unless there is no kubelet and they decide the states.
    """
    with_use = not only_states or node.sample.holdings is None
    builder = devices.Builder(node, placements.find(node), offers, with_use)
    listed = []
    for reported in node.cards_with_slices():
        entries = builder.card_with_slices(reported, defects)
        for gpu, device in zip(entries, reported, strict=True):
            sharers = builder.memory_sharers(device)
            if with_use:
                usage.credit(gpu, memory_is_own=not sharers)
            states.judge(node, gpu, device, offers, builder.unresolved)
            if with_use:
                gpu.notes += _notes_on_processes(node, gpu, device) + states.closing_notes(gpu, sharers)
                if crowding.sharers(node, gpu):
                    gpu.notes.append(crowding.NOTE)
        if reported[0].partitioned and (len(entries) > 1 or not reported[0].error):
            states.sum_up_slices(entries, reported)
        listed += entries
    placeholders = [_placeholder(node, placement) for placement in builder.unresolved]
    for vendor in {gpu.vendor for gpu in placeholders}:
        grants = [gpu.grants[0] for gpu in placeholders if gpu.vendor == vendor]
        _forget_impossible_fractions(grants, [gpu for gpu in listed if gpu.vendor == vendor])
    return listed + placeholders


def _notes_on_processes(node: NodeSample, gpu: model.Gpu, device: wire.Device) -> list[str]:
    """Says why a device lists no processes, if it can't."""
    if device.driver and device.driver.startswith("vfio"):
        return ["vGPU" if device.parent_id else "passthrough"]
    if not gpu.processes_known and device.id in node.readings and not device.partitioned and not device.error:
        return ["process list unavailable"]
    return []


def _placeholder(node: NodeSample, placement: Placement) -> model.Gpu:
    """Returns the entry that carries a grant whose device is unknown."""
    grant, vendor = devices.grant(node, placement), placement.vendor or resources.vendor(placement.resource)
    candidates = [device for device in node.devices if device.vendor == vendor]
    has_one_model = len({device.model for device in candidates}) == 1
    has_slices = any(device.parent_id for device in candidates)
    if placement.is_guess:
        grant.card_fraction = placement.fraction
        if _uses_no_card(node, placement):
            grant.utilization_percent, grant.video_percent, grant.memory_used_bytes = 0, 0, 0
    elif has_one_model and not has_slices and placement.reference is None and not grant.shared:
        grant.card_fraction = placement.count
    return model.Gpu(
        node=node.node.metadata.name,
        vendor=vendor,
        model=candidates[0].model if has_one_model else None,
        kind="unresolved",
        unresolved_id=placement.reference,
        grants=[grant],
        sole_user=True,
        notes=[_why_unresolved(node, placement)],
    )


def _why_unresolved(node: NodeSample, placement: Placement) -> str:
    holds = f"holds {placement.count} {placement.resource}"
    if placement.is_guess:
        return f"{holds}, unknown where: its annotation names no card with room"
    if placement.reference is not None:
        return f"unresolved: {placement.resource} {placement.reference}"
    why = "the kubelet can't be asked" if node.sample.holdings is None else "not listed by the kubelet"
    return f"{holds}, unknown which: {why}"


def _uses_no_card(node: NodeSample, placement: Placement) -> bool:
    """Tells whether every user of the node's devices is known, and none of them is this pod."""
    for device in node.devices:
        reading = node.readings.get(device.id)
        if reading is None or reading.processes is None:
            return False
        is_loaded = reading.utilization_percent or (reading.memory_used_bytes or 0) > devices.MAX_RESERVED_BYTES
        if is_loaded and not reading.processes:
            return False
        for process in reading.processes:
            if process.name is None or node.pod_with_uid(process.pod_uid) is placement.pod:
                return False
    return True


def _forget_impossible_fractions(unresolved: list[model.Grant], listed: list[model.Gpu]) -> None:
    """Makes the sizes of unresolved grants unknown if they exceed what is left, so that no card is billed twice."""
    held = sum(grant.card_fraction or 0 for gpu in listed for grant in gpu.grants)
    cards_left = sum(gpu.kind == "card" for gpu in listed) - held
    if sum(grant.card_fraction or 0 for grant in unresolved) > cards_left + 1e-9:
        for grant in unresolved:
            grant.card_fraction = None
