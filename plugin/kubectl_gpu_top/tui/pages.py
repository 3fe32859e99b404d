"""Turns a listing into the text of one tab, so that a key press has little left to compute."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import msgspec

from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.render import layout, listing, text
from kubectl_gpu_top.tui import tabs

SORTED = "▾"
_TREND_LENGTH = 16
_FULL_TREND_FROM = 140  # A terminal with fewer columns gets half of each trend.
_BAR_WIDTH = 5


class Line(msgspec.Struct, gc=False):
    """The text of one row."""

    identity: str
    cells: tuple[str, ...]  # There is one for each column of the tab.
    details: tuple[str, ...]  # There is one for each column of the listing.
    processes: tuple[str, ...]
    tones: dict[str, listing.Tone]


class Block(msgspec.Struct, gc=False):
    """Lines that are sorted and filtered together, such as a card, its slices and their holders."""

    lines: tuple[Line, ...]
    namespaces: tuple[str, ...]
    searched_text: str


@dataclass
class Page:
    """The text of one tab in one frame."""

    tab: tabs.Tab
    empty: str  # This is shown when there are no blocks.
    blocks: list[Block] = field(default_factory=list)
    orders: dict[str, list[int]] = field(default_factory=dict)  # Each sort key has the blocks' indexes in its order.
    distinct_cells: dict[str, set[str]] = field(default_factory=dict)  # The keys are those of columns.
    detail_headers: list[str] = field(default_factory=list)
    totals: str = ""
    _layouts: dict[tuple[int, str | None], layout.Layout] = field(default_factory=dict)

    def lines(self, sort: str | None = None, namespace: str | None = None, search: str = "") -> list[Line]:
        """Returns the lines that pass the filters, in order. `search` is in lower case."""
        blocks = [self.blocks[index] for index in self.orders[sort]] if sort and self.blocks else self.blocks
        if namespace and self.tab is not tabs.NODES:
            blocks = [block for block in blocks if namespace in block.namespaces]
        return [line for block in blocks if search in block.searched_text for line in block.lines]

    def detail(self, line: Line) -> list[tuple[str, str]]:
        """Returns everything that is known about a line, each value after its header."""
        fields = zip(self.detail_headers, line.details, strict=True)
        known = [(header, cell) for header, cell in fields if cell not in ("", text.NONE)]
        return known + [("PROCESS", process) for process in line.processes]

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
        return {header, *self.distinct_cells.get(column.key, ())}


def trend_length(room: int) -> int:
    return _TREND_LENGTH if room >= _FULL_TREND_FROM else _TREND_LENGTH // 2


class Trends:
    """Remembers the recent utilisation of one tab's rows, with a step for each frame."""

    def __init__(self) -> None:
        self._sparklines: dict[str, str] = {}
        self._frame_number = 0

    def extend(self, frame_number: int, identities: list[str], rows: list[listing.Row]) -> list[str]:
        """Adds a step to each row's sparkline and returns them. Frames in which the tab was not built become gaps."""
        gap = text.spark(None) * min(_TREND_LENGTH, frame_number - self._frame_number - 1)
        spark, sparklines = functools.cache(text.spark), []
        for identity, row in zip(identities, rows, strict=True):
            earlier = self._sparklines[identity] + gap if identity in self._sparklines else " " * _TREND_LENGTH
            sparklines.append((earlier + spark(row.get(tabs.UTIL)))[-_TREND_LENGTH:])
        self._sparklines = dict(zip(identities, sparklines, strict=True))
        self._frame_number = frame_number
        return sparklines


def build(tab: tabs.Tab, result: listing.Listing, trends: Trends, frame_number: int) -> Page:
    """Formats a listing a column at a time, which lets equal values share their text."""
    rows, columns = result.rows, {column.key: column for column in result.columns}
    identities = ["\0".join([str(row.get(key)) for key in tab.identity]) for row in rows]
    details = {key: _cells(column, rows) for key, column in columns.items()}
    cells = dict(details)
    if tab.has_trend:
        cells[tabs.TREND] = trends.extend(frame_number, identities, rows)
        cells[tabs.MEMORY] = [_memory_gauge(row.get(tabs.MEMORY), row.get("memory_total_bytes")) for row in rows]
    if tabs.UTIL in cells:
        gauge = functools.cache(_utilisation_gauge)
        cells[tabs.UTIL] = [gauge(row[tabs.UTIL]) if tabs.UTIL in row else "" for row in rows]
    lines = map(
        Line,
        identities,
        zip(*(cells[column.key] for column in tab.columns), strict=True),
        zip(*details.values(), strict=True),
        _processes(result) if tab is tabs.GPUS else itertools.repeat(()),
        [row.get(listing.TONES, {}) for row in rows],
    )
    return Page(
        tab,
        result.empty,
        blocks=[_block(group, tuple(itertools.islice(lines, len(group.rows)))) for group in result.groups],
        orders={key: result.order(columns[key]) for key in tab.sorts},
        distinct_cells={column.key: set(cells[column.key]) for column in tab.columns},
        detail_headers=[column.header for column in result.columns],
    )


def _cells(column: listing.Column, rows: list[listing.Row]) -> list[str]:
    """Returns a column's cells, and leaves those blank that don't apply to their row."""
    return [cell if column.key in row else "" for cell, row in zip(column.cells(rows), rows, strict=True)]


def _block(group: listing.Group, lines: tuple[Line, ...]) -> Block:
    namespaces = {row.get("namespace") for row in group.rows}
    for row in group.rows:
        if isinstance(pods := row.get("pods"), list):  # A finding lists its pods, where a job only counts them.
            namespaces.update(pod.partition("/")[0] for pod in pods)
    searched_text = "\n".join(["\n".join(line.details + line.processes) for line in lines]).lower()
    return Block(lines, tuple(filter(None, namespaces)), searched_text)


def _utilisation_gauge(percent: float | None) -> str:
    return text.UNKNOWN if percent is None else f"{text.bar(percent, _BAR_WIDTH)} {text.percent(percent):>4}"


def _memory_gauge(used: int | None, total: int | None) -> str:
    if used is None:
        return text.UNKNOWN
    gibibytes = f"{used / 2**30:.{1 if used < 10 << 30 else 0}f}G"
    return f"{text.bar(100 * used / total, _BAR_WIDTH) if total else '':{_BAR_WIDTH}} {gibibytes:>4}"


def _processes(result: listing.Listing) -> Iterator[tuple[str, ...]]:
    """Yields, for each row of `top`, a description of each process on the row's device."""
    for group in result.groups:
        by_device: dict[str | None, tuple[str, ...]] = {}
        for gpu in group.entries:
            by_device[gpu.device] = (*by_device.get(gpu.device, ()), *map(_describe_process, gpu.processes))
        for row in group.rows:
            yield by_device.get(row.get("device"), ())


def _describe_process(process: model.Process) -> str:
    owner = f" of {process.owner}" if process.pod else ""
    memory = "" if process.memory_used_bytes is None else f", {text.mebibytes(process.memory_used_bytes)}"
    return text.inert(f"{process.pid} {process.name or text.UNKNOWN}{owner}{memory}")
