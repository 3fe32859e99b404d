"""Finds the card of each share whose only record is an annotation, which the pod's tenant can edit.

A scheduler names a card that exists and has room. If an annotation names another, the share still counts in full.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import objects

_FULL = 1 + 1e-6  # Fractions that fill a card may add up to a little more than 1.


class Size(NamedTuple):
    """Holds the parts of a card's memory and of its cores that a share takes, from 0 to 1."""

    memory: float
    cores: float = 0


@dataclass
class Booking:
    """Describes one share of one card. `assign` fills in `card` and `is_guess`."""

    pod: objects.Pod
    container: str | None
    annotated_card: str | None
    size_on: Callable[[str], Size]  # Cards differ in size, so the share depends on the card's name.
    card: str = ""
    is_guess: bool = False  # Nothing says that the share is on `card`. It is booked there only to take up room.

    @property
    def fraction(self) -> float | None:
        return max(self.size_on(self.card)) or None

    def share(self) -> base.Share:
        return base.Share(self.pod, self.container, self.fraction)

    def placement(self, resource: str, device: wire.Device | None) -> base.Placement:
        """Returns the placement on `device`, which is the probed device for `card`. A guess names no device."""
        placement = base.Placement.for_pod(self.pod, self.container, resource, device, self.card)
        placement.fraction, placement.replaces, placement.shared = self.fraction, self.pod.metadata.key, True
        if self.is_guess:
            placement.device, placement.reference, placement.is_guess = None, None, True
            placement.vendor = device.vendor if device else None
        return placement


def pods_running_on(node: node_sample.NodeSample, device: wire.Device | None) -> set[str]:
    """Returns the UIDs of the pods that have a process on a device."""
    reading = node.readings.get(device.id) if device else None
    pods = [node.pod_with_uid(process.pod_uid) for process in (reading and reading.processes) or ()]
    return {pod.metadata.uid for pod in pods if pod}


def assign(bookings: Sequence[Booking], running_on: dict[str, set[str]]) -> None:
    """Gives each booking a card. `running_on` has every card, with the UIDs of the pods that a probe saw on it."""
    cards, doubtful = _Cards(running_on), []
    card_numbers = {card: number for number, card in enumerate(running_on)}

    def precedence(booking: Booking) -> tuple[bool, int]:
        """Puts first the annotations that a process confirms, so that a false one can't take their room.

        The rest go by their card, and not by their pods' names, which --redact changes.
        """
        card = booking.annotated_card or ""
        return not cards.runs_on(booking, card), card_numbers.get(card, len(card_numbers))

    for booking in sorted(bookings, key=precedence):
        card = booking.annotated_card
        if card in running_on and (cards.runs_on(booking, card) or cards.has_room(booking, card)):
            cards.book(booking, card)
        else:
            doubtful.append(booking)
    for booking in doubtful:
        cards.book_best_guess(booking)


class _Cards:
    """Tracks how much of each card of a node is booked."""

    def __init__(self, running_on: dict[str, set[str]]) -> None:
        self._running_on = running_on
        self._used = dict.fromkeys(running_on, Size(0))
        self._booked: set[tuple[str, str | None, str]] = set()

    def runs_on(self, booking: Booking, card: str) -> bool:
        return booking.pod.metadata.uid in self._running_on.get(card, ())

    def has_room(self, booking: Booking, card: str) -> bool:
        return max(self._used_after(booking, card)) <= _FULL

    def book(self, booking: Booking, card: str) -> None:
        booking.card, self._used[card] = card, self._used_after(booking, card)
        self._booked.add((booking.pod.metadata.uid, booking.container, card))

    def book_best_guess(self, booking: Booking) -> None:
        """Books a share whose annotation names no card with room: where its pod runs, or else on the emptiest card."""
        emptiest_first = self._emptiest_first(booking)
        with_room = [card for card in emptiest_first if self.has_room(booking, card)]
        if in_use := [card for card in with_room if self.runs_on(booking, card)]:
            self.book(booking, in_use[0])
        elif booking.annotated_card in self._used and not with_room:
            # The whole node is overbooked, as happens after its settings change.
            self.book(booking, booking.annotated_card)
        else:
            self.book(booking, (with_room or emptiest_first)[0])
            booking.is_guess = len(self._used) > 1

    def _emptiest_first(self, booking: Booking) -> list[str]:
        """Orders the cards that the container has no share of yet, since its shares are on different cards."""
        uid, container = booking.pod.metadata.uid, booking.container
        others = [card for card in self._used if (uid, container, card) not in self._booked]
        return sorted(others or self._used, key=lambda card: max(self._used[card]))

    def _used_after(self, booking: Booking, card: str) -> Size:
        used, size = self._used[card], booking.size_on(card)
        return Size(used.memory + size.memory, used.cores + size.cores)
