"""What an allocator provides."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.facts import objects, resources


@dataclass(slots=True)
class Match:
    """The device behind one of a device plugin's IDs."""

    device: wire.Device
    shared: bool = False
    counter: bool = False  # the kubelet only counts such IDs: the pod may really be on another card


@dataclass
class Placement:
    """A container's right to a device, or to something that can't be resolved to one."""

    namespace: str
    pod_name: str
    pod: objects.Pod | None
    container: str | None
    resource: str
    device: wire.Device | None
    reference: str | None  # the allocator's own name for the device; None if it has named none
    count: int = 1
    shared: bool = False
    fraction: float | None = None  # of the device, where the allocator states one
    replaces: tuple[str, str] | None = (
        None  # the pod whose IDs of this resource, as the kubelet lists them, mean nothing
    )
    is_guess: bool = False  # its annotation names no card with room for it, and it has no process on one
    vendor: str | None = None  # of a guess, whose resource's name may not tell
    allocator: str | None = None
    note: str | None = None  # why its container was not read in full, with --exec

    @classmethod
    def for_pod(
        cls, pod: objects.Pod, container: str | None, resource: str, device: wire.Device | None, reference: str | None
    ) -> "Placement":
        return cls(pod.metadata.namespace, pod.metadata.name, pod, container, resource, device, reference)


@dataclass
class Share:
    pod: objects.Pod
    container: str | None
    fraction: float | None  # of the card


@dataclass
class Card:
    reference: str
    shares: list[Share] = field(default_factory=list)
    room: int = 0  # how many more of the resource it can serve
    withheld: str | None = None  # why the allocator gives it to no pod
    memory: float | None = None
    memory_left: float | None = None  # in the units that pods ask in, where its scheduler counts it


@dataclass
class Ledger:
    """A scheduler's own account of a node's cards. The node's counts alone would mislead."""

    resource: str
    vendor: str
    unit: resources.Unit
    cards: list[Card] | None  # None if the node's register is missing or unreadable
    # The pods whose cards it doesn't name, and how many. A ledger of replicas also books them where there is room.
    unplaced: list[tuple[objects.Pod, int]] = field(default_factory=list)


class Names(Protocol):
    """The pseudonyms of --redact."""

    def reference(self, value: str) -> str: ...

    def container(self, value: str) -> str: ...


Redact = Callable[[Names, str], str]


@dataclass(frozen=True)
class Allocator:
    name: str
    # From a resource name and one of its IDs.
    match: Callable[[node_sample.NodeSample, str, str], Match | None] | None = None
    place: Callable[[node_sample.NodeSample], Iterable[Placement]] | None = None  # from API objects
    ledger: Callable[[objects.Node, list[objects.Pod]], Iterable[Ledger]] | None = None  # from a node and its live pods
    # The resource and the number of cards that a pod waits for, where its resources don't say so.
    asks: Callable[[objects.Pod], tuple[str, int] | None] | None = None
    # Those that it reads, and how --redact treats each. No others are kept, since they may hold secrets.
    annotations: Mapping[str, Redact] = field(default_factory=dict)


def number(text: str) -> float | None:
    """From an annotation, where a tenant can write anything."""
    return float(text) if re.fullmatch(r"\d{1,9}(\.\d{0,20})?|\.\d{1,20}", text, re.ASCII) else None


def as_number(names: Names, value: str) -> str:
    return "" if number(value) is None else value


def as_reference(names: Names, value: str) -> str:
    """For text that names devices."""
    return names.reference(value)


def part_of_memory(device: wire.Device | None, mebibytes: str) -> float | None:
    amount = number(mebibytes)
    return amount * (1 << 20) / device.memory_total_bytes if amount and device and device.memory_total_bytes else None


def asks_for_a_gpu(pod: objects.Pod) -> bool:
    asked = resources.pod_request(pod)
    return bool(asked) and any(resources.classify(name) or resources.is_auxiliary(name) for name in asked)


def is_offered(node: node_sample.NodeSample, resource: str) -> bool:
    """A pod that names its own node may ask for any resource, and the kubelet ignores those that the node lacks."""
    holdings = node.sample.holdings or ()
    return resource in node.node.status.capacity or any(g.resource == resource for h in holdings for g in h.devices)
