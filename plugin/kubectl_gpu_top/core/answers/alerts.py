"""What is worth an alert, and what has been said before. The state holds only hashes, so it names nobody."""

import dataclasses
import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import findings, waste
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.attribution import model, node_status
from kubectl_gpu_top.core.facts.snapshot import Snapshot

T = TypeVar("T")
FORMAT = "gpu-top-alert-state"
VERSION = 1
REMEDY = "Nothing was overwritten. Name another place for the state, or delete this one to start afresh."

Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]
Reported = dict[Digest, dict[Digest, Digest]]  # by node and then by identity: the severity or reason that was reported


class State(msgspec.Struct):
    format: str
    version: int
    scopes: dict[Digest, Reported]


class _Header(msgspec.Struct):
    format: str
    version: int


@dataclass(frozen=True)
class Item(Generic[T]):
    subject: T
    node: str
    identity: str
    level: str | None  # None for what could not be measured: it is neither reported nor resolved


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def of_findings(found: list[findings.Finding], least: findings.Severity) -> list[Item[findings.Finding]]:
    return [
        Item(each, digest(each.node), digest(*each.identity), digest(each.severity))
        for each in findings.at_least(found, least)
    ]


def of_waste(rows: list[waste.Row]) -> list[Item[waste.Row]]:
    return [
        Item(
            row,
            digest(row.node),
            digest(row.node, row.uuid or row.device, row.namespace, row.pod, row.pod_uid),
            None if row.reason == "unmeasured" else digest(row.reason),
        )
        for row in rows
    ]


def of_jobs(jobs: list[job_rows.Job]) -> list[Item[job_rows.Job]]:
    return [
        Item(
            job,
            digest(job.nodes[0]),
            digest(job.namespace, job.kind, job.name),
            None if job.verdict == "unknown" else digest(job.verdict, [(s.node, s.uuid, s.rank) for s in job.suspects]),
        )
        for job in jobs
        if job.verdict in ("stalled", "straggler", "unknown")
    ]


def news(items: Sequence[Item[T]], said: Reported) -> list[T]:
    return [each.subject for each in items if each.level and said.get(each.node, {}).get(each.identity) != each.level]


def postponed(items: Sequence[Item[T]], subjects: Sequence[T]) -> list[Item[T]]:
    """The items as if these subjects had not been measured, so that they are still news in the next run."""
    left_out = set(map(id, subjects))
    return [dataclasses.replace(item, level=None) if id(item.subject) in left_out else item for item in items]


def unsure_nodes(snapshot: Snapshot, nodes: Sequence[model.NodeStatus]) -> set[str]:
    """Those on which a finding's absence doesn't show that it is resolved."""
    all_of_them = snapshot.interrupted or snapshot.gaps_that_matter()
    damaged = {each.node for each in snapshot.unreadable if each.matters}  # None: it may concern any node
    return {
        digest(node.name)
        for node in nodes
        if all_of_them or not node_status.is_complete(node) or damaged & {node.name, None}
    }


def remembered(items: Sequence[Item[T]], said: Reported, unsure: Collection[str]) -> Reported:
    """What has been said once `news` is delivered, less what is resolved."""
    result = {node: dict(entries) for node, entries in said.items() if node in unsure}
    for each in items:
        if level := each.level or said.get(each.node, {}).get(each.identity):
            result.setdefault(each.node, {})[each.identity] = level
    return result


def within(said: Reported, limit_bytes: int) -> Reported:
    """Leaves out the nodes that don't fit, whose findings are then repeated."""
    kept, size = {}, 2
    for node, entries in said.items():
        if (grown := size + len(msgspec.json.encode({node: entries}))) <= limit_bytes:
            kept[node], size = entries, grown
    return kept


def encode(scopes: dict[str, Reported]) -> bytes:
    state = State(FORMAT, VERSION, {scope: said for scope, said in scopes.items() if said})
    return msgspec.json.encode(state, order="deterministic") + b"\n"


def decode(data: bytes, name: str) -> dict[str, Reported]:
    """By scope. An empty file is an empty state, so that one can be created beforehand."""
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
