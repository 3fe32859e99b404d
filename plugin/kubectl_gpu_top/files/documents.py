"""Splits JSON or YAML text into documents, and decodes them as leniently as people and their tools write them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
import yaml

T = TypeVar("T")
Json = bytes | msgspec.Raw

LOADER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MAX_DEPTH = 100  # managedFields, the deepest part of an object, stay under 30
_MIXED = "JSON and YAML are mixed. Save every part with -o json, or put the parts in a folder"
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_FIRST_LINE = re.compile(rb"^[ \t]*(?!#|---|%YAML|%TAG)(\S)", re.MULTILINE)
_OPENING = re.compile(rb"""\{\s*(["'}\w]|$)|\[\s*([{\]]|$)|-(\s|$)|["']?[\w./-]+["']?[ \t]*:(\s|$)""")


class MalformedError(ValueError):
    """The text says why, and where if that is known."""


def _may_open_with(head: bytes) -> bool:
    """Whether text that starts like this can be a mapping, or a list of them."""
    first = _FIRST_LINE.search(head)
    return first is None or _OPENING.match(head, first.start(1)) is not None


def split(data: bytes) -> Iterator[Json]:
    """Each document as JSON. What comes from YAML has no nulls, and text for every scalar."""
    if not _may_open_with(data):
        raise MalformedError(f"it is not JSON or YAML, and starts with {data[:24].decode(errors='replace')!r}")
    return _from_json(data) if re.match(rb'\s*(\[\s*)?(\{\s*["}]|\])', data) else _from_yaml(data)


def opener(document: Json) -> bytes:
    """The first byte, which tells an object from an array or a null."""
    return bytes(memoryview(document)[:1])


def decode(document: Json, kind: type[T]) -> T:
    """A null counts as absent. The field's type decides whether `true` or `8` is text, whatever the quotes say."""
    try:
        return msgspec.json.decode(document, type=kind, strict=False)
    except msgspec.ValidationError:
        loose = msgspec.json.encode(_loosened(msgspec.json.decode(document)))
        return msgspec.json.decode(loose, type=kind, strict=False)


def _loosened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _loosened(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_loosened(each) for each in value if each is not None]
    return value if isinstance(value, str) else str(value).lower()


def _from_json(data: bytes) -> Iterator[Json]:
    view, start = memoryview(data), 0
    while True:
        try:
            last = msgspec.json.decode(view[start:], type=msgspec.Raw)
        except msgspec.DecodeError as error:
            found = re.search(r" \(byte (\d+)\)", str(error))
            if found is None:
                raise MalformedError("it ends in the middle of the JSON") from error
            stop = start + int(found[1])
            end = max(data.rfind(closer, start, stop - 1) for closer in (b"}", b"]")) + 1
            if "trailing characters" not in str(error) or end <= start:
                line = data.count(b"\n", 0, stop) + 1
                is_yaml = data.startswith((b"apiVersion:", b"---"), data.rfind(b"\n", 0, stop) + 1)
                raise MalformedError(
                    f"line {line}: {_MIXED if is_yaml else str(error).replace(found[0], '')}"
                ) from error
            yield msgspec.json.decode(view[start:end], type=msgspec.Raw)
            start = end
        else:
            yield last
            return


def most_expanded_bytes(text_bytes: int) -> int:
    """How large YAML may grow through its aliases."""
    return 10 * text_bytes + (1 << 20)


def yaml_events(data: bytes) -> Iterator[Any]:
    """Refuses what would exhaust the stack or the memory of whoever builds the values."""
    size, budget = 0, most_expanded_bytes(len(data))
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    try:
        for event in yaml.parse(data, LOADER):
            if isinstance(event, yaml.ScalarEvent):
                sizes[event.anchor] = len(event.value) + 1
                size += sizes[event.anchor]
            elif isinstance(event, yaml.CollectionStartEvent):
                sizes.pop(event.anchor, None)
                opened.append((event.anchor, size))
                size += 1
                if len(opened) > _MAX_DEPTH:
                    raise _at(event.start_mark, f"it is nested more than {_MAX_DEPTH} levels deep")
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = size - before
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in sizes:
                    raise _at(event.start_mark, f"the alias *{event.anchor} names nothing before it")
                size += sizes[event.anchor]
                if size > budget:
                    raise _at(event.start_mark, "its aliases expand to many times the file's size")
            yield event
    except yaml.YAMLError as error:  # its own text would quote the file, which may hold secrets
        problem = getattr(error, "problem", None) or getattr(error, "reason", "not YAML")
        is_json = re.search(rb'\n\{\s*"', data) and not re.search(rb'---\s*\{\s*"', data)
        reason = _MIXED if is_json else f"YAML is malformed: {problem}"
        raise _at(getattr(error, "problem_mark", None), reason) from error


def _at(mark: Any, reason: str) -> MalformedError:
    return MalformedError(f"line {mark.line + 1}: {reason}" if mark else reason)


@dataclass
class _Open:
    anchor: str | None
    values: list[Any]  # of a mapping, keys and values in turn


def _from_yaml(data: bytes) -> Iterator[Json]:
    stack = [_Open(None, [])]
    anchored: dict[str | None, Any] = {}
    value: Any
    for event in yaml_events(data):
        if isinstance(event, yaml.ScalarEvent):
            anchor, value = event.anchor, None if not event.style and event.value in _NULLS else event.value
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Open(event.anchor, []))
            continue
        elif isinstance(event, yaml.SequenceEndEvent):
            anchor, value = stack[-1].anchor, [each for each in stack.pop().values if each is not None]
        elif isinstance(event, yaml.MappingEndEvent) and len(stack) == 2:
            yield from (msgspec.json.encode(_mapping(part)) for part in _appended(stack.pop().values))
            continue
        elif isinstance(event, yaml.MappingEndEvent):
            anchor, value = stack[-1].anchor, _mapping(stack.pop().values)
            if len(stack) == 3 and anchor is None:  # an item of a list: as JSON it takes a tenth of the memory
                value = msgspec.Raw(msgspec.json.encode(value))
        elif isinstance(event, yaml.AliasEvent):
            anchor, value = None, anchored[event.anchor]
        else:
            continue
        anchored[anchor] = value
        if len(stack) > 1:
            stack[-1].values.append(value)
        elif value is not None:
            yield msgspec.json.encode(value)


def _appended(values: list[Any]) -> Iterator[list[Any]]:
    """Outputs that were joined with `>>` look like one mapping whose keys start over."""
    start, keys = 0, set[str]()
    for place in range(0, len(values), 2):
        key = str(values[place])
        if place and values[place] == values[0]:
            yield values[start:place]
            start, keys = place, set()
        if key in keys:
            raise MalformedError(f"the key {key[:40]!r} is given twice. Put a line of --- between documents")
        keys.add(key)
    yield values[start:]


def _mapping(values: list[Any]) -> dict[str, Any]:
    pairs = zip(values[::2], values[1::2], strict=True)
    found = {key: value for key, value in pairs if isinstance(key, str) and value is not None}
    merged = found.pop("<<", [])
    for each in merged if isinstance(merged, list) else [merged]:
        base = msgspec.json.decode(each) if isinstance(each, msgspec.Raw) else each
        found = base | found if isinstance(base, dict) else found
    return found
