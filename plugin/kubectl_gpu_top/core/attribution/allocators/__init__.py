"""Knows each way of handing out GPUs. The rest of the program asks through this module, and names no allocator.

To add one, write a file with an `ALLOCATOR`, list that in `ALL`, and teach `facts/resources.py` its resource names.
"""

from kubectl_gpu_top.core.attribution.allocators import (
    aliyun,
    amd,
    base,
    dra,
    gke,
    hami,
    intel,
    kai,
    koordinator,
    kubevirt,
    nvidia,
    volcano,
)
from kubectl_gpu_top.core.facts import objects

ALL = (
    nvidia.ALLOCATOR,
    gke.ALLOCATOR,
    hami.ALLOCATOR,
    volcano.ALLOCATOR,
    aliyun.ALLOCATOR,
    kai.ALLOCATOR,
    koordinator.ALLOCATOR,
    dra.ALLOCATOR,
    amd.ALLOCATOR,
    intel.ALLOCATOR,
    kubevirt.ALLOCATOR,
)
# These two gather the fields of the same names from all allocators.
CARD_MEMORY = {memory: cards for allocator in ALL for memory, cards in allocator.card_memory.items()}
MEMORY_UNITS = frozenset(resource for allocator in ALL for resource in allocator.memory_units)

_CARD_SCHEDULERS = {scheduler.request_name: scheduler for allocator in ALL if (scheduler := allocator.card_scheduler)}


def ledgers(node: objects.Node, pods: list[objects.Pod]) -> dict[str, base.Ledger]:
    """Returns the schedulers' accounts of the node's cards, by resource."""
    live_pods = [pod for pod in pods if pod.active]
    return {
        ledger.resource: ledger for allocator in ALL if allocator.ledger for ledger in allocator.ledger(node, live_pods)
    }


def card_requests(pod: objects.Pod) -> list[base.CardRequest]:
    """Returns the cards, or fractions of cards, that a pod asks for by other means than a GPU resource."""
    return [request for scheduler in _CARD_SCHEDULERS.values() if (request := scheduler.request(pod))]


def shared_cards(request_name: str, node: objects.Node, live_pods: list[objects.Pod]) -> base.SharedCards | None:
    """Returns the cards that could serve a `CardRequest` on this node, or None if its scheduler has none there."""
    return _CARD_SCHEDULERS[request_name].shared_cards(node, live_pods)


def reservations(live_pods: list[objects.Pod]) -> list[base.Reservation]:
    """Returns the pods that only hold a card for other pods, with those pods' shares."""
    return [held for allocator in ALL if allocator.reservations for held in allocator.reservations(live_pods)]


def needs_no_device_plugin(node: objects.Node) -> bool:
    """Tells whether a scheduler hands out the node's cards even if no device plugin lists them."""
    return any(allocator.needs_no_device_plugin(node) for allocator in ALL if allocator.needs_no_device_plugin)


def limits_memory(name: str | None, node: objects.Node) -> bool:
    """Tells whether the allocator of this name keeps each pod on the node to its part of a card's memory."""
    return any(allocator.limits_memory(node) for allocator in ALL if allocator.name == name and allocator.limits_memory)
