"""Defines a check: what it is given, and what it answers."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model, node_sample
from kubectl_gpu_top.core.attribution.checks import peers
from kubectl_gpu_top.core.attribution.checks.machines import Machine
from kubectl_gpu_top.core.attribution.checks.peers import Peers
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster

N = TypeVar("N")

SEVERITIES: tuple[model.Severity, ...] = ("info", "warning", "critical")
NOT_READ = "the probe has no reading for this check"
NO_WINDOW = "one reading can't show whether errors are growing: pass --duration"


@dataclass(frozen=True)
class Part:
    """Something on which all of a node's GPU pods depend, such as an adapter or a switch. Tables give it a row."""

    name: str
    vendor: str | None = None  # If this is set, only that vendor's cards depend on the part.
    is_named_in_finding: bool = True


@dataclass(frozen=True)
class MissingCard:
    """A card that the driver does not list. Tables give it a row."""

    vendor: str
    pci_address: str
    uuid: str | None = None


@dataclass(frozen=True)
class PublishedCard:
    """A card that only its DRA driver tells of."""

    name: str
    aliases: frozenset[str]  # These are the names, UUIDs and addresses of the card and its slices.


# None stands for the whole node. If the check runs before the join, every card of the node then has the fault.
Place = wire.Device | model.Gpu | Part | MissingCard | PublishedCard | None


@dataclass
class Defect:
    """What a check found. Tables show its `fault`, and `audit` makes a finding of it."""

    fault: model.Fault
    where: Place
    message: str
    evidence: str
    remedy: str | None = None  # This replaces the check's remedy.
    subject: str | None = None  # This tells findings on one device apart, in every run. The default is the cause.
    title: str | None = None  # Findings with one title share a row. The default is the cause.
    pods: list[str] | None = None  # The default is the holders of the place, which the message then calls at risk.
    bystanders: Sequence[str] = ()  # These pods are concerned too, but the finding does not put them first.
    gpu_instance: int | None = None  # If this is set, only that MIG instance of the card is affected.
    confirmed_by: model.Fault | None = None  # This is our own finding of the fault that another monitor reports.
    rank: int = 0  # Of the findings with one code and severity, those with the lowest rank are shown first.
    only_says_unchecked: bool = False  # The finding is that the check could not run, and so does not fail the check.


@dataclass(frozen=True)
class Unknown:
    """The reason why a check could not judge one card or port, or the whole node if `about` is None."""

    reason: str
    about: str | None = None


@dataclass(slots=True)
class Result:
    """The outcome of one check on one node. A check that could not run in full may still have found defects."""

    # This says what was seen, or why nothing could be. Only `audit --checks` shows it, so a function can put it off.
    words: str | Callable[[], str] = field(default="", compare=False)
    defects: Sequence[Defect] = ()
    checked: bool = True
    applies: bool = True  # This is False if no run could check such hardware, or a node with so few peers.
    missed: Collection[str] = ()  # If only some cards or ports went unchecked, these are their IDs or names.

    @property
    def reason(self) -> str:
        return self.words if isinstance(self.words, str) else self.words()


PASSED = Result()
NOT_PROBED = Result(checked=False)  # It has no words, because the node's status gives the reason.


def failed(*defects: Defect) -> Result:
    return Result(defects=defects)


def unchecked(reason: str, defects: Sequence[Defect] = (), missed: Collection[str] = ()) -> Result:
    return Result(reason, defects, checked=False, missed=missed)


def inapplicable(reason: str, defects: Sequence[Defect] = ()) -> Result:
    return Result(reason, defects, checked=False, applies=False)


def without_majority(among: Peers) -> Result:
    """Returns the result of a comparison for which the peers have no usual value."""
    return unchecked(peers.TOO_FEW) if len(among.machines) >= peers.QUORUM else inapplicable(peers.TOO_FEW)


def conclude(observations: Iterable[Defect | Unknown], if_checked: str | Callable[[], str]) -> Result:
    """Makes one result of all that a rule found, and of all that it could not judge."""
    defects, unknowns = [], []
    for observation in observations:
        if isinstance(observation, Defect):
            defects.append(observation)
        else:
            unknowns.append(observation)
    if not unknowns:
        return Result(if_checked, defects)
    missed = [unknown.about for unknown in unknowns if unknown.about is not None]
    return unchecked(unknowns[0].reason, defects, missed if len(missed) == len(unknowns) else ())


@dataclass(frozen=True)
class Check(Generic[N]):
    """One rule, which is run on every node. Its code has a row in docs/audit.md."""

    name: str  # This is its code, with a suffix if several checks have that code.
    code: str
    remedy: str
    run: Callable[[N], Result]
    has_row: bool = True  # Without a row of its own in `audit --checks`, its findings go to the row of their code.
    is_graded: bool = False  # For `diff`, a finding of another severity is then another fault.
    needs_all_pods: bool = False  # `diff` then compares it only if the pods and their claims were all listed.
    is_always_shown: bool = False  # Its findings then stay, whichever pods the user selects.


@dataclass
class NodeFacts:
    """What a check that runs before the join is given. Only `cluster` and `node` are there for every node."""

    cluster: Cluster
    node: objects.Node
    sample: node_sample.NodeSample | None
    machine: Machine | None
    peers: Peers | None  # With --exec there are none, since pods see only some of their nodes' cards.
    results: dict[str, Result] = field(default_factory=dict)  # These are of the checks that have run so far.


def with_peers(rule: Callable[[Machine, Peers], Result]) -> Callable[[NodeFacts], Result]:
    """Runs a rule only on nodes whose hardware a probe has read as a whole."""
    return lambda facts: rule(facts.machine, facts.peers) if facts.machine and facts.peers else NOT_PROBED


def all_defects(results: dict[str, Result]) -> list[Defect]:
    return [defect for result in results.values() for defect in result.defects]
