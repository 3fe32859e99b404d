"""Decodes an API object that strict decoding refuses. A null counts as absent; what is unreadable is left out."""

import contextlib
import dataclasses
import functools
import re
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from kubectl_gpu_top.core.facts import backlog_objects, objects
from kubectl_gpu_top.core.facts.snapshot import Unreadable

T = TypeVar("T", bound=objects.Object)
R = TypeVar("R")
Json = bytes | msgspec.Raw

_MAX_DEPTH = 100  # managedFields, the deepest part of an object that isn't free-form, stay under 30.
_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|([\[{])|([\]}])')
# Without these fields, it is still known who holds what.
_HARMLESS = re.compile(
    r".*(Time|Timestamp|At|restartCount)|metadata\.(labels|ownerReferences).*|status\.(nodeInfo|interfaces).*"
    r"|status\.(reason|message|\w*[cC]ontainerStatuses.*)|spec\.(hostPID|devices\.(requests|constraints).*)"
    r"|spec\.\w*[cC]ontainers\.(securityContext|image|command|args|env|\w+Probe).*|spec\.hostNetwork|server.*"
)
# These fields of a pod don't say what it holds either, but they do say where it may run.
PLACEMENT_FIELDS = re.compile(
    r"spec\.(nodeSelector|affinity|tolerations|schedul|resources|topologySpread|volumes|\w*[cC]ontainers\.ports).*"
    r"|status\.(conditions|nominatedNodeName).*"
)
_BACKLOG_TYPES = {kind.type for kind in backlog_objects.KINDS}
_ABSENT = object()


def decode(document: Json, kind: type[T], loose: bool = False) -> tuple[T, Unreadable | None]:
    """Returns what can be read of an API object, and a record of the fields that can't.

    With `loose`, the field's type decides whether `true` or `8` is text, whatever the quotes say.
    """
    reader = _Reader(loose)
    value, lost = reader.read(document, kind, ""), reader.lost
    api_object: T = kind() if value is _ABSENT else value
    metadata = api_object.metadata
    if not metadata.name and "" not in lost:
        lost.append("metadata.name")
    if not lost:
        return api_object, None
    node, matters = _node_name(api_object), _may_hide_a_holder(api_object, lost)
    return api_object, Unreadable(kind.__name__, metadata.namespace, metadata.name, node, sorted(set(lost)), matters)


def decode_whole(document: Json, kind: type[R]) -> R:
    """Decodes any record as loosely as `decode` can, but raises ValidationError if a field would be lost."""
    try:
        return msgspec.json.decode(document, type=kind, strict=False)
    except msgspec.ValidationError:
        reader = _Reader(loose=True)
        record: R = reader.read(document, kind, "")
        if record is _ABSENT or reader.lost:
            raise
        return record


def first_byte(document: Json) -> bytes:
    """Returns the byte that tells an object from an array or a null."""
    return bytes(memoryview(document)[:1])


def _node_name(api_object: objects.Object) -> str | None:
    """Returns the node that the object is, or is on."""
    if isinstance(api_object, objects.Node):
        return api_object.metadata.name or None
    parts = (getattr(api_object, part, None) for part in ("spec", "status"))
    return next(filter(None, (getattr(part, "node_name", None) for part in parts)), None)


def _may_hide_a_holder(api_object: objects.Object, lost: list[str]) -> bool:
    """Tells whether the lost fields may have said who holds a GPU."""
    if type(api_object) is objects.Object or type(api_object) in _BACKLOG_TYPES:
        return False
    if isinstance(api_object, objects.Pod):
        waits = not api_object.spec.node_name and {"", "spec", "spec.nodeName"}.isdisjoint(lost)
        if waits or api_object.finished:
            return False
        lost = [path for path in lost if not PLACEMENT_FIELDS.fullmatch(path)]
    return not all(map(_HARMLESS.fullmatch, lost))


def at_any_depth(read: Callable[[bytes], R], data: bytes) -> R:
    """Calls `read`. If the JSON is too deep, as a claim's parameters may be, it tries again with that cut off."""
    try:
        return read(data)
    except RecursionError:
        return read(_shallow(data))


def _shallow(data: bytes) -> bytes:
    """Puts null in place of whatever is nested too deeply."""
    pieces, depth, start = [], 0, 0
    for token in _BRACKET.finditer(data):
        if token[1] and (depth := depth + 1) == _MAX_DEPTH:
            pieces.append(data[start : token.start()] + b"null")
        elif token[2] and (depth := depth - 1) == _MAX_DEPTH - 1:
            start = token.end()
    return data if depth else b"".join([*pieces, data[start:]])


class _Reader:
    """Decodes a value at once if it can, and else part by part. It collects the paths of the parts that fail."""

    def __init__(self, loose: bool) -> None:
        self._loose = loose
        self.lost: list[str] = []

    def read(self, raw: Json, kind: Any, path: str) -> Any:
        """Returns the value, or _ABSENT for a null and for what is lost."""
        with contextlib.suppress(msgspec.ValidationError):
            return _decoder(kind, self._loose).decode(raw)
        if first_byte(raw) == b"n":
            return _ABSENT
        is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
        for alternative in typing.get_args(kind) if is_union else [kind]:
            if (value := self._in_parts(raw, alternative, path)) is not _ABSENT:
                return value
        self.lost.append(path)
        return _ABSENT

    def _in_parts(self, raw: Json, kind: Any, path: str) -> Any:
        """Returns _ABSENT if the value doesn't have the shape of this type."""
        first, container, inner = first_byte(raw), typing.get_origin(kind), typing.get_args(kind)
        if container is list and first == b"[":
            items = (self.read(item, inner[0], path) for item in msgspec.json.decode(raw, type=list[msgspec.Raw]))
            return [item for item in items if item is not _ABSENT]
        if container is dict and first == b"{":
            return _present({key: self.read(member, inner[1], path) for key, member in _members(raw).items()})
        if container is None and first == b"{" and _fields(kind):
            return self._record(_members(raw), kind, path)
        is_text = kind is str or (container is typing.Annotated and inner[0] is str)
        if is_text and self._loose and first not in b'[{"':
            return bytes(raw).decode()
        return _ABSENT

    def _record(self, members: dict[str, msgspec.Raw], kind: Any, path: str) -> Any:
        values = {
            name: self.read(members[key], field_type, f"{path}.{key}".lstrip("."))
            for name, key, field_type in _fields(kind)
            if key in members
        }
        try:
            return kind(**_present(values))
        except TypeError:  # A required field is missing.
            return _ABSENT


def _members(raw: Json) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(raw, type=dict[str, msgspec.Raw])


def _present(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not _ABSENT}


@functools.cache
def _fields(kind: Any) -> list[tuple[str, str, Any]]:
    """Returns the name, the JSON key and the type of each field of a struct or a dataclass. Other types have none."""
    if issubclass(kind, msgspec.Struct):
        return [(field.name, field.encode_name, field.type) for field in msgspec.structs.fields(kind)]
    hints = typing.get_type_hints(kind) if dataclasses.is_dataclass(kind) else {}
    return [(name, name, hint) for name, hint in hints.items()]


@functools.cache
def _decoder(kind: Any, loose: bool) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, strict=not loose)
