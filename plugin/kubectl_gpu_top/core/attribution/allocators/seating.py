"""Finds the card of each share whose only record is an annotation, which the pod's tenant can edit.

A scheduler names a card that exists and has room. Where an annotation doesn't, the share still counts in full.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import objects

_FULL = 1 + 1e-6


class Size(NamedTuple):
    """The parts of a card's memory and of its cores that a share takes, from 0 to 1."""

    memory: float
    cores: float = 0


@dataclass
class Seat:
    pod: objects.Pod
    container: str | None
    named: str | None  # the card that the annotation names
    size_on: Callable[[str], Size]
    card: str = ""
    is_guess: bool = False  # nothing says that it is on `card`, which only stands for the room that it takes

    @property
    def fraction(self) -> float | None:
        return max(self.size_on(self.card)) or None

    def placement(self, resource: str, device: wire.Device | None, reference: str) -> base.Placement:
        placement = base.Placement.for_pod(self.pod, self.container, resource, device, reference)
        placement.fraction, placement.replaces, placement.shared = self.fraction, self.pod.metadata.key, True
        if self.is_guess:
            placement.device, placement.reference, placement.is_guess = None, None, True
            placement.vendor = device.vendor if device else None
        return placement


def users_of(node: node_sample.NodeSample, device: wire.Device | None) -> set[str]:
    """The UIDs of the pods that have a process on a device."""
    reading = node.readings.get(device.id) if device else None
    pods = [node.pod_with_uid(process.pod_uid) for process in (reading and reading.processes) or ()]
    return {pod.metadata.uid for pod in pods if pod}


def assign(seats: Sequence[Seat], users: dict[str, set[str]]) -> None:
    """Gives each seat a card. `users` has every card, with the pods that a probe saw on it."""
    room = _Room(users)
    doubted = []
    for seat in sorted(seats, key=lambda seat: not room.is_seen(seat, seat.named or "")):
        if seat.named in users and (room.is_seen(seat, seat.named) or room.fits(seat, seat.named)):
            room.book(seat, seat.named)
        else:
            doubted.append(seat)
    for seat in doubted:
        with_room = [card for card in room.emptiest_first(seat) if room.fits(seat, card)]
        if seen_on := [card for card in with_room if room.is_seen(seat, card)]:
            room.book(seat, seen_on[0])
        elif seat.named in users and not with_room:  # the whole node is overbooked, as after a change of settings
            room.book(seat, seat.named)
        else:
            room.book(seat, (with_room or room.emptiest_first(seat))[0])
            seat.is_guess = len(users) > 1


class _Room:
    def __init__(self, users: dict[str, set[str]]) -> None:
        self._users = users
        self._used = dict.fromkeys(users, Size(0))
        self._booked: set[tuple[str, str | None, str]] = set()

    def is_seen(self, seat: Seat, card: str) -> bool:
        return seat.pod.metadata.uid in self._users.get(card, ())

    def fits(self, seat: Seat, card: str) -> bool:
        return max(self._with(seat, card)) <= _FULL

    def book(self, seat: Seat, card: str) -> None:
        seat.card, self._used[card] = card, self._with(seat, card)
        self._booked.add((seat.pod.metadata.uid, seat.container, card))

    def emptiest_first(self, seat: Seat) -> list[str]:
        """A container's shares are on different cards."""
        others = [card for card in self._used if (seat.pod.metadata.uid, seat.container, card) not in self._booked]
        return sorted(others or self._used, key=lambda card: max(self._used[card]))

    def _with(self, seat: Seat, card: str) -> Size:
        used, size = self._used[card], seat.size_on(card)
        return Size(used.memory + size.memory, used.cores + size.cores)
