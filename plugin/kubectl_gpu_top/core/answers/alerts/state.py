"""Reads and writes the alert state, which has a memory for each scope. A scope is one question to one receiver."""

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.alerts import memory
from kubectl_gpu_top.core.answers.alerts.memory import Digest, Memory

FORMAT = "gpu-top-alert-state"
VERSION = 2
REMEDY = "Nothing was overwritten. Name another place for the state, or delete this one to start afresh."
_READABLE_VERSIONS = ("1", str(VERSION))
# Version 1 has a level by node and by identity. A level is a grade, and a finding's goes on with its check and card.
_Version1 = dict[Digest, dict[Digest, Digest]]
_GRADE, _CHECK_AND_CARD = slice(0, 8), slice(8, 16)


class _Header(msgspec.Struct):
    format: str
    version: int


class _State(_Header):
    scopes: dict[Digest, msgspec.Raw]


def encode(scopes: dict[str, Memory]) -> bytes:
    encoded = {scope: msgspec.Raw(encode_scope(each)) for scope, each in scopes.items()}
    return msgspec.json.encode(_State(FORMAT, VERSION, encoded), order="deterministic") + b"\n"


def encode_scope(remembered: Memory) -> bytes:
    return msgspec.json.encode(remembered, order="deterministic")


def decode(data: bytes, name: str) -> dict[str, Memory]:
    """Returns each scope's memory. An empty file is an empty state, so it can be made beforehand."""
    if not data:
        return {}
    try:
        header = msgspec.json.decode(data, type=_Header)
        check_format(header.format, str(header.version), name)
        return {scope: decode_scope(each) for scope, each in msgspec.json.decode(data, type=_State).scopes.items()}
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise errors.GpuTopError(f"{name} is damaged, or is not an alert state", REMEDY) from error


def decode_scope(data: msgspec.Raw | bytes | str) -> Memory:
    """Reads a scope of either version. A ConfigMap may have both, since each run writes only its own."""
    if "records" in msgspec.json.decode(data, type=dict[str, msgspec.Raw]):
        return msgspec.json.decode(data, type=Memory)
    records = {
        identity: memory.Record(places=[node + level[_CHECK_AND_CARD]], posted=[level[_GRADE]], is_open=True)
        for node, levels in msgspec.json.decode(data, type=_Version1).items()
        for identity, level in levels.items()
    }
    return Memory(records=records)


def check_format(kind: str | None, version: str | None, name: str) -> None:
    if kind != FORMAT:
        raise errors.GpuTopError(f"{name} is not an alert state", REMEDY)
    if version not in _READABLE_VERSIONS:
        reason = f"{name} is an alert state of another version; this client reads up to version {VERSION}"
        raise errors.GpuTopError(reason, "Upgrade kubectl gpu-top, or name another place for the state.")


def abandoned(scopes: dict[str, Memory], latest: Memory) -> list[str]:
    """Lists the scopes that no run has used for long, such as those of a webhook that was replaced."""
    return [
        scope
        for scope, other in scopes.items()
        if other.taken_at and latest.taken_at and latest.taken_at - other.taken_at > memory.FORGOTTEN_AFTER
    ]


def within(remembered: Memory, limit_bytes: int) -> Memory:
    """Leaves out the records that don't fit. The worst troubles come first in a memory, and so are kept."""
    kept = msgspec.structs.replace(remembered, records={})
    size = len(encode_scope(kept))
    for identity, record in remembered.records.items():
        if (grown := size + len(msgspec.json.encode({identity: record}))) <= limit_bytes:
            kept.records[identity], size = record, grown
    return kept
