"""Reads Koordinator's grants. Pods ask for hundredths of a card, and an annotation names their cards."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import msgspec

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base, card_assignment, exact
from kubectl_gpu_top.core.attribution.allocators.card_assignment import Booking
from kubectl_gpu_top.core.facts import nodes, objects, quantities, resources, units, vendors

_RESOURCE = "koordinator.sh/gpu"
_PERCENTAGES = (_RESOURCE, "koordinator.sh/gpu-core", "koordinator.sh/gpu-memory-ratio")
_CARD_COUNTS = ("koordinator.sh/gpu.shared", "koordinator.sh/gpu-shared")  # A share is spread over this many cards.
_MEMORY = "koordinator.sh/gpu-memory"
_ALLOCATED = "scheduling.koordinator.sh/device-allocated"
_MAX_CARDS = 64


class _AnnotatedCard(msgspec.Struct, omit_defaults=True):
    minor: int = 0
    id: str = ""
    resources: objects.Quantities = {}


class _Annotation(msgspec.Struct):
    gpu: list[_AnnotatedCard] = []


def _percent(amounts: objects.Quantities | dict[str, int]) -> int:
    """Returns the hundredths of a card in these amounts, by whichever resource states the most."""
    return max((quantities.count(amounts[name]) or 0 for name in _PERCENTAGES if name in amounts), default=0)


def _managed_cards(node: objects.Node) -> int:
    return min(_MAX_CARDS, _percent(node.status.capacity) // 100)


def _vendor(node: objects.Node) -> str:
    return "amd" if nodes.gpu_vendors(node) == {"amd"} else "nvidia"


def _whole_cards_resource(node: objects.Node) -> str | None:
    """Returns the vendor's resource, which Koordinator places too unless a device plugin slices or shares cards."""
    offered = resources.counts(node.status.allocatable)
    are_whole = all(units.meaning(node, name).unit == "gpu" for name in offered)
    return vendors.ALL[_vendor(node)].resource if are_whole else None


def _request(pod: objects.Pod) -> base.CardRequest | None:
    amounts = resources.pod_request(pod)
    if not any(name.startswith(_RESOURCE) and resources.is_auxiliary(name) for name in amounts):
        return None
    percent = _percent(amounts)
    count = max(1, math.ceil(percent / 100), *(amounts.get(name, 0) for name in _CARD_COUNTS))
    return base.CardRequest(_RESOURCE, count, percent / 100 / count or None)


def _fractions_asked(pod: objects.Pod, node: objects.Node) -> list[float]:
    """Returns the part that the pod asks for of each of its cards. It is 0 where the size of a card is unknown."""
    request, amounts, managed = _request(pod), resources.pod_request(pod), _managed_cards(node)
    whole_cards = [1.0] * min(managed, amounts.get(_whole_cards_resource(node) or "", 0))
    if not request:
        return whole_cards
    node_memory = quantities.count(node.status.capacity.get(_MEMORY, 0)) or math.inf
    cards_by_memory = managed * amounts.get(_MEMORY, 0) / node_memory
    count = min(managed, max(request.cards, math.ceil(cards_by_memory)))
    percent = max(_percent(amounts), math.floor(100 * cards_by_memory))
    return ([min(1.0, percent / 100 / count)] * count + whole_cards)[:managed]


def _decode(annotation: str) -> list[_AnnotatedCard]:
    try:
        return msgspec.json.decode(annotation, type=_Annotation).gpu
    except (msgspec.MsgspecError, RecursionError):
        return []


def _bookings(pod: objects.Pod, node: objects.Node, name_card: Callable[[_AnnotatedCard], str | None]) -> list[Booking]:
    """Returns a booking for each card that the pod asks for, as large as the request or the annotation says.

    A tenant can write the annotation, so it places no more cards than the pod asked for.
    """
    fractions = _fractions_asked(pod, node)
    annotated = _decode(pod.metadata.annotations.get(_ALLOCATED, "{}"))[: len(fractions)]
    bookings = []
    for fraction, card in itertools.zip_longest(fractions, annotated):
        annotated_fraction = min(100, _percent(card.resources)) / 100 if card else 0
        size = card_assignment.Size(max(fraction, annotated_fraction) or 1)
        bookings.append(Booking(pod, _container(pod), name_card(card) if card else None, _on_any_card(size)))
    return bookings


def _on_any_card(size: card_assignment.Size) -> Callable[[str], card_assignment.Size]:
    return lambda card: size


def _container(pod: objects.Pod) -> str | None:
    """Returns the pod's only container that asks for a GPU. The annotation doesn't tell several apart."""
    asking = [
        container.name
        for container in pod.spec.containers
        if any("gpu" in name for name in resources.container_request(container))
    ]
    return asking[0] if len(asking) == 1 else None


def _percent_booked(bookings: Iterable[Booking]) -> Counter[str]:
    """Adds up how much of each card the annotations claim."""
    booked: Counter[str] = Counter()
    for booking in bookings:
        if booking.annotated_card:
            booked[booking.annotated_card] += round(100 * (booking.fraction or 1))
    return booked


def _place(node: node_sample.NodeSample) -> Iterator[base.Placement]:
    if not _managed_cards(node.node):
        return
    vendor = _vendor(node.node)
    by_pod = [
        (pod, _bookings(pod, node.node, functools.partial(_probed_card_name, node, pod, vendor)))
        for pod in node.requesting_pods
    ]
    booked = _percent_booked(booking for _, asked in by_pod for booking in asked)
    bookings = [booking for pod, asked in by_pod if _outweighs_kubelet(node, pod, asked, booked) for booking in asked]
    running_on = {card.id: card_assignment.pods_running_on(node, card) for card in node.cards_of(vendor)}
    running_on |= {name: set() for name in booked if name not in running_on}
    if running_on:
        card_assignment.assign(bookings, running_on)
        yield from (_placement(node, booking) for booking in bookings)


def _outweighs_kubelet(
    node: node_sample.NodeSample, pod: objects.Pod, bookings: list[Booking], booked: Counter[str]
) -> bool:
    """Tells whether to go by the pod's annotation. A genuine one names every card, and overbooks none."""
    is_plausible = all(booking.annotated_card and booked[booking.annotated_card] <= 100 for booking in bookings)
    if is_plausible or _request(pod):
        return True
    return not exact.device_ids(node, pod, vendors.ALL[_vendor(node.node)].resource)


def _placement(node: node_sample.NodeSample, booking: Booking) -> base.Placement:
    device = node.by_id.get(booking.card)
    if _request(booking.pod):
        placement = booking.placement(_RESOURCE, device)
        # All of the pod's cards are listed under Koordinator's resource, also those that a device plugin counts.
        placement.replaced_resource = _whole_cards_resource(node.node)
    else:
        placement = booking.placement(vendors.ALL[_vendor(node.node)].resource, device)
    placement.shared = booking.fraction != 1
    return placement


def _probed_card_name(
    node: node_sample.NodeSample, pod: objects.Pod, vendor: str, annotated: _AnnotatedCard
) -> str | None:
    """Returns the ID of the probed card that an entry of the annotation means.

    Koordinator hands the minor number to the runtime as an index. Where the two differ, the pod's processes decide.
    """
    probed = node.cards_of(vendor)
    device = node.device_called(annotated.id) if annotated.id else None
    if device not in probed:
        device = next((card for card in probed if card.index == annotated.minor), None)
        if vendor == "nvidia" and pod.metadata.uid not in card_assignment.pods_running_on(node, device):
            device = node.card_with_minor(annotated.minor)
    if device is None and any(card.error for card in probed):  # A lost card tells neither its UUID nor its number.
        return annotated.id or _name_by_minor(annotated)
    return device.id if device else None


def _name_by_minor(annotated: _AnnotatedCard) -> str:
    return f"minor {annotated.minor}"


def _ledger(node: objects.Node, pods: list[objects.Pod]) -> list[base.Ledger]:
    if not _managed_cards(node):
        return []
    bookings = [booking for pod in pods for booking in _bookings(pod, node, _name_by_minor)]
    resource = _whole_cards_resource(node)
    if resource is None and not bookings:  # Koordinator is installed, but the device plugin does the work.
        return []
    cards = _book_cards(node, bookings)
    unplaced = [
        base.Share(booking.pod, booking.container, max(_fractions_asked(booking.pod, node)) or None)
        for booking in bookings
        if booking.is_guess
    ]
    offered_as = resource if resource and resource in resources.counts(node.status.capacity) else _RESOURCE
    return [base.Ledger(offered_as, _vendor(node), "gpu", cards, unplaced)]


def _book_cards(node: objects.Node, bookings: list[Booking]) -> list[base.LedgerCard]:
    """Assigns the bookings, and returns the node's cards: first those that are held, and last the unhealthy ones."""
    managed = _managed_cards(node)
    # Annotations may name more cards than there are. Those with the least on them are the likeliest not to exist.
    names = [name for name, _ in _percent_booked(bookings).most_common(managed)]
    names += [f"unnamed {number}" for number in range(managed - len(names))]
    card_assignment.assign(bookings, {name: set() for name in names})
    by_name = {name: base.LedgerCard(name) for name in names}
    for booking in bookings:
        if not booking.is_guess:
            by_name[booking.card].shares.append(booking.share())
    cards = [card for card in by_name.values() if card.shares]
    cards += [base.LedgerCard("", room=1) for _ in range(managed - len(cards))]
    healthy = _percent(node.status.allocatable) // 100
    for card in cards[healthy:]:
        card.room, card.withheld = 0, "unhealthy"
    return cards


def _shared_cards(node: objects.Node, pods: list[objects.Pod]) -> base.SharedCards | None:
    if not _managed_cards(node):
        return None
    for ledger in _ledger(node, pods):
        taken = [sum(share.fraction or 0 for share in card.shares) for card in ledger.cards or () if card.shares]
        taken += [share.fraction or 0 for share in ledger.unplaced if share.fraction != 1]
        return base.SharedCards(ledger.resource, taken)
    return base.SharedCards(None, [])


def _redact(names: base.Names, annotation: str) -> str:
    cards = [
        _AnnotatedCard(card.minor, names.device_name(card.id), {_RESOURCE: _percent(card.resources)})
        for card in _decode(annotation)
    ]
    return msgspec.json.encode(_Annotation(cards)).decode()


ALLOCATOR = base.Allocator(
    "koordinator",
    place=_place,
    ledger=_ledger,
    card_scheduler=base.CardScheduler(_RESOURCE, _request, _shared_cards),
    needs_no_device_plugin=lambda node: _managed_cards(node) > 0,
    annotations={_ALLOCATED: _redact},
)
