"""Defines what `report` answers. Field names are those of `-o json`, so they are a promise to users."""

import functools
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Literal, NamedTuple

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, incidents, mig_advice, waste
from kubectl_gpu_top.core.answers import unheld as unheld_cards
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.servers import rows as server_rows
from kubectl_gpu_top.core.answers.why import rows as why_rows
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.model import Severity
from kubectl_gpu_top.core.facts import objects

Category = Literal["stalled", "slow", "fault", "waste", "underused", "unheld", "waiting"]


class Step(NamedTuple):
    command: str
    caption: str = ""  # It says when to run the command, and what that does. One that only looks may need none.


@dataclass
class Basis:
    """Holds what an item was made from. Of the other commands' verdicts, it has only those that apply."""

    nodes: list[str] = field(default_factory=list)
    pods: list[objects.Pod] = field(default_factory=list)  # Those of a fault are the pods that it concerns.
    job: job_rows.Job | None = None
    judged: job_rows.Judged | None = None  # This has the ranks behind `job`.
    server: server_rows.Server | None = None
    incident: incidents.Incident | None = None
    wasted: list[waste.Row] = field(default_factory=list)
    fit: mig_advice.Fit | None = None
    unheld: unheld_cards.Row | None = None
    waiting: why_rows.Row | None = None
    captions: dict[int, str] = field(default_factory=dict)  # The key is a position in the item's commands.


class Item(msgspec.Struct, kw_only=True, dict=True):
    """Holds one workload, card or node that needs attention. Change it in place, since a copy has no `basis`."""

    category: Category
    severity: Severity
    namespace: str | None
    name: str
    kind: str
    node: str | None  # It is None unless the item is on one node, or one node is to blame.
    gpus: float | None
    hourly_cost: float | None  # No card's cost is in two items.
    owner: str | None
    summary: str
    commands: list[str] = []  # Those that look closer come before those that act.
    first_seen: datetime | None = None  # It has been in every run since then. Only a state can tell.
    snoozed_until: date | None = None
    monthly_cost: float | None = None  # Only an item that has lasted a day has one.
    cost_so_far: float | None = None  # It has cost at least this since it was first seen.

    @functools.cached_property
    def basis(self) -> Basis:
        """Has what the item was made from. It is no field, and so it stays out of the JSON."""
        return Basis()

    @property
    def identity(self) -> tuple[str, ...]:
        """Tells the item from all others, and stays the same from run to run."""
        if incident := self.basis.incident:
            return self.category, *incident.lead.identity
        return self.category, self.namespace or self.node or "", self.kind, self.name

    @property
    def steps(self) -> list[Step]:
        return [Step(command, self.basis.captions.get(index, "")) for index, command in enumerate(self.commands)]

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Totals(msgspec.Struct, kw_only=True):
    """Splits the cost an hour of all priced cards. The four parts add up to the total."""

    working: float
    wasted: float
    unheld: float
    unknown: float
    total: float
    unpriced_gpus: float  # These are in none of the sums.


@dataclass
class Report:
    items: list[Item]  # Critical faults and stalled jobs come first, and then the dearest.
    totals: Totals
    unseen: list[errors.Problem]  # There is no all-clear for what these name.
    currency: str | None
    view: model.View | None = None  # This is the join that all verdicts came from, before any selection of pods.
    audited: audit.Audit | None = None
    unjudged: list[tuple[str | None, str, str]] = field(default_factory=list)  # These jobs and servers have no verdict.
