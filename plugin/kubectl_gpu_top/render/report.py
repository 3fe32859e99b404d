"""The rows of `report`, and the sentences that all its formats for people share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import get_args

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.report import drafts
from kubectl_gpu_top.core.answers.report.model import Category, Item, Report
from kubectl_gpu_top.core.attribution.model import Severity
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import noun_for, plural
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, text
from kubectl_gpu_top.render.listing import Column

CATEGORIES: tuple[Category, ...] = get_args(Category)
TONES: dict[Severity, listing.Tone] = {"critical": "bad", "warning": "warn", "info": "dim"}
_ADJECTIVES = {"fault": "faulty", "waste": "wasteful"}  # The other categories can follow a number as they are.


def columns(currency: str | None) -> tuple[Column, ...]:
    sign = text.currency_sign(currency)
    return (
        Column("SEVERITY", "severity", order=get_args(Severity)),
        Column("CATEGORY", "category"),
        replace(common.NAMESPACE, none=text.NONE),
        Column("KIND", "kind"),
        Column("NAME", "name", kind="subject", priority="always"),
        replace(common.NODE, none=text.NONE, priority="useful"),
        Column("OWNER", "owner", kind="name", none=text.NONE),
        replace(common.GPUS, format=text.number),
        replace(common.hourly_cost(currency), shown="always"),
        replace(common.cost(f"{sign}/MO", "monthly_cost", currency), shown="wide", none=text.NONE),
        replace(common.cost("SO FAR", "cost_so_far", currency), shown="wide"),
        Column("FIRST SEEN", "first_seen", lambda time: f"{time:%Y-%m-%dT%H:%M:%SZ}", "wide"),
        Column("SNOOZED UNTIL", "snoozed_until", shown="wide", none=text.NONE),
        Column("SUMMARY", "summary", kind="sentence", priority="always"),
        Column("COMMANDS", "commands", text.notes, "wide"),
        Column("CLUSTER", "cluster", shown="csv"),
    )


def build(report: Report, scope: str = "", top: int | None = None, cluster: str | None = None) -> listing.Listing:
    """Returns a row for each of the first `top` items, or else for all."""
    count = top or len(report.items)
    rest = [left_out(report.items[count:])] if report.items[count:] else []
    groups = listing.one_row_each(report.items[:count], lambda item: {"severity": TONES[item.severity]})
    for group in groups:
        group.rows[0]["cluster"] = cluster
    return listing.Listing(
        "report",
        "items",
        columns(report.currency),
        groups,
        verdict(report, scope),
        extra={"totals": report.totals, "unseen": report.unseen, "currency": report.currency},
        footer=[*rest, *map(not_seen, report.unseen), total(report)],
    )


def verdict(report: Report, scope: str = "") -> str:
    """Says how much needs attention, within the scope that `scope_of` has put into words."""
    if report.items:
        verb = "needs" if len(report.items) == 1 else "need"
        return f"{plural(len(report.items), 'item')} {verb} attention{scope}{breakdown(report.items)}."
    if report.unseen:
        return f"No item was found{scope}, but not everything could be seen."
    return f"Nothing needs attention{scope}."


def scope_of(snapshot: Snapshot, flags: Sequence[str]) -> str:
    """Names the cluster and the flags that narrow the report, such as ` in prod (--only waste)`."""
    narrowing = ", ".join(filter(None, [snapshot.node_scope, *flags]))
    return (f" in {snapshot.cluster}" if snapshot.cluster else "") + (f" ({narrowing})" if narrowing else "")


def breakdown(items: Sequence[Item]) -> str:
    """Counts the items, to follow their number: `, 1 critical: 1 stalled, 2 wasteful`."""
    critical = sum(item.severity == "critical" for item in items)
    return (f", {critical:,} critical" if critical else "") + f": {by_category(items)}"


def by_category(items: Sequence[Item]) -> str:
    counts = Counter(item.category for item in items)
    return ", ".join(f"{counts[name]:,} {_ADJECTIVES.get(name, name)}" for name in CATEGORIES if counts[name])


def left_out(items: Sequence[Item]) -> str:
    return f"{len(items):,} more {noun_for(len(items), 'item')}{breakdown(items)}. --top 0 shows all."


def not_seen(problem: errors.Problem) -> str:
    return f"Not seen: {problem.reason.removesuffix('.')}. {problem.remedy or ''}".rstrip()


def subject(item: Item) -> str:
    """Names what an item is about, such as `Job research/distill`."""
    return f"{item.kind} {item.namespace}/{item.name}" if item.namespace else f"{item.kind} {item.name}"


def figures(item: Item, currency: str | None) -> list[str]:
    """Returns an item's cards and its cost an hour, as far as it has them."""
    parts = [drafts.gpus(item.gpus)] if item.gpus else []
    return parts + ([f"{text.money(item.hourly_cost, currency, 2)}/h"] if item.hourly_cost else [])


def past(item: Item, currency: str | None, now: datetime) -> str:
    """Says what a state knows of an item. Of one that is new in this run, it knows nothing yet."""
    if item.first_seen is None or item.first_seen >= now:
        return ""
    age = text.duration((now - item.first_seen).total_seconds())
    parts = [f"Seen for {age}, since {item.first_seen:%Y-%m-%d %H:%M} UTC"]
    if item.cost_so_far:
        parts.append(f"at least {text.money(item.cost_so_far, currency)} so far")
    if item.monthly_cost:
        parts.append(f"{text.money(item.monthly_cost, currency)} a month")
    return "; ".join(parts) + "."


def total(report: Report) -> str:
    """Adds up the cost of all cards. The sum is that of the rounded parts, so that a reader can check it."""
    totals = report.totals
    unpriced = f"{text.number(totals.unpriced_gpus)} {noun_for(totals.unpriced_gpus, 'GPU')}"
    if not totals.total:
        return (
            f"No price is known for {unpriced}: give --hourly-rate." if totals.unpriced_gpus else "No GPU was priced."
        )
    digits = 2 if totals.total < 1000 else 0
    parts = {name: round(getattr(totals, name), digits) for name in ("working", "wasted", "unheld", "unknown")}
    terms = " + ".join(f"{text.money(cost, report.currency, digits)} {name}" for name, cost in parts.items())
    line = f"{terms} = {text.money(sum(parts.values()), report.currency, digits)}/h"
    return f"{line}, without {unpriced} of unknown price" if totals.unpriced_gpus else line
