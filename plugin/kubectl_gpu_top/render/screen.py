"""Draws a listing on a terminal: its tables within the width, and a line about what had to give way."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kubectl_gpu_top.render import formats, layout, listing, shorten


@dataclass
class Screen:
    """Draws the tables of one result, and remembers what they lack."""

    width: int
    colour: bool
    left_out: dict[str, None] = field(default_factory=dict)  # The keys are headers, in order.
    shortened: bool = False

    def table(self, result: listing.Listing, headers: bool = True) -> str:
        return "".join(self.rows(result)[0 if headers else 1 :]) if result.rows else ""

    def rows(self, result: listing.Listing) -> list[str]:
        """Returns the text of the header, and then that of each row. The sorted column is never left out."""
        rows = result.rows
        columns = [
            replace(column, priority="always") if column.key == result.sorted_by else column
            for column in result.columns
            if column.shown == "always"
        ]
        by_column = [list(map(str.strip, column.cells(rows))) for column in columns]
        by_row = list(zip(*by_column, strict=True))
        fitted = layout.Layout(columns, list(map(set, by_column)), self.width)
        self.left_out |= dict.fromkeys(columns[index].header for index in fitted.left_out)
        self.shortened |= fitted.shortens
        drawn = ["".join(self._line(line, {}, columns) for line in fitted.header())]
        for row, cells, also_below in zip(rows, by_row, _telling_columns(by_row, fitted.left_out), strict=True):
            drawn.append("".join(self._line(line, row, columns) for line in fitted.lines(cells, also_below)))
        return drawn

    def _line(self, pieces: list[layout.Piece], row: listing.Row, columns: Sequence[listing.Column]) -> str:
        painted = (formats.paint(padded, row, columns[index]) if self.colour else padded for padded, index in pieces)
        return "".join(painted).rstrip(" ") + "\n"

    def sentence(self, sentence: str) -> str:
        """Wraps a sentence to the terminal's width."""
        return "".join(line + "\n" for line in shorten.wrap(sentence, self.width)) if sentence else ""

    def lacking(self) -> str:
        """Says what the tables drawn so far have left out or shortened, if anything."""
        losses = layout.describe_losses(self.left_out, self.shortened)
        return f"To fit {self.width} columns: {losses}. -o wide shows all." if losses else ""


def _telling_columns(rows: list[tuple[str, ...]], left_out: list[int]) -> list[list[int]]:
    """Returns, for each row, the left-out columns in which it differs from rows that look the same without them."""
    shown = [index for index in range(len(rows[0])) if index not in left_out]
    looks = [tuple(row[index] for index in shown) for row in rows]
    rows_by_look = defaultdict(list)
    for look, row in zip(looks, rows, strict=True):
        rows_by_look[look].append(row)
    telling = {
        look: [index for index in left_out if len({row[index] for row in alike}) > 1]
        for look, alike in rows_by_look.items()
    }
    return [telling[look] for look in looks]
