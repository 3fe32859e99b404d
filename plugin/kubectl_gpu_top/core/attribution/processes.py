"""Says whose a process is, and whether it has a right to the device that it runs on."""

import re

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model, node_sample, placements, unreadable
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import objects, resources, stacks

# The kernel cuts names at 15 characters, hence the short forms.
DAEMON = re.compile(
    r"nvidia-(cuda-mps.*|persist.*|smi|gridd|vgpu.*|device-p.*|imex|powerd)|nv-(hostengine|fabricmanage.*)|dcgm.*"
    r"|gpu-feature-dis.*|gpuagent|amd-(metrics.*|smi)|rocm-smi|rdcd|xpu-smi|xpumd|intel_gpu_.*"
    r"|X|Xorg|Xwayland|gnome-shell|systemd(-logind)?"
)
_MPS_SERVER_IDLE_BYTES = 64 << 20
_DAEMON_BYTES, _DAEMON_PERCENT = 1 << 30, 5  # a context takes some hundred MiB
# A younger process whose pod is missing from the API more likely belongs to a pod that came and went during the run.
_LEFTOVER_AGE_SECONDS = 30


def identify(
    node: node_sample.NodeSample, raw: wire.Process, reading: wire.Reading, placed: list[base.Placement]
) -> model.Process:
    pod = node.pod_with_uid(raw.pod_uid)
    namespace, name = pod.metadata.key if pod else (raw.namespace, raw.pod)
    relation = _relation(node, raw, pod, reading, placed)
    statuses = pod.statuses if pod and raw.container_id else []
    return model.Process(
        pid=raw.pid,
        name=raw.name,
        namespace=namespace,
        pod=name,
        container=next((each.name for each in statuses if each.container_id.endswith(f"/{raw.container_id}")), None),
        memory_used_bytes=raw.memory_used_bytes,
        utilization_percent=raw.utilization_percent,
        granted=True if relation == "granted" else False if relation in model.FOREIGN else None,
        relation=relation,
        pod_uid=pod.metadata.uid if pod else raw.pod_uid,
        video_percent=raw.video_percent,
        age_seconds=raw.age_seconds,
        cmdline=raw.cmdline,
    )


def _relation(
    node: node_sample.NodeSample,
    raw: wire.Process,
    pod: objects.Pod | None,
    reading: wire.Reading,
    placed: list[base.Placement],
) -> model.Relation:
    if raw.name is None:
        return "unknown"
    own = [each for each in placed if _belongs(each, raw, pod)]
    device = node.by_id.get(reading.device_id)
    if device and any(each.device and _covers(each.device, device) for each in own):
        return "granted"
    if _is_daemon(raw, pod, reading) or (pod and pod.metadata.uid in node.cluster.claims.admins):
        return "system"
    snapshot = node.cluster.snapshot
    if raw.pod_uid is None:
        return "host" if snapshot.source != "local" or node.sample.holdings is not None else "unknown"
    if _may_be_its_own(node, raw, [each for each in own if not each.is_guess], placed, device):
        return "unknown"
    if unreadable.doubt(node.cluster, node.node):
        return "unknown"
    if pod is None:
        if snapshot.knows_pods(raw.namespace):
            return "leftover" if (raw.age_seconds or 0) >= _LEFTOVER_AGE_SECONDS else "unknown"
        return "unknown"  # an annotation or a claim that can't be read may be its grant
    if node.had_finished(pod) or node.pod_named(*pod.metadata.key) is not pod:
        return "leftover"
    if not own and pod.spec.resource_claims and snapshot.gap("resourceclaims"):
        return "unknown"
    asked = [name for name in resources.pod_request(pod) if base.is_offered(node, name)]
    if node.sample.holdings is None and any(node.cluster.is_gpu(name) for name in asked):
        return "unknown"
    strange = placements.unknown_resources(node)
    if strange and (set(asked) & set(strange) or node.cluster.claims.holds_unknown_device(pod.metadata.uid)):
        return "unknown"
    return "ungranted"


def _may_be_its_own(
    node: node_sample.NodeSample,
    raw: wire.Process,
    own: list[base.Placement],
    placed: list[base.Placement],
    device: wire.Device | None,
) -> bool:
    """Grants whose device is unknown excuse as many devices as they count, those that nobody else holds first.

    They can't be a device that their own allocator has given whole to another pod.
    """
    if device is None:
        return any(each.device is None for each in own)

    def unplaced(on: wire.Device) -> int:
        taken = {each.resource for each in placed if each.device is on and each.pod and not each.shared}
        theirs = (each for each in own if each.device is None and each.resource not in taken)
        return sum(each.count for each in theirs if resources.vendor(each.resource) in (None, on.vendor))

    if not (count := unplaced(device)):
        return False
    used = [
        each
        for each in node.devices
        if each.id in node.readings
        and any(process.pod_uid == raw.pod_uid for process in node.readings[each.id].processes or ())
        and not each.partitioned
        and not any(mine.device is each for mine in own)
        and unplaced(each)
    ]
    used.sort(key=lambda each: any(other.device is each for other in placed))
    return not any(each is device for each in used[count:])


def _belongs(placement: base.Placement, raw: wire.Process, pod: objects.Pod | None) -> bool:
    if placement.pod or pod:
        return placement.pod is pod
    return (placement.namespace, placement.pod_name) == (raw.namespace, raw.pod)


def _covers(granted: wire.Device, used: wire.Device) -> bool:
    """A driver may list a slice's process on its card."""
    return used.id in (granted.id, granted.parent_id) or used.parent_id == granted.id


def _is_daemon(raw: wire.Process, pod: objects.Pod | None, reading: wire.Reading) -> bool:
    """Anyone can name a process, so in a pod it must also be where no tenant's can be, and act like a daemon.

    An MPS server carries its clients' load.
    """
    if not DAEMON.fullmatch(raw.name or ""):
        return False
    if raw.pod_uid is None:
        return True
    namespace = pod.metadata.namespace if pod else raw.namespace
    if stacks.role(namespace or "") != "stack" and not (pod and pod.host_access):
        return False
    memory = raw.memory_used_bytes
    if (memory or 0) <= _DAEMON_BYTES and (raw.utilization_percent or 0) < _DAEMON_PERCENT:
        return True
    serving = any(each.mps_client for each in reading.processes or ())
    small = memory is not None and memory <= _MPS_SERVER_IDLE_BYTES
    return (raw.name or "").startswith("nvidia-cuda-mps") and (serving or small)
