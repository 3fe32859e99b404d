"""Turns a listing into the text of one tab. What only some keys need is worked out when they are pressed."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.render import layout, listing, text
from kubectl_gpu_top.tui import tabs

SORTED = "▾"
_TREND_LENGTH = 16
_FULL_TREND_FROM = 140  # A terminal with fewer columns gets half of each trend.
_BAR_WIDTH = 5

Identity = tuple[object, ...]  # These are the values that tell a row from the others, from frame to frame.


class Line(msgspec.Struct, gc=False):
    """One row, with a cell for each column of its tab."""

    identity: Identity
    cells: tuple[str, ...]
    row: listing.Row
    group: listing.Group


class Page:
    """The text of one tab in one frame."""

    def __init__(self, tab: tabs.Tab, result: listing.Listing, trends: "Trends", frame_number: int) -> None:
        self.tab = tab
        self.result = result
        self.totals = ""
        rows = result.rows
        identities = _identities(tab, rows)
        cells = {column.key: _cells(column, rows) for column in tab.columns if column.key != tabs.TREND}
        if tab.has_trend:
            cells[tabs.TREND] = trends.extend(frame_number, identities, rows)
        by_column = [cells[column.key] for column in tab.columns]
        groups = [group for group in result.groups for _ in group.rows]
        lines = map(Line, identities, zip(*by_column, strict=True), rows, groups)
        # A block has the lines of one group, such as a card, its slices and their holders. Filters keep it together.
        self._blocks = [tuple(itertools.islice(lines, len(group.rows))) for group in result.groups]
        self._distinct_cells = {key: set(column_cells) for key, column_cells in cells.items()}
        self._searched_texts: list[str] | None = None
        self._orders: dict[str, list[int]] = {}
        self._layouts: dict[tuple[int, str | None], layout.Layout] = {}

    def lines(self, sort: str | None = None, namespace: str | None = None, search: str = "") -> list[Line]:
        """Returns the lines that pass the filters, in order. `search` is in lower case."""
        indexes = self._order(sort) if sort else range(len(self._blocks))
        if namespace and self.tab is not tabs.NODES:
            indexes = [index for index in indexes if _is_about(self.result.groups[index], namespace)]
        if search:
            texts = self.searched_texts()
            indexes = [index for index in indexes if search in texts[index]]
        return [line for index in indexes for line in self._blocks[index]]

    def _order(self, sort: str) -> Sequence[int]:
        if sort not in self._orders:
            [column] = (column for column in self.tab.columns if column.key == sort)
            self._orders[sort] = self.result.order(column)
        return self._orders[sort]

    @property
    def is_searchable(self) -> bool:
        """Tells whether a search would be quick, as its texts are ready."""
        return self._searched_texts is not None

    def searched_texts(self) -> list[str]:
        """Returns everything that is known about each group, in lower case. The first call is slow."""
        if self._searched_texts is None:
            rows, texts = self.result.rows, []
            by_column = [column.cells(rows, missing="") for column in self.result.columns]
            cells = map("\n".join, zip(*by_column, strict=True))
            for group in self.result.groups:
                processes = [process for row in group.rows for process in self._processes(group, row)]
                texts.append("\n".join([*itertools.islice(cells, len(group.rows)), *processes]).lower())
            self._searched_texts = texts
        return self._searched_texts

    def detail(self, line: Line) -> list[tuple[str, str]]:
        """Returns everything that is known about a line, each value after its header."""
        fields = [(column.header, column.cell(line.row)) for column in self.result.columns]
        known = [(header, cell) for header, cell in fields if cell not in ("", text.NONE)]
        return known + [("PROCESS", process) for process in self._processes(line.group, line.row)]

    def _processes(self, group: listing.Group, row: listing.Row) -> list[str]:
        """Describes each process on the device of a row of the GPUs tab."""
        gpus = group.entries if self.tab is tabs.GPUS else []
        return [_describe_process(process) for gpu in gpus if gpu.device == row["device"] for process in gpu.processes]

    def layout(self, room: int, sort: str | None = None) -> layout.Layout:
        """Lays out all lines, so that a filter moves no column. The sorted column is never left out."""
        if sort and all(self.tab.columns[index].key != sort for index in self.layout(room).left_out):
            sort = None
        if (room, sort) not in self._layouts:
            columns = [
                replace(column, priority="always") if column.key == sort else column for column in self.tab.columns
            ]
            cells = [self._cells_to_measure(column, room) for column in columns]
            self._layouts[room, sort] = layout.Layout(columns, cells, room, (2, self.tab.gap))
        return self._layouts[room, sort]

    def _cells_to_measure(self, column: listing.Column, room: int) -> set[str]:
        if column.key == tabs.TREND:
            return {"·" * trend_length(room)}
        header = column.header + (SORTED if column.key in self.tab.sorts else "")
        return {header, *self._distinct_cells[column.key]}


def waiting(tab: tabs.Tab) -> Page:
    """Returns the page that is shown until the real one is built."""
    return Page(tab, listing.Listing("", "", tab.columns, [], "Waiting for readings."), Trends(), 0)


def trend_length(room: int) -> int:
    return _TREND_LENGTH if room >= _FULL_TREND_FROM else _TREND_LENGTH // 2


class Trends:
    """Remembers the recent utilisation of one tab's rows, with a step for each frame."""

    def __init__(self) -> None:
        self._sparklines: dict[Identity, str] = {}
        self._frame_number = 0

    def extend(self, frame_number: int, identities: list[Identity], rows: list[listing.Row]) -> list[str]:
        """Adds a step to each row's sparkline and returns them. Frames in which the tab was not built become gaps."""
        gap = text.spark(None) * min(_TREND_LENGTH, frame_number - self._frame_number - 1)
        spark, sparklines = functools.cache(text.spark), []
        for identity, row in zip(identities, rows, strict=True):
            earlier = self._sparklines[identity] + gap if identity in self._sparklines else " " * _TREND_LENGTH
            sparklines.append((earlier + spark(row.get(tabs.UTIL)))[-_TREND_LENGTH:])
        self._sparklines = dict(zip(identities, sparklines, strict=True))
        self._frame_number = frame_number
        return sparklines


def _identities(tab: tabs.Tab, rows: list[listing.Row]) -> list[Identity]:
    return list(zip(*([row.get(key) for row in rows] for key in tab.identity), strict=True))


def _cells(column: listing.Column, rows: list[listing.Row]) -> list[str]:
    """Returns a column's cells, with gauges for utilisation and memory. A cell that doesn't apply is blank."""
    if column.key == tabs.MEMORY:
        gauge = functools.cache(_memory_gauge)
        return [gauge(row.get(tabs.MEMORY), row.get("memory_total_bytes")) for row in rows]
    if column.key == tabs.UTIL:
        column = replace(column, format=_utilisation_gauge)
    return column.cells(rows, missing="")


def _is_about(group: listing.Group, namespace: str) -> bool:
    """Tells whether one of the group's rows is about a pod or a job of this namespace."""
    for row in group.rows:
        pods = row.get("pods")  # A finding lists its pods, where a job only counts them.
        listed = pods if isinstance(pods, list) else []
        if row.get("namespace") == namespace or any(pod.startswith(f"{namespace}/") for pod in listed):
            return True
    return False


def _utilisation_gauge(percent: float) -> str:
    return f"{text.bar(percent, _BAR_WIDTH)} {text.percent(percent):>4}"


def _memory_gauge(used: int | None, total: int | None) -> str:
    if used is None:
        return text.UNKNOWN
    gibibytes = f"{used / 2**30:.{1 if used < 10 << 30 else 0}f}G"
    return f"{text.bar(100 * used / total, _BAR_WIDTH) if total else '':{_BAR_WIDTH}} {gibibytes:>4}"


def _describe_process(process: model.Process) -> str:
    owner = f" of {process.owner}" if process.pod else ""
    memory = "" if process.memory_used_bytes is None else f", {text.mebibytes(process.memory_used_bytes)}"
    return text.inert(f"{process.pid} {process.name or text.UNKNOWN}{owner}{memory}")
