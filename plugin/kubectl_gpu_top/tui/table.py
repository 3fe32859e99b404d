"""A table that draws only the lines on the screen, so that its cost doesn't grow with the cluster."""

from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from kubectl_gpu_top.render import layout
from kubectl_gpu_top.tui import frames, views

_TONES = {
    "bad": Style(color="red", bold=True),
    "warn": Style(color="yellow"),
    "good": Style(color="green"),
    "dim": Style(dim=True),
}
_GAUGES = dict.fromkeys(("utilization_percent", views.TREND), Style(color="cyan")) | {
    "memory_used_bytes": Style(color="blue")
}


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
        self.room = 80  # the width, for the thread that builds frames
        self._page = frames.Page(views.VIEWS[0])
        self._layout = self._page.layout(self.room)
        self._sort: str | None = None
        self._empty = self._lacking = ""
        self._cursor = self._top = 0
        self._wrapped: dict[int, list[list[layout.Piece]]] = {}  # by row, of those that were on the screen
        self._screen: list[tuple[int, list[layout.Piece]]] = []  # each line under the header, after its row
        self._base = Style()

    @property
    def selected(self) -> frames.Line | None:
        return self.lines[self._cursor] if self.lines else None

    def present(self, page: frames.Page, lines: list[frames.Line], sort: str | None, empty: str, stay: bool) -> None:
        """With `stay`, the cursor keeps to its row wherever that has moved."""
        wanted = self.selected.identity if stay and self.selected and self._cursor else None
        self._page, self.lines, self._sort, self._empty = page, lines, sort, empty
        found = (place for place, line in enumerate(lines) if line.identity == wanted) if wanted else iter(())
        self._cursor = next(found, self._cursor if stay else 0)
        self.on_resize()

    def on_resize(self) -> None:
        self.room = self.size.width or self.room
        self._layout, self._wrapped = self._page.layout(self.room, self._sort), {}
        left_out = ", ".join(self._page.view.fields[place].header for place in self._layout.left_out)
        lacks = [f"left out {left_out}"] * bool(left_out) + ["shortened names"] * self._layout.shortens
        self._lacking = f"To fit: {'; '.join(lacks)}. Enter shows more." if lacks and self.lines else ""
        self.action_move(0)

    @property
    def _height(self) -> int:
        return max(1, self.size.height - 1 - bool(self._lacking))

    def _row(self, place: int) -> list[list[layout.Piece]]:
        if place not in self._wrapped:
            steps, fields = frames.trend_length(self.room), self._page.view.fields
            cells = zip(fields, self.lines[place].cells, strict=True)
            self._wrapped[place] = self._layout.lines([c[-steps:] if f.key == views.TREND else c for f, c in cells])
        return self._wrapped[place]

    def _top_for(self, last: int) -> int:
        """The first row of a screen that ends with this one."""
        top, used = last, len(self._row(last))
        while top and (used := used + len(self._row(top - 1))) <= self._height:
            top -= 1
        return top

    def action_move(self, rows: int) -> None:
        count = len(self.lines)
        self._cursor, self._screen = max(0, min(self._cursor + rows, count - 1)), []
        if count:
            self._top = max(self._top_for(self._cursor), min(self._top, self._cursor))
            if count - self._top < self._height:
                self._top = min(self._top, self._top_for(count - 1))
            for place in range(self._top, count):
                if len(self._screen) >= self._height:
                    break
                self._screen += [(place, line) for line in self._row(place)]
        del self._screen[self._height :]
        self.refresh()
        self.post_message(self.Moved())

    def action_page(self, pages: int) -> None:
        if self.lines and pages < 0:
            self.action_move(min(-1, self._top_for(self._cursor) - self._cursor))
        elif self.lines:
            self.action_move(max(1, self._screen[-1][0] - self._top))

    def on_click(self, event: events.Click) -> None:
        if 0 < event.y <= len(self._screen):
            self.action_move(self._screen[event.y - 1][0] - self._cursor)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-3)

    def render_lines(self, crop: Region) -> list[Strip]:
        self._base = self.rich_style  # costs almost as much as a line
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        base, fields = self._base, self._page.view.fields
        if y == 0:
            base += Style(bold=True)
            segments = [
                Segment(cell.replace(" ", frames.SORTED, 1) if fields[at].key == self._sort else cell, base)
                for cell, at in self._layout.header()[0]
            ]
        elif y <= len(self._screen):
            place, pieces = self._screen[y - 1]
            tones = _GAUGES | {key: _TONES[tone] for key, tone in self.lines[place].tones}
            if place == self._cursor:
                base += Style(bold=True, underline=self.app.no_color, bgcolor="grey27")
            segments = [Segment(cell, base + tones.get(fields[at].key)) for cell, at in pieces]
        elif self._lacking and y == self.size.height - 1:
            segments = [Segment(self._lacking, base + _TONES["dim"])]
        else:
            segments = [Segment(self._empty if y == 1 and not self.lines else "", base)]
        return Strip(segments).adjust_cell_length(self.size.width, base)
