"""Writes `audit -o html`: one file that needs nothing else, and whose policy allows only its own style and script."""

import base64
import functools
import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timezone
from importlib import resources

import jinja2
import markupsafe

import gpu_probe
from kubectl_gpu_top.core.answers import audit, findings, prices, waste
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import noun_for, plural, some
from kubectl_gpu_top.render import finding_groups, formats, html_checks, html_fleet, text

_MOST_PRINTED = 10  # A printed summary has this many rows of findings. A screen shows every critical one.


@dataclass(frozen=True)
class _Bar:
    total: waste.Total
    percent: float | None  # This is its length beside the longest bar, or None where the cost is unknown.


def _environment(currency: str | None) -> jinja2.Environment:
    """Returns the templates with their filters. Each filter passes None on, so that it is printed as unknown."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name, show in {
        "money": functools.partial(text.money, currency=currency),
        "percent": text.percent,
        "number": text.number,
        "duration": text.duration,
        "model": text.model,
        "short": lambda name: name if len(name) <= 32 else f"{name[:8]}…{name[-22:]}",  # Long names differ at the end.
        "count": "{:,}".format,
        "gibibytes": lambda value: f"{value / 2**30:,.0f} GiB",
    }.items():
        environment.filters[name] = lambda value, show=show: None if value is None else show(value)
    environment.globals.update(noun_for=noun_for, plural=plural, some=some, location=finding_groups.location)
    return environment


def report(
    cluster: Cluster, result: audit.Audit, group_by: str, currency: str | None, *, is_acceptance_test: bool = False
) -> str:
    """Returns the page. Only the report of an acceptance test says "Accept" or "Reject"."""
    snapshot, fleet = cluster.snapshot, html_fleet.build(result)
    unread = [node.name for node in result.view.nodes if node.status in ("failed", "skipped")]
    template = _environment(currency).get_template("report.html")
    page = template.render(
        version=gpu_probe.__version__,
        snapshot=snapshot,
        taken_at=snapshot.taken_at.astimezone(timezone.utc),
        result=result,
        fleet=fleet,
        verdict=html_checks.verdict(snapshot, result),
        is_acceptance_test=is_acceptance_test,
        rejected=html_checks.rejected(result),
        grid=html_checks.build(result.checks),
        looks=html_checks.LOOKS,
        unread=unread,
        caveats=list(_caveats(snapshot, result, unread)),
        **_asset_variables(),
        **_finding_variables(result.findings),
        **_waste_variables(cluster, result.waste, group_by, fleet),
    )
    # As ASCII, the file survives whatever encoding a shell gives to redirected output.
    return page.encode("ascii", "xmlcharrefreplace").decode("ascii") + "\n"


def _asset_variables() -> dict[str, markupsafe.Markup]:
    """Returns the page's style and script, and the content security policy that allows just those."""
    style, script = _asset("report.css"), _asset("report.js")
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    return {"style": markupsafe.Markup(style), "script": markupsafe.Markup(script), "policy": markupsafe.Markup(policy)}


def _finding_variables(reported: list[findings.Finding]) -> dict[str, object]:
    """Returns what the templates need for the findings."""
    groups = finding_groups.group(reported)
    serious = [group for group in groups if group.severity != "info"]
    criticals = sum(group.severity == "critical" for group in serious)
    counts = Counter(finding.severity for finding in reported)
    return {
        "groups": groups,
        "worst": serious[: max(criticals, _MOST_PRINTED)],
        "most_printed": _MOST_PRINTED,
        "severities": {severity: counts[severity] for severity in reversed(findings.SEVERITIES)},
    }


def _waste_variables(
    cluster: Cluster, rows: list[waste.Row], group_by: str, fleet: html_fleet.Fleet
) -> dict[str, object]:
    """Returns what the templates need for the waste."""
    total = waste.total("total", rows)
    return {
        "total": total,
        "waste_is_known": bool(total.holdings or (fleet.measured and not total.unmeasured)),
        "needs_window": any(row.detail == waste.ONE_READING for row in rows),
        "bars": _bars(waste.grouped(cluster, rows, group_by)),
        "group_by": group_by.removeprefix("label:"),
        "window_seconds": max((row.window_seconds for row in rows if row.window_seconds is not None), default=None),
        "price_sources": sorted({row.price_source for row in rows if row.price_source}),
        "hours_per_month": prices.HOURS_PER_MONTH,
    }


def _caveats(snapshot: Snapshot, result: audit.Audit, unread: list[str]) -> Iterator[str]:
    """Yields a sentence for each thing that could not be read or judged."""
    in_part = [node.name for node in result.view.nodes if node.status == "partial"]
    for names, how in ((unread, "not read"), (in_part, "read only in part")):
        if names:
            yield f"{plural(len(names), 'node')} {how}: {some(names, 8)}."
    for problem in (*(gap.problem for gap in snapshot.gaps_that_matter()), *snapshot.notices):
        yield f"{problem.reason}. {problem.remedy or ''}"
    if snapshot.interrupted:
        yield "Sampling was interrupted, so the window is shorter than was asked for."
    for line in formats.node_warnings(result.view.nodes) + result.unchecked:
        yield f"Not judged: {line}."


def _bars(totals: list[waste.Total]) -> list[_Bar]:
    """Returns a bar for each group's wasted cost."""
    longest = max((total.monthly_cost or 0 for total in totals), default=0) or 1
    bars = []
    for total in totals:
        cost = total.monthly_cost if total.holdings else None
        bars.append(_Bar(total, None if cost is None else round(100 * cost / longest, 1)))
    return bars


def _as_text(value: object) -> object:
    """Prints None as unknown and makes text inert. Every `{{ }}` passes through here before it is escaped."""
    if value is None:
        return text.UNKNOWN
    return text.inert(value) if isinstance(value, str) and not isinstance(value, markupsafe.Markup) else value


def _asset(name: str) -> str:
    return (resources.files("kubectl_gpu_top.render") / "templates" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
