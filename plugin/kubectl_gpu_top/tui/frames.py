"""Turns a snapshot into the text of every view, so that a key press has nothing left to compute."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.answers import audit
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import node_status
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.render import formats, layout, listing, text, totals
from kubectl_gpu_top.tui import views

SORTED = "▾"
_TREND_LENGTH = 16
_FULL_TREND_FROM = 140  # columns; a narrower terminal gets half
_BAR_WIDTH = 5
_JOB_WINDOW_SECONDS = 15


class Line(msgspec.Struct, gc=False):
    identity: str
    cells: tuple[str, ...]
    tones: tuple[tuple[str, str], ...]
    detail: str


class Block(msgspec.Struct, gc=False):
    """Lines that are sorted and filtered together: a card, its slices and their holders."""

    lines: tuple[Line, ...]
    namespaces: tuple[str, ...]
    haystack: str


@dataclass
class Page:
    view: views.View
    blocks: list[Block] = field(default_factory=list)
    orders: dict[str, list[int]] = field(default_factory=dict)  # by sort key
    cells: list[set[str]] = field(default_factory=list)  # by field
    empty: str = "Waiting for the first readings."
    totals: str = ""
    _layouts: dict[tuple[int, str | None], layout.Layout] = field(default_factory=dict)

    def layout(self, room: int, sort: str | None = None) -> layout.Layout:
        """The same for every filter, so that columns stay where they are. The sorted column is never left out."""
        fields = self.view.fields
        if sort and all(fields[place].key != sort for place in self.layout(room).left_out):
            sort = None
        if (room, sort) not in self._layouts:
            cells = [
                {"·" * trend_length(room)} if each.key == views.TREND else own
                for each, own in zip(fields, self.cells or [set() for _ in fields], strict=True)
            ]
            keeps: list[listing.Keep] = ["always" if each.key == sort else each.keep for each in fields]
            headers = [each.header for each in fields]
            self._layouts[room, sort] = layout.Layout(headers, keeps, cells, room, (2, self.view.gap))
        return self._layouts[room, sort]


def trend_length(room: int) -> int:
    return _TREND_LENGTH if room >= _FULL_TREND_FROM else _TREND_LENGTH // 2


@dataclass
class Frame:
    pages: list[Page] = field(default_factory=lambda: [Page(view) for view in views.VIEWS])
    namespaces: list[str] = field(default_factory=list)
    summary: str = ""
    trouble: str = ""
    taken_at: str = ""

    def lay_out(self, room: int) -> None:
        """Ahead of the keys that will need it."""
        for page in self.pages:
            for sort in page.view.sorts:
                page.layout(room, sort)


class Builder:
    def __init__(self, selection: Selection, unnarrowed: Snapshot | None = None) -> None:
        self._unnarrowed = unnarrowed
        self._selection = selection
        self._trends: list[dict[str, str]] = [{} for _ in views.VIEWS]  # only of rows that still exist
        self._windows: dict[str, list[wire.Sample]] = {}

    def build(self, snapshot: Snapshot, selection: Selection | None = None) -> Frame:
        self._selection = selection or self._selection  # Under --redact it is resolved anew for each snapshot.
        cluster = Cluster(snapshot, self._unnarrowed)
        result = audit.run(cluster, self._selection)
        seen = views.Seen(cluster, result, self._selection, self._remember(snapshot))
        pages, of_processes = [], []
        for number, view in enumerate(views.VIEWS):  # one listing at a time: freeing all at once would hold up a key
            shown = view.build(seen)
            pages.append(self._page(number, shown))
            pages[-1].totals = shown.totals() if shown.totals and shown.groups and snapshot.source != "exec" else ""
            of_processes += shown.warnings if shown.kind == "procs" else []
        unread = [node for node in result.view.nodes if not node_status.is_complete(node)]
        troubles = [gap.problem.reason for gap in snapshot.gaps] + [each.reason for each in snapshot.notices]
        troubles += [f"{text.some([node.name for node in unread])}: {unread[0].reason}"] if unread else []
        troubles += of_processes
        troubles += formats.node_warnings(result.view.nodes)
        summary = pages[0].totals or totals.sum_up_cards(result.view)
        return Frame(
            pages,
            sorted({name for block in pages[1].blocks for name in block.namespaces}),
            text.inert(f"only the GPU pods of {snapshot.pod_scope}") if snapshot.source == "exec" else summary,
            text.inert("; ".join(troubles)),
            f"{snapshot.taken_at.astimezone():%X}",
        )

    def _remember(self, snapshot: Snapshot) -> dict[str, list[wire.Sample]]:
        """A job is judged by a window, and a feed gives one sample at a time. A replay gives each again and again."""
        before, self._windows = self._windows, {}
        for name, probe in snapshot.probes.items():
            if probe.report:
                window = self._windows[name] = before.get(name, [])
                if all(each.taken_at != probe.report.sample.taken_at for each in window):
                    window.append(probe.report.sample)
                while sum(each.span_seconds for each in window[1:]) >= _JOB_WINDOW_SECONDS:
                    del window[0]
        return self._windows

    def _page(self, number: int, shown: listing.Listing) -> Page:
        view, before, trends = views.VIEWS[number], self._trends[number], {}
        columns = {column.key: column for column in shown.columns}
        blocks = []
        for group in shown.groups:
            lines = []
            for row in group.rows:
                identity = "\0".join([str(row.get(key)) for key in view.identity])
                known = {key: column.cell(row) for key, column in columns.items() if key in row}
                detail = "\n".join(
                    [f"{columns[key].header}\t{cell}" for key, cell in known.items() if cell not in ("", text.NONE)]
                )
                if "utilization_percent" in row:
                    busy = row["utilization_percent"]
                    known[views.TREND] = trends[identity] = before.get(identity, " " * _TREND_LENGTH)[1:] + text.spark(
                        busy
                    )
                    known["utilization_percent"] = _gauge(busy)
                    known["memory_used_bytes"] = _memory(row.get("memory_used_bytes"), row.get("memory_total_bytes"))
                cells = tuple([known.get(each.key, "") for each in view.fields])
                lines.append(
                    Line(
                        identity,
                        cells,
                        tuple(row.get(listing.TONES, {}).items()),
                        detail + _processes(group.entries, row),
                    )
                )
            namespaces = {row.get("namespace") for row in group.rows}
            if shown.kind == "audit":
                namespaces |= {pod.partition("/")[0] for row in group.rows for pod in row.get("pods", ())}
            haystack = "\n".join(
                [part.partition("\t")[2] for line in lines for part in line.detail.split("\n")]
            ).lower()
            blocks.append(Block(tuple(lines), tuple(filter(None, namespaces)), haystack))
        self._trends[number] = trends
        every = [line.cells for block in blocks for line in block.lines]
        by_field = [
            {cells[place] for cells in every} | {each.header + (SORTED if each.key in view.sorts else "")}
            for place, each in enumerate(view.fields)
        ]
        return Page(view, blocks, {key: shown.order(columns[key]) for key in view.sorts}, by_field, shown.empty)


def _gauge(percent: float | None) -> str:
    return text.UNKNOWN if percent is None else f"{text.bar(percent, _BAR_WIDTH)} {text.percent(percent):>4}"


def _memory(used: int | None, total: int | None) -> str:
    if used is None:
        return text.UNKNOWN
    gibibytes = f"{used / 2**30:.{1 if used < 10 << 30 else 0}f}G"
    return f"{text.bar(100 * used / total, _BAR_WIDTH) if total else '':{_BAR_WIDTH}} {gibibytes:>4}"


def _processes(entries: list[Any], row: listing.Row) -> str:
    """For the detail of a row of the GPU view."""
    found = (each for gpu in entries if "row" in row and gpu.device == row.get("device") for each in gpu.processes)
    return "".join(
        "\nPROCESS\t"
        + text.inert(f"{each.pid} {each.name or text.UNKNOWN}" + (f" of {each.owner}" if each.pod else ""))
        + ("" if each.memory_used_bytes is None else f", {text.mebibytes(each.memory_used_bytes)}")
        for each in found
    )
