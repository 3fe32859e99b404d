"""Writes `audit -o html`."""

from collections import Counter
from collections.abc import Iterator

from kubectl_gpu_top.core.answers import audit, findings, prices, waste
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import plural, some
from kubectl_gpu_top.render import finding_groups, formats, html_checks, html_fleet, html_page

_MOST_PRINTED = 10  # A printed summary has this many rows of findings. A screen shows every critical one.


def report(
    cluster: Cluster, result: audit.Audit, group_by: str, currency: str | None, *, is_acceptance_test: bool = False
) -> str:
    """Returns the page. Only the report of an acceptance test says "Accept" or "Reject"."""
    snapshot, fleet = cluster.snapshot, html_fleet.build(result)
    unread = [node.name for node in result.view.nodes if node.status in ("failed", "skipped")]
    return html_page.render(
        "audit.html",
        snapshot,
        currency,
        result=result,
        fleet=fleet,
        verdict=html_checks.verdict(snapshot, result),
        is_acceptance_test=is_acceptance_test,
        rejected=html_checks.rejected(result),
        grid=html_checks.build(result.checks),
        looks=html_checks.LOOKS,
        unread=unread,
        caveats=list(_caveats(snapshot, result, unread)),
        **_finding_variables(result.findings),
        **_waste_variables(cluster, result.waste, group_by, fleet),
    )


def _finding_variables(reported: list[findings.Finding]) -> dict[str, object]:
    """Returns what the templates need for the findings."""
    groups = finding_groups.group(reported)
    serious = [group for group in groups if group.severity != "info"]
    criticals = sum(group.severity == "critical" for group in serious)
    counts = Counter(finding.severity for finding in reported)
    return {
        "groups": groups,
        "location": finding_groups.location,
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
        "waste_groups": waste.grouped(cluster, rows, group_by),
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
        yield html_page.sentences(problem)
    if snapshot.interrupted:
        yield "Sampling was interrupted, so the window is shorter than was asked for."
    for line in formats.node_warnings(result.view.nodes) + result.unchecked:
        yield f"Not judged: {line}."
