"""Koordinator. Pods ask for hundredths of a card, and an annotation names the cards. No device plugin takes part."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import msgspec

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base, exact, seating
from kubectl_gpu_top.core.facts import nodes, objects, quantities, resources, units, vendors

RESOURCE = "koordinator.sh/gpu"
_PERCENTAGES = (RESOURCE, "koordinator.sh/gpu-core", "koordinator.sh/gpu-memory-ratio")
_SPANNED = ("koordinator.sh/gpu.shared", "koordinator.sh/gpu-shared")  # how many cards a share is spread over
_MEMORY = "koordinator.sh/gpu-memory"
_ALLOCATED = "scheduling.koordinator.sh/device-allocated"
_MAX_CARDS = 64


class _Given(msgspec.Struct, omit_defaults=True):
    minor: int = 0
    id: str = ""
    resources: objects.Quantities = {}

    @property
    def fraction(self) -> float | None:
        return min(100, _percent(self.resources)) / 100 or None


class _Annotation(msgspec.Struct):
    gpu: list[_Given] = []


def cards(node: objects.Node) -> int:
    """How many it manages."""
    return min(_MAX_CARDS, _percent(node.status.capacity) // 100)


def _percent(amounts: objects.Quantities | dict[str, int]) -> int:
    return max((quantities.count(amounts[name]) or 0 for name in _PERCENTAGES if name in amounts), default=0)


def _vendor(node: objects.Node) -> str:
    return "amd" if nodes.gpu_vendors(node) == {"amd"} else "nvidia"


def _asks(pod: objects.Pod) -> tuple[str, int] | None:
    request = resources.pod_request(pod)
    if not any(name.startswith(RESOURCE) and resources.is_auxiliary(name) for name in request):
        return None
    return RESOURCE, max(1, math.ceil(_percent(request) / 100), *(request.get(name, 0) for name in _SPANNED))


def fraction(pod: objects.Pod) -> float | None:
    """Of each card that it asks for."""
    asked = _asks(pod)
    return (asked and _percent(resources.pod_request(pod)) / 100 / asked[1]) or None


def whole_cards_resource(node: objects.Node) -> str | None:
    """It also places requests for the vendor's own resource, unless a device plugin slices or shares the cards."""
    resource = vendors.ALL[_vendor(node)].resource
    offered = resources.counts(node.status.allocatable)
    return resource if all(units.of(node, name).unit == "gpu" for name in offered) else None


def parts_asked(pod: objects.Pod, node: objects.Node) -> list[float]:
    """The part that it asks for of each of its cards, or 0 where the node doesn't tell how large a card is."""
    asked, request, total = _asks(pod), resources.pod_request(pod), cards(node)
    whole = [1.0] * min(total, request.get(whole_cards_resource(node) or "", 0))
    if not asked:
        return whole
    by_memory = total * request.get(_MEMORY, 0) / (quantities.count(node.status.capacity.get(_MEMORY, 0)) or math.inf)
    count = min(total, max(asked[1], math.ceil(by_memory)))
    percent = max(_percent(request), math.floor(100 * by_memory))
    return ([min(1.0, percent / 100 / count)] * count + whole)[:total]


def _decode(text: str) -> list[_Given]:
    try:
        return msgspec.json.decode(text, type=_Annotation).gpu
    except (msgspec.MsgspecError, RecursionError):
        return []


def _given(pod: objects.Pod, node: objects.Node) -> list[_Given]:
    """A tenant can write the annotation, so it places no more than the pod asked for."""
    return _decode(pod.metadata.annotations.get(_ALLOCATED, "{}"))[: len(parts_asked(pod, node))]


def _seats(pod: objects.Pod, node: objects.Node, name_of: Callable[[_Given], str | None]) -> list[seating.Seat]:
    """One for each card that it asks for, with the larger of the request and the annotation."""
    seats = []
    for part, given in itertools.zip_longest(parts_asked(pod, node), _given(pod, node)):
        size = seating.Size(max(part, (given and given.fraction) or 0) or 1)
        seats.append(seating.Seat(pod, _container(pod), name_of(given) if given else None, _on_any_card(size)))
    return seats


def _on_any_card(size: seating.Size) -> Callable[[str], seating.Size]:
    return lambda card: size


def _container(pod: objects.Pod) -> str | None:
    """The annotation is for the whole pod."""
    asking = [each.name for each in pod.spec.containers if any("gpu" in n for n in resources.container_request(each))]
    return asking[0] if len(asking) == 1 else None


def _place(node: node_sample.NodeSample) -> Iterator[base.Placement]:
    if not cards(node.node):
        return
    vendor = _vendor(node.node)
    whole_cards = vendors.ALL[vendor].resource
    by_pod = [_seats(pod, node.node, functools.partial(_card_named, node, pod, vendor)) for pod in node.live_pods]
    booked = _booked(seat for seats in by_pod for seat in seats)
    seats = []
    for pod, of_pod in zip(node.live_pods, by_pod, strict=True):
        # Its scheduler names every card and never overbooks one. Otherwise the kubelet is the better witness.
        is_sound = all(seat.named and booked[seat.named] <= 100 for seat in of_pod)
        if is_sound or _asks(pod) or not exact.device_ids(node, pod, whole_cards):
            seats += of_pod
    users = {card.id: seating.users_of(node, card) for card in node.cards_of(vendor)}
    users |= {name: set() for name in booked if name not in users}
    if not users:
        return
    seating.assign(seats, users)
    for seat in seats:
        placement = seat.placement(RESOURCE if _asks(seat.pod) else whole_cards, node.by_id.get(seat.card), seat.card)
        placement.shared = seat.fraction != 1
        yield placement


def _booked(seats: Iterable[seating.Seat]) -> Counter[str]:
    """The percent of each card that the annotations name."""
    booked: Counter[str] = Counter()
    for seat in seats:
        if seat.named:
            booked[seat.named] += round(100 * (seat.fraction or 1))
    return booked


def _card_named(node: node_sample.NodeSample, pod: objects.Pod, vendor: str, given: _Given) -> str | None:
    """The minor number is handed to the runtime as an index. Where those differ, the pod's processes tell."""
    probed = node.cards_of(vendor)
    device = node.device_called(given.id) if given.id else None
    if device not in probed:
        device = next((card for card in probed if card.index == given.minor), None)
        if vendor == "nvidia" and pod.metadata.uid not in seating.users_of(node, device):
            device = node.card_with_minor(given.minor)
    if device is None and any(card.error for card in probed):  # a lost card tells neither its UUID nor its number
        return given.id or f"minor {given.minor}"
    return device.id if device else None


def _ledger(node: objects.Node, pods: list[objects.Pod]) -> list[base.Ledger]:
    if not (total := cards(node)):
        return []
    seats = [seat for pod in pods for seat in _seats(pod, node, lambda given: f"minor {given.minor}")]
    # Annotations may name more cards than there are. Those with the least on them are the likeliest not to exist.
    names = [name for name, _ in _booked(seats).most_common(total)]
    names += [f"unnamed {number}" for number in range(total - len(names))]
    seating.assign(seats, {name: set() for name in names})
    vendor, held = _vendor(node), {name: base.Card(name) for name in names}
    for seat in seats:
        if not seat.is_guess:
            held[seat.card].shares.append(base.Share(seat.pod, seat.container, seat.fraction))
    named = [card for card in held.values() if card.shares]
    unplaced = [(seat.pod, 1) for seat in seats if seat.is_guess]
    healthy = _percent(node.status.allocatable) // 100
    every = [*named, *(base.Card("", room=1) for _ in range(total))][:total]
    for card in every[healthy:]:
        card.room, card.withheld = 0, "unhealthy"
    resource = whole_cards_resource(node)
    if resource is None and not seats:  # it is installed, and the device plugin does the work
        return []
    offered_as = resource if resource and resource in resources.counts(node.status.capacity) else RESOURCE
    return [base.Ledger(offered_as, vendor, "gpu", every, unplaced)]


def _redact(names: base.Names, value: str) -> str:
    given = [_Given(g.minor, names.reference(g.id), {RESOURCE: _percent(g.resources)}) for g in _decode(value)]
    return msgspec.json.encode(_Annotation(given)).decode()


ALLOCATOR = base.Allocator("koordinator", place=_place, ledger=_ledger, asks=_asks, annotations={_ALLOCATED: _redact})
