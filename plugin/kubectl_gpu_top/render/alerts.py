"""Writes an alert as Slack blocks or as a JSON document."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import findings, incidents, waste
from kubectl_gpu_top.core.answers.jobs import rows as judged
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import plural
from kubectl_gpu_top.render import finding_groups, formats, listing, text
from kubectl_gpu_top.render import jobs as job_rows
from kubectl_gpu_top.render import waste as waste_rows

SAMPLE_DATA = "Sample data: simulated GPUs, not your cluster."
# Slack takes 50 blocks, 3,000 characters in a section and 150 in a header. These leave a wide margin, and keep a
# message readable.
_MAX_ENTRIES = 20
_ENTRIES_BYTES = 9000
_LINE_BYTES = 500
_NAME_CHARACTERS = 100
# Slack's clients link whatever looks like an address, even in plain text.
_LINK_OR_MENTION = re.compile(r"@|#(?=\w)|:(?=//)|(?<=\w):(?=[^\s\d])|(?<=\w)[.。](?=[^\W\d_]{2})")
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


@dataclass
class Alert:
    """What one alert says, before it is given a format."""

    kind: str
    key: str
    subjects: Sequence[Any]
    summary: str  # It has counts and costs, and no text that a tenant chose.
    entries: Iterable[list[str]]  # Each entry is a list of lines.
    extra: dict[str, Any]
    sizes: Sequence[int] | None = None  # This counts the subjects that each entry stands for. The default is one.

    def subjects_in(self, entries: int) -> int:
        return entries if self.sizes is None else sum(self.sizes[:entries])


def findings_alert(reported: list[findings.Finding]) -> Alert:
    counts = Counter(finding.severity for finding in reported)
    parts = [f"{counts[severity]} {severity}" for severity in reversed(findings.SEVERITIES) if counts[severity]]
    summary = f"{plural(len(reported), 'finding')}: {', '.join(parts)}."
    gathered = incidents.gather(reported)
    sizes = [len(incident.members) for incident in gathered]
    return Alert("audit", "findings", reported, summary, map(_incident_lines, gathered), {}, sizes)


def _incident_lines(incident: incidents.Incident) -> list[str]:
    lead = incident.lead
    effects = [
        f"{group.first.severity} {group.first.code}: {group.message}"
        for group in finding_groups.alike(incident.effects)
    ]
    return [
        f"{incident.severity.upper()} {lead.code} on {_location(lead.node, lead.device)}",
        finding_groups.Group([lead]).with_cause,
        lead.evidence,
        f"Effects: {' | '.join(effects)}" if effects else "",
        f"What to do: {lead.remedy}",
    ]


def waste_alert(rows: list[waste.Row], currency: str | None) -> Alert:
    total = waste.total("total", rows)
    summary = waste_rows.summary(total, currency).removeprefix("Total: ")
    entries = (_waste_lines(row, currency) for row in rows)
    return Alert("waste", "rows", rows, summary, entries, {"total": total, "currency": currency})


def _waste_lines(row: waste.Row, currency: str | None) -> list[str]:
    cost = "price unknown" if row.monthly_cost is None else f"{text.money(row.monthly_cost, currency)} a month"
    evidence = row.detail
    if not evidence and row.mean_utilization_percent is not None:
        span = f"over {text.duration(row.window_seconds)}" if row.window_seconds else "in one reading"
        evidence = f"{text.percent(row.mean_utilization_percent)} utilisation {span}"
    device = " ".join(filter(None, (text.model(row.model or "GPU"), row.profile)))
    return [
        f"{_clipped(row.namespace)}/{_clipped(row.pod)}: {row.reason}, {cost}",
        f"{_clipped(device)} on {_location(row.node, row.device)}" + (f"; {evidence}" if evidence else ""),
    ]


def jobs_alert(jobs: list[judged.Job], currency: str | None) -> Alert:
    stalled = sum(job.verdict == "stalled" for job in jobs)
    gpus = plural(sum(job.gpus for job in jobs), "GPU")
    summary = f"{plural(len(jobs), 'job')} on {gpus}: {stalled} stalled, {len(jobs) - stalled} held back by a rank."
    entries = (
        [
            f"{_clipped(job_rows.title(job))} is {job_rows.outcome(job)}"
            + ("" if job.hourly_cost is None else f", at {text.money(job.hourly_cost, currency, 2)} an hour"),
            job.evidence,
            f"Suspect: {job_rows.suspects(job)}" if job.suspects else "",
            f"What to do: {job.remedy}",
        ]
        for job in jobs
    )
    return Alert("jobs", "jobs", jobs, summary, entries, {"currency": currency})


def _location(node: str, device: str | None) -> str:
    return _clipped(node) + (f", device {_clipped(device)}" if device else "")


def _clipped(name: str) -> str:
    return name if len(name) <= _NAME_CHARACTERS else name[:_NAME_CHARACTERS] + "…"


def document(alert: Alert, snapshot: Snapshot, nodes: Sequence[model.NodeStatus], unchanged: int) -> bytes:
    """Returns the alert as a JSON document. `unchanged` counts the subjects that an earlier alert reported."""
    extra = {alert.key: alert.subjects, "summary": alert.summary, "unchanged": unchanged, **alert.extra}
    result = listing.Listing(alert.kind, alert.key, (), [], "", extra)
    return msgspec.json.encode(formats.document(result, snapshot, nodes))


def slack(alert: Alert, snapshot: Snapshot, nodes: Sequence[model.NodeStatus], unchanged: int) -> bytes:
    """Returns the alert as a Slack message. `unchanged` counts the subjects that an earlier alert reported."""
    title = f"GPU {alert.kind}" + (" (sample data)" if snapshot.sample_data else "")
    sections = _sections_that_fit(alert)
    if more := len(alert.subjects) - alert.subjects_in(len(sections)):
        command = shell.command("kubectl gpu-top {}", alert.kind)
        rest = f"… and {more:,} more. Run {command} to see them all."
        sections.append({"type": "section", "text": _text_object(rest)})
    unread = sum(node.status != "ok" for node in nodes)
    notes = (
        SAMPLE_DATA if snapshot.sample_data else "",
        f"Context {_clipped(snapshot.context)}" if snapshot.context else "",
        f"Taken at {snapshot.taken_at:%Y-%m-%d %H:%M %Z}",
        f"{unread:,} of {plural(len(nodes), 'node')} not read in full" if unread else "",
        f"{unchanged:,} unchanged since an earlier alert, and left out" if unchanged else "",
    )
    blocks = [
        {"type": "header", "text": _text_object(title)},
        {"type": "section", "text": _text_object(alert.summary)},
        *sections,
        {"type": "context", "elements": [_text_object(note) for note in notes if note]},
    ]
    quiet = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return msgspec.json.encode({"text": _safe_line(f"{title}: {alert.summary}"), "blocks": blocks, **quiet})


def _sections_that_fit(alert: Alert) -> list[dict[str, Any]]:
    sections: list[dict[str, Any]] = []
    size = 0
    for lines in alert.entries:
        section = {"type": "section", "text": _text_object(*lines)}
        size += len(msgspec.json.encode(section))
        if len(sections) == _MAX_ENTRIES or size > _ENTRIES_BYTES:
            break
        sections.append(section)
    return sections


def shown_in_slack(alert: Alert) -> int:
    """Counts the subjects that the Slack message spells out. Of the rest, it gives only their number."""
    return alert.subjects_in(len(_sections_that_fit(alert)))


def _text_object(*lines: str) -> dict[str, Any]:
    """Returns the lines as a Slack text object that has no markup."""
    return {"type": "plain_text", "text": "\n".join(_safe_line(line) for line in lines if line), "emoji": False}


def _safe_line(line: str) -> str:
    """Makes a line inert in Slack, and short. A cut never leaves half a character or half an escape."""
    unlinked = _LINK_OR_MENTION.sub(r"[\g<0>]", text.inert(line[: _LINE_BYTES + 1]))
    safe = unlinked.translate(_ESCAPES).encode(errors="replace")
    if len(safe) <= _LINE_BYTES:
        return safe.decode()
    return re.sub(r"&\w*$", "", safe[:_LINE_BYTES].decode(errors="ignore")) + "…"
