"""Gives a device its state, and the notes that explain it. A device is `free` only if nothing suggests a holder."""

from gpu_probe import wire
from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.attribution import allocators, dra_devices, faults, model, placements, unreadable, usage
from kubectl_gpu_top.core.attribution.allocators.base import Placement
from kubectl_gpu_top.core.attribution.checks import wedged
from kubectl_gpu_top.core.attribution.node_sample import NodeSample
from kubectl_gpu_top.core.facts import vendors

UNGRANTED_USE = "used without a grant"
_FOREIGN_NOTES = {
    "ungranted": UNGRANTED_USE + " by {}",
    "host": "used by host process {}",
    "leftover": "used by a process left over from {}",
}
# These give out parts of a card of any size, so a count of the plugin's IDs would mislead.
_SCHEDULERS = {allocator.name for allocator in allocators.ALL if allocator.place}
_MAX_NAMED = 2


def judge(
    node: NodeSample, gpu: model.Gpu, device: wire.Device, offers: placements.Offers, unresolved: list[Placement]
) -> None:
    """Sets the state of `gpu`, and adds its notes. `unresolved` has the node's grants whose device is unknown."""
    why_unknown = None if gpu.grants or device.partitioned else _why_holder_is_unknown(node, gpu, device, unresolved)
    gpu.holders_known = why_unknown is None
    gpu.state, why = _state(node, gpu, device, offers, why_unknown)
    notes = [
        why,
        None if device.lost else device.error,
        *faults.notes(gpu),
        _why_holder_is_not_running(node, gpu),
        *_foreign_use_notes(gpu),
        _sharing_note(gpu, offers.replicas[device.id]) if gpu.shared else None,
    ]
    gpu.notes += dict.fromkeys(filter(None, notes))


def closing_notes(gpu: model.Gpu, memory_sharers: list[str]) -> list[str]:
    """Returns the notes that come last: on processes that have no name, and on memory that is counted twice."""
    notes = []
    if unidentified := [process for process in gpu.processes if process.name is None]:
        notes.append(f"{len(unidentified)} unidentified process{'es' if len(unidentified) > 1 else ''}")
    if memory_sharers:
        notes.append(f"shares memory with {', '.join(memory_sharers)}")
    return notes


def sum_up_slices(gpus: list[model.Gpu], devices: list[wire.Device]) -> None:
    """Gives a partitioned card the memory and the state of its slices, since no pod can get it whole.

    Both lists have the card first, and then its slices.
    """
    card, *slices = gpus
    if card.memory_used_bytes is None and slices:
        used_by_instance = {
            device.id if device.gpu_instance is None else device.gpu_instance: gpu.memory_used_bytes
            for gpu, device in zip(slices, devices[1:], strict=True)
        }
        card.memory_used_bytes = usage.total(used_by_instance.values())
    if card.state == "lost" or card.grants:
        return
    card.state = state_from_slices(slices)
    card.holders_known = card.state == "allocated" or all(gpu.holders_known for gpu in slices)
    card.notes.insert(0, f"{sum(bool(gpu.grants) for gpu in slices)} of {len(slices)} slices granted")


def state_from_slices(slices: list[model.Gpu]) -> model.State:
    """Returns the state of a partitioned card: the first of allocated, unknown and free that any slice has."""
    order: tuple[model.State, ...] = ("allocated", "unknown", "free")
    return next((state for state in order if any(gpu.state == state for gpu in slices)), "unavailable")


def _state(
    node: NodeSample, gpu: model.Gpu, device: wire.Device, offers: placements.Offers, why_unknown: str | None
) -> tuple[model.State, str | None]:
    """Returns the device's state, with the reason where the state alone does not tell it."""
    if device.lost:
        return "lost", f"lost: {device.error}"
    if gpu.grants:
        return "allocated", None
    if device.partitioned or device.error:
        return "unknown", None
    if why_unknown:
        return "unknown", why_unknown
    if wedged.FAULT in gpu.faults:
        return "unavailable", None
    if wedged.has_symptom(node, device):
        return "unavailable", f"{wedged.SYMPTOM}: see audit --duration 15s"
    if node.sample.holdings is None:  # This machine has no kubelet, so whoever uses a device holds it.
        return "allocated" if any(process.relation != "system" for process in gpu.processes) else "free", None
    if withheld := dra_devices.withheld(node, device):
        return withheld
    if closed := node.why_closed:
        return "unavailable", closed
    if node.cluster.snapshot.source != "local" and not placements.is_offered(node, device, offers):
        return "unavailable", "display card" if vendors.is_for_display(device) else "no device plugin offers it"
    return "free", None


def _why_holder_is_unknown(
    node: NodeSample, gpu: model.Gpu, device: wire.Device, unresolved: list[Placement]
) -> str | None:
    """Says why a device that has no grant may be held all the same, or returns None."""
    if node.sample.holdings is None:
        return None if _processes_tell_the_holder(node, gpu) else "holder unknown"
    for placement in unresolved:
        if placements.may_hold(placement, device):
            return f"may be held by {placement.namespace}/{placement.pod_name}"
    if unknown_resources := placements.unknown_resources(node):
        return f"may be held through {', '.join(unknown_resources)}"
    if why_unreadable := unreadable.why_unknown(node.cluster, node.node):
        return why_unreadable
    if node.cluster.snapshot.gap("resourceclaims") and not any(holding.claims for holding in node.sample.holdings):
        for pod in node.live_pods:
            if pod.spec.resource_claims:
                return f"may be held by {pod.metadata.namespace}/{pod.metadata.name}"
    return None


def _processes_tell_the_holder(node: NodeSample, gpu: model.Gpu) -> bool:
    """Tells whether this is a machine outside Kubernetes, on which the device's process list is complete."""
    has_no_kubelet = any(source.name == "kubelet" and source.status == "absent" for source in node.report.sources)
    if node.cluster.snapshot.source != "local" or not has_no_kubelet or not gpu.processes_known:
        return False
    if not gpu.processes:
        return not usage.has_hidden_user(gpu)
    return not any(process.pod_uid for process in gpu.processes)


def _why_holder_is_not_running(node: NodeSample, gpu: model.Gpu) -> str | None:
    pod = node.cluster.pods_by_uid.get(gpu.grants[0].pod_uid or "") if gpu.sole_user else None
    return pod.why_not_running({gpu.grants[0].container}) if pod else None


def _foreign_use_notes(gpu: model.Gpu) -> list[str]:
    """Names those who use the device without a right to it."""
    foreign = [process for process in gpu.processes if process.relation in _FOREIGN_NOTES]
    if not foreign:
        return []
    notes = []
    for relation, template in _FOREIGN_NOTES.items():
        if owners := list(dict.fromkeys(process.owner for process in foreign if process.relation == relation)):
            notes.append(template.format(text.some(owners, _MAX_NAMED)))
    return notes


def _sharing_note(gpu: model.Gpu, replicas: int) -> str:
    if replicas > 1 and all(grant.allocator not in _SCHEDULERS for grant in gpu.grants):
        return f"shared, {sum(grant.count for grant in gpu.grants)} of {replicas} granted"
    return "shared"
