"""Cuts API objects down to what is used, so that a large cluster fits in memory and a snapshot holds no secrets."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from kubectl_gpu_top.core.attribution import allocators, launches, node_sample, recognition
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import (
    gangs,
    interning,
    machines,
    needs,
    node_conditions,
    objects,
    resizing,
    resources,
    serving,
    snooze_dates,
    stacks,
    valid_names,
    vendors,
)
from kubectl_gpu_top.core.facts.dra import api_objects, published_devices
from kubectl_gpu_top.core.facts.snapshot import Snapshot

T = TypeVar("T", bound=objects.Object)

_ALLOCATOR_ANNOTATIONS = frozenset(key for allocator in allocators.ALL for key in allocator.annotations)
_ANNOTATIONS = _ALLOCATOR_ANNOTATIONS.union(
    node_sample.STATIC_POD_ANNOTATIONS, gangs.ANNOTATIONS, [snooze_dates.ANNOTATION, objects.REVISION]
)
_LONGEST_MESSAGE = 500


def trim(item: T, pool: interning.Pool | None = None) -> T:
    """Trims an object in place, and returns it. With a pool, pods that have equal parts share one copy of them.

    Trim a pod only once: whatever it says of its `server` is replaced by what its command shows.
    """
    if isinstance(item, objects.Pod):
        item.server = recognition.find(item) if _may_serve(item) else None
        _drop_commands(item.spec)
    _trim_annotations(item.metadata)
    if isinstance(item, objects.Pod):
        item.stack = stacks.place_by_names(item) if _is_privileged_or_mounts_host(item.spec) else None
        resizing.move_to_spec(item)
        _trim_status(item)
        _trim_containers(item)
        _trim_volumes(item)
        if pool:
            _share_parts(item, pool)
        else:
            _trim_spec(item)
    elif isinstance(item, objects.Node):
        item.status.conditions = list(_node_conditions(item))
    elif isinstance(item, api_objects.ResourceClaim) and item.status.allocation:
        _trim_allocated_claim(item)
    return item


def _share_parts(pod: objects.Pod, pool: interning.Pool) -> objects.Pod:
    pool.pod(pod, _trim_spec, _asks_outside_spec(pod))
    return pod


def _may_serve(pod: objects.Pod) -> bool:
    """Tells whether the pod is annotated as a server, or has GPUs and names an engine in its image or command."""
    if serving.ANNOTATION in pod.metadata.annotations:
        return True
    for container in pod.spec.containers:  # A generator is slower, and there may be 150,000 pods.
        if launches.may_start_engine(container):
            return wants_gpu(pod)
    return False


def _drop_commands(spec: objects.PodSpec) -> None:
    """Drops what may hold secrets. It differs between pods too, which could then not share their specs."""
    spec.host_network = False
    for container in (*spec.containers, *spec.init_containers):
        container.image = container.command = container.args = container.env = container.env_from = None
        container.readiness_probe = container.liveness_probe = container.startup_probe = None


def _node_conditions(node: objects.Node) -> Iterator[objects.Condition]:
    """Yields the node's readiness and its conditions about GPUs. Those that report no trouble lose their details."""
    for condition in node.status.conditions:
        if condition.type != "Ready" and not node_conditions.is_about_gpus(condition):
            continue
        if node_conditions.reports_trouble(condition) or condition.status == "Unknown":
            yield msgspec.structs.replace(condition, message=condition.message[:_LONGEST_MESSAGE])
        else:
            yield msgspec.structs.replace(condition, reason="", message="", last_heartbeat_time=None)


def _trim_annotations(metadata: objects.Metadata) -> None:
    metadata.annotations = {key: value for key, value in metadata.annotations.items() if key in _ANNOTATIONS}
    if gangs.number(metadata.annotations.get(objects.REVISION)) is None:
        metadata.annotations.pop(objects.REVISION, None)
    for key in gangs.ANNOTATIONS.intersection(metadata.annotations):
        metadata.annotations[key] = valid_names.name(metadata.annotations[key])
    if (snooze := metadata.annotations.get(snooze_dates.ANNOTATION)) is not None:
        metadata.annotations[snooze_dates.ANNOTATION] = snooze_dates.normalize(snooze)


def _trim_allocated_claim(claim: api_objects.ResourceClaim) -> None:
    """Keeps the requests, which tell where else the pod would fit, unless they have selectors, which are slow."""
    if any(option.selectors for request in claim.spec.devices.requests for option in request.alternatives):
        claim.spec = api_objects.ClaimSpec()


def _trim_status(pod: objects.Pod) -> None:
    status = pod.status
    # Messages are free text, so only the kubelet's refusal is kept.
    status.message = status.message[:_LONGEST_MESSAGE] if status.reason == "UnexpectedAdmissionError" else ""
    if generated_claim := status.extended_resource_claim_status:
        pod.spec.resource_claims.append(generated_claim)
        status.extended_resource_claim_status = None
    if pod.spec.node_name:
        status.conditions = None
    else:
        refusals = [c for c in status.conditions or () if (c.type, c.status) == ("PodScheduled", "False")]
        status.conditions = refusals or None


def _trim_containers(pod: objects.Pod) -> None:
    """Drops the containers' messages, which may be the tails of their logs, and most of their past."""
    for container in pod.statuses:
        if detail := container.state.waiting or container.state.terminated:
            detail.message = ""
        if not pod.stack:
            container.ready = container.ready if pod.server else None
        if container.last_state and container.last_state.terminated and (pod.stack or container.was_oom_killed):
            container.last_state.terminated.message = ""
        else:
            container.last_state = None


def _trim_volumes(pod: objects.Pod) -> None:
    """Notes a waiting pod's claims, and takes the names out of the spec, since they differ between replicas."""
    claims = []
    for volume in pod.spec.volumes or ():
        if source := volume.persistent_volume_claim:
            claims.append(source.claim_name)
            source.claim_name = ""
        elif volume.ephemeral and pod.metadata.name:
            claims.append(f"{pod.metadata.name}-{volume.name}")
        volume.name = ""
    if claims and not pod.spec.node_name:
        pod.volume_claims = [valid_names.name(name) for name in dict.fromkeys(claims) if name]


def _trim_spec(pod: objects.Pod) -> None:
    spec, affinity = pod.spec, pod.spec.affinity and pod.spec.affinity.node_affinity
    pod.needs = pod.needs or needs.from_spec(spec)
    spec.privileged_or_mounts_host = _is_privileged_or_mounts_host(spec)
    for container in (*spec.containers, *spec.init_containers):
        limits: objects.Quantities = dict(resources.container_request(container))
        container.resources = objects.Resources(limits=limits, claims=container.resources.claims)
        container.ports = container.security_context = None
    spec.resources = spec.topology_spread_constraints = spec.volumes = None
    if spec.scheduler_name == needs.DEFAULT_SCHEDULER:
        spec.scheduler_name = None
    elif spec.scheduler_name:
        spec.scheduler_name = valid_names.name(spec.scheduler_name)
    if keeps_placement(pod):
        spec.affinity = objects.Affinity(affinity) if affinity and affinity.required else None
        spec.tolerations = list(itertools.filterfalse(needs.is_given_to_all, spec.tolerations or ())) or None
    else:
        spec.node_selector = spec.affinity = spec.tolerations = spec.scheduling_gates = spec.scheduler_name = None


def _is_privileged_or_mounts_host(spec: objects.PodSpec) -> bool:
    contexts = (container.security_context for container in (*spec.containers, *spec.init_containers))
    is_privileged = any(context and context.privileged for context in contexts)
    mounts_host = any(volume.host_path is not None for volume in spec.volumes or ())
    return is_privileged or mounts_host or spec.privileged_or_mounts_host  # The spec may have been trimmed before.


def _asks_outside_spec(pod: objects.Pod) -> bool:
    """Tells whether the pod asks for a GPU in a way that its spec doesn't show: by an annotation, or as a VM."""
    return bool(asks_by_annotation(pod) or machines.vm_name(pod))


def keeps_placement(pod: objects.Pod) -> bool:
    """Tells whether to keep where the pod may run. Any extended resource counts, as DRA may serve it with GPUs."""
    asks = any(container.resources.limits for container in (*pod.spec.containers, *pod.spec.init_containers))
    return asks or bool(pod.spec.resource_claims) or _asks_outside_spec(pod)


def concerns_gpus(item: objects.Object) -> bool:
    """Tells whether a ResourceSlice or a VMI has anything to do with GPUs."""
    if isinstance(item, api_objects.ResourceSlice):
        return item.spec.driver in vendors.BY_DRA_DRIVER or published_devices.has_unknown_gpu_driver(item)
    devices = item.spec.domain.devices if isinstance(item, objects.Vmi) else None
    return bool(devices and (devices.gpus or devices.host_devices))


def asks_by_annotation(pod: objects.Pod) -> bool:
    return not _ALLOCATOR_ANNOTATIONS.isdisjoint(pod.metadata.annotations)


def wants_gpu(pod: objects.Pod) -> bool:
    """Tells whether the pod asks for a GPU, or for something that may turn out to be one."""
    return bool(pod.spec.resource_claims) or _asks_outside_spec(pod) or base.asks_for_a_gpu(pod)


def nodes(listed: Iterable[objects.Node]) -> list[objects.Node]:
    """Trims the nodes, and lets them share their equal parts."""
    return list(map(interning.Pool().node, map(trim, listed)))


def relevant_pods(
    pods: Iterable[objects.Pod], node_names: set[str], are_trimmed: bool = False
) -> Iterator[objects.Pod]:
    """Yields, trimmed, the pods that wait for a GPU and all pods on GPU nodes, since any of those may be using one.

    Where no node is known, the pods that hold GPUs are kept wherever they run.
    """
    keep = functools.partial(_share_parts if are_trimmed else trim, pool=interning.Pool())
    for pod in pods:
        if pod.spec.node_name in node_names or (not node_names and pod.spec.node_name and wants_gpu(pod)):
            yield keep(pod)
        elif not pod.spec.node_name and pod.active and (wants_gpu(keep(pod)) or resources.pod_request(pod)):
            yield pod  # A DeviceClass may serve any extended resource with GPUs.


def is_probe(pod: objects.Pod) -> bool:
    """Recognises one of our probes, of this run or another. It would only add to the count of pods on its node."""
    labels = pod.metadata.labels
    ours = (labels.get("app.kubernetes.io/name"), labels.get("app.kubernetes.io/component")) == ("gpu-top", "probe")
    return ours and pod.spec.host_pid and not (resources.pod_request(pod) or wants_gpu(pod))


def gpu_claims(claims: Iterable[api_objects.ResourceClaim], snapshot: Snapshot) -> list[api_objects.ResourceClaim]:
    """Returns, trimmed, the claims that have a device of a GPU driver, or may turn out to once they are allocated."""
    drivers = {*vendors.BY_DRA_DRIVER, *(published.spec.driver for published in snapshot.resource_slices)}
    return [
        trim(claim)
        for claim in claims
        if claim.status.allocation is None or any(result.driver in drivers for result in claim.results)
    ]
