"""Reads the grants of KAI and Run:ai. A reservation pod holds each card for the pods that share its group label."""

from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base, exact
from kubectl_gpu_top.core.facts import objects, resources, stacks

_RESOURCE = "nvidia.com/gpu"
_GROUP_LABEL = "runai-gpu-group"
_CARD = "run.ai/reserve_for_gpu_index"  # Despite its name, this annotation holds a UUID.
_FRACTION, _MEBIBYTES = "gpu-fraction", "gpu-memory"
_CARD_COUNT, _CONTAINER = "gpu-fraction-num-devices", "gpu-fraction-container-name"


def _place(node: node_sample.NodeSample) -> Iterator[base.Placement]:
    for holder, shares in _reservations(node.live_pods):
        # The kubelet knows the card first, because the reservation pod writes the annotation only once it runs.
        held = exact.device_ids(node, holder, _RESOURCE)
        if len(held) > 1 or not (held or base.is_offered(node, _RESOURCE)):  # A real reservation holds one card.
            continue
        card_name = held.pop() if held else holder.metadata.annotations.get(_CARD) or holder.metadata.name
        device = node.by_id.get(card_name)
        for share in shares:
            placement = base.Placement.for_pod(share.pod, share.container, _RESOURCE, device, card_name)
            placement.shared, placement.replaces = True, holder.metadata.key
            placement.fraction = _fraction_held(node, share.pod, device)
            yield placement


def _fraction_held(node: node_sample.NodeSample, pod: objects.Pod, device: wire.Device | None) -> float | None:
    """Returns the pod's part of its card. KAI enforces no limit, so a pod that takes more than it asked holds more."""
    fraction = _fraction_asked(pod)
    if device is None or not device.memory_total_bytes:
        return fraction
    mebibytes = base.number(pod.metadata.annotations.get(_MEBIBYTES, "")) or 0
    asked = max(fraction or 0, mebibytes * (1 << 20) / device.memory_total_bytes)
    if not asked:
        return None
    reading = node.readings.get(device.id)
    processes = (reading and reading.processes) or ()
    used_bytes = sum(
        process.memory_used_bytes or 0 for process in processes if node.pod_with_uid(process.pod_uid) is pod
    )
    return min(1.0, max(asked, used_bytes / device.memory_total_bytes))


def _fraction_asked(pod: objects.Pod) -> float | None:
    return min(1.0, base.number(pod.metadata.annotations.get(_FRACTION, "")) or 0) or None


def _request(pod: objects.Pod) -> base.CardRequest | None:
    """Reads the request from the pod's annotations. KAI ignores them if the pod also asks for a GPU resource."""
    annotations, fraction = pod.metadata.annotations, _fraction_asked(pod)
    if not (fraction or base.number(annotations.get(_MEBIBYTES, ""))) or base.asks_for_a_gpu(pod):
        return None
    return base.CardRequest(_FRACTION, int(base.number(annotations.get(_CARD_COUNT, "")) or 1), fraction)


def _shared_cards(node: objects.Node, pods: list[objects.Pod]) -> base.SharedCards:
    return base.SharedCards(
        _RESOURCE, [sum(share.fraction or 0 for share in shares) for _, shares in _reservations(pods)]
    )


def _reservations(pods: list[objects.Pod]) -> list[base.Reservation]:
    """Returns each reservation pod that holds its card for at least one other pod."""
    by_group = {group: base.Reservation(pod, []) for pod in pods if _is_reservation(pod) for group in _groups(pod)}
    if not by_group:
        return []
    for pod in pods:
        if not resources.gpu_request(pod):  # KAI gives no fraction to a pod that asks for a card.
            for group in by_group.keys() & _groups(pod):
                by_group[group].shares.append(base.Share(pod, _container_with_the_share(pod), _fraction_asked(pod)))
    return [reservation for reservation in by_group.values() if reservation.shares]


def _container_with_the_share(pod: objects.Pod) -> str | None:
    """Returns the container that the annotation names if the pod has it, and else the first."""
    named = pod.metadata.annotations.get(_CONTAINER)
    if any(container.name == named for container in (*pod.spec.containers, *pod.spec.init_containers)):
        return named
    return next((container.name for container in pod.spec.containers), None)


def _groups(pod: objects.Pod) -> list[str]:
    """Returns the pod's groups. A pod with fractions of several cards has a label for each."""
    return sorted({value for key, value in pod.metadata.labels.items() if key.partition("/")[0] == _GROUP_LABEL})


def _is_reservation(pod: objects.Pod) -> bool:
    return stacks.role(pod.metadata.namespace) == "reservation" and resources.pod_request(pod).get(_RESOURCE) == 1


ALLOCATOR = base.Allocator(
    "kai",
    place=_place,
    card_scheduler=base.CardScheduler(_FRACTION, _request, _shared_cards),
    reservations=_reservations,
    annotations={
        _CARD: base.as_reference,
        _FRACTION: base.as_number,
        _MEBIBYTES: base.as_number,
        _CARD_COUNT: base.as_number,
        _CONTAINER: lambda names, value: names.container(value),
    },
)
