"""Reads the grants of Aliyun's gpushare. Pods ask for memory, and an annotation has the card's minor number."""

from collections.abc import Iterator

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base, card_assignment, exact
from kubectl_gpu_top.core.facts import objects, resources

_RESOURCE = "aliyun.com/gpu-mem"
_MINOR = "ALIYUN_COM_GPU_MEM_IDX"
_CARD_MEMORY = "ALIYUN_COM_GPU_MEM_DEV"  # It is in GiB or in MiB, like the request.


def _place(node: node_sample.NodeSample) -> Iterator[base.Placement]:
    pods = [pod for pod in node.requesting_pods if _memory_asked(pod) and not exact.device_ids(node, pod, _RESOURCE)]
    cards = node.cards_of("nvidia") if pods and base.is_offered(node, _RESOURCE) else []
    if not cards:
        return
    card_memory = resources.counts(node.node.status.capacity).get(_RESOURCE, 0) / len(cards)
    bookings = [_booking(node, pod, card_memory) for pod in pods]
    card_assignment.assign(bookings, {card.id: card_assignment.pods_running_on(node, card) for card in cards})
    for booking in bookings:
        asked = _memory_asked(booking.pod)
        for container, memory in asked.items():
            placement = booking.placement(_RESOURCE, node.by_id[booking.card])
            placement.container, placement.count = container, memory
            placement.fraction = booking.fraction and booking.fraction * memory / sum(asked.values())
            yield placement


def _memory_asked(pod: objects.Pod) -> dict[str, int]:
    """Returns each container's request. All containers of a pod are on one card."""
    requests = {container.name: resources.container_request(container) for container in pod.spec.containers}
    return {name: request[_RESOURCE] for name, request in requests.items() if _RESOURCE in request}


def _booking(node: node_sample.NodeSample, pod: objects.Pod, card_memory: float) -> card_assignment.Booking:
    annotations = pod.metadata.annotations
    minor = base.number(annotations.get(_MINOR, ""))
    card = None if minor is None else node.card_with_minor(int(minor))
    # The node's figure for the size of a card is preferred, because a tenant can edit the annotation.
    card_memory = card_memory or base.number(annotations.get(_CARD_MEMORY, "")) or 0
    size = card_assignment.Size(min(1.0, sum(_memory_asked(pod).values()) / card_memory) if card_memory else 0)
    return card_assignment.Booking(pod, None, card.id if card else None, lambda _: size)


ALLOCATOR = base.Allocator(
    "aliyun",
    place=_place,
    memory_units=(_RESOURCE,),
    annotations={_MINOR: base.as_number, _CARD_MEMORY: base.as_number},
)
