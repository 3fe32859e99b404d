"""A command's result, ready for any output format."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from kubectl_gpu_top.core.facts.cluster import natural
from kubectl_gpu_top.render import text

# By column key. A missing key does not apply to the row; None is unknown.
Row = dict[str, Any]
Tone = Literal["bad", "warn", "good", "dim"]
# On a narrow terminal, spare columns are left out before any name is shortened, and useful ones only for a pod's name.
# One that is kept below moves to a line under its row.
Keep = Literal["always", "useful", "spare", "below"]
TONES = "_tones"  # a row's entry for the cells that stand out: column key -> Tone


@dataclass(frozen=True)
class Column:
    header: str
    key: str  # the JSON field, and the CSV header
    format: Callable[[Any], str] = str
    shown: Literal["always", "wide", "csv"] = "always"
    none: str = text.UNKNOWN  # for fields where None means "there is none"
    order: Sequence[str] = ()  # the values from least to most, where the alphabet would mislead
    keep: Keep | None = None  # by default, render/layout.py goes by the header

    def cell(self, row: Row) -> str:
        value = row.get(self.key, "")
        if value is None:
            return self.none
        if value in ("", []):
            return "" if self.key in ("notes", "reason") else text.NONE
        return text.inert(self.format(value))

    @property
    def name(self) -> str:
        return re.sub(r"[^a-z]+", "-", self.header.lower()).strip("-")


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
    key: str  # the JSON list's name
    columns: Sequence[Column]
    groups: list[Group]
    empty: str  # said on stderr when there are no rows
    extra: dict[str, Any] = field(default_factory=dict)  # further JSON fields
    sections: list[Section] = field(default_factory=list)
    footer: list[str] = field(default_factory=list)  # for people: not part of the data
    warnings: list[str] = field(default_factory=list)  # what the result can't say
    totals: Callable[[], str] | None = None  # the line under the table, worked out only for a terminal
    sorted_by: str | None = None  # a column's key
    as_fields: bool = False  # people get a line for each column, as from kubectl describe
    may_name: Callable[[Any], bool] | None = None  # which entries -o name prints, if not all

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.groups for row in group.rows]

    def sort(self, column: Column) -> None:
        self.groups = [self.groups[place] for place in self.order(column)]
        self.sorted_by = column.key

    def order(self, column: Column) -> list[int]:
        """Figures descend and names ascend, as in `kubectl top`. Rows without a value come last."""
        places = {value: place for place, value in enumerate(column.order)}
        values = (lambda row: places.get(row[column.key])) if places else (lambda row: row.get(column.key))
        ranks = [min(_rank(values(row)) for row in group.rows) for group in self.groups]
        return sorted(range(len(ranks)), key=ranks.__getitem__)


def one_row_each(
    entries: Iterable[msgspec.Struct], tones: Callable[[Any], dict[str, Tone]] | None = None
) -> list[Group]:
    return [Group([msgspec.structs.asdict(each) | {TONES: tones(each) if tones else {}}], [each]) for each in entries]


def find_column(columns: Sequence[Column], name: str) -> Column:
    wanted = re.sub(r"[^a-z]+", "-", name.lower()).strip("-")
    for matches in (
        lambda column: wanted in (column.name, column.key.replace("_", "-")),
        lambda column: column.key.removeprefix("mean_").startswith(wanted.replace("-", "_") + "_"),
        lambda column: column.name.startswith(wanted + "-"),
    ):
        if column := next(filter(matches, columns), None):
            return column
    raise ValueError(f"{name!r} is not one of {', '.join(column.name for column in columns)}")


def _rank(value: Any) -> tuple[int, float, list[str | int]]:
    if isinstance(value, int | float):
        return 0, -value, []
    if not value:
        return 2, 0, []
    return 1, 0, natural(str(value))
