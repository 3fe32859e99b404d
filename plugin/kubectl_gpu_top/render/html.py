"""`audit -o html`: one file that needs nothing else, and whose policy allows only its own style and script."""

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
from kubectl_gpu_top.render import finding_groups, formats, html_checks, html_fleet, text

_MOST_PRINTED = 10  # rows of findings in the summary; on a screen it has every critical one


@dataclass(frozen=True)
class _Bar:
    total: waste.Total
    percent: float | None  # of the longest; None where the cost is unknown


def report(cluster: Cluster, result: audit.Audit, group_by: str, currency: str | None) -> str:
    style, script = _asset("report.css"), _asset("report.js")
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
        "short": lambda name: name if len(name) <= 32 else f"{name[:8]}…{name[-22:]}",  # long names differ at the end
        "count": "{:,}".format,
        "gibibytes": lambda value: f"{value / 2**30:,.0f} GiB",
    }.items():
        environment.filters[name] = lambda value, show=show: None if value is None else show(value)
    fleet = html_fleet.build(result)
    total = waste.total("total", result.waste)
    groups = finding_groups.group(result.findings)
    serious = [each for each in groups if each.first.severity != "info"]
    criticals = sum(each.first.severity == "critical" for each in serious)
    unread = [node.name for node in result.view.nodes if node.status in ("failed", "skipped")]
    page = environment.get_template("report.html").render(
        style=markupsafe.Markup(style),
        script=markupsafe.Markup(script),
        policy=markupsafe.Markup(
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; "
            "base-uri 'none'; form-action 'none'"
        ),
        version=gpu_probe.__version__,
        plural=text.plural,
        some=text.some,
        snapshot=cluster.snapshot,
        taken_at=cluster.snapshot.taken_at.astimezone(timezone.utc),
        result=result,
        fleet=fleet,
        verdict=html_checks.verdict(cluster.snapshot, result),
        rejected=html_checks.rejected(result),
        grid=html_checks.build(result.checks),
        looks=html_checks.LOOKS,
        groups=groups,
        worst=serious[: max(criticals, _MOST_PRINTED)],
        most_printed=_MOST_PRINTED,
        place=finding_groups.place,
        unread=unread,
        doubts=list(_doubts(cluster.snapshot, result, unread)),
        severities=dict.fromkeys(reversed(findings.SEVERITIES), 0) | Counter(f.severity for f in result.findings),
        total=total,
        waste_is_known=bool(total.holdings or (fleet.measured and not total.unmeasured)),
        needs_window=any(row.detail == waste.ONE_READING for row in result.waste),
        bars=_bars(waste.grouped(cluster, result.waste, group_by)),
        group_by=group_by.removeprefix("label:"),
        window_seconds=max(
            (row.window_seconds for row in result.waste if row.window_seconds is not None), default=None
        ),
        price_sources=sorted({row.price_source for row in result.waste if row.price_source}),
        hours_per_month=prices.HOURS_PER_MONTH,
    )
    # As ASCII, the file survives whatever encoding a shell gives to redirected output.
    return page.encode("ascii", "xmlcharrefreplace").decode("ascii") + "\n"


def _doubts(snapshot: Snapshot, result: audit.Audit, unread: list[str]) -> Iterator[str]:
    in_part = [node.name for node in result.view.nodes if node.status == "partial"]
    for names, how in ((unread, "not read"), (in_part, "read only in part")):
        if names:
            yield f"{text.plural(len(names), 'node')} {how}: {text.some(names, 8)}."
    for problem in (*(gap.problem for gap in snapshot.gaps_that_matter()), *snapshot.notices):
        yield f"{problem.reason}. {problem.remedy or ''}"
    if snapshot.interrupted:
        yield "Sampling was interrupted, so the window is shorter than was asked for."
    for line in formats.node_warnings(result.view.nodes) + result.unchecked:
        yield f"Not judged: {line}."


def _bars(totals: list[waste.Total]) -> list[_Bar]:
    longest = max((each.monthly_cost or 0 for each in totals), default=0) or 1
    return [
        _Bar(
            each,
            round(100 * each.monthly_cost / longest, 1) if each.holdings and each.monthly_cost is not None else None,
        )
        for each in totals
    ]


def _as_text(value: object) -> object:
    """Every `{{ }}` passes through here before it is escaped."""
    if value is None:
        return text.UNKNOWN
    return text.inert(value) if isinstance(value, str) and not isinstance(value, markupsafe.Markup) else value


def _asset(name: str) -> str:
    return (resources.files("kubectl_gpu_top.render") / "templates" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
