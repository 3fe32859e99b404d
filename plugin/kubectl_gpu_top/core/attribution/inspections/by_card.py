"""For inspections that judge each NVIDIA card by itself, and compare it with its like."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from gpu_probe import wire
from kubectl_gpu_top.core.attribution.inspections import base

T = TypeVar("T", bound=Hashable)

ONLY_NVIDIA = "this is read only from NVIDIA's cards"
IN_PART = "the driver refused some of the readings"


def cards(machine: base.Machine) -> list[wire.Device]:
    return [card for card in machine.cards if card.vendor == "nvidia"]


def unread(machine: base.Machine, card: wire.Device, defects: Iterable[base.Defect] = ()) -> base.Outcome:
    if card.error or card.driver != "nvidia":
        return base.unchecked("the driver did not read the card", defects)
    for each in machine.report.sources:
        if each.name == wire.NVML_DETAILS and each.status != "ok":
            return base.unchecked(f"the reading failed: {each.detail}", defects)
    return base.unchecked(base.NOT_READ, defects)


def together(outcomes: Iterable[base.Outcome], without_cards: base.Outcome | None = None) -> base.Outcome:
    """Of a node, from those of its cards. One card that is unchecked leaves the node so."""
    listed = list(outcomes)
    if not listed:
        return without_cards or base.inapplicable(ONLY_NVIDIA)
    if not listed[0].defects and listed.count(listed[0]) == len(listed):  # as on nearly every node
        return listed[0]
    unchecked = [each for each in listed if not each.checked]
    reasons = Counter(each.reason for each in unchecked or listed).most_common(3)
    words = (reason if n == len(listed) else f"{reason} ({n} of {len(listed)} cards)" for reason, n in reasons)
    defects = [defect for each in listed for defect in each.defects]
    return base.Outcome("; ".join(words), defects, not unchecked, any(each.applies for each in unchecked or listed))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class Comparison(Generic[T]):
    """What the cards of one model usually have, on a node and among its peers. `of_card` must be no lambda."""

    def __init__(
        self, machine: base.Machine, peers: base.Peers | None, of_card: Callable[[wire.Device], T | None]
    ) -> None:
        self._of_card = vote = _with_model(of_card)
        self._own = [each for card in cards(machine) if (each := vote(card))]
        self._of_peers = peers.usual_of_cards(vote) if peers else None
        models = {model for model, _ in self._own}
        self._of_node = {model: base.majority(value for of, value in self._own if of == model) for model in models}

    def of_peers(self, card: wire.Device) -> T | None:
        return self._of_peers.value[1] if self._of_peers and self._of_peers.value[0] == card.model else None

    def usual(self, card: wire.Device) -> list[T]:
        """Among its peers and among its siblings, where either has a majority."""
        of_node = self._of_node.get(card.model)
        return [each for each in (self.of_peers(card), of_node.value if of_node else None) if each is not None]

    def who_has(self, card: wire.Device, value: T) -> str:
        """Like "its 7 siblings and 24 peer cards have", or nothing."""
        here = self._own.count((card.model, value))
        siblings = here - (self._of_card(card) == (card.model, value))
        elsewhere = self._of_peers.votes - here if self._of_peers and self.of_peers(card) == value else 0
        who = [f"its {counted(siblings, 'sibling')}"] * bool(siblings)
        who += [counted(elsewhere, "peer card")] * bool(elsewhere)
        return f"{' and '.join(who)} {'has' if siblings + elsewhere == 1 else 'have'}" if who else ""


@functools.cache
def _with_model(of_card: Callable[[wire.Device], T | None]) -> Callable[[wire.Device], tuple[str | None, T] | None]:
    return lambda card: None if (value := of_card(card)) is None else (card.model, value)
