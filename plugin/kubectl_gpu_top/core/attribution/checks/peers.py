"""Finds out by a vote what is usual among nodes of the same type, or among the cards of one node."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from gpu_probe import wire
from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.attribution.checks import memo
from kubectl_gpu_top.core.attribution.checks.machines import Machine

T = TypeVar("T", bound=Hashable)

QUORUM = 3
TOO_FEW = "nothing to compare with (that takes 3 or more nodes of one type, most of them alike)"
# Servers are sold with these numbers of cards or ports, so such a number is no sign that one is missing.
COMMON_SIZES = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Winner(Generic[T]):
    value: T
    votes: int
    all_votes: int


def commonest(values: Iterable[T | None]) -> Winner[T] | None:
    """Returns the value that occurs most often. An unknown value has no vote, and a tie has no winner."""
    known = [value for value in values if value is not None]
    if not known:
        return None
    if known.count(known[0]) == len(known):
        return Winner(known[0], len(known), len(known))
    (value, votes), (_, votes_of_second) = Counter(known).most_common(2)
    return Winner(value, votes, len(known)) if votes > votes_of_second else None


def majority(values: Iterable[T | None], quorum: int = QUORUM) -> Winner[T] | None:
    """Returns the value that has more than half of the votes, if there are at least `quorum` votes."""
    winner = commonest(values)
    return winner if winner and quorum <= winner.all_votes < 2 * winner.votes else None


@dataclass
class Peers:
    """The machines that have one model of card and one instance type or pool. The checked one is among them."""

    are_labelled_alike: bool  # Without such a label they share only the model, and may differ on purpose.
    machines: list[Machine] = field(default_factory=list)
    _winners: dict[str, dict[Any, Winner[Any] | None]] = field(default_factory=dict)
    answers: memo.Answers = field(default_factory=dict)

    def usual(self, key: str, value: Callable[[Machine], T | None]) -> Winner[T] | None:
        """Returns the value that most of the machines have. The vote is held once, and is kept under `key`."""
        return self.usual_by_topic(key, lambda machine: [(key, value(machine))]).get(key)

    def usual_by_topic(
        self, key: str, votes: Callable[[Machine], Iterable[tuple[Hashable, T | None]]]
    ) -> dict[Hashable, Winner[T] | None]:
        """Holds a vote for each topic, such as a card's model or a slot. A machine's votes are (topic, value) pairs.

        A topic has a winner only if three machines voted on it.
        """
        if key not in self._winners:
            values, voters = defaultdict(list), defaultdict(set)
            for number, machine in enumerate(self.machines):
                for topic, value in votes(machine):
                    if value is not None:
                        values[topic].append(value)
                        voters[topic].add(number)
            self._winners[key] = {
                topic: majority(values[topic]) if len(voters[topic]) >= QUORUM else None for topic in values
            }
        return self._winners[key]


class CardComparison(Generic[T]):
    """Compares one reading of an NVIDIA card with that of the other cards of its model.

    Its siblings are those on the same node. Without `peers`, only the siblings count.
    """

    def __init__(
        self, machine: Machine, peers: Peers | None, key: str, read: Callable[[wire.Device], T | None]
    ) -> None:
        def votes(voter: Machine) -> list[tuple[Hashable, T | None]]:
            return [(card.model, read(card)) for card in voter.cards]

        self._cards, self._read = machine.nvidia_cards, read
        self._among_peers = peers.usual_by_topic(key, votes) if peers else {}
        self._among_siblings: dict[str | None, Winner[T] | None] = {}

    def usual_among_peers(self, card: wire.Device) -> T | None:
        winner = self._among_peers.get(card.model)
        return winner.value if winner else None

    def usual(self, card: wire.Device) -> list[T]:
        """Lists the peers' usual value and then the siblings', leaving out either if it has no majority."""
        among_peers = self._among_peers.get(card.model)
        if among_peers and among_peers.votes == among_peers.all_votes:  # The siblings were among those who agree.
            return [among_peers.value]
        if card.model not in self._among_siblings:
            self._among_siblings[card.model] = majority(self._values_on_node(card))
        return [winner.value for winner in (among_peers, self._among_siblings[card.model]) if winner]

    def who_has(self, card: wire.Device, value: T) -> str:
        """Says in words how many of the card's siblings and of its peers' cards have the value."""
        on_node = self._values_on_node(card).count(value)
        winner = self._among_peers.get(card.model)
        elsewhere = winner.votes - on_node if winner and winner.value == value else 0
        return who_has(on_node - (self._read(card) == value), elsewhere)

    def _values_on_node(self, card: wire.Device) -> list[T | None]:
        return [self._read(other) for other in self._cards if other.model == card.model]


def who_has(siblings: int, peer_cards: int) -> str:
    """Returns a phrase such as "7 cards on this node and 24 cards on similar nodes have", or nothing."""
    places = ((siblings, "this node"), (peer_cards, "similar nodes"))
    groups = [f"{text.plural(count, 'card')} on {place}" for count, place in places if count]
    if not groups:
        return ""
    return f"{' and '.join(groups)} {'has' if siblings + peer_cards == 1 else 'have'}"
