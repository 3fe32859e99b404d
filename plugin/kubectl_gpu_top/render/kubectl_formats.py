"""kubectl's formats that pick from the JSON document: `-o name`, `jsonpath=` and `custom-columns=`."""

import abc
import ast
import difflib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from kubectl_gpu_top.render import formats, listing, paths, text

_EXPRESSION = re.compile(rf"\{{((?:{paths.QUOTED}|[^{{}}\"'])*)\}}")
_STRING = re.compile(
    r"""(["'])(\\[abfnrtv\\"']|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|(?!\1)[^\\\0\n\r\ud800-\udfff])*\1"""
)
_MAX_RANGES = 16  # This many may be nested.


def names(entries: list[Any], name_entry: Callable[[dict[str, Any]], str | None]) -> str:
    """Returns the output of `-o name`: each entry's name on a line, without repeats."""
    return "".join(text.inert(name) + "\n" for name in dict.fromkeys(map(name_entry, _plain(entries))) if name)


class Format(abc.ABC):
    """A format that picks values from the JSON document by paths."""

    def __init__(self) -> None:
        self._paths: list[paths.Path] = []

    @abc.abstractmethod
    def write(self, document: dict[str, Any], key: str, headers: bool) -> str:
        """Returns the output. `key` names the document's main list."""

    def warnings(self) -> list[str]:
        """Names the fields that the output lacks. kubectl prints nothing for them, which reads as an all-clear."""
        warnings = []
        for key, fields in (miss for path in self._paths for miss in path.misses()):
            near = difflib.get_close_matches(key, fields, 1) or [name for name in fields if name.startswith(key)]
            hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(fields)}"
            warnings.append(f"the output has no field {key!r}; {hint}")
        return list(dict.fromkeys(warnings))

    def _path(self, given: str) -> paths.Path:
        """Parses a path, and keeps it for `warnings`."""
        try:
            self._paths.append(paths.Path(given))
        except ValueError as error:
            raise ValueError(f"{given.strip()!r} is not a path: {error}") from error
        return self._paths[-1]


@dataclass
class _Range:
    """A loop in a template: its body is written for each value that its path finds."""

    path: paths.Path
    body: list["str | paths.Path | _Range"] = field(default_factory=list)


class Template(Format):
    """The format `jsonpath=`."""

    def __init__(self, given: str) -> None:
        super().__init__()
        pieces = _EXPRESSION.split(given)
        if any("{" in literal for literal in pieces[::2]):
            raise ValueError("a { or a quote in the template is not closed")
        if len(pieces) == 1:
            raise ValueError("the template has no {expression}; write it like jsonpath='{.gpus[*].node}'")
        self._root = _Range(paths.Path(""))
        open_ranges = [self._root]
        for index, piece in enumerate(pieces):
            word = piece.strip()
            if index % 2 == 0:
                open_ranges[-1].body.append(piece)
            elif word == "end":
                if open_ranges.pop() is self._root:
                    raise ValueError("an {end} has no {range}")
            elif re.match(r"range\b", word):
                inner = _Range(self._path(word.removeprefix("range")))
                open_ranges[-1].body.append(inner)
                open_ranges.append(inner)
                if len(open_ranges) > _MAX_RANGES:
                    raise ValueError("the template's ranges are nested too deeply")
            else:
                open_ranges[-1].body.append(ast.literal_eval(word) if _STRING.fullmatch(word) else self._path(word))
        if len(open_ranges) > 1:
            raise ValueError("a {range} has no {end}")

    def write(self, document: dict[str, Any], key: str, headers: bool) -> str:
        return "".join(_filled(self._root, _plain(document)))


def _filled(loop: _Range, outer: Any) -> Iterator[str]:
    """Yields the text of a loop, whose path starts at `outer`."""
    for value in loop.path.find([outer]):
        for part in loop.body:
            if isinstance(part, _Range):
                yield from _filled(part, value)
            else:
                yield part if isinstance(part, str) else " ".join(map(_text, part.find([value])))


class Columns(Format):
    """The format `custom-columns=`."""

    def __init__(self, given: str) -> None:
        super().__init__()
        self._headers = []
        for column in re.findall(rf"(?:\[(?:{paths.QUOTED}|[^\]\"'])*\]|[^,])+", given) or [""]:
            header, _, path = column.partition(":")
            # As in kubectl, the braces and the first dot may be left out.
            if not (path := re.sub(r"^\{(.*)\}$", r"\1", path.strip())):
                raise ValueError(f"{column!r} is not HEADER:PATH; write it like custom-columns=NODE:.node,POD:.pod")
            self._path(path if path[0] in ".[$@" else f".{path}")
            self._headers.append(header)

    def write(self, document: dict[str, Any], key: str, headers: bool) -> str:
        columns = [listing.Column(header, str(index)) for index, header in enumerate(self._headers)]
        rows = [
            {str(index): _cell(path.find([entry])) for index, path in enumerate(self._paths)}
            for entry in _plain(document[key])
        ]
        return formats.table(listing.Listing("", key, columns, [listing.Group(rows, [])], ""), False, headers, False)


def _cell(values: list[Any]) -> str:
    return ",".join("<none>" if value in (None, "") else _text(value) for value in values) or "<none>"


def _text(value: Any) -> str:
    return text.inert(value) if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _plain(value: Any) -> Any:
    """Returns the value as `-o json` has it, but with 47.0 as 47, which kubectl prints and a shell can compare."""
    return json.loads(
        msgspec.json.encode(value),
        parse_float=lambda digits: int(digits[:-2]) if digits.endswith(".0") else float(digits),
    )


def parse(given: str) -> Format:
    """Parses `jsonpath=…` or `custom-columns=…`, and raises ValueError if it is malformed."""
    kind, _, argument = given.partition("=")
    return Template(argument) if kind == "jsonpath" else Columns(argument)
