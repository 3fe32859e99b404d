"""Turns the items of `report` into notices, and gives the items what the state knows of their past."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

from kubectl_gpu_top.core.answers import prices, waste
from kubectl_gpu_top.core.answers.alerts import memory, notices, places
from kubectl_gpu_top.core.answers.alerts.memory import Notice, digest, grade
from kubectl_gpu_top.core.answers.report.model import Item, Report

_ABOUT_USE = ("waste", "underused")
_ABOUT_PROGRESS = ("stalled", "slow")


def find(report: Report, categories: Collection[str] = ()) -> list[Notice[Item]]:
    """Returns a notice for each item of these categories, or of all if none is given."""
    traced = report.audited.traced if report.audited else []
    place_of = {id(entry.finding): places.of_finding(entry) for entry in traced}
    found = [_notice(item, place_of) for item in report.items if not categories or item.category in categories]
    return found + [Notice(identity=digest(identity)) for identity in _hidden(report)]


def _notice(item: Item, place_of: dict[int, str]) -> Notice[Item]:
    basis = item.basis
    what: str = item.category
    where = list(map(places.of_node, basis.nodes))
    if basis.incident:
        what, where = basis.incident.lead.code, [place_of[id(basis.incident.lead)]]
    elif basis.waiting:
        where = [places.BACKLOG]
    elif item.category in (*_ABOUT_PROGRESS, "underused"):
        where.append(places.WINDOW)
    return Notice(
        identity=digest(item.identity),
        title=f"{item.kind} {item.title} ({what})",
        subjects=[item],
        grades=[grade(item.severity), *notices.size_grades(item.gpus if item.category == "waste" else None)],
        places=where,
        is_urgent=item.severity == "critical",
        is_silent=item.category == "waste" and not any(row.may_be_ended for row in basis.wasted),
        hourly_cost=item.hourly_cost,
        owner=item.owner,
        command=item.commands[0] if item.commands else None,
        snoozed_until=item.snoozed_until,
    )


def _hidden(report: Report) -> Iterator[tuple[str, ...]]:
    """Yields the identities of items that may be absent only because they weren't judged, or are part of another."""
    for namespace, kind, name in report.unjudged:
        yield from ((category, namespace or "", kind, name) for category in (*_ABOUT_PROGRESS, "underused"))
    for row in report.audited.waste if report.audited else ():
        if row.reason == "unmeasured":
            kind, _, name = waste.workload_name(row).partition("/")
            yield from ((category, row.namespace, kind, name) for category in _ABOUT_USE)
    for item in report.items:
        if item.basis.incident:
            yield from ((item.category, *effect.identity) for effect in item.basis.incident.effects)
        elif item.category == "stalled":
            yield from ((category, *item.identity[1:]) for category in ("slow", *_ABOUT_USE))


def mark_items(followed: Iterable[Notice[Item]], now: datetime) -> None:
    for notice in followed:
        [item] = notice.subjects
        item.first_seen, item.cost_so_far = notice.first_seen, notice.cost_so_far
        if notice.first_seen and now - notice.first_seen >= memory.DAY:
            _, item.monthly_cost = prices.hourly_and_monthly(item.hourly_cost)
