"""Says what each command has to alert about."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kubectl_gpu_top.core.answers import audit, checklist, findings, waste
from kubectl_gpu_top.core.answers.alerts import notices, report_notices
from kubectl_gpu_top.core.answers.alerts.memory import Notice
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.report.model import Item, Report
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.render import alert_wording

T = TypeVar("T")
_GetMaker = Callable[[], notices.Maker]


@dataclass(frozen=True)
class Topic(Generic[T]):
    question: tuple[object, ...]  # The state keeps the answers to different questions apart.
    list_notices: Callable[[], list[Notice[T]]]  # It is called only if there is a webhook or a state.
    wording: alert_wording.Wording[T]
    expected: Sequence[str] = ()
    checked: Mapping[str, checklist.CheckedNode] = field(default_factory=dict)
    waits: bool = False  # With a state, what is not urgent is posted only once it has settled.


def of_audit(
    maker: _GetMaker, result: audit.Audit, least: findings.Severity, ignored: set[str], expected: Sequence[str]
) -> Topic[findings.Finding]:
    question, wording = ("audit", least, sorted(ignored)), alert_wording.Findings(None)
    return Topic(question, lambda: maker().of_findings(result, least), wording, expected, result.by_node)


def of_waste(maker: _GetMaker, rows: list[waste.Row], currency: str | None) -> Topic[waste.Row]:
    return Topic(("waste",), lambda: maker().of_waste(rows), alert_wording.Waste(currency))


def of_jobs(
    maker: _GetMaker,
    judged: list[job_rows.Judged],
    jobs: list[job_rows.Job],
    selection: Selection,
    currency: str | None,
) -> Topic[job_rows.Job]:
    question = ("jobs", [name.text for name in selection.job])
    return Topic(question, lambda: maker().of_jobs(judged, jobs), alert_wording.Jobs(currency))


def of_report(report: Report, categories: Sequence[str]) -> Topic[Item]:
    return Topic(
        ("report", categories),
        functools.cache(lambda: report_notices.find(report, categories)),
        alert_wording.Items(report.currency),
        checked=report.audited.by_node if report.audited else {},
        waits=True,
    )
