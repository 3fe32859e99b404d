"""A table that draws only the lines on the screen, so that its cost doesn't grow with the cluster."""

from typing import ClassVar

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from kubectl_gpu_top.tui import frames, views

_GAP = 1
_TONES = {
    "bad": Style(color="red", bold=True),
    "warn": Style(color="yellow"),
    "good": Style(color="green"),
    "dim": Style(dim=True),
}
_GAUGES = dict.fromkeys(("utilization_percent", views.TREND), Style(color="cyan")) | {
    "memory_used_bytes": Style(color="blue")
}


def fit(fields: tuple[views.Field, ...], needed: tuple[int, ...], room: int) -> dict[int, int]:
    """The width of each field that is shown, by its place. What is left over goes to those that were cut."""
    widths: dict[int, int] = {}
    for place in sorted(range(len(needed)), key=lambda place: fields[place].priority):
        width = min(needed[place], fields[place].least)
        if width <= room or fields[place].priority == 0:
            widths[place], room = width, room - width - _GAP
    room += _GAP
    while room > 0 and (short := [place for place in widths if widths[place] < needed[place]]):
        for place in short[:room]:
            widths[place], room = widths[place] + 1, room - 1
    return dict(sorted(widths.items()))


class Table(Widget, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j,down", "move(1)", show=False),
        Binding("k,up", "move(-1)", show=False),
        Binding("pagedown,space", "page(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("g,home", "move(-1000000000)", show=False),
        Binding("G,end", "move(1000000000)", show=False),
    ]

    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[frames.Line] = []
        self._view, self._page = views.VIEWS[0], frames.Page()
        self._sort: str | None = None
        self._empty = ""
        self._cursor = self._top = 0
        self._widths: dict[int, int] = {}
        self._base = Style()

    @property
    def selected(self) -> frames.Line | None:
        return self.lines[self._cursor] if self.lines else None

    def present(
        self, view: views.View, page: frames.Page, lines: list[frames.Line], sort: str | None, empty: str, stay: bool
    ) -> None:
        """With `stay`, the cursor keeps to its row wherever that has moved."""
        wanted = self.selected.identity if stay and self.selected and self._cursor else None
        self._view, self._page, self.lines, self._sort, self._empty = view, page, lines, sort, empty
        found = (place for place, line in enumerate(lines) if line.identity == wanted) if wanted else iter(())
        self._cursor = next(found, self._cursor if stay else 0)
        self.on_resize()

    def on_resize(self) -> None:
        self._widths = fit(self._view.fields, self._page.widths, self.size.width)
        self.action_move(0)

    def action_move(self, lines: int) -> None:
        room = max(1, self.size.height - 1)
        self._cursor = max(0, min(self._cursor + lines, len(self.lines) - 1))
        self._top = max(0, self._cursor - room + 1, min(self._top, self._cursor, len(self.lines) - room))
        self.refresh()
        self.post_message(self.Moved())

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height - 2))

    def on_click(self, event: events.Click) -> None:
        self.action_move(self._top + event.y - 1 - self._cursor)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-3)

    def render_lines(self, crop: Region) -> list[Strip]:
        self._base = self.rich_style  # costs almost as much as a line
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        base, place, fields = self._base, self._top + y - 1, self._view.fields
        if y == 0:
            base += Style(bold=True)
            cells, tones = tuple(each.header + ("▾" if each.key == self._sort else "") for each in fields), {}
        elif place < len(self.lines):
            cells = self.lines[place].cells
            tones = _GAUGES | {key: _TONES[tone] for key, tone in self.lines[place].tones}
            if place == self._cursor:
                base += Style(bold=True, underline=self.app.no_color, bgcolor="grey27")
        else:
            return Strip([Segment(self._empty if y == 1 else "", base)]).adjust_cell_length(self.size.width, base)
        segments = [
            Segment(
                _cut(cells[at], width, keep_end=bool(y) and fields[at].key == views.TREND) + " " * _GAP,
                base + tones.get(fields[at].key),
            )
            for at, width in self._widths.items()
        ]
        return Strip(segments).adjust_cell_length(self.size.width, base)


def _cut(cell: str, width: int, keep_end: bool) -> str:
    if keep_end:
        return cell[-width:].rjust(width)
    if cell_len(cell) <= width:
        return set_cell_size(cell, width)
    # Names of nodes and pods differ at their ends, and sentences at their beginnings.
    tail = cell[len(cell) - width // 3 :] if cell.isascii() and " " not in cell else ""
    return set_cell_size(cell, width - 1 - len(tail)) + "…" + tail
