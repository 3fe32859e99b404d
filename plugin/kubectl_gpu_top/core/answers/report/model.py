"""Defines what `report` answers. Field names are those of `-o json`, so they are a promise to users."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution.model import Severity

Category = Literal["stalled", "slow", "fault", "waste", "underused", "unheld", "waiting"]


class Item(msgspec.Struct, kw_only=True):
    """Holds one workload, card or node that needs attention."""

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
