"""A listing on a terminal: its tables within the width, its totals, and what had to give way."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from kubectl_gpu_top.render import formats, layout, listing, shorten


@dataclass
class Screen:
    """Draws the tables of one result, and remembers what they lack."""

    width: int
    colour: bool
    left_out: dict[str, None] = field(default_factory=dict)
    shortened: bool = False

    def table(self, result: listing.Listing, headers: bool = True) -> str:
        return "".join(self.rows(result)[0 if headers else 1 :]) if result.rows else ""

    def rows(self, result: listing.Listing) -> list[str]:
        """The lines of the header, then those of each row."""
        rows, columns = result.rows, [column for column in result.columns if column.shown == "always"]
        keeps = ["always" if column.key == result.sorted_by else column.keep for column in columns]
        cells = [tuple(column.cell(row).strip() for column in columns) for row in rows]
        by_column = [set(each) for each in zip(*cells, strict=True)]
        fitted = layout.Layout([column.header for column in columns], keeps, by_column, self.width)
        self.left_out |= dict.fromkeys(columns[place].header for place in fitted.left_out)
        self.shortened |= fitted.shortens
        lines = ["".join(self._line(line, {}, columns) for line in fitted.header())]
        for row, own, also in zip(rows, cells, _telling(cells, fitted.left_out), strict=True):
            lines.append("".join(self._line(line, row, columns) for line in fitted.lines(own, also)))
        return lines

    def _line(self, pieces: list[layout.Piece], row: listing.Row, columns: Sequence[listing.Column]) -> str:
        painted = []
        for padded, place in pieces:
            cell = padded.rstrip(" ")
            painted += [formats.paint(cell, row, columns[place], self.colour), padded[len(cell) :]]
        return "".join(painted).rstrip(" ") + "\n"

    def sentence(self, words: str) -> str:
        return "".join(line + "\n" for line in shorten.wrap(words, self.width)) if words else ""

    def lacking(self) -> str:
        parts = [f"left out {', '.join(self.left_out)}"] if self.left_out else []
        parts += ["shortened names"] if self.shortened else []
        return f"To fit {self.width} columns: {'; '.join(parts)}. -o wide shows all." if parts else ""


def _telling(cells: list[tuple[str, ...]], left_out: list[int]) -> list[list[int]]:
    """For each row, the left-out columns that alone tell it from another."""
    shown = [place for place in range(len(cells[0])) if place not in left_out]
    looks = [tuple(row[place] for place in shown) for row in cells]
    twins = defaultdict(list)
    for look, row in zip(looks, cells, strict=True):
        twins[look].append(row)
    telling = {
        look: [place for place in left_out if any(row[place] != rows[0][place] for row in rows)]
        for look, rows in twins.items()
    }
    return [telling[look] for look in looks]
