"""Gives a device its state, and the notes that explain it. `free` has to be earned: any doubt makes it `unknown`."""

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import (
    allocators,
    dra_devices,
    faults,
    model,
    node_sample,
    placements,
    unreadable,
    usage,
)
from kubectl_gpu_top.core.attribution.allocators import base

_FOREIGN_NOTES = {
    "ungranted": "used without a grant by {}",
    "host": "used by host process {}",
    "leftover": "used by a process left over from {}",
}
# These give out parts of a card of any size, so a count of the plugin's IDs would mislead.
_SCHEDULERS = {each.name for each in allocators.ALL if each.place}
_MAX_NAMED = 2


def judge(
    node: node_sample.NodeSample,
    gpu: model.Gpu,
    device: wire.Device,
    offers: placements.Offers,
    unresolved: list[base.Placement],
) -> None:
    doubt = None if gpu.grants or device.partitioned else _why_holder_is_unknown(node, gpu, device, unresolved)
    gpu.holders_known = doubt is None
    gpu.state, note = _state(node, gpu, device, offers, doubt)
    gpu.notes += [note] if note else []
    if device.error and not device.lost:
        gpu.notes.append(device.error)
    gpu.notes += faults.notes(gpu)
    if gpu.sole_user and (pod := node.cluster.pods_by_uid.get(gpu.grants[0].pod_uid or "")):
        gpu.notes += filter(None, [pod.why_not_running({gpu.grants[0].container})])
    foreign = [each for each in gpu.processes if each.relation in _FOREIGN_NOTES]
    for relation, template in _FOREIGN_NOTES.items() if foreign else ():
        if owners := list(dict.fromkeys(each.owner for each in foreign if each.relation == relation)):
            more = f" and {len(owners) - _MAX_NAMED} more" if len(owners) > _MAX_NAMED else ""
            gpu.notes.append(template.format(", ".join(owners[:_MAX_NAMED]) + more))
    if gpu.shared:
        taken, offered = sum(grant.count for grant in gpu.grants), offers.replicas[device.id]
        counted = offered > 1 and all(grant.allocator not in _SCHEDULERS for grant in gpu.grants)
        gpu.notes.append(f"shared, {taken} of {offered} granted" if counted else "shared")
    if node.cluster.snapshot.source == "exec":
        if gpu.grants and not gpu.shared and not gpu.sole_user and device.id in node.readings:
            gpu.notes.append("may be shared")
    elif (device.driver or "").startswith("vfio"):
        gpu.notes.append("vGPU" if device.parent_id else "passthrough")
    elif device.id in node.readings and not gpu.processes_known and not device.partitioned and not device.error:
        gpu.notes.append("process list unavailable")
    if unidentified := sum(process.name is None for process in gpu.processes):
        gpu.notes.append(f"{unidentified} unidentified process{'es' if unidentified > 1 else ''}")


def judge_partitioned(card: model.Gpu, slices: list[model.Gpu]) -> None:
    """No pod can get such a card whole, so its state sums up its slices'."""
    if card.state == "lost" or card.grants:
        return
    card.state = of_slices(slices)
    card.holders_known = card.state == "allocated" or all(each.holders_known for each in slices)
    card.notes.insert(0, f"{sum(bool(each.grants) for each in slices)} of {len(slices)} slices granted")


def of_slices(slices: list[model.Gpu]) -> model.State:
    order: tuple[model.State, ...] = ("allocated", "unknown", "free")
    return next((state for state in order if any(each.state == state for each in slices)), "unavailable")


def _why_holder_is_unknown(
    node: node_sample.NodeSample, gpu: model.Gpu, device: wire.Device, unresolved: list[base.Placement]
) -> str | None:
    if node.sample.holdings is None:
        no_kubelet = any(each.name == "kubelet" and each.status == "absent" for each in node.report.sources)
        processes_tell = (
            node.cluster.snapshot.source == "local"
            and no_kubelet
            and gpu.processes_known
            and not (usage.has_hidden_user(gpu) and not gpu.processes)
            and not any(each.pod_uid for each in gpu.processes)
        )
        return None if processes_tell else "holder unknown"
    if suspect := next((each for each in unresolved if placements.may_hold(each, device)), None):
        return f"may be held by {suspect.namespace}/{suspect.pod_name}"
    if strange := placements.unknown_resources(node):
        return f"may be held through {', '.join(strange)}"
    if damage := unreadable.doubt(node.cluster, node.node):
        return damage
    if node.cluster.snapshot.gap("resourceclaims") and not any(each.claims for each in node.sample.holdings):
        claimant = next((pod.metadata for pod in node.live_pods if pod.spec.resource_claims), None)
        if claimant:
            return f"may be held by {claimant.namespace}/{claimant.name}"
    return None


def _state(
    node: node_sample.NodeSample, gpu: model.Gpu, device: wire.Device, offers: placements.Offers, doubt: str | None
) -> tuple[model.State, str | None]:
    if device.lost:
        return "lost", f"lost: {device.error}"
    if gpu.grants:
        return "allocated", None
    if device.partitioned or device.error:
        return "unknown", None
    if doubt:
        return "unknown", doubt
    if node.sample.holdings is None:  # this machine, with no kubelet
        return "allocated" if any(each.relation != "system" for each in gpu.processes) else "free", None
    if withheld := dra_devices.withheld(node, device):
        return withheld
    if closed := node.cluster.why_closed(node.node):
        return "unavailable", closed
    if node.cluster.snapshot.source != "local" and not placements.is_offered(node, device, offers):
        return "unavailable", "no device plugin offers it"
    return "free", None
