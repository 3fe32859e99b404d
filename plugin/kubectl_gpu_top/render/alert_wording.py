"""Puts each command's rows into the words of an alert."""

import abc
from collections import Counter
from typing import Any, Generic, TypeVar

from kubectl_gpu_top.core.answers import findings, incidents, waste
from kubectl_gpu_top.core.answers.jobs import rows as judged
from kubectl_gpu_top.core.answers.report.model import Item
from kubectl_gpu_top.core.text import plural, some
from kubectl_gpu_top.render import finding_groups, report, text
from kubectl_gpu_top.render import jobs as job_rows
from kubectl_gpu_top.render import waste as waste_rows

T = TypeVar("T")
_NAME_CHARACTERS = 100


class Wording(abc.ABC, Generic[T]):
    kind: str
    key: str  # This names the rows in the JSON document.

    def __init__(self, currency: str | None) -> None:
        self.currency = currency

    @abc.abstractmethod
    def summary(self, subjects: list[T]) -> str:
        """Sums up all that is new, without any text that a tenant chose."""

    @abc.abstractmethod
    def lines(self, title: str, subjects: list[T]) -> list[str]:
        """Returns the lines of one entry."""

    def in_order(self, subjects: list[T]) -> list[T]:
        """Sorts the rows as the command's own JSON has them."""
        return subjects

    def extra(self, subjects: list[T]) -> dict[str, Any]:
        """Returns the further fields of the JSON document."""
        return {"currency": self.currency}


class Findings(Wording[findings.Finding]):
    kind, key = "audit", "findings"

    def summary(self, subjects: list[findings.Finding]) -> str:
        counts = Counter(finding.severity for finding in subjects)
        parts = [f"{counts[severity]} {severity}" for severity in reversed(findings.SEVERITIES) if counts[severity]]
        return f"{plural(len(subjects), 'finding')}: {', '.join(parts)}."

    def lines(self, title: str, subjects: list[findings.Finding]) -> list[str]:
        lead, *others = subjects
        alike = [finding for finding in others if (finding.code, finding.caused_by) == (lead.code, lead.caused_by)]
        effects = [
            f"{group.first.severity} {group.first.code}: {group.message}"
            for group in finding_groups.alike([finding for finding in others if finding.incident])
        ]
        more = f", and {plural(len(alike), 'more device')}" if alike and not lead.incident else ""
        return [
            f"{incidents.Incident(lead, others).severity.upper()} {title}",
            finding_groups.Group([lead]).with_cause + more,
            lead.evidence,
            f"Effects: {' | '.join(effects)}" if effects else "",
            f"What to do: {lead.remedy}",
        ]

    def extra(self, subjects: list[findings.Finding]) -> dict[str, Any]:
        return {}


class Waste(Wording[waste.Row]):
    kind, key = "waste", "rows"

    def summary(self, subjects: list[waste.Row]) -> str:
        return waste_rows.summary(waste.total("total", subjects), self.currency).removeprefix("Total: ")

    def lines(self, title: str, subjects: list[waste.Row]) -> list[str]:
        row, total = subjects[0], waste.total(title, subjects)
        cost = "price unknown"
        if total.monthly_cost is not None:
            cost = f"{'at least ' if total.unpriced else ''}{text.money(total.monthly_cost, self.currency)} a month"
        evidence = row.detail
        if not evidence and row.mean_utilization_percent is not None:
            span = f"over {text.duration(row.window_seconds)}" if row.window_seconds else "in one reading"
            evidence = f"{text.percent(row.mean_utilization_percent)} utilisation {span}"
        device = " ".join(filter(None, (text.model(row.model or "GPU"), row.profile)))
        where = some(["/".join(map(clipped, filter(None, (each.node, each.device)))) for each in subjects])
        return [
            f"{clipped(title)}: {', '.join(dict.fromkeys(each.reason for each in subjects))}, {cost}",
            f"{clipped(device)} on {where}" + (f"; {evidence}" if evidence else ""),
        ]

    def in_order(self, subjects: list[waste.Row]) -> list[waste.Row]:
        return waste.dearest_first(subjects)

    def extra(self, subjects: list[waste.Row]) -> dict[str, Any]:
        return {"total": waste.total("total", subjects), "currency": self.currency}


class Jobs(Wording[judged.Job]):
    kind, key = "jobs", "jobs"

    def summary(self, subjects: list[judged.Job]) -> str:
        stalled, gpus = sum(job.verdict == "stalled" for job in subjects), sum(job.gpus for job in subjects)
        verdicts = f"{stalled} stalled, {len(subjects) - stalled} held back by a rank"
        return f"{plural(len(subjects), 'job')} on {plural(gpus, 'GPU')}: {verdicts}."

    def lines(self, title: str, subjects: list[judged.Job]) -> list[str]:
        [job] = subjects
        return [
            f"{clipped(title)} is {job_rows.outcome(job)}{_at_cost(job.hourly_cost, self.currency)}",
            job.evidence,
            f"Suspect: {job_rows.suspects(job)}" if job.suspects else "",
            f"What to do: {job.remedy}",
        ]


class Items(Wording[Item]):
    kind, key = "report", "items"

    def summary(self, subjects: list[Item]) -> str:
        cost = _at_cost(sum(item.hourly_cost or 0 for item in subjects), self.currency)
        return f"{plural(len(subjects), 'item')} ({report.by_category(subjects)}){cost}."

    def lines(self, title: str, subjects: list[Item]) -> list[str]:
        [item] = subjects
        return [f"{item.severity.upper()} {clipped(title)}{_at_cost(item.hourly_cost, self.currency)}", item.summary]


def _at_cost(hourly_cost: float | None, currency: str | None) -> str:
    return f", at {text.money(hourly_cost, currency, 2)} an hour" if hourly_cost else ""


def clipped(name: str) -> str:
    return name if len(name) <= _NAME_CHARACTERS else name[:_NAME_CHARACTERS] + "…"
