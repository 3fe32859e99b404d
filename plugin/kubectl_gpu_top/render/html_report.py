"""Writes `report -o html`, the page that a manager reads."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kubectl_gpu_top.core.answers.arithmetic import sum_known
from kubectl_gpu_top.core.answers.report.model import Category, Item, Report
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import plural
from kubectl_gpu_top.render import html_page
from kubectl_gpu_top.render import report as words

_MOST_UNFOLDED = 20  # These take about three printed pages.
_MOST_LISTED = 300  # This keeps the file small enough to mail, unless --top asks for more.
_MOST_OWNERS = 8
_HEADINGS: dict[Category, str] = {
    "stalled": "Stalled jobs",
    "slow": "Slow work",
    "fault": "Faulty cards and nodes",
    "waste": "Cards held without working",
    "underused": "More cards than the work needs",
    "unheld": "Nodes with unheld cards",
    "waiting": "Work that waits for cards",
}


@dataclass(frozen=True)
class _Group:
    """Sums up the items of one owner or category."""

    name: str
    count: int
    critical: int
    holds_cards: bool
    hourly_cost: float | None  # It is None if no item's cost is known.
    unpriced: int


def page(report: Report, snapshot: Snapshot, flags: Sequence[str] = (), top: int | None = None) -> str:
    """Returns the page with the first `top` items, or all for 0. `flags` are those that narrowed the report."""
    count = _MOST_LISTED if top is None else top or len(report.items)
    listed = report.items[:count]
    return html_page.render(
        "report.html",
        snapshot,
        report.currency,
        report=report,
        totals=report.totals,
        scope=" ".join(flags),
        whole=_group("all", report.items),
        snoozed=sum(item.snoozed_until is not None for item in report.items),
        caveats=[html_page.sentences(problem) for problem in report.unseen],
        past=lambda item: words.past(item, report.currency, snapshot.taken_at),
        headings=_HEADINGS,
        categories=[_group(*entry) for entry in _split(report.items, lambda item: item.category).items()],
        owners=_by_owner(report.items),
        unfolded=listed[:_MOST_UNFOLDED],
        folded=listed[_MOST_UNFOLDED:],
        left_out=_group("left out", report.items[count:]),
    )


def _holds_cards(item: Item) -> bool:
    """Tells whether an item can cost anything. Work that waits has no cards yet, so its cost is not unknown."""
    return item.category != "waiting"


def _split(items: list[Item], key: Callable[[Item], str]) -> dict[str, list[Item]]:
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return parts


def _group(name: str, items: list[Item]) -> _Group:
    costs = [item.hourly_cost for item in items if _holds_cards(item)]
    return _Group(
        name=name,
        count=len(items),
        critical=sum(item.severity == "critical" for item in items),
        holds_cards=bool(costs),
        hourly_cost=sum_known(costs),
        unpriced=costs.count(None),
    )


def _by_owner(items: list[Item]) -> list[_Group]:
    """Returns a group for each of the dearest owners, and then one for all the others."""
    owned = _split(list(filter(_holds_cards, items)), lambda item: item.owner or "(no owner)")
    groups = sorted((_group(*entry) for entry in owned.items()), key=lambda group: -(group.hourly_cost or 0))
    if len(groups) <= _MOST_OWNERS + 1:
        return groups
    others = groups[_MOST_OWNERS:]
    their_items = [item for group in others for item in owned[group.name]]
    return [*groups[:_MOST_OWNERS], _group(f"({plural(len(others), 'other owner')})", their_items)]
