"""Defines what an allocator provides, and the helpers that several allocators need."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.facts import objects, resources


@dataclass(slots=True)
class Match:
    """Names the device behind one of a device plugin's IDs."""

    device: wire.Device
    shared: bool = False
    counter: bool = False  # The kubelet only counts such IDs, so the pod may really be on another card.


@dataclass
class Placement:
    """Records a container's right to a device, or to something that can't be resolved to a device."""

    namespace: str
    pod_name: str
    pod: objects.Pod | None
    container: str | None
    resource: str
    device: wire.Device | None
    reference: str | None  # This is the allocator's name for the device, or None if it has named none.
    count: int = 1
    shared: bool = False
    fraction: float | None = None  # This is its part of the device, where the allocator states one.
    # The IDs that the kubelet lists for this pod mean nothing, and this placement takes their place.
    replaces: tuple[str, str] | None = None
    replaced_resource: str | None = None  # The kubelet lists those IDs under this name, if not under `resource`.
    is_guess: bool = False  # Its annotation names no card with room for it, and it has no process on any card.
    vendor: str | None = None  # It is set for a guess, because the resource's name may not tell the vendor.
    allocator: str | None = None
    note: str | None = None  # With --exec, it says why the container was not read in full.

    @classmethod
    def for_pod(
        cls, pod: objects.Pod, container: str | None, resource: str, device: wire.Device | None, reference: str | None
    ) -> "Placement":
        return cls(pod.metadata.namespace, pod.metadata.name, pod, container, resource, device, reference)


@dataclass
class Share:
    """Records one pod's part of a card."""

    pod: objects.Pod
    container: str | None
    fraction: float | None


@dataclass
class LedgerCard:
    """Describes one card as its scheduler sees it."""

    reference: str
    shares: list[Share] = field(default_factory=list)
    room: int = 0  # The card can serve this many more of the resource.
    withheld: str | None = None  # It says why the scheduler gives the card to no pod.
    memory: float | None = None  # Memory is in the units that pods ask in, and None if the scheduler doesn't count it.
    memory_left: float | None = None


@dataclass
class Ledger:
    """Holds a scheduler's account of a node's cards. Where there is one, the node's counts alone would mislead."""

    resource: str
    vendor: str
    unit: resources.Unit
    cards: list[LedgerCard] | None  # It is None if the node's register is missing or unreadable.
    # The card of these shares is unknown. A ledger of replicas also books them on cards that have room.
    unplaced: list[Share] = field(default_factory=list)


class Reservation(NamedTuple):
    """Names a pod that holds a card only so that other pods can share it."""

    holder: objects.Pod
    shares: list[Share]


class CardRequest(NamedTuple):
    """Describes a pod's request for cards, or for the same fraction of each of several cards."""

    name: str  # Tables list the request under this name.
    cards: int
    fraction: float | None


class SharedCards(NamedTuple):
    """Describes the cards of one node from which a scheduler serves a `CardRequest`."""

    resource: str | None  # This resource counts the whole cards. It is None if they are not counted.
    fractions_taken: list[float]  # There is one for each card that pods share. A share of unknown size counts as 0.


@dataclass(frozen=True)
class CardScheduler:
    """Describes a scheduler that pods ask for fractions of cards, by annotations or by resources of its own."""

    request_name: str
    request: Callable[[objects.Pod], CardRequest | None]
    shared_cards: Callable[[objects.Node, list[objects.Pod]], SharedCards | None]


class Names(Protocol):
    """Gives the pseudonyms of --redact."""

    def device_name(self, value: str) -> str: ...

    def container(self, value: str) -> str: ...


Redact = Callable[[Names, str], str]


@dataclass(frozen=True)
class Allocator:
    """Describes one way of handing out GPUs. An allocator sets only the fields that apply to it."""

    name: str
    # It finds the device behind one ID of a resource, as the kubelet lists them.
    match: Callable[[node_sample.NodeSample, str, str], Match | None] | None = None
    # It finds the devices that pods were given from API objects, where the kubelet's IDs don't tell.
    place: Callable[[node_sample.NodeSample], Iterable[Placement]] | None = None
    # It gives the scheduler's account of the cards, from a node and its live pods.
    ledger: Callable[[objects.Node, list[objects.Pod]], Iterable[Ledger]] | None = None
    card_scheduler: CardScheduler | None = None
    reservations: Callable[[list[objects.Pod]], list[Reservation]] | None = None
    needs_no_device_plugin: Callable[[objects.Node], bool] | None = None
    # It tells whether pods that share a card on this node are kept to their part of its memory.
    limits_memory: Callable[[objects.Node], bool] | None = None
    # It maps each resource that asks for memory on one card to the resource that counts those cards.
    card_memory: Mapping[str, str] = field(default_factory=dict)
    # These GPU resources count units of memory, and not devices.
    memory_units: tuple[str, ...] = ()
    # It lists the annotations that are read, and how --redact treats each. Others may hold secrets, and are dropped.
    annotations: Mapping[str, Redact] = field(default_factory=dict)


def number(text: str) -> float | None:
    """Parses a plain decimal number from an annotation, in which a tenant can write anything."""
    return float(text) if re.fullmatch(r"\d{1,9}(\.\d{0,20})?|\.\d{1,20}", text, re.ASCII) else None


def as_number(names: Names, value: str) -> str:
    """Redacts an annotation that should be a number: it keeps a number and drops anything else."""
    return "" if number(value) is None else value


def as_reference(names: Names, value: str) -> str:
    """Redacts an annotation that names devices."""
    return names.device_name(value)


def asks_for_a_gpu(pod: objects.Pod) -> bool:
    """Tells whether a pod requests a GPU resource, or memory or cores of a GPU."""
    return any(resources.classify(name) or resources.is_auxiliary(name) for name in resources.pod_request(pod))


def is_offered(node: node_sample.NodeSample, resource: str) -> bool:
    """Tells whether the node has a resource. The kubelet ignores a pod's request for one that it lacks."""
    if resource in node.node.status.capacity:
        return True
    return any(given.resource == resource for holding in node.sample.holdings or () for given in holding.devices)
