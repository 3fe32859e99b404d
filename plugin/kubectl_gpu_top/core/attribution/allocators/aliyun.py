"""Aliyun's gpushare. Pods ask for memory, and an annotation has the card's minor number."""

from collections.abc import Iterator

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base, exact, seating
from kubectl_gpu_top.core.facts import objects, resources

_RESOURCE = "aliyun.com/gpu-mem"
_MINOR = "ALIYUN_COM_GPU_MEM_IDX"
_CARD_UNITS = "ALIYUN_COM_GPU_MEM_DEV"  # GiB or MiB, like the request


def _place(node: node_sample.NodeSample) -> Iterator[base.Placement]:
    pods = [pod for pod in node.live_pods if _units(pod) and not exact.device_ids(node, pod, _RESOURCE)]
    cards = node.cards_of("nvidia") if pods and base.is_offered(node, _RESOURCE) else []
    if not cards:
        return
    card_units = resources.counts(node.node.status.capacity).get(_RESOURCE, 0) / len(cards)
    seats = [_seat(node, pod, card_units) for pod in pods]
    seating.assign(seats, {card.id: seating.users_of(node, card) for card in cards})
    for seat in seats:
        units = _units(seat.pod)
        for container, count in units.items():
            placement = seat.placement(_RESOURCE, node.by_id[seat.card], seat.card)
            placement.container, placement.count = container, count
            placement.fraction = seat.fraction and seat.fraction * count / sum(units.values())
            yield placement


def _units(pod: objects.Pod) -> dict[str, int]:
    """By container. They are all on one card."""
    requests = {container.name: resources.container_request(container) for container in pod.spec.containers}
    return {name: request[_RESOURCE] for name, request in requests.items() if _RESOURCE in request}


def _seat(node: node_sample.NodeSample, pod: objects.Pod, card_units: float) -> seating.Seat:
    """The annotation says how large a card is, but only the node's own figure can't be edited."""
    annotations = pod.metadata.annotations
    minor = base.number(annotations.get(_MINOR, ""))
    named = None if minor is None else node.card_with_minor(int(minor))
    card_units = card_units or base.number(annotations.get(_CARD_UNITS, "")) or 0
    size = seating.Size(min(1.0, sum(_units(pod).values()) / card_units) if card_units else 0)
    return seating.Seat(pod, None, named.id if named else None, lambda card: size)


ALLOCATOR = base.Allocator("aliyun", place=_place, annotations={_MINOR: base.as_number, _CARD_UNITS: base.as_number})
