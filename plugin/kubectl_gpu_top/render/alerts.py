"""Writes an alert as Slack blocks or as a JSON document."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers.alerts.memory import Notice, Record
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import plural
from kubectl_gpu_top.render import formats, listing, text
from kubectl_gpu_top.render.alert_wording import Wording, clipped

T = TypeVar("T")
SAMPLE_DATA = "Sample data: simulated GPUs, not your cluster."
# Slack takes 50 blocks, 3,000 characters in a section and 150 in a header. These leave a wide margin, and keep a
# message readable.
_MAX_ENTRIES = 20
_ENTRIES_BYTES = 9000
_LINE_BYTES = 500
_SECTION_BYTES = 2900
_MAX_RESOLVED = 20
_RESOLVED_IN_A_SECTION = 5
# Slack's clients link whatever looks like an address, even in plain text.
_LINK_OR_MENTION = re.compile(r"@|#(?=\w)|:(?=//)|(?<=\w):(?=[^\s\d])|(?<=\w)[.。](?=[^\W\d_]{2})")
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


@dataclass
class Alert(Generic[T]):
    """What one alert says, before it is given a format."""

    wording: Wording[T]
    entries: list[list[Notice[T]]]  # An entry has several notices where one is the cause of the others.
    resolved: dict[str, Record]
    unchanged: int  # This counts the subjects that an earlier alert reported.

    @property
    def subjects(self) -> list[T]:
        return [subject for entry in self.entries for subject in _subjects(entry)]

    @property
    def summary(self) -> str:
        """Has counts and costs, and no text that a tenant chose."""
        news = self.wording.summary(self.subjects) if self.entries else ""
        return f"{news} {len(self.resolved):,} resolved.".lstrip() if self.resolved else news


def _subjects(entry: list[Notice[T]]) -> list[T]:
    return [subject for notice in entry for subject in notice.subjects]


def document(alert: Alert[T], snapshot: Snapshot, nodes: Sequence[model.NodeStatus]) -> bytes:
    """Returns the alert as a JSON document, which has the command's own rows beside the entries."""
    wording, subjects = alert.wording, alert.wording.in_order(alert.subjects)
    position = {id(subject): index for index, subject in enumerate(subjects)}
    entries = [
        {
            **_fields(entry[0]),
            "hourly_cost": entry[0].hourly_cost,
            "command": entry[0].command,
            "indexes": [position[id(subject)] for subject in _subjects(entry)],
        }
        for entry in alert.entries
    ]
    extra = {
        wording.key: subjects,
        "entries": entries,
        "resolved": [{**_fields(record), "last_seen": record.last_seen} for record in alert.resolved.values()],
        "summary": alert.summary,
        "unchanged": alert.unchanged,
        **wording.extra(subjects),
    }
    result = listing.Listing(wording.kind, wording.key, (), [], "", extra)
    return msgspec.json.encode(formats.document(result, snapshot, nodes))


def _fields(trouble: Notice[T] | Record) -> dict[str, Any]:
    return {
        "title": trouble.title,
        "owner": trouble.owner,
        "first_seen": trouble.first_seen,
        "cost_so_far": trouble.cost_so_far or None,
    }


def slack(alert: Alert[T], snapshot: Snapshot, nodes: Sequence[model.NodeStatus]) -> bytes:
    title = f"GPU {alert.wording.kind}" + (" (sample data)" if snapshot.sample_data else "")
    where = f" on {clipped(snapshot.cluster)}" if snapshot.cluster else ""
    shown, resolved = shown_in_slack(alert, snapshot.taken_at)
    sections = [_entry_section(alert, entry, snapshot.taken_at) for entry in shown]
    if more := len(alert.entries) - len(shown):
        command = shell.command("kubectl gpu-top {}", alert.wording.kind)
        sections.append(_section(f"… and {more:,} more. Run {command} to see them all."))
    unread = sum(node.status != "ok" for node in nodes)
    notes = (
        SAMPLE_DATA if snapshot.sample_data else "",
        f"Cluster {clipped(snapshot.cluster)}" if snapshot.cluster else "",
        f"Taken at {_time(snapshot.taken_at)}",
        f"{unread:,} of {plural(len(nodes), 'node')} not read in full" if unread else "",
        f"{alert.unchanged:,} unchanged since an earlier alert, and left out" if alert.unchanged else "",
    )
    blocks = [
        {"type": "header", "text": _text_object(title)},
        _section(alert.summary),
        *sections,
        *_resolved_sections(alert, resolved),
        {"type": "context", "elements": [_text_object(note) for note in notes if note]},
    ]
    quiet = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return msgspec.json.encode({"text": _safe_line(f"{title}{where}: {alert.summary}"), "blocks": blocks, **quiet})


def shown_in_slack(alert: Alert[T], now: datetime) -> tuple[list[list[Notice[T]]], list[str]]:
    """Returns the entries that the Slack message spells out, and the identities of the resolved ones."""
    shown, size = [], 0
    for entry in alert.entries[:_MAX_ENTRIES]:
        size += len(msgspec.json.encode(_entry_section(alert, entry, now)))
        if size > _ENTRIES_BYTES:
            break
        shown.append(entry)
    return shown, list(alert.resolved)[:_MAX_RESOLVED]


def _entry_section(alert: Alert[T], entry: list[Notice[T]], now: datetime) -> dict[str, Any]:
    lead = entry[0]
    lines = alert.wording.lines(lead.title, _subjects(entry))
    return _section(*lines, _history(lead, alert.wording.currency, now), _first_command(lead))


def _first_command(notice: Notice[T]) -> str:
    """Returns the line with the command. It is empty if it is too long, since a cut command is unfit to paste."""
    line = f"Run: {notice.command}"
    return line if notice.command and len(line.encode()) <= _LINE_BYTES else ""


def _history(trouble: Notice[T] | Record, currency: str | None, now: datetime | None) -> str:
    """Says whose it is, since when it is there unless that is now, and what it has cost."""
    first_seen, cost = trouble.first_seen, round(trouble.cost_so_far or 0, 2)
    parts = (
        f"Owner: {clipped(trouble.owner)}." if trouble.owner else "",
        f"First seen {_time(first_seen)}." if first_seen and first_seen != now else "",
        f"It has cost at least {text.money(cost, currency, 2)}." if cost else "",
    )
    return " ".join(filter(None, parts))


def _resolved_sections(alert: Alert[T], identities: list[str]) -> Iterator[dict[str, Any]]:
    records = (alert.resolved[identity] for identity in identities)
    lines = [f"Resolved: {each.title}. {_history(each, alert.wording.currency, None)}".rstrip() for each in records]
    if more := len(alert.resolved) - len(identities):
        lines.append(f"… and {more:,} more resolved, which the next run names.")
    for start in range(0, len(lines), _RESOLVED_IN_A_SECTION):
        yield _section(*lines[start : start + _RESOLVED_IN_A_SECTION])


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M %Z}"


def _section(*lines: str) -> dict[str, Any]:
    """Returns a section that is short enough for Slack. Its first line and its last two matter most."""
    safe = _text_object(*lines)
    if len(safe["text"].encode()) > _SECTION_BYTES:
        return _section(*lines[:-3], *lines[-2:])
    return {"type": "section", "text": safe}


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
