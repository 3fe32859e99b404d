"""KAI and Run:ai. A reservation pod holds the card for the workloads that share its group label."""

from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base, exact
from kubectl_gpu_top.core.facts import objects, resources, stacks

SHARE = "gpu-fraction"  # what a waiting pod is listed under
_RESOURCE, _DEVICES = "nvidia.com/gpu", "gpu-fraction-num-devices"
_GROUP = "runai-gpu-group"
_CARD = "run.ai/reserve_for_gpu_index"  # a UUID, despite its name
_FRACTION, _MEMORY, _CONTAINER = "gpu-fraction", "gpu-memory", "gpu-fraction-container-name"


def _place(node: node_sample.NodeSample) -> Iterator[base.Placement]:
    for reservation, members in workloads(node.live_pods):
        # The kubelet knows the card first: the reservation pod writes the annotation only once it runs.
        held = exact.device_ids(node, reservation, _RESOURCE)
        if len(held) > 1 or not (held or base.is_offered(node, _RESOURCE)):  # a real reservation holds one
            continue
        name = held.pop() if held else reservation.metadata.annotations.get(_CARD) or reservation.metadata.name
        for pod in members:
            device, notes = node.by_id.get(name), pod.metadata.annotations
            placement = base.Placement.for_pod(pod, _container_with_the_share(pod), _RESOURCE, device, name)
            placement.shared, placement.replaces = True, reservation.metadata.key
            stated = max(fraction(pod) or 0, base.part_of_memory(device, notes.get(_MEMORY, "")) or 0)
            placement.fraction = min(1.0, max(stated, _part_in_use(node, pod, device))) if stated else None
            yield placement


def _container_with_the_share(pod: objects.Pod) -> str | None:
    """The one that the annotation names, if the pod has it, else the first."""
    named = pod.metadata.annotations.get(_CONTAINER)
    if any(container.name == named for container in (*pod.spec.containers, *pod.spec.init_containers)):
        return named
    return next((container.name for container in pod.spec.containers), None)


def _part_in_use(node: node_sample.NodeSample, pod: objects.Pod, device: wire.Device | None) -> float:
    """A tenant can lower the annotations, and KAI enforces no limit, so the memory that a pod takes counts too."""
    if device is None or not device.memory_total_bytes or device.id not in node.readings:
        return 0
    processes = [each for each in node.readings[device.id].processes or () if node.pod_with_uid(each.pod_uid) is pod]
    return sum(process.memory_used_bytes or 0 for process in processes) / device.memory_total_bytes


def fraction(pod: objects.Pod) -> float | None:
    return min(1.0, base.number(pod.metadata.annotations.get(_FRACTION, "")) or 0) or None


def _asks(pod: objects.Pod) -> tuple[str, int] | None:
    """Its annotations are the whole request."""
    notes = pod.metadata.annotations
    if not (fraction(pod) or base.number(notes.get(_MEMORY, ""))) or base.asks_for_a_gpu(pod):
        return None
    return SHARE, int(base.number(notes.get(_DEVICES, "")) or 1)


def workloads(pods: list[objects.Pod]) -> list[tuple[objects.Pod, list[objects.Pod]]]:
    """Each reservation pod, with those that it holds a card for."""
    reservations = {group: pod for pod in pods if _is_reservation(pod) for group in _groups(pod)}
    members: dict[str, list[objects.Pod]] = {group: [] for group in reservations}
    if reservations:
        for pod in pods:
            if not resources.gpu_request(pod):  # KAI gives a fraction to no pod that asks for a card
                for group in members.keys() & _groups(pod):
                    members[group].append(pod)
    return [(reservation, members[group]) for group, reservation in reservations.items() if members[group]]


def _groups(pod: objects.Pod) -> list[str]:
    """A pod with fractions of several cards has a label for each."""
    return sorted({value for key, value in pod.metadata.labels.items() if key.partition("/")[0] == _GROUP})


def _is_reservation(pod: objects.Pod) -> bool:
    return stacks.role(pod.metadata.namespace) == "reservation" and resources.pod_request(pod).get(_RESOURCE) == 1


ALLOCATOR = base.Allocator(
    "kai",
    place=_place,
    asks=_asks,
    annotations={
        _CARD: base.as_reference,
        _FRACTION: base.as_number,
        _MEMORY: base.as_number,
        _DEVICES: base.as_number,
        _CONTAINER: lambda names, value: names.container(value),
    },
)
