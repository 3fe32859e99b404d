"""What an inspection is given, and what it answers."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, TypeVar

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.snapshot import Probe

T = TypeVar("T", bound=Hashable)
R = TypeVar("R")

NOT_READ = "the probe did not read this: it is older than this client, or the source failed"
NO_WINDOW = "counters are judged by their growth: pass --duration"
FEW_PEERS = "it takes three like nodes, most of which agree"
QUORUM = 3
AS_SOLD = (1, 2, 4, 8, 16)


@dataclass
class Machine:
    """A node whose probe listed cards."""

    node: objects.Node
    probe: Probe
    report: wire.Report
    cards: list[wire.Device]  # no slices, and not the graphics of its processor or board

    @property
    def name(self) -> str:
        return self.node.metadata.name


@dataclass(frozen=True)
class Majority(Generic[T]):
    value: T
    votes: int


def majority(values: Iterable[T | None], quorum: int = QUORUM) -> Majority[T] | None:
    """What more than half of the known values are. Unknown is no vote, and a tie has no winner."""
    votes = Counter(value for value in values if value is not None)
    if votes.total() < quorum:
        return None
    [(value, count)] = votes.most_common(1)
    return Majority(value, count) if 2 * count > votes.total() else None


@dataclass
class Peers:
    """The machines with one model of card and one instance type or pool, the inspected one among them."""

    machines: list[Machine]
    are_labelled_alike: bool  # else they share only the model, and may be built differently on purpose
    taken_at: datetime  # the snapshot's
    _asked: dict[Callable[..., Any], Any] = field(default_factory=dict)

    def once(self, of_all: Callable[[list[Machine]], R]) -> R:
        """What is worked out from all of them, kept for the next one."""
        if of_all not in self._asked:
            self._asked[of_all] = of_all(self.machines)
        found: R = self._asked[of_all]
        return found

    def usual(self, of_machine: Callable[[Machine], T | None]) -> Majority[T] | None:
        """Each function is run once per machine, so pass one that lasts, and no lambda."""
        if of_machine not in self._asked:
            self._asked[of_machine] = majority(map(of_machine, self.machines))
        found: Majority[T] | None = self._asked[of_machine]
        return found

    def usual_of_cards(self, of_card: Callable[[wire.Device], T | None]) -> Majority[T] | None:
        """Likewise, with a vote for each card. It takes votes from three machines."""
        if of_card not in self._asked:
            votes = [
                [each for card in machine.cards if (each := of_card(card)) is not None] for machine in self.machines
            ]
            has_quorum = sum(map(bool, votes)) >= QUORUM
            self._asked[of_card] = majority(each for own in votes for each in own) if has_quorum else None
        found: Majority[T] | None = self._asked[of_card]
        return found


@dataclass(frozen=True)
class Defect:
    """A fault, with the audit's words for it. Like findings are grouped by `fault`, so its cause holds no figure."""

    fault: model.Fault
    where: wire.Device | str  # a card; or the name of a part that the whole node depends on, such as an adapter
    message: str
    evidence: str
    remedy: str | None = None  # where the code's own doesn't fit


@dataclass
class Outcome:
    reason: str  # what was seen, or why nothing could be
    defects: list[Defect] = field(default_factory=list)
    checked: bool = True
    applies: bool = True  # False if no run could check this on such hardware, or with so few peers


def unchecked(reason: str, defects: Iterable[Defect] = ()) -> Outcome:
    return Outcome(reason, list(defects), checked=False)


def inapplicable(reason: str, defects: Iterable[Defect] = ()) -> Outcome:
    return Outcome(reason, list(defects), checked=False, applies=False)


def without_majority(peers: Peers) -> Outcome:
    return unchecked(FEW_PEERS) if len(peers.machines) >= QUORUM else inapplicable(FEW_PEERS)


def concluded(if_passed: str, seen: list[Defect | str]) -> Outcome:
    """`seen` has the defects, and the reasons why some part can't be judged."""
    defects = [each for each in seen if isinstance(each, Defect)]
    doubt = next((each for each in seen if isinstance(each, str)), None)
    return unchecked(doubt, defects) if doubt else Outcome(if_passed, defects)


@dataclass(frozen=True)
class Inspection:
    name: str  # in `audit --checks`: its code, with a suffix if the code has several
    code: str  # of its findings
    run: Callable[[Machine, Peers], Outcome]
