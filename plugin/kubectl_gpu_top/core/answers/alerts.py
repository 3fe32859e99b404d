"""Decides what is worth an alert, given what was reported before. The state holds only hashes, so it names nobody."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, checklist, findings, incidents, waste
from kubectl_gpu_top.core.answers.checks import holders
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.attribution import model, node_status
from kubectl_gpu_top.core.facts.snapshot import Snapshot

T = TypeVar("T")
FORMAT = "gpu-top-alert-state"
VERSION = 1
REMEDY = "Nothing was overwritten. Name another place for the state, or delete this one to start afresh."

Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]
# This holds the level at which each thing was reported, by its node and then by its identity.
Reported = dict[Digest, dict[Digest, Digest]]
# A level starts with a hash of the severity or reason. A finding's level goes on with hashes of its check and its card,
# so that a later run can tell whether it has looked for that finding.
_GRADE, _CHECK, _PLACE = slice(0, 8), slice(8, 12), slice(12, 16)


class _Header(msgspec.Struct):
    format: str
    version: int


class State(_Header):
    scopes: dict[Digest, Reported]


@dataclass(frozen=True)
class Item(Generic[T]):
    """One finding, row of waste or job, with the hashes under which the state remembers it."""

    subject: T
    node: str
    identity: str
    level: str | None  # None is neither reported nor resolved: it was not measured, or is a quiet server.


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def finding_items(result: audit.Audit, least: findings.Severity) -> list[Item[findings.Finding]]:
    """Returns an item for each finding that is severe enough. An effect is one too, and follows its cause."""
    check_names = {id(entry.finding): entry.check.name for entry in result.traced}
    quiet = {(row.node, row.device, f"{row.namespace}/{row.pod}") for row in result.waste if row.has_served}
    items = []
    for finding in incidents.in_order(findings.at_least(result.findings, least)):
        check, card = check_names[id(finding)], findings.card_name(finding.device)
        level = digest(finding.severity)[_GRADE] + _tag(check) + _tag(card)
        is_quiet = finding.code == holders.IDLE.code and (finding.node, finding.device, finding.subject) in quiet
        items.append(Item(finding, digest(finding.node), digest(*finding.identity), None if is_quiet else level))
    return items


def _tag(name: str) -> str:
    return digest(name)[:4]


def waste_items(rows: list[waste.Row]) -> list[Item[waste.Row]]:
    return [
        Item(
            row,
            digest(row.node),
            digest(row.node, row.uuid or row.device, row.namespace, row.pod, row.pod_uid),
            digest(row.reason) if row.may_be_ended else None,
        )
        for row in rows
    ]


def job_items(jobs: list[job_rows.Job]) -> list[Item[job_rows.Job]]:
    def level(job: job_rows.Job) -> str | None:
        suspects = [(suspect.node, suspect.uuid, suspect.rank) for suspect in job.suspects]
        return None if job.verdict == "unknown" else digest(job.verdict, suspects)

    return [
        Item(job, digest(job.nodes[0]), digest(job.namespace, job.kind, job.name), level(job))
        for job in jobs
        if job.verdict in ("stalled", "straggler", "unknown")
    ]


def news(items: Sequence[Item[T]], reported: Reported) -> list[T]:
    """Lists what has not been reported yet, or was reported with another severity or reason."""
    return [
        item.subject
        for item in items
        if item.level and reported.get(item.node, {}).get(item.identity, "")[_GRADE] != item.level[_GRADE]
    ]


def postponed(items: Sequence[Item[T]], subjects: Sequence[T]) -> list[Item[T]]:
    """Returns the items as if these subjects had not been measured, so that they are still news in the next run."""
    left_out = set(map(id, subjects))
    return [dataclasses.replace(item, level=None) if id(item.subject) in left_out else item for item in items]


def unsure_nodes(snapshot: Snapshot, nodes: Sequence[model.NodeStatus]) -> set[str]:
    """Returns the hashes of the nodes that were not read in full, on which nothing counts as resolved."""
    is_run_incomplete = snapshot.interrupted or snapshot.gaps_that_matter()
    damaged = {unreadable.node for unreadable in snapshot.unreadable if unreadable.matters}  # None means any node.
    return {
        digest(node.name)
        for node in nodes
        if is_run_incomplete or not node_status.is_complete(node) or damaged & {node.name, None}
    }


def not_looked_for(result: audit.Audit, reported: Reported) -> Reported:
    """Returns the entries of the state whose check could not run this time, and which are therefore not resolved."""
    kept = {}
    for name, node in result.by_node.items():
        entries = dict(reported.get(digest(name), {}))
        for traced in node.traced:
            entries.pop(digest(*traced.finding.identity), None)
        if entries:
            kept[digest(name)] = _entries_not_looked_for(node, entries)
    return kept


def _entries_not_looked_for(node: checklist.CheckedNode, entries: dict[str, str]) -> dict[str, str]:
    checks = {_tag(name): name for name in node.results}
    bare_severities = {digest(severity) for severity in findings.SEVERITIES}

    def was_looked_for(level: str) -> bool:
        if level in bare_severities:  # Such a stored entry gets its check when its finding is next seen.
            return _were_log_and_processes_read(node)
        places = node.unchecked_places(checks[level[_CHECK]]) if level[_CHECK] in checks else set()
        return places is not None and level[_PLACE] not in map(_tag, places)

    return {identity: level for identity, level in entries.items() if not was_looked_for(level)}


def _were_log_and_processes_read(node: checklist.CheckedNode) -> bool:
    if node.joined.report and node_status.kernel_log_failure(node.joined.report):
        return False
    return node.results["host-process"].checked or not node.joined.cards


def remembered(items: Sequence[Item[T]], reported: Reported, unresolved: Reported) -> Reported:
    """Returns the next state: the items, and those entries that may only be missing because nobody could look."""
    state = {node: dict(entries) for node, entries in unresolved.items() if entries}
    for item in items:
        if level := item.level or reported.get(item.node, {}).get(item.identity):
            state.setdefault(item.node, {})[item.identity] = level
    return state


def within(reported: Reported, limit_bytes: int) -> Reported:
    """Leaves out the nodes that don't fit, whose findings are then repeated."""
    kept, size = {}, 2
    for node, entries in reported.items():
        if (grown := size + len(msgspec.json.encode({node: entries}))) <= limit_bytes:
            kept[node], size = entries, grown
    return kept


def encode(scopes: dict[str, Reported]) -> bytes:
    state = State(FORMAT, VERSION, {scope: reported for scope, reported in scopes.items() if reported})
    return msgspec.json.encode(state, order="deterministic") + b"\n"


def decode(data: bytes, name: str) -> dict[str, Reported]:
    """Returns what was reported in each scope. An empty file is an empty state, so it can be made beforehand."""
    if not data:
        return {}
    try:
        header = msgspec.json.decode(data, type=_Header)
        check_format(header.format, str(header.version), name)
        return msgspec.json.decode(data, type=State).scopes
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise errors.GpuTopError(f"{name} is damaged, or is not an alert state", REMEDY) from error


def check_format(kind: str | None, version: str | None, name: str) -> None:
    if kind != FORMAT:
        raise errors.GpuTopError(f"{name} is not an alert state", REMEDY)
    if version != str(VERSION):
        reason = f"{name} is an alert state of another version; this client reads version {VERSION}"
        raise errors.GpuTopError(reason, "Upgrade kubectl gpu-top, or name another place for the state.")
