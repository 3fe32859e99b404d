"""Reads kubectl's dialect of JSONPath. Each step of a path is rewritten for RFC 9535, which a library evaluates."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import jsonpath

QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_KEY = r"""(?:\\.|[^\s.,\[\]{}()$@=!<>&|*'"\\])+"""
_FILTER = rf"\?\((?:{QUOTED}|[^\"'])*?\)"
_STEP = re.compile(
    rf"(?P<deep>\.\.)?(?:(?(deep)|\.)(?P<key>\*|{_KEY})|\.?\[(?P<inside>{_FILTER}|(?:{QUOTED}|[^\]\"'])*)\])"
)
_STANDARD = jsonpath.JSONPathEnvironment(strict=True)


class _Step:
    """One key, index, slice or filter of a path."""

    def __init__(self, selector: str, deep: bool, key: str | None = None) -> None:
        self.key = None if deep else key
        self.offered: dict[str, None] = {}  # This gathers the keys of the objects that were looked in.
        try:
            self._query = _STANDARD.compile(f"$[*]{'..' * deep}[{selector}]")
        except (jsonpath.JSONPathError, OverflowError) as error:
            raise ValueError('its [...] is not an index, a slice, * or a filter like [?(@.state=="free")]') from error

    def find(self, values: list[Any]) -> list[Any]:
        for value in values:
            if self.key and isinstance(value, dict):
                self.offered.update(dict.fromkeys(value))
        return self._query.findall(values)


class Path:
    """A parsed path, such as `.gpus[*].node`."""

    def __init__(self, text: str) -> None:
        """Parses the path, and raises ValueError if it is malformed."""
        self._steps: list[list[_Step | Path]] = []  # A step like [a,b] has several members.
        rest = re.sub(r"^[$@]?(\.$)?", "", text.strip())
        while rest:
            if not (step := _STEP.match(rest)):
                raise ValueError(f"it can't be read from {rest!r} on; a path looks like .gpus[*].node")
            self._steps.append(_members(step))
            rest = rest[step.end() :]

    def find(self, values: list[Any]) -> list[Any]:
        for members in self._steps:
            values = [value for member in members for value in member.find(values)]
        return values

    def misses(self) -> Iterator[tuple[str, list[str]]]:
        """Yields each key that was looked for in vain so far, with the keys that were there."""
        for member in itertools.chain.from_iterable(self._steps):
            if isinstance(member, Path):
                yield from member.misses()
            elif member.key and member.offered and member.key not in member.offered:
                yield member.key, list(member.offered)


def _members(step: re.Match[str]) -> list[_Step | Path]:
    """Parses one step. It has several members if it lists alternatives, as in `[0,2]`."""
    deep, key, inside = bool(step["deep"]), step["key"], step["inside"]
    if key:
        return [_Step("*", deep) if key == "*" else _Step(_quoted_key(key), deep, _unescaped(key))]
    if inside.startswith("?"):
        return [_Step(re.sub(rf"{QUOTED}|@(?:\.{_KEY}|\[[^\]]*\])+", _standard_operand, inside), deep)]
    # To kubectl, what is in quotes is a path: ['grants.pod'].
    parts = [part.strip() for part in re.findall(rf"(?:{QUOTED}|[^,])+", inside) or [""]]
    return [Path("." * (1 + deep) + part[1:-1]) if re.fullmatch(QUOTED, part) else _Step(part, deep) for part in parts]


def _standard_operand(operand: re.Match[str]) -> str:
    """Rewrites a path in a filter, such as `@.a-b`, with quoted keys. A quoted string stays as it is."""
    if not operand[0].startswith("@"):
        return operand[0]
    return re.sub(rf"\.({_KEY})|\['({_KEY})'\]", lambda key: f"[{_quoted_key(key[1] or key[2])}]", operand[0])


def _unescaped(key: str) -> str:
    return re.sub(r"\\(.)", r"\1", key)


def _quoted_key(key: str) -> str:
    return json.dumps(_unescaped(key))
