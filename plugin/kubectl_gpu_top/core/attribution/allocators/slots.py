"""Reads the annotations that HAMi and Volcano have in common.

An annotation of the node, its register, lists each card with its slots, memory and cores. The scheduler chooses a card
and writes it in an annotation of the pod. The kubelet's IDs only count slots, and may name another card:
https://github.com/Project-HAMi/HAMi/issues/1741
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base, card_assignment, exact
from kubectl_gpu_top.core.attribution.allocators.card_assignment import Booking
from kubectl_gpu_top.core.facts import objects, quantities, resources

_UUID_LENGTH = 40  # An ID's counter is cut off by length, because a UUID's last group can be all digits too.
_COUNTER = re.compile(r"-(_-)?\d+")
_USABLE_PART_OF_A_SLICE = 0.85  # A MIG slice has a little less memory than its profile's name says.
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]

Position = tuple[int, int]  # It locates a card in a pod's annotation: the nth container's mth card.


@dataclass(frozen=True)
class Scheme:
    """Holds the names that one scheduler uses for one vendor's cards."""

    resource: str
    vendor: str
    register: str  # This annotation of a node lists its cards.
    allocated: str  # This annotation of a pod lists the cards that it was given.
    # It returns the containers that the parts of a pod's annotation stand for, given how many parts there are.
    containers: Callable[[objects.Pod, int], list[objects.Container]]
    memory: str  # A container asks for memory on each card by this resource, or by it with "-percentage" added.
    cores: str
    cordon: str = ""  # This annotation of a node lists the cards that take no pod.


class RegisteredCard(msgspec.Struct, omit_defaults=True):
    """Describes one card of a register. The units of memory and cores differ from site to site."""

    id: str
    count: int = 0  # This many pods may share the card.
    devmem: _Amount = 0
    devcore: _Amount = 0
    type: str = ""
    health: bool | None = None  # HAMi writes false by leaving the field out.

    @property
    def is_healthy(self) -> bool:
        """An entry without a type is a shortened one, which says nothing about health."""
        return not self.type if self.health is None else self.health


@dataclass(frozen=True)
class _ContainerCard:
    """Describes one card of a container: what the annotation says of it, and what the container asked for."""

    pod: objects.Pod
    container: str
    position: Position | None
    card: str
    memory: float
    cores: float
    asked_memory: int
    asked_memory_percent: int
    asked_cores_percent: int

    def memory_asked_of(self, card: RegisteredCard) -> float:
        return self.asked_memory or card.devmem * self.asked_memory_percent // 100

    def size_on(self, scheme: Scheme, cards: dict[str, RegisteredCard], name: str) -> card_assignment.Size:
        """Returns the share of the named card, by the request or by the annotation, whichever is larger."""
        card = cards[name]
        all_cores = card.devcore or 100
        asked_cores: float = self.asked_cores_percent
        # AMD's cores are compute units. NVIDIA's are percent, of which a site may hand out more than 100.
        if scheme.vendor == "amd":
            asked_cores = all_cores * self.asked_cores_percent // 100
        memory = max(self.memory, self.memory_asked_of(card)) / card.devmem if card.devmem else 0
        return card_assignment.Size(min(1.0, memory), min(1.0, max(self.cores, asked_cores) / all_cores))


def match_counter(node: node_sample.NodeSample, resource: str, device_id: str) -> base.Match | None:
    """Matches an ID that is a card's UUID with a slot's number after it. Aliyun's IDs look the same."""
    device = node.by_id.get(device_id[:_UUID_LENGTH]) if _COUNTER.fullmatch(device_id, _UUID_LENGTH) else None
    return base.Match(device, shared=True, counter=True) if device else None


def place(
    scheme: Scheme, node: node_sample.NodeSample, mig_slices: Callable[[objects.Pod], dict[Position, str]]
) -> Iterator[base.Placement]:
    """Yields the pods' shares of the node's cards. `mig_slices` returns the UUIDs of a pod's slices."""
    pods = [pod for pod, request in node.requests if scheme.resource in request]
    cards = _managed_cards(scheme, node) if pods else {}
    if not cards:
        return
    probed = node.cards_of(scheme.vendor)
    devices = {name: probed[0] if len(cards) == len(probed) == 1 else node.device_called(name) for name in cards}
    running_on = {name: card_assignment.pods_running_on(node, device) for name, device in devices.items()}
    pods = [pod for pod in pods if not _kubelet_names_its_devices(scheme, node, pod)]
    slices_by_pod = {pod.metadata.uid: mig_slices(pod) for pod in pods}
    taken_slices: set[str] = set()
    for entry, booking in _book(scheme, pods, cards, running_on):
        slice_name = slices_by_pod[entry.pod.metadata.uid].get(entry.position) if entry.position else None
        mig = node.device_called(slice_name or entry.card)
        if mig and mig.id not in taken_slices and _is_slice_with(mig, entry.memory_asked_of(cards[booking.card])):
            taken_slices.add(mig.id)
            placement = base.Placement.for_pod(entry.pod, entry.container, scheme.resource, mig, mig.id)
            placement.replaces = entry.pod.metadata.key
            yield placement
        else:
            yield booking.placement(scheme.resource, devices[booking.card])


def ledger(scheme: Scheme, node: objects.Node, pods: list[objects.Pod]) -> base.Ledger:
    """Returns the scheduler's account of the node's cards, from annotations alone."""
    register = {card.id: card for card in _parse_register(node.metadata.annotations.get(scheme.register, ""))}
    if not register:
        return base.Ledger(scheme.resource, scheme.vendor, "replica", None)
    bookings = [booking for _, booking in _book(scheme, pods, register, {name: set() for name in register})]
    cordoned = re.split(r"[,\s]+", node.metadata.annotations.get(scheme.cordon, ""))
    cards = [
        _ledger_card(card, [booking for booking in bookings if booking.card == name], name in cordoned)
        for name, card in register.items()
    ]
    unplaced = [booking.share() for booking in bookings if booking.is_guess]
    return base.Ledger(scheme.resource, scheme.vendor, "replica", cards, unplaced)


def redact_register(names: base.Names, annotation: str) -> str:
    cards = [
        RegisteredCard(names.device_name(card.id), card.count, card.devmem, card.devcore, "", card.is_healthy)
        for card in _parse_register(annotation)
    ]
    return msgspec.json.encode(cards).decode()


def redact_allocated(names: base.Names, annotation: str) -> str:
    def redact_entry(entry: re.Match[str]) -> str:
        name, memory, cores = _split_entry(entry[0])
        return f"{names.device_name(name)},,{base.as_number(names, memory)},{base.as_number(names, cores)}"

    return re.sub(r"[^:;]+", redact_entry, annotation)


def _ledger_card(registered: RegisteredCard, bookings: list[Booking], is_cordoned: bool) -> base.LedgerCard:
    sizes = [booking.size_on(registered.id) for booking in bookings]
    memory, cores = round(sum(size.memory for size in sizes), 9), round(sum(size.cores for size in sizes), 9)
    card = base.LedgerCard(registered.id, [booking.share() for booking in bookings])
    if not registered.is_healthy:
        card.withheld = "unhealthy"
    elif is_cordoned:
        card.withheld = "cordoned"
    elif max(memory, cores) < 1:
        card.room = max(0, registered.count - len(bookings))
    if registered.devmem:
        card.memory, card.memory_left = registered.devmem, round(registered.devmem * (1 - memory))
    return card


def _parse_register(annotation: str) -> list[RegisteredCard]:
    """Parses a register in JSON, or in the older form that has `UUID,slots,memory,cores,type,health:` for each card."""
    try:
        return msgspec.json.decode(annotation, type=list[RegisteredCard])
    except (msgspec.MsgspecError, RecursionError):
        cards = [_parse_register_entry(entry) for entry in annotation.split(":") if entry.count(",") > 1]
        return cards if all(card.count for card in cards) else []


def _parse_register_entry(entry: str) -> RegisteredCard:
    name, slots, memory, *rest = entry.split(",")
    cores = base.number(rest[0]) if rest else None  # Volcano's entries have no cores.
    return RegisteredCard(
        name, int(base.number(slots) or 0), base.number(memory) or 0, cores or 0, "", "false" not in rest
    )


def _split_entry(entry: str) -> tuple[str, str, str]:
    """Returns the card, the memory and the cores from `UUID,type,memory,cores`. Missing fields are empty."""
    name, _, memory, cores = (*entry.split(",", 4), "", "", "")[:4]
    return name, memory, cores


def _container_cards(scheme: Scheme, pod: objects.Pod, cards_on_node: int) -> Iterator[_ContainerCard]:
    """Reads a pod's annotation, which has `:` after each card and `;` after each container's cards.

    A tenant can write the annotation, so the request decides how many cards a container has.
    """
    parts = pod.metadata.annotations.get(scheme.allocated, "").removesuffix(";").split(";")
    annotated_containers = scheme.containers(pod, len(parts))[: len(parts)]
    part_numbers = {container.name: number for number, container in enumerate(annotated_containers)}
    for order, container in enumerate((*pod.spec.init_containers, *pod.spec.containers)):
        request, part_number = resources.container_request(container), part_numbers.get(container.name)
        entries = [] if part_number is None else list(filter(None, parts[part_number].split(":")))
        count = min(request.get(scheme.resource, 0), cards_on_node)
        if order < len(pod.spec.init_containers) and not container.restart_policy:
            # An init container gives its cards back, and old releases of HAMi grant it none.
            count = 0 if pod.status.phase == "Running" else min(count, len(entries))
        for card_number, entry in enumerate((entries + [""] * count)[:count]):
            name, memory, cores = _split_entry(entry)
            yield _ContainerCard(
                pod=pod,
                container=container.name,
                position=None if part_number is None else (part_number, card_number),
                card=name.partition("[")[0],  # HAMi 2.9 appends a MIG slot, which names no slice.
                memory=base.number(memory) or 0,
                cores=base.number(cores) or 0,
                asked_memory=request.get(scheme.memory, 0),
                asked_memory_percent=request.get(f"{scheme.memory}-percentage", 0),
                asked_cores_percent=request.get(scheme.cores, 0),
            )


def _book(
    scheme: Scheme, pods: list[objects.Pod], cards: dict[str, RegisteredCard], running_on: dict[str, set[str]]
) -> list[tuple[_ContainerCard, Booking]]:
    """Finds the card for each of the pods' shares."""
    entries = [entry for pod in pods for entry in _container_cards(scheme, pod, len(cards))]
    if any(card.count for card in cards.values()):  # Without a register, the scheduler's default is unknown.
        entries = list(map(_with_default_memory, entries))
    bookings = [
        Booking(entry.pod, entry.container, entry.card, functools.partial(entry.size_on, scheme, cards))
        for entry in entries
    ]
    card_assignment.assign(bookings, running_on)
    return list(zip(entries, bookings, strict=True))


def _with_default_memory(entry: _ContainerCard) -> _ContainerCard:
    """Gives all of a card's memory to a container that asks for none, whatever the annotation says."""
    if entry.asked_memory or entry.asked_memory_percent:
        return entry
    return dataclasses.replace(entry, asked_memory_percent=100)


def _managed_cards(scheme: Scheme, node: node_sample.NodeSample) -> dict[str, RegisteredCard]:
    """Returns the cards that this scheduler hands out on the node, by their IDs. There are none if it isn't in use."""
    cards = _parse_register(node.node.metadata.annotations.get(scheme.register, "[]"))
    if not cards and _runs_without_register(scheme, node):
        cards = _cards_from_probe(scheme, node)
    return {card.id: card for card in cards}


def _runs_without_register(scheme: Scheme, node: node_sample.NodeSample) -> bool:
    """Tells whether the node's resources or the kubelet's IDs show the scheduler. Pods' annotations prove nothing."""
    if scheme.resource.startswith("volcano.sh/") and scheme.resource in node.node.status.capacity:
        return True
    held = (devices for holding in node.sample.holdings or () for devices in holding.devices)
    return any(
        match_counter(node, scheme.resource, device_id)
        for devices in (*(node.report.allocatable or ()), *held)
        if devices.resource == scheme.resource
        for device_id in devices.ids
    )


def _cards_from_probe(scheme: Scheme, node: node_sample.NodeSample) -> list[RegisteredCard]:
    """Stands in for a missing register. The node's count of memory is preferred, as it has the site's unit."""
    probed = node.cards_of(scheme.vendor)
    memory = quantities.count(node.node.status.capacity.get(scheme.memory, 0))
    return [
        RegisteredCard(card.id, devmem=memory / len(probed) if memory else (card.memory_total_bytes or 0) / (1 << 20))
        for card in probed
    ]


def _kubelet_names_its_devices(scheme: Scheme, node: node_sample.NodeSample, pod: objects.Pod) -> bool:
    # HAMi's AMD plugin lists real addresses, and then overrules them.
    is_overruled = scheme.vendor == "amd" and scheme.allocated in pod.metadata.annotations
    return not is_overruled and bool(exact.device_ids(node, pod, scheme.resource))


def _is_slice_with(device: wire.Device, mebibytes: float) -> bool:
    """Tells whether a device is a MIG slice that is large enough for a request of this much memory."""
    if not device.parent_id:
        return False
    return not device.memory_total_bytes or device.memory_total_bytes / (1 << 20) >= _USABLE_PART_OF_A_SLICE * mebibytes
