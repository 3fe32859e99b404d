"""Says whose a process is, and whether it has a right to the device that it runs on."""

import re

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model, placements, unreadable
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.attribution.node_sample import NodeSample
from kubectl_gpu_top.core.facts import objects, resources, stacks

# The kernel cuts names at 15 characters, so some of these are cut too.
DAEMON = re.compile(
    r"nvidia-(cuda-mps.*|persist.*|smi|gridd|vgpu.*|device-p.*|imex|powerd)|nv-(hostengine|fabricmanage.*)|dcgm.*"
    r"|gpu-feature-dis.*|gpuagent|amd-(metrics.*|smi)|rocm-smi|rdcd|xpu-smi|xpumd|intel_gpu_.*"
    r"|X|Xorg|Xwayland|gnome-shell|systemd(-logind)?"
)
_IS_GRANTED = {"granted": True} | dict.fromkeys(model.FOREIGN, False)
_MPS_SERVER_IDLE_BYTES = 64 << 20
_DAEMON_BYTES, _DAEMON_PERCENT = 1 << 30, 5  # A daemon's context takes some hundred MiB.
# A younger process whose pod is missing from the API more likely belongs to a pod that came and went during the run.
_LEFTOVER_AGE_SECONDS = 30


def identify(
    node: NodeSample, process: wire.Process, reading: wire.Reading, placed: list[base.Placement]
) -> model.Process:
    """Returns the process with its pod, its container and its right to the device. `placed` has the node's grants."""
    pod = node.pod_with_uid(process.pod_uid)
    namespace, name = pod.metadata.key if pod else (process.namespace, process.pod)
    relation = _relation(node, process, pod, reading, placed)
    return model.Process(
        pid=process.pid,
        name=process.name,
        namespace=namespace,
        pod=name,
        container=_container_name(pod, process.container_id) if pod and process.container_id else None,
        memory_used_bytes=process.memory_used_bytes,
        utilization_percent=process.utilization_percent,
        granted=_IS_GRANTED.get(relation),
        relation=relation,
        pod_uid=pod.metadata.uid if pod else process.pod_uid,
        video_percent=process.video_percent,
        age_seconds=process.age_seconds,
        cmdline=process.cmdline,
    )


def _container_name(pod: objects.Pod, container_id: str) -> str | None:
    for status in pod.statuses:
        if status.container_id.endswith(f"/{container_id}"):
            return status.name
    return None


def _relation(
    node: NodeSample,
    process: wire.Process,
    pod: objects.Pod | None,
    reading: wire.Reading,
    placed: list[base.Placement],
) -> model.Relation:
    """Decides what right a process has to its device. It is `unknown` wherever a grant may have been missed."""
    if process.name is None:
        return "unknown"
    held = _placements_of_owner(process, pod, placed)
    device = node.by_id.get(reading.device_id)
    if device and _is_granted(device, held):
        return "granted"
    if _is_daemon(process, pod, reading) or (pod and pod.metadata.uid in node.cluster.claims.admins):
        return "system"
    if process.pod_uid is None:
        is_outside_kubernetes = node.cluster.snapshot.source == "local" and node.sample.holdings is None
        return "unknown" if is_outside_kubernetes else "host"
    if _may_be_unresolved_grant(node, process, held, placed, device) or unreadable.why_unknown(node.cluster, node.node):
        return "unknown"
    return _relation_without_grant(node, pod, held) if pod else _relation_without_pod(node, process)


def _relation_without_pod(node: NodeSample, process: wire.Process) -> model.Relation:
    """Judges a process whose pod the API does not list. If pods could not be listed, the pod may have a grant."""
    is_old = (process.age_seconds or 0) >= _LEFTOVER_AGE_SECONDS
    return "leftover" if is_old and node.cluster.snapshot.knows_pods(process.namespace) else "unknown"


def _relation_without_grant(node: NodeSample, pod: objects.Pod, held: list[base.Placement]) -> model.Relation:
    """Judges a process whose pod is listed, and has no known grant for the device."""
    if node.had_finished(pod) or node.pod_named(*pod.metadata.key) is not pod:
        return "leftover"
    if not held and pod.spec.resource_claims and node.cluster.snapshot.gap("resourceclaims"):
        return "unknown"
    asked = {resource for resource in resources.pod_request(pod) if base.is_offered(node, resource)}
    if node.sample.holdings is None and any(map(node.cluster.is_gpu, asked)):
        return "unknown"
    unknown = placements.unknown_resources(node)
    if unknown and (asked.intersection(unknown) or node.cluster.claims.holds_unknown_device(pod.metadata.uid)):
        return "unknown"
    return "ungranted"


def _placements_of_owner(
    process: wire.Process, pod: objects.Pod | None, placed: list[base.Placement]
) -> list[base.Placement]:
    """Returns the grants of the process's pod. A pod that the API does not list is matched by name."""
    if pod:
        return [placement for placement in placed if placement.pod is pod]
    name = (process.namespace, process.pod)
    return [
        placement for placement in placed if not placement.pod and (placement.namespace, placement.pod_name) == name
    ]


def _is_granted(device: wire.Device, held: list[base.Placement]) -> bool:
    """Tells whether a grant covers the device. A driver may list a slice's process on its card."""
    for placement in held:
        granted = placement.device
        if granted and (device.id in (granted.id, granted.parent_id) or device.parent_id == granted.id):
            return True
    return False


def _may_be_unresolved_grant(
    node: NodeSample,
    process: wire.Process,
    held: list[base.Placement],
    placed: list[base.Placement],
    device: wire.Device | None,
) -> bool:
    """Tells whether the device may be behind one of the pod's grants whose device is unknown.

    Such grants excuse as many devices as they count, and first those that nobody else holds.
    """
    unresolved = [placement for placement in held if placement.device is None and not placement.is_guess]
    if device is None:
        return bool(unresolved)
    excused = _count_possible_grants(device, unresolved, placed)
    if not excused:
        return False
    resolved = [placement for placement in held if not placement.is_guess]
    used = [
        other
        for other in _devices_used_by(node, process.pod_uid)
        if not _is_placed(other, resolved) and _count_possible_grants(other, unresolved, placed)
    ]
    used.sort(key=lambda other: _is_placed(other, placed))
    return not any(other is device for other in used[excused:])


def _count_possible_grants(device: wire.Device, unresolved: list[base.Placement], placed: list[base.Placement]) -> int:
    """Counts the unresolved grants that may mean this device. None does if its resource gave it whole to a pod."""
    taken = {other.resource for other in placed if other.device is device and other.pod and not other.shared}
    return sum(
        placement.count
        for placement in unresolved
        if placement.resource not in taken and resources.vendor(placement.resource) in (None, device.vendor)
    )


def _devices_used_by(node: NodeSample, pod_uid: str | None) -> list[wire.Device]:
    read = [device for device in node.devices if device.id in node.readings and not device.partitioned]
    return [
        device
        for device in read
        if any(process.pod_uid == pod_uid for process in node.readings[device.id].processes or ())
    ]


def _is_placed(device: wire.Device, placed: list[base.Placement]) -> bool:
    return any(placement.device is device for placement in placed)


def _is_daemon(process: wire.Process, pod: objects.Pod | None, reading: wire.Reading) -> bool:
    """Tells whether the process is part of the GPU software.

    Anyone can name a process, so one in a pod must also run where no tenant's can, and act like a daemon.
    """
    if not DAEMON.fullmatch(process.name or ""):
        return False
    if process.pod_uid is None:
        return True
    namespace = pod.metadata.namespace if pod else process.namespace
    if stacks.role(namespace or "") != "stack" and not (pod and pod.host_access):
        return False
    is_small = (process.memory_used_bytes or 0) <= _DAEMON_BYTES
    return (is_small and (process.utilization_percent or 0) < _DAEMON_PERCENT) or _is_mps_server(process, reading)


def _is_mps_server(process: wire.Process, reading: wire.Reading) -> bool:
    """Recognises an MPS server, which is charged with its clients' load and so need not look idle."""
    has_clients = any(other.mps_client for other in reading.processes or ())
    is_empty = process.memory_used_bytes is not None and process.memory_used_bytes <= _MPS_SERVER_IDLE_BYTES
    return (process.name or "").startswith("nvidia-cuda-mps") and (has_clients or is_empty)
