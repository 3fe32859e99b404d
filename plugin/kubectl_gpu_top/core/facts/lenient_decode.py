"""Decodes an API object that strict decoding refuses. A null counts as absent; what is unreadable is left out."""

import contextlib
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

_MAX_DEPTH = 100  # managedFields, the deepest part of an object that isn't free-form, stay under 30
_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|([\[{])|([\]}])')
# Without these, it is still known who holds what.
_HARMLESS = re.compile(
    r".*(Time|Timestamp|At|restartCount)|metadata\.(labels|ownerReferences).*|status\.(nodeInfo|interfaces).*"
    r"|status\.(reason|message|\w*[cC]ontainerStatuses.*)|spec\.(hostPID|devices\.(requests|constraints).*)"
    r"|spec\.\w*[cC]ontainers\.securityContext.*"
)
# Nor do these parts of a pod say so, but without them it is not known where it may run.
OF_PLACEMENT = re.compile(
    r"spec\.(nodeSelector|affinity|tolerations|schedul|resources|topologySpread|volumes|\w*[cC]ontainers\.ports).*"
    r"|status\.(conditions|nominatedNodeName).*"
)
_OF_BACKLOG = {kind.type for kind in backlog_objects.KINDS}
_LOST = object()


def decode(document: Json, kind: type[T], loose: bool = False) -> tuple[T, Unreadable | None]:
    """With `loose`, the field's type decides whether `true` or `8` is text, whatever the quotes say."""
    lost: list[str] = []
    found = _read(document, kind, "", lost, loose)
    each: T = kind() if found is _LOST else found
    if not each.metadata.name and "" not in lost:
        lost.append("metadata.name")
    if not lost:
        return each, None
    node = each.metadata.name if isinstance(each, objects.Node) else None
    for part in ("spec", "status"):
        node = node or getattr(getattr(each, part, None), "node_name", None)
    waits = isinstance(each, objects.Pod) and not node and {"", "spec", "spec.nodeName"}.isdisjoint(lost)
    holds_nothing = (
        kind is objects.Object or kind in _OF_BACKLOG or waits or (isinstance(each, objects.Pod) and each.finished)
    )
    grave = [path for path in lost if not (isinstance(each, objects.Pod) and OF_PLACEMENT.fullmatch(path))]
    matters = not holds_nothing and not all(map(_HARMLESS.fullmatch, grave))
    names = kind.__name__, each.metadata.namespace, each.metadata.name
    return each, Unreadable(*names, node, sorted(set(lost)), matters)


def at_any_depth(read: Callable[[bytes], R], data: bytes) -> R:
    """Puts null for what is nested too deeply to decode, as a claim's opaque parameters may be."""
    try:
        return read(data)
    except RecursionError:
        return read(_shallow(data))


def _shallow(data: bytes) -> bytes:
    pieces, depth, start = [], 0, 0
    for token in _BRACKET.finditer(data):
        if token[1] and (depth := depth + 1) == _MAX_DEPTH:
            pieces.append(data[start : token.start()] + b"null")
        elif token[2] and (depth := depth - 1) == _MAX_DEPTH - 1:
            start = token.end()
    return data if depth else b"".join([*pieces, data[start:]])


def _read(raw: Json, kind: Any, path: str, lost: list[str], loose: bool) -> Any:
    with contextlib.suppress(msgspec.ValidationError):
        return _decoder(kind, loose).decode(raw)
    first = bytes(memoryview(raw)[:1])
    if first == b"n":
        return _LOST

    def part(value: Json, inner: Any, name: str | None = None) -> Any:
        return _read(value, inner, f"{path}.{name}".lstrip(".") if name else path, lost, loose)

    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    for option in typing.get_args(kind) if is_union else [kind]:
        origin, inner = typing.get_origin(option), typing.get_args(option)
        if origin is list and first == b"[":
            items = (part(each, inner[0]) for each in msgspec.json.decode(raw, type=list[msgspec.Raw]))
            return [each for each in items if each is not _LOST]
        if origin is dict and first == b"{":
            return _kept({key: part(each, inner[1]) for key, each in _members(raw).items()})
        if origin is None and issubclass(option, msgspec.Struct) and first == b"{":
            given = _members(raw)
            fields = (each for each in _fields(option) if each.encode_name in given)
            return option(**_kept({f.name: part(given[f.encode_name], f.type, f.encode_name) for f in fields}))
        if option is str and loose and first not in b'[{"':
            return bytes(raw).decode()
    lost.append(path)
    return _LOST


def _members(raw: Json) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(raw, type=dict[str, msgspec.Raw])


def _kept(values: dict[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in values.items() if each is not _LOST}


_fields = functools.cache(msgspec.structs.fields)


@functools.cache
def _decoder(kind: Any, loose: bool) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, strict=not loose)
