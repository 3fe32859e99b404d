"""Tells when the pods that share a device have nearly run it out of memory, and which of them suffer."""

from collections import defaultdict
from typing import NamedTuple

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import allocators, model, usage
from kubectl_gpu_top.core.attribution.node_sample import NodeSample
from kubectl_gpu_top.core.facts import objects, resources

NOTE = "memory nearly full: see audit"
_FULL = 0.9
_OVERHEAD_BYTES = 1 << 30  # The driver uses up to this much beside the processes. More is cache, which it gives back.
_SHARE_SLACK = 1.1  # A process's context comes on top of what it allocates.
_RECENT_SECONDS = 3600
_CRASHED = ("CrashLoopBackOff", "Error")


class Sharer(NamedTuple):
    """One pod on a full device."""

    holder: str
    used_bytes: int | None
    share_bytes: int | None
    trouble: str | None  # This says how the pod fails, if it does.

    @property
    def exceeds_share(self) -> bool:
        return bool(self.used_bytes and self.share_bytes and self.used_bytes > self.share_bytes * _SHARE_SLACK)


def sharers(node: NodeSample, gpu: model.Gpu) -> list[Sharer]:
    """Lists the holders of a crowded device, the largest user first. Any other device has none.

    A device is crowded if it is nearly full, nothing limits its holders, and one of them fails or exceeds its share.
    """
    if len(gpu.grants) < 2 or not _is_full(gpu):
        return []
    by_holder = defaultdict(list)
    for grant in gpu.grants:
        by_holder[grant.holder].append(grant)
    if len(by_holder) < 2 or all(allocators.limits_memory(grant.allocator, node.node) for grant in gpu.grants):
        return []
    found = [_sharer(node, node.by_id[gpu.id or ""], grants) for grants in by_holder.values()]
    if not any(sharer.exceeds_share or sharer.trouble for sharer in found):
        return []
    return sorted(found, key=lambda sharer: (-(sharer.used_bytes or 0), sharer.holder))


def _is_full(gpu: model.Gpu) -> bool:
    if not (gpu.memory_used_bytes and gpu.memory_total_bytes):
        return False
    charged = usage.total(process.memory_used_bytes for process in gpu.processes)
    used = min(gpu.memory_used_bytes, charged + _OVERHEAD_BYTES) if charged else gpu.memory_used_bytes
    return used >= _FULL * gpu.memory_total_bytes


def _sharer(node: NodeSample, device: wire.Device, grants: list[model.Grant]) -> Sharer:
    size = 1.0 if device.parent_id is None else device.fraction or resources.profile_fraction(device.model)
    fraction = usage.total(grant.card_fraction for grant in grants)
    share = (
        round(device.memory_total_bytes * fraction / size) if device.memory_total_bytes and fraction and size else None
    )
    pod = node.pod_with_uid(grants[0].pod_uid)
    trouble = _trouble(node, pod, {grant.container for grant in grants}) if pod else None
    return Sharer(grants[0].holder, usage.total(grant.memory_used_bytes for grant in grants), share, trouble)


def _trouble(node: NodeSample, pod: objects.Pod, containers: set[str | None]) -> str | None:
    """Says how the pod's GPU containers fail, if a lack of GPU memory could be the reason. None is any container."""
    for status in pod.statuses:
        if containers.isdisjoint((status.name, None)) or status.was_oom_killed:
            continue
        if (detail := status.state.waiting or status.state.terminated) and detail.reason in _CRASHED:
            return f"is in {detail.reason}"
        started_at = status.state.running.started_at if status.state.running else None
        is_recent = started_at and (node.cluster.snapshot.taken_at - started_at).total_seconds() < _RECENT_SECONDS
        if status.restart_count > 1 and is_recent:
            return f"has restarted {status.restart_count} times"
    return None
