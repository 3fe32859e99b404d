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
_MAX_RANGES = 16  # one inside the other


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
        """kubectl prints nothing for a mistyped field, which here could read as an all-clear."""
        found = []
        for key, offered in (miss for path in self._paths for miss in path.misses()):
            near = difflib.get_close_matches(key, offered, 1) or [each for each in offered if each.startswith(key)]
            hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(offered)}"
            found.append(f"the output has no field {key!r}; {hint}")
        return list(dict.fromkeys(found))

    def _path(self, given: str) -> paths.Path:
        try:
            self._paths.append(paths.Path(given))
        except ValueError as error:
            raise ValueError(f"{given.strip()!r} is not a path: {error}") from error
        return self._paths[-1]


@dataclass
class _Range:
    path: paths.Path
    body: list["str | paths.Path | _Range"] = field(default_factory=list)


class Template(Format):
    def __init__(self, given: str) -> None:
        super().__init__()
        pieces = _EXPRESSION.split(given)
        if any("{" in each for each in pieces[::2]):
            raise ValueError("a { or a quote in the template is not closed")
        if len(pieces) == 1:
            raise ValueError("the template has no {expression}; write it like jsonpath='{.gpus[*].node}'")
        self._cluster = _Range(paths.Path(""))
        inside = [self._cluster]
        for place, piece in enumerate(pieces):
            word = piece.strip()
            if place % 2 == 0:
                inside[-1].body.append(piece)
            elif word == "end":
                if inside.pop() is self._cluster:
                    raise ValueError("an {end} has no {range}")
            elif re.match(r"range\b", word):
                inner = _Range(self._path(word.removeprefix("range")))
                inside[-1].body.append(inner)
                inside.append(inner)
                if len(inside) > _MAX_RANGES:
                    raise ValueError("the template's ranges are nested too deeply")
            else:
                inside[-1].body.append(ast.literal_eval(word) if _STRING.fullmatch(word) else self._path(word))
        if len(inside) > 1:
            raise ValueError("a {range} has no {end}")

    def write(self, document: dict[str, Any], key: str, headers: bool) -> str:
        return "".join(_filled(self._cluster, _plain(document)))


def _filled(loop: _Range, outer: Any) -> Iterator[str]:
    for value in loop.path.find([outer]):
        for part in loop.body:
            if isinstance(part, _Range):
                yield from _filled(part, value)
            else:
                yield part if isinstance(part, str) else " ".join(map(_text, part.find([value])))


class Columns(Format):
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
        columns = [listing.Column(header, str(place)) for place, header in enumerate(self._headers)]
        rows = [
            {str(place): _cell(path.find([entry])) for place, path in enumerate(self._paths)}
            for entry in _plain(document[key])
        ]
        return formats.table(listing.Listing("", key, columns, [listing.Group(rows, [])], ""), False, headers, False)


def _cell(values: list[Any]) -> str:
    return ",".join("<none>" if each in (None, "") else _text(each) for each in values) or "<none>"


def _text(value: Any) -> str:
    return text.inert(value) if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _plain(value: Any) -> Any:
    """As `-o json` has it, but 47.0 is 47, as kubectl prints it and as a shell can compare it."""
    return json.loads(
        msgspec.json.encode(value), parse_float=lambda each: int(each[:-2]) if each.endswith(".0") else float(each)
    )


def parse(given: str) -> Format:
    """Of the value of `-o`. Raises ValueError."""
    kind, _, argument = given.partition("=")
    return Template(argument) if kind == "jsonpath" else Columns(argument)
