"""Cuts API objects down to what is used, so that a large cluster fits in memory and a snapshot holds no secrets."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from kubectl_gpu_top.core.attribution import allocators, node_sample
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import gangs, interning, machines, needs, objects, resources, valid_names, vendors
from kubectl_gpu_top.core.facts.dra import api_objects, published_devices

T = TypeVar("T", bound=objects.Object)

_OF_ALLOCATORS = frozenset(key for each in allocators.ALL for key in each.annotations)
_ANNOTATIONS = _OF_ALLOCATORS.union(node_sample.STATIC_POD_ANNOTATIONS, gangs.ANNOTATIONS)


def trim(each: T, pool: interning.Pool | None = None) -> T:
    """With a pool, a pod shares its parts with like ones."""
    metadata = each.metadata
    metadata.annotations = {key: value for key, value in metadata.annotations.items() if key in _ANNOTATIONS}
    for key in gangs.ANNOTATIONS.intersection(metadata.annotations):
        metadata.annotations[key] = valid_names.name(metadata.annotations[key])
    if isinstance(each, objects.Pod):
        _trim_status(each)
        if pool:
            pool.pod(each, _trim_spec, _asks_aside(each))
        else:
            _trim_spec(each)
    elif isinstance(each, objects.Node):
        each.status.conditions = [
            objects.Condition(c.type, c.status) for c in each.status.conditions if c.type == "Ready"
        ]
    elif isinstance(each, api_objects.ResourceClaim) and each.status.allocation:
        # What it asked for tells where else its pod would fit, but selectors are long and slow to try.
        selects = any(one.selectors for request in each.spec.devices.requests for one in request.alternatives)
        each.spec = api_objects.ClaimSpec() if selects else each.spec
    return each


def _trim_status(pod: objects.Pod) -> None:
    status = pod.status
    status.message = ""  # free text; a container's may be the tail of its log
    for each in pod.statuses:
        if detail := each.state.waiting or each.state.terminated:
            detail.message = ""
    if made := status.extended_resource_claim_status:
        pod.spec.resource_claims.append(made)
        status.extended_resource_claim_status = None
    if pod.spec.node_name:
        status.conditions = None
    else:
        refusals = [c for c in status.conditions or () if (c.type, c.status) == ("PodScheduled", "False")]
        status.conditions = refusals or None


def _trim_spec(pod: objects.Pod) -> None:
    spec, affinity = pod.spec, pod.spec.affinity and pod.spec.affinity.node_affinity
    pod.needs = pod.needs or needs.of(spec)
    spec.privileged_or_mounts_host |= _is_privileged_or_mounts_host(spec)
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
        spec.tolerations = [each for each in spec.tolerations or () if not needs.is_given_to_all(each)] or None
    else:
        spec.node_selector = spec.affinity = spec.tolerations = spec.scheduling_gates = spec.scheduler_name = None


def _is_privileged_or_mounts_host(spec: objects.PodSpec) -> bool:
    contexts = (container.security_context for container in (*spec.containers, *spec.init_containers))
    is_privileged = any(context and context.privileged for context in contexts)
    return is_privileged or any(volume.host_path is not None for volume in spec.volumes or ())


def _asks_aside(pod: objects.Pod) -> bool:
    """For a GPU, in a way that its spec doesn't show."""
    return bool(asks_by_annotation(pod) or machines.vm_name(pod))


def keeps_placement(pod: objects.Pod) -> bool:
    """A DeviceClass may serve any extended resource with GPUs."""
    asks = any(each.resources.limits for each in (*pod.spec.containers, *pod.spec.init_containers))
    return asks or bool(pod.spec.resource_claims) or _asks_aside(pod)


def concerns_gpus(each: objects.Object) -> bool:
    """Of a ResourceSlice or a VMI."""
    if isinstance(each, api_objects.ResourceSlice):
        return each.spec.driver in vendors.BY_DRA_DRIVER or published_devices.has_unknown_gpu_driver(each)
    return isinstance(each, objects.Vmi) and bool(
        each.spec.domain.devices.gpus or each.spec.domain.devices.host_devices
    )


def asks_by_annotation(pod: objects.Pod) -> bool:
    return not _OF_ALLOCATORS.isdisjoint(pod.metadata.annotations)


def wants_gpu(pod: objects.Pod) -> bool:
    """Whether it asks for a GPU, or for something that may turn out to be one."""
    return bool(pod.spec.resource_claims) or _asks_aside(pod) or base.asks_for_a_gpu(pod)


def nodes(listed: Iterable[objects.Node]) -> list[objects.Node]:
    return list(map(interning.Pool().node, map(trim, listed)))


def relevant_pods(pods: Iterable[objects.Pod], node_names: set[str]) -> Iterator[objects.Pod]:
    """Any pod on a GPU node may be using a GPU, granted or not. Of the others, only those that wait for one matter."""
    pool = interning.Pool()
    for pod in pods:
        if pod.spec.node_name in node_names:
            yield trim(pod, pool)
        elif not pod.spec.node_name and pod.active and (wants_gpu(trim(pod, pool)) or resources.pod_request(pod)):
            yield pod  # a DeviceClass may serve any extended resource with GPUs


def is_probe(pod: objects.Pod) -> bool:
    """One of our own, of this run or another. It would only add to the count of pods on its node."""
    labels = pod.metadata.labels
    ours = (labels.get("app.kubernetes.io/name"), labels.get("app.kubernetes.io/component")) == ("gpu-top", "probe")
    return ours and pod.spec.host_pid and not (resources.pod_request(pod) or wants_gpu(pod))
