"""A command's result, ready for any output format."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from kubectl_gpu_top.core.facts.cluster import natural
from kubectl_gpu_top.render import text

# A row maps column keys to values. A missing key does not apply to the row, and None is unknown.
Row = dict[str, Any]
Tone = Literal["bad", "warn", "good", "dim"]
TONES = "_tones"  # Under this key a row maps column keys to tones, for the cells that stand out.

# A column's kind says how its cells get narrower on a terminal.
Kind = Literal[
    "figure",  # It is shown whole or not at all.
    "name",  # It loses its middle.
    "node",  # It loses its domain first, and then its middle.
    "subject",  # It is the name of the row itself, and the last name to be shortened.
    "phrase",  # It wraps within its column.
    "sentence",  # It wraps too, and moves below its row if it is in a last column that is too narrow.
    "advice",  # It is a sentence that may hold a command, and the command is never wrapped.
]
# A column's priority says when it gives way on a terminal.
Priority = Literal[
    "always",
    "useful",  # It is left out only to keep the subject whole.
    "spare",  # It is left out before any name is shortened.
    "below",  # It gives way as early as a spare one, but moves to a line under its row.
]


@dataclass(frozen=True)
class Column:
    header: str
    key: str  # This is the JSON field and the CSV header.
    format: Callable[[Any], str] = str
    shown: Literal["always", "wide", "csv"] = "always"
    kind: Kind = "figure"
    priority: Priority = "useful"
    none: str = text.UNKNOWN  # This is printed for None. Change it where None means "there is none".
    empty: str = text.NONE  # This is printed for empty text, an empty list or a missing key.
    order: Sequence[str] = ()  # Where the alphabet would mislead, these are the values from least to most.

    @property
    def name(self) -> str:
        """Returns the header as --sort-by spells it, such as `mem-used`."""
        return _as_flag_value(self.header)

    def cell(self, row: Row) -> str:
        return self._to_text(row.get(self.key, ""))

    def cells(self, rows: Iterable[Row], missing: str | None = None) -> list[str]:
        """Returns this column's cell for each row. A row that lacks the key gets `missing`, if that is given."""
        key, missing = self.key, self.empty if missing is None else missing
        cached = functools.lru_cache(maxsize=None, typed=True)(self._to_text)  # Most values repeat.
        cells = []
        for row in rows:
            if key not in row:
                cells.append(missing)
            elif isinstance(value := row[key], list):
                cells.append(self._to_text(value))
            else:
                cells.append(cached(value))
        return cells

    def _to_text(self, value: Any) -> str:
        if value is None:
            return self.none
        if value in ("", []):
            return self.empty
        return text.inert(self.format(value))


@dataclass
class Group:
    """Rows that stay together when sorted, and the JSON entries that they show."""

    rows: list[Row]
    entries: list[Any]


@dataclass
class Section:
    """A further table for people, under the main one."""

    title: str
    columns: Sequence[Column]
    groups: list[Group]


@dataclass
class Listing:
    kind: str
    key: str  # This names the main list of the JSON document.
    columns: Sequence[Column]
    groups: list[Group]
    empty: str  # This goes to stderr when there are no rows.
    extra: dict[str, Any] = field(default_factory=dict)  # These are further fields of the JSON document.
    sections: list[Section] = field(default_factory=list)
    footer: list[str] = field(default_factory=list)  # These lines are for people, and no part of the data.
    warnings: list[str] = field(default_factory=list)  # These say what the result leaves open.
    totals: Callable[[], str] | None = None  # Only a terminal gets this line, so it is worked out on demand.
    sorted_by: str | None = None  # This is a column's key.
    as_fields: bool = False  # If set, people get a line for each column, as from kubectl describe.
    may_name: Callable[[Any], bool] | None = None  # If set, -o name prints only the entries that pass.

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.groups for row in group.rows]

    def sort(self, column: Column) -> None:
        self.groups = [self.groups[index] for index in self.order(column)]
        self.sorted_by = column.key

    def order(self, column: Column) -> list[int]:
        """Returns the indexes of the groups, sorted by the column.

        Figures descend and names ascend, as in `kubectl top`. Rows without a value come last.
        """
        positions = {value: position for position, value in enumerate(column.order)}
        cached_key = functools.cache(_sort_key)

        def row_key(row: Row) -> _SortKey:
            value = positions.get(row[column.key]) if positions else row.get(column.key)
            return _sort_key(value) if isinstance(value, list) else cached_key(value)

        keys = [min(map(row_key, group.rows)) for group in self.groups]
        return sorted(range(len(keys)), key=keys.__getitem__)


def one_row_each(
    entries: Iterable[msgspec.Struct], tones: Callable[[Any], dict[str, Tone]] | None = None
) -> list[Group]:
    """Returns a group for each entry, with the entry's fields as its only row."""
    return [
        Group([msgspec.structs.asdict(entry) | {TONES: tones(entry) if tones else {}}], [entry]) for entry in entries
    ]


def find_column(columns: Sequence[Column], name: str) -> Column:
    """Returns the column that a user means: by its header or key, or else by how one of them starts."""
    wanted = _as_flag_value(name)
    for matches in (
        lambda column: wanted in (column.name, column.key.replace("_", "-")),
        lambda column: column.key.removeprefix("mean_").startswith(wanted.replace("-", "_") + "_"),
        lambda column: column.name.startswith(wanted + "-"),
    ):
        if column := next(filter(matches, columns), None):
            return column
    raise ValueError(f"{name!r} is not one of {', '.join(column.name for column in columns)}")


def _as_flag_value(name: str) -> str:
    return re.sub(r"[^a-z]+", "-", name.lower()).strip("-")


_SortKey = tuple[int, float, list[str | int]]


def _sort_key(value: Any) -> _SortKey:
    if isinstance(value, int | float):
        return 0, -value, []
    if not value:
        return 2, 0, []
    return 1, 0, natural(str(value))
