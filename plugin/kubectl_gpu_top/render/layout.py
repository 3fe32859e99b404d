"""Lays a table out in a terminal's width, for the commands and the live view alike.

Each column declares its kind and its priority, and those decide how it gives way.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from kubectl_gpu_top.render import column_widths, shorten
from kubectl_gpu_top.render.listing import Column

_NARROW_SENTENCE = 36  # In a narrower column, a long sentence reads better below its row.
_MOST_NARROW_LINES = 3
_INDENT = "    "


class Piece(NamedTuple):
    """The part of a screen line that belongs to one column, with its padding."""

    text: str
    column_index: int


class Layout:
    """Says which columns are shown and how wide, and breaks each row into screen lines."""

    def __init__(
        self, columns: Sequence[Column], cells: Sequence[Collection[str]], room: int, gaps: tuple[int, int] = (3, 2)
    ) -> None:
        """`cells` has each column's cells. Columns are `gaps[0]` apart if everything fits, and else `gaps[1]`."""
        self._columns = columns
        self._room = room
        self._widths = column_widths.Widths(columns, cells, room, gaps)
        self._short_names: dict[int, dict[str, str]] = {}
        for index in self._widths.too_narrow(*column_widths.NAMES):
            self._shorten_names(index, cells[index])
        self._widths.spread(*column_widths.WRAPPED)
        self.widths = dict(sorted(self._widths.shown.items()))
        absent = [index for index in range(len(columns)) if index not in self.widths]
        self._below = [index for index in absent if columns[index].priority == "below"]
        self.left_out = [index for index in absent if columns[index].priority != "below"]

    @property
    def shortens(self) -> bool:
        """Tells whether any name is shortened."""
        return any(self._short_names.values())

    def header(self) -> list[list[Piece]]:
        """Returns the screen lines of the header."""
        return self._side_by_side(
            {index: shorten.wrap(self._columns[index].header, width) for index, width in self.widths.items()}
        )

    def lines(self, row: Sequence[str], also_below: Sequence[int] = ()) -> list[list[Piece]]:
        """Returns the screen lines of one row. The columns in `also_below` follow it, each after its name."""
        wrapped = {
            index: shorten.wrap(self._with_short_names(index, row[index]), width)
            for index, width in self.widths.items()
        }
        below = [(index, self._labelled(index, row)) for index in (*self._below, *also_below) if row[index]]
        last = max(self.widths)
        if self._is_cramped(last, row[last], wrapped[last]):
            wrapped[last] = [""]
            below.insert(0, (last, row[last]))
        elif self._columns[last].kind == "advice" and len(wrapped[last]) > 1 and shorten.has_a_command(row[last]):
            wrapped[last] = [""]
            below.append((last, self._labelled(last, row)))
        lines = self._side_by_side(wrapped)
        for index, cell in below:
            wrap = shorten.wrap_advice if self._columns[index].kind == "advice" else shorten.wrap
            lines += [[Piece(_INDENT + line, index)] for line in wrap(cell, max(2, self._room - len(_INDENT)))]
        return lines

    def _shorten_names(self, index: int, cells: Collection[str]) -> None:
        """Finds short forms for a column's names, and gives back the room that those don't need."""
        column, width = self._columns[index], self._widths.shown[index]
        names = {word for cell in cells for word in cell.split(" ")}
        self._short_names[index] = shorten.names(names, width, are_hosts=column.kind == "node")
        if self._short_names[index]:
            longest = max(shorten.width(self._with_short_names(index, cell)) for cell in (column.header, *cells))
            self._widths.shown[index] = min(width, longest)

    def _with_short_names(self, index: int, cell: str) -> str:
        short = self._short_names.get(index)
        return " ".join([short.get(word, word) for word in cell.split(" ")]) if short else cell

    def _labelled(self, index: int, row: Sequence[str]) -> str:
        return f"{self._columns[index].header.lower()}: {row[index]}"

    def _is_cramped(self, index: int, cell: str, lines: list[str]) -> bool:
        """Tells whether a sentence would be hard to read in its column."""
        width = self.widths[index]
        if self._columns[index].kind not in column_widths.SENTENCES or width >= _NARROW_SENTENCE or len(lines) == 1:
            return False
        splits_a_word = any(shorten.width(word.rstrip()) > width for word in shorten.words(cell))
        return splits_a_word or len(lines) > _MOST_NARROW_LINES or width < column_widths.LEAST["sentence"]

    def _side_by_side(self, wrapped: dict[int, list[str]]) -> list[list[Piece]]:
        """Pads the lines of a row's cells, and puts their first lines together, then their second, and so on."""
        height = max(map(len, wrapped.values()))
        lines: list[list[Piece]] = [[] for _ in range(height)]
        for index, cell_lines in wrapped.items():
            for line, part in zip(lines, cell_lines + [""] * height, strict=False):
                padding = self.widths[index] + self._widths.gap - shorten.width(part)
                line.append(Piece(part + " " * padding, index))
        return lines


def describe_losses(left_out: Collection[str], shortened: bool) -> str:
    """Names the columns that were left out, and says whether names were shortened. It is empty if nothing was lost."""
    losses = [f"left out {', '.join(left_out)}"] if left_out else []
    return "; ".join([*losses, "shortened names"] if shortened else losses)
