"""The table of `history`, and what any result from Prometheus says about its window."""

import itertools
import statistics
from dataclasses import replace
from datetime import datetime, timezone

import msgspec

from kubectl_gpu_top.core.answers import mig_advice
from kubectl_gpu_top.core.history import bill, past_use, promql
from kubectl_gpu_top.core.text import some
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, showback, text
from kubectl_gpu_top.render.listing import Column

_SPARKS = 28  # A week gets four steps a day.


def columns(currency: str | None, group_by: str, any_unpriced: bool = False) -> tuple[Column, ...]:
    by_workload = group_by == "workload"
    namespace = common.NAMESPACE if by_workload else replace(common.NAMESPACE, kind="subject")
    return (
        namespace if group_by in past_use.NAMESPACED_GROUPINGS else common.group_name(group_by),
        *([Column("WORKLOAD", "workload", kind="subject", priority="always")] if by_workload else []),
        Column("PODS", "pods", priority="spare"),
        Column("USE", "sparkline", priority="useful" if by_workload else "spare"),
        common.AVG_UTIL,
        common.PEAK_UTIL,
        Column("HELD GPU-H", "gpu_hours_held", _hours, priority="always"),
        Column("MEASURED", "gpu_hours_measured", _hours),
        Column("USED", "gpu_hours_used", _hours),
        common.cost("COST", "cost", currency),
        common.cost("WASTED COST", "wasted_cost", currency),
        Column("UNPRICED", "gpu_hours_unpriced", _hours, "always" if any_unpriced else "wide"),
        replace(common.MODELS, shown="wide"),
        *([Column("NAMED BY", "workload_source", shown="wide")] if by_workload else []),
        Column("WASTED GPU-H", "gpu_hours_wasted", _hours),
    )


def _hours(value: float) -> str:
    return f"{value:,.1f}"


def sparkline(percents: list[float | None]) -> str:
    """Draws utilisation over time. Each step is the mean of its part of the window."""
    width = min(_SPARKS, len(percents))
    edges = (step * len(percents) // width for step in range(width + 1))
    parts = (
        [percent for percent in percents[start:end] if percent is not None] for start, end in itertools.pairwise(edges)
    )
    return "".join(text.spark(statistics.fmean(part) if part else None) for part in parts)


def build(
    rows: list[past_use.Row],
    total: past_use.Row,
    rest: bill.Bill,
    fits: list[mig_advice.Fit],
    group_by: str,
    currency: str | None,
    price_sources: list[str],
) -> listing.Listing:
    shown = listing.one_row_each(rows)
    for group, row in zip(shown, rows, strict=True):
        group.rows[0]["sparkline"] = sparkline(row.utilization_percent)
    extra = {"total": total, "group_by": group_by, "currency": currency, "price_sources": price_sources}
    extra |= {**msgspec.structs.asdict(rest), "mig_fits": fits}
    extra["gpu_hours_used_jointly"] = used_jointly = past_use.used_jointly(rows, total)
    empty = "No pod held a GPU in this window."
    headings = columns(currency, group_by, bool(total.gpu_hours_unpriced))
    result = listing.Listing("history", "rows", headings, shown, empty, extra)
    if rows:
        result.footer.append(_summary(total, currency))
    if used_jointly >= 0.05:
        result.footer.append(f"{_hours(used_jointly)} of the used GPU-hours are in no row: rows shared those cards.")
    result.footer += _describe_bill(rest, currency)
    if rest.cluster.gpu_hours_unpriced:
        unpriced = _hours(rest.cluster.gpu_hours_unpriced)
        result.footer.append(f"No price for {unpriced} of these GPU-hours: pass --prices FILE or --hourly-rate.")
    result.footer += showback.advice(fits, currency, "in this window")
    result.footer += _where_workloads_are_from(rows)
    if price_sources:
        result.footer.append(f"Prices: {'; '.join(price_sources)}.")
    return result


def _where_workloads_are_from(rows: list[past_use.Row]) -> list[str]:
    sources = [row.workload_source for row in rows if row.workload_source]
    guessed = sources.count("pod name")
    if not sources:
        return []
    if guessed == len(sources):
        return ["Workloads are guessed from pod names, for lack of kube-state-metrics' owner series."]
    others = f", except {guessed} guessed from pod names" if guessed else ""
    return [f"Workloads are from kube-state-metrics{others}."]


def _parts_without_rows(rest: bill.Bill) -> list[tuple[str, bill.Part]]:
    """Returns the named parts of the bill that belong to no row, if they have any hours."""
    parts = {"other pods": rest.other_pods, "unallocated": rest.unallocated, "unattributed": rest.unattributed}
    return [(name, part) for name, part in parts.items() if part.gpu_hours]


def rest_of_the_bill(rest: bill.Bill, used_jointly: float, group_by: str) -> list[listing.Group]:
    """Returns rows for the parts of the bill that no group has. They have no entries: JSON has fields for them."""
    key = "namespace" if group_by in past_use.NAMESPACED_GROUPINGS else "name"
    joint = [("used jointly", {"gpu_hours": 0.0, "cost": 0.0, "gpu_hours_used": used_jointly})]
    figures = (joint if used_jointly else []) + [
        (name, msgspec.structs.asdict(part)) for name, part in _parts_without_rows(rest)
    ]
    return [listing.Group([{key: f"<{name}>", "gpu_hours_held": row["gpu_hours"], **row}], []) for name, row in figures]


def _describe_bill(rest: bill.Bill, currency: str | None) -> list[str]:
    """Returns the sentences that account for all cards' hours and cost."""

    def amount(part: bill.Part) -> str:
        cost = "cost unknown" if part.cost is None else text.money(part.cost, currency)
        at_least = "at least " if part.gpu_hours_unpriced and part.cost is not None else ""
        return f"{_hours(part.gpu_hours)} GPU-hours, {at_least}{cost}"

    parts = [*_parts_without_rows(rest), ("all cards", rest.cluster)]
    lines = [" ".join(f"{name.capitalize()}: {amount(part)}." for name, part in parts)]
    if (used := rest.unallocated.gpu_hours_used or 0) >= 0.05:
        lines.append(f"Unallocated cards did {_hours(used)} GPU-hours of work, for no pod that the exporter names.")
    return lines


def _summary(total: past_use.Row, currency: str | None) -> str:
    parts = [f"Total: {_hours(total.gpu_hours_held)} GPU-hours held", f"{_hours(total.gpu_hours_measured)} measured"]
    if total.gpu_hours_used is not None:
        parts.append(f"{_hours(total.gpu_hours_used)} used")
    at_least = "at least " if total.gpu_hours_unpriced else ""
    if total.cost is not None:
        parts.append(f"costing {at_least}{text.money(total.cost, currency)}")
    if total.wasted_cost is not None:
        parts.append(showback.wasted_share(total.wasted_cost, currency, bool(total.gpu_hours_unpriced)))
    return ", ".join(parts) + "."


def _moment(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


def _minute(seconds: int) -> str:
    return f"{_moment(seconds):%Y-%m-%d %H:%M} UTC"


def _missing_data(past: past_use.History) -> list[str]:
    """Returns a warning for a window that starts late, and one for its gaps."""
    covered, end, lines = past.extent, past.extent.requested_end, []
    if covered.data_start > covered.requested_start:
        available, asked = (text.duration(end - start) for start in (covered.data_start, covered.requested_start))
        lines.append(
            f"the data begin at {_minute(covered.data_start)}, so this covers {available} of the {asked} asked for"
        )
    if covered.gaps:
        missing = text.duration(sum(until - since for since, until in covered.gaps))
        lines.append(
            f"{missing} of the window have no data and are not counted, first at {_minute(covered.gaps[0][0])}"
        )
    return lines


def describe(result: listing.Listing, past: past_use.History) -> None:
    """Adds to a result from Prometheus where it came from, its window, and what that window lacks."""
    grid, covered = past.grid, past.extent
    late = {node.name: covered.late_nodes[node.name] for node in past.nodes if node.name in covered.late_nodes}
    window = {
        "start": _moment(grid.start),
        "end": _moment(grid.end),
        "step_seconds": grid.step_seconds,
        "resolution_seconds": grid.slot_seconds,
        "requested_start": _moment(covered.requested_start),
        "data_start": _moment(covered.data_start),
        "gaps": [{"start": _moment(since), "end": _moment(until)} for since, until in covered.gaps],
        "late_nodes": {name: _moment(start) for name, start in late.items()},
    }
    lacking = _missing_data(past)
    result.warnings += lacking
    result.extra |= {"source": "prometheus", "prometheus": past.source, "window": window}
    result.extra["warnings"] = past.warnings + lacking
    matching = f" with {promql.matchers(past.match)}" if past.match else ""
    result.footer.append(
        f"From {past.source}{matching}: {text.duration(grid.end - grid.start)} until {_minute(grid.end)}."
    )
    if late:
        names = some([f"{name} ({_minute(start)})" for name, start in late.items()])
        result.footer.append(f"The data begin later for {names}: added then, or not scraped before.")
    if not past.holdings:
        result.footer.append("No DCGM series names a pod. dcgm-exporter does so with DCGM_EXPORTER_KUBERNETES=true.")
    if silent := [node.name for node in past.nodes if node.status != "ok"]:
        result.footer.append(f"No readings at the end from {some(silent)}: removed, or the exporter is down.")
