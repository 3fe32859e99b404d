"""An alert as Slack blocks or as a JSON document."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import findings, waste
from kubectl_gpu_top.core.answers.jobs import rows as judged
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.render import formats, listing, text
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
_ACTIVE = re.compile(r"@|#(?=\w)|:(?=//)|(?<=\w):(?=[^\s\d])|(?<=\w)[.。](?=[^\W\d_]{2})")
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


@dataclass
class Alert:
    kind: str
    key: str
    subjects: Sequence[Any]
    summary: str  # counts and costs: no tenant's text
    entries: Iterable[list[str]]  # the lines of each subject
    extra: dict[str, Any]


def findings_alert(found: list[findings.Finding]) -> Alert:
    counts = Counter(each.severity for each in found)
    parts = [f"{counts[severity]} {severity}" for severity in reversed(findings.SEVERITIES) if counts[severity]]
    summary = f"{text.plural(len(found), 'finding')}: {', '.join(parts)}."
    entries = (
        [
            f"{each.severity.upper()} {each.code} on {_place(each.node, each.device)}",
            each.message,
            each.evidence,
            f"What to do: {each.remedy}",
        ]
        for each in found
    )
    return Alert("audit", "findings", found, summary, entries, {})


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
        f"{_short(row.namespace)}/{_short(row.pod)}: {row.reason}, {cost}",
        f"{_short(device)} on {_place(row.node, row.device)}" + (f"; {evidence}" if evidence else ""),
    ]


def jobs_alert(jobs: list[judged.Job], currency: str | None) -> Alert:
    stalled = sum(job.verdict == "stalled" for job in jobs)
    gpus = text.plural(sum(job.gpus for job in jobs), "GPU")
    summary = (
        f"{text.plural(len(jobs), 'job')} on {gpus}: {stalled} stalled, {len(jobs) - stalled} held back by a rank."
    )
    entries = (
        [
            f"{_short(job_rows.title(job))} is {job_rows.outcome(job)}"
            + ("" if job.hourly_cost is None else f", at {text.money(job.hourly_cost, currency, 2)} an hour"),
            job.evidence,
            f"Suspect: {job_rows.suspects(job)}" if job.suspects else "",
            f"What to do: {job.remedy}",
        ]
        for job in jobs
    )
    return Alert("jobs", "jobs", jobs, summary, entries, {"currency": currency})


def _place(node: str, device: str | None) -> str:
    return _short(node) + (f", device {_short(device)}" if device else "")


def _short(name: str) -> str:
    return name if len(name) <= _NAME_CHARACTERS else name[:_NAME_CHARACTERS] + "…"


def document(alert: Alert, snapshot: Snapshot, nodes: Sequence[model.NodeStatus], unchanged: int) -> bytes:
    extra = {alert.key: alert.subjects, "summary": alert.summary, "unchanged": unchanged, **alert.extra}
    return msgspec.json.encode(
        formats.document(listing.Listing(alert.kind, alert.key, (), [], "", extra), snapshot, nodes)
    )


def slack(alert: Alert, snapshot: Snapshot, nodes: Sequence[model.NodeStatus], unchanged: int) -> bytes:
    title = f"GPU {alert.kind}" + (" (sample data)" if snapshot.sample_data else "")
    sections = _sections_that_fit(alert)
    if more := len(alert.subjects) - len(sections):
        command = shell.command("kubectl gpu-top {}", alert.kind)
        rest = f"… and {more:,} more. Run {command} to see them all."
        sections.append({"type": "section", "text": _plain(rest)})
    unread = sum(node.status != "ok" for node in nodes)
    notes = (
        SAMPLE_DATA if snapshot.sample_data else "",
        f"Context {_short(snapshot.context)}" if snapshot.context else "",
        f"Taken at {snapshot.taken_at:%Y-%m-%d %H:%M %Z}",
        f"{unread:,} of {text.plural(len(nodes), 'node')} not read in full" if unread else "",
        f"{unchanged:,} unchanged since an earlier alert, and left out" if unchanged else "",
    )
    blocks = [
        {"type": "header", "text": _plain(title)},
        {"type": "section", "text": _plain(alert.summary)},
        *sections,
        {"type": "context", "elements": [_plain(note) for note in notes if note]},
    ]
    quiet = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return msgspec.json.encode({"text": _line(f"{title}: {alert.summary}"), "blocks": blocks, **quiet})


def _sections_that_fit(alert: Alert) -> list[dict[str, Any]]:
    sections: list[dict[str, Any]] = []
    size = 0
    for lines in alert.entries:
        section = {"type": "section", "text": _plain(*lines)}
        size += len(msgspec.json.encode(section))
        if len(sections) == _MAX_ENTRIES or size > _ENTRIES_BYTES:
            break
        sections.append(section)
    return sections


def shown_in_slack(alert: Alert) -> int:
    """How many of the alert's subjects the message spells out. It only counts the rest."""
    return len(_sections_that_fit(alert))


def _plain(*lines: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": "\n".join(_line(line) for line in lines if line), "emoji": False}


def _line(line: str) -> str:
    """Inert in Slack, and short. A cut never leaves half a character or half an escape."""
    safe = _ACTIVE.sub(r"[\g<0>]", text.inert(line[: _LINE_BYTES + 1])).translate(_ESCAPES).encode(errors="replace")
    if len(safe) <= _LINE_BYTES:
        return safe.decode()
    return re.sub(r"&\w*$", "", safe[:_LINE_BYTES].decode(errors="ignore")) + "…"
