"""The tables of `waste`."""

from dataclasses import replace

from kubectl_gpu_top.core.answers import prices, unheld, waste
from kubectl_gpu_top.core.answers.arithmetic import sum_known
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import noun_for, plural, some
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, text
from kubectl_gpu_top.render.listing import Column

_MOST_UNHELD_NODES = 5


def columns(currency: str | None, group_by: str | None) -> tuple[Column, ...]:
    if group_by:
        return (
            common.group_name(group_by),
            Column("PODS", "pods"),
            Column("WASTED", "cards", text.number, priority="always"),
            common.cost("WASTED/MO", "monthly_cost", currency),
            common.hourly_cost(currency, label="WASTED"),
            Column("UNPRICED", "unpriced"),
            Column("UNMEASURED", "unmeasured"),
        )
    return (
        replace(common.NODE, priority="useful"),
        common.NAMESPACE,
        common.POD,
        replace(common.MODEL, priority="spare"),
        common.AVG_UTIL,
        Column("AVG MEM", "mean_memory_percent", text.percent, priority="spare"),
        common.estimated_monthly_cost(currency),
        common.REASON,
        replace(common.PEAK_UTIL, priority="useful"),
        replace(common.WINDOW, priority="spare"),
        replace(common.AGE, key="pod_age_seconds"),
        common.DEVICE,
        Column("SHARE", "card_fraction", text.number, priority="spare"),
        common.hourly_cost(currency),
        Column("AVG VIDEO", "mean_video_percent", text.percent, "wide"),
        replace(common.WORKLOAD, shown="wide"),
        common.UUID,
        Column("NOTE", "detail", kind="sentence", priority="always", none=""),
    )


def build(
    rows: list[waste.Row],
    groups: list[waste.Total] | None,
    group_by: str | None,
    currency: str | None,
    any_held: bool = True,
    unheld_rows: list[unheld.Row] | None = None,
) -> listing.Listing:
    total = waste.total("total", rows)
    unheld_sources = {source for row in unheld_rows or () for source in row.price_sources}
    sources = sorted({row.price_source for row in rows if row.price_source} | unheld_sources)
    extra: dict[str, object] = {"total": total, "currency": currency, "hours_per_month": prices.HOURS_PER_MONTH}
    extra |= {"price_sources": sources, "unheld": unheld_rows}
    if groups is None:
        key, shown = "rows", listing.one_row_each(rows, _tones)
    else:
        key, shown = "groups", listing.one_row_each(groups)
        extra |= {"rows": rows, "group_by": group_by}
    for row in (group.rows[0] for group in shown if group.rows[0].get("profile")):
        row["model"] = f"{row['model']} {row['profile']}"
    empty = "No held GPU was found idle." if any_held else "No pod was found to hold a GPU, so nothing was judged."
    result = listing.Listing("waste", key, columns(currency, group_by), shown, empty, extra)
    result.footer = _footer(rows, total, currency, sources)
    return result


def _tones(row: waste.Row) -> dict[str, listing.Tone]:
    return {"reason": "warn" if row.may_be_ended else "dim"}


def _footer(rows: list[waste.Row], total: waste.Total, currency: str | None, price_sources: list[str]) -> list[str]:
    lines = [summary(total, currency)] if total.holdings else []
    if total.unpriced:
        lines.append(f"No price for {total.unpriced} of these rows: pass --prices FILE or --hourly-rate.")
    if total.unmeasured:
        lines.append(f"{plural(total.unmeasured, 'held device')} could not be measured, and may be busy.")
    if any(row.detail == waste.ONE_READING for row in rows):
        lines.append("A single reading can't show waste. Look over a longer window.")
    if total.have_served:
        lines.append("A server that has served before may be between requests. For its load: kubectl gpu-top servers.")
    reasons = {row.reason for row in rows if row.may_be_ended}
    if "spinning" in reasons:
        lines.append("A spinning GPU waits in a stalled job. To find the cause: kubectl gpu-top jobs.")
    if reasons & {"idle", "compute-idle"}:
        lines.append("Before you end an idle pod, ask its owner, or watch for longer with --duration.")
    if price_sources:
        lines.append(f"Prices: {'; '.join(price_sources)}. A month is {prices.HOURS_PER_MONTH} hours.")
    return lines


def unread_servers(snapshot: Snapshot) -> list[str]:
    """Returns a footer about the inference servers that were asked in vain, if there are any."""
    count = sum(not scrapes.readings for scrapes in (snapshot.servers or {}).values())
    hint = f"The metrics of {plural(count, 'inference server')} were not read. For why: kubectl gpu-top servers."
    return [hint] if count else []


def summary(total: waste.Total, currency: str | None) -> str:
    """Returns the sentence that says how many cards are wasted, and at what cost."""
    cost = _cost(total.monthly_cost, currency, bool(total.unpriced))
    return f"Total: {_cards(total.cards)} held by {plural(total.pods, 'pod')} without working, at {cost}."


def unheld_lines(rows: list[unheld.Row] | None, currency: str | None) -> list[str]:
    """Returns a sentence on all that nobody holds, and a line for each of the dearest nodes."""
    if not rows:
        return []
    cost = _cost(sum_known(row.monthly_cost for row in rows), currency, any(row.unpriced_cards for row in rows))
    lines = [f"Apart from that, nobody holds {_cards(sum(row.cards for row in rows))}, at {cost}:"]
    lines += [_unheld_node(row, currency) for row in rows[:_MOST_UNHELD_NODES]]
    if rest := rows[_MOST_UNHELD_NODES:]:
        lines.append(f"  and {plural(len(rest), 'more node')}: -o json lists them all, in unheld.")
    return lines


def _unheld_node(row: unheld.Row, currency: str | None) -> str:
    models = f" ({', '.join(map(text.model, row.models))})" if row.models else ""
    clauses = [f"{_cards(row.cards)}{models}, at {_cost(row.monthly_cost, currency, bool(row.unpriced_cards))}"]
    if row.faulty_cards:
        clauses.append(f"{text.number(row.faulty_cards)} faulty")
    if row.why_closed:
        clauses.append(row.why_closed)
    if row.kept_up_by:
        clauses.append(f"only pods without a GPU keep it up: {some(row.kept_up_by)}")
    return f"  {row.node}: {'; '.join(clauses)}."


def _cards(number: float) -> str:
    return f"{text.number(number)} {noun_for(number, 'card')}"


def _cost(monthly_cost: float | None, currency: str | None, is_partial: bool) -> str:
    if monthly_cost is None:
        return "an unknown cost"
    return f"{text.money(monthly_cost, currency)} a month{' or more' if is_partial else ''}"
