"""Splits JSON or YAML text into documents, and refuses YAML that would exhaust the memory or the stack."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import yaml

Json = bytes | msgspec.Raw

LOADER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MAX_DEPTH = 100  # managedFields, the deepest part of an object, stay under 30.
_MIXED = "JSON and YAML are mixed. Save every part with -o json, or put the parts in a folder"
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_FIRST_LINE = re.compile(rb"^[ \t]*(?!#|---|%YAML|%TAG)(\S)", re.MULTILINE)
_OPENING = re.compile(rb"""\{\s*(["'}\w]|$)|\[\s*([{\]]|$)|-(\s|$)|["']?[\w./-]+["']?[ \t]*:(\s|$)""")


class MalformedError(ValueError):
    """Is raised for text that is not valid JSON or YAML. It says why, and where if that is known."""


def _may_open_with(head: bytes) -> bool:
    """Tells whether text that starts like this can be a mapping, or a list of them."""
    first = _FIRST_LINE.search(head)
    return first is None or _OPENING.match(head, first.start(1)) is not None


def split(data: bytes) -> Iterator[Json]:
    """Yields each document as JSON. What comes from YAML has no nulls, and has text for every scalar."""
    if not _may_open_with(data):
        raise MalformedError(f"it is not JSON or YAML, and starts with {data[:24].decode(errors='replace')!r}")
    return _from_json(data) if re.match(rb'\s*(\[\s*)?(\{\s*["}]|\])', data) else _from_yaml(data)


def _from_json(data: bytes) -> Iterator[Json]:
    """Yields documents that follow each other. msgspec reads only one, but its error tells where the next begins."""
    view, start = memoryview(data), 0
    while True:
        try:
            last = msgspec.json.decode(view[start:], type=msgspec.Raw)
        except msgspec.DecodeError as error:
            end = _end_of_document(data, start, error)
            yield msgspec.json.decode(view[start:end], type=msgspec.Raw)
            start = end
        else:
            yield last
            return


def _end_of_document(data: bytes, start: int, error: msgspec.DecodeError) -> int:
    """Returns where the document ends, if the error is only that more follows. Else it raises MalformedError."""
    offset = re.search(r" \(byte (\d+)\)", str(error))
    if offset is None:
        raise MalformedError("it ends in the middle of the JSON") from error
    stop = start + int(offset[1])
    end = max(data.rfind(closer, start, stop - 1) for closer in (b"}", b"]")) + 1
    if "trailing characters" in str(error) and end > start:
        return end
    line = data.count(b"\n", 0, stop) + 1
    is_yaml = data.startswith((b"apiVersion:", b"---"), data.rfind(b"\n", 0, stop) + 1)
    raise MalformedError(f"line {line}: {_MIXED if is_yaml else str(error).replace(offset[0], '')}") from error


def most_expanded_bytes(text_bytes: int) -> int:
    """Returns how large YAML of this size may grow through its aliases."""
    return 10 * text_bytes + (1 << 20)


def yaml_events(data: bytes) -> Iterator[Any]:
    """Yields the parser's events, and refuses what would exhaust the stack or the memory if it were built."""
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
                    raise _malformed_at(event.start_mark, f"it is nested more than {_MAX_DEPTH} levels deep")
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = size - before
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in sizes:
                    raise _malformed_at(event.start_mark, f"the alias *{event.anchor} names nothing before it")
                size += sizes[event.anchor]
                if size > budget:
                    raise _malformed_at(event.start_mark, "its aliases expand to many times the file's size")
            yield event
    except yaml.YAMLError as error:  # Its own text would quote the file, which may hold secrets.
        problem = getattr(error, "problem", None) or getattr(error, "reason", "not YAML")
        is_json = re.search(rb'\n\{\s*"', data) and not re.search(rb'---\s*\{\s*"', data)
        reason = _MIXED if is_json else f"YAML is malformed: {problem}"
        raise _malformed_at(getattr(error, "problem_mark", None), reason) from error


def _malformed_at(mark: Any, reason: str) -> MalformedError:
    return MalformedError(f"line {mark.line + 1}: {reason}" if mark else reason)


@dataclass
class _OpenCollection:
    anchor: str | None
    values: list[Any]  # A mapping has its keys and its values in turn.


def _from_yaml(data: bytes) -> Iterator[Json]:
    """Builds the documents from events, which is much faster and smaller than the library's own objects."""
    stack = [_OpenCollection(None, [])]
    anchored: dict[str | None, Any] = {}
    value: Any
    for event in yaml_events(data):
        if isinstance(event, yaml.ScalarEvent):
            anchor, value = event.anchor, None if not event.style and event.value in _NULLS else event.value
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append(_OpenCollection(event.anchor, []))
            continue
        elif isinstance(event, yaml.MappingEndEvent) and len(stack) == 2:  # This ends a document's outermost mapping.
            yield from (msgspec.json.encode(_mapping(part)) for part in _split_joined_outputs(stack.pop().values))
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            collection = stack.pop()
            anchor, value = collection.anchor, _finished(collection, event, len(stack))
        elif isinstance(event, yaml.AliasEvent):
            anchor, value = None, anchored[event.anchor]
        else:
            continue
        anchored[anchor] = value
        if len(stack) > 1:
            stack[-1].values.append(value)
        elif value is not None:
            yield msgspec.json.encode(value)


def _finished(collection: _OpenCollection, end: yaml.CollectionEndEvent, depth: int) -> Any:
    """Returns the list or the mapping. An item of a document's list becomes JSON, which takes a tenth of the memory."""
    if isinstance(end, yaml.SequenceEndEvent):
        return [value for value in collection.values if value is not None]
    mapping = _mapping(collection.values)
    return msgspec.Raw(msgspec.json.encode(mapping)) if depth == 3 and collection.anchor is None else mapping


def _split_joined_outputs(values: list[Any]) -> Iterator[list[Any]]:
    """Splits outputs that were joined with `>>`, which look like one mapping whose keys start over."""
    start, keys = 0, set[str]()
    for index in range(0, len(values), 2):
        key = str(values[index])
        if index and values[index] == values[0]:
            yield values[start:index]
            start, keys = index, set()
        if key in keys:
            raise MalformedError(f"the key {key[:40]!r} is given twice. Put a line of --- between documents")
        keys.add(key)
    yield values[start:]


def _mapping(values: list[Any]) -> dict[str, Any]:
    """Returns the mapping of keys and values that come in turn, without nulls and with any `<<` merged in."""
    pairs = zip(values[::2], values[1::2], strict=True)
    mapping = {key: value for key, value in pairs if isinstance(key, str) and value is not None}
    merged = mapping.pop("<<", [])
    for source in merged if isinstance(merged, list) else [merged]:
        base = msgspec.json.decode(source) if isinstance(source, msgspec.Raw) else source
        mapping = base | mapping if isinstance(base, dict) else mapping
    return mapping
