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

from kubectl_gpu_top.render import layout, listing
from kubectl_gpu_top.tui import pages, tabs

_TONES = {
    "bad": Style(color="red", bold=True),
    "warn": Style(color="yellow"),
    "good": Style(color="green"),
    "dim": Style(dim=True),
}
_GAUGES = dict.fromkeys((tabs.UTIL, tabs.TREND), Style(color="cyan")) | {tabs.MEMORY: Style(color="blue")}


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
        """Says that the cursor may be on another row."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[pages.Line] = []
        self.room = 80  # This is the width, kept here so that the thread that builds frames can read it.
        self._page = pages.waiting(tabs.GPUS)
        self._layout = self._page.layout(self.room)
        self._sort: str | None = None
        self._lacking = ""  # This says what the layout left out or shortened.
        self._cursor = self._top = 0  # These are indexes into `lines`.
        self._wrapped: dict[int, list[list[layout.Piece]]] = {}  # Each row that was drawn keeps its screen lines.
        self._screen: list[tuple[int, list[layout.Piece]]] = []  # Each screen line comes with the index of its row.
        self._base = Style()

    def selected_detail(self) -> list[tuple[str, str]]:
        """Returns the headers and values of everything that is known about the cursor's row."""
        return self._page.detail(self.lines[self._cursor]) if self.lines else []

    def present(self, page: pages.Page, lines: list[pages.Line], sort: str | None, stay: bool) -> None:
        """Shows these lines. With `stay`, the cursor keeps to its row wherever that has moved."""
        if not stay:
            self._cursor = 0
        elif self._cursor:
            identity = self.lines[self._cursor].identity
            self._cursor = next((index for index, line in enumerate(lines) if line.identity == identity), self._cursor)
        self._page, self.lines, self._sort = page, lines, sort
        self.on_resize()

    def on_resize(self) -> None:
        self.room = self.size.width or self.room
        self._layout, self._wrapped = self._page.layout(self.room, self._sort), {}
        left_out = [self._page.tab.columns[index].header for index in self._layout.left_out]
        lacking = layout.describe_losses(left_out, self._layout.shortens)
        self._lacking = f"To fit: {lacking}. Enter shows more." if lacking and self.lines else ""
        self.action_move(0)

    @property
    def _height(self) -> int:
        """Counts the screen lines that are left for rows."""
        return max(1, self.size.height - 1 - bool(self._lacking))

    def _screen_lines(self, index: int) -> list[list[layout.Piece]]:
        """Returns the screen lines of one row."""
        if index not in self._wrapped:
            steps = pages.trend_length(self.room)
            cells = [
                cell[-steps:] if column.key == tabs.TREND else cell
                for column, cell in zip(self._page.tab.columns, self.lines[index].cells, strict=True)
            ]
            self._wrapped[index] = self._layout.lines(cells)
        return self._wrapped[index]

    def _top_for(self, last: int) -> int:
        """Returns the first row of a screen that ends with the given one."""
        top, used = last, len(self._screen_lines(last))
        while top and (used := used + len(self._screen_lines(top - 1))) <= self._height:
            top -= 1
        return top

    def action_move(self, rows: int) -> None:
        """Moves the cursor, and scrolls just enough to keep it on the screen."""
        count = len(self.lines)
        self._cursor, self._screen = max(0, min(self._cursor + rows, count - 1)), []
        if count:
            self._top = max(self._top_for(self._cursor), min(self._top, self._cursor))
            if count - self._top < self._height:
                self._top = min(self._top, self._top_for(count - 1))
            for index in range(self._top, count):
                if len(self._screen) >= self._height:
                    break
                self._screen += [(index, line) for line in self._screen_lines(index)]
        del self._screen[self._height :]
        self.refresh()
        self.post_message(self.Moved())

    def action_page(self, direction: int) -> None:
        if self.lines and direction < 0:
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
        self._base = self.rich_style  # Looking it up costs almost as much as drawing a line, so it is done once.
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        base, columns = self._base, self._page.tab.columns
        if y == 0:
            base += Style(bold=True)
            segments = [
                Segment(cell.replace(" ", pages.SORTED, 1) if columns[index].key == self._sort else cell, base)
                for cell, index in self._layout.header()[0]
            ]
        elif y <= len(self._screen):
            row_index, pieces = self._screen[y - 1]
            marked = self.lines[row_index].row.get(listing.TONES, {})
            tones = _GAUGES | {key: _TONES[tone] for key, tone in marked.items()}
            if row_index == self._cursor:
                base += Style(bold=True, underline=self.app.no_color, bgcolor="grey27")
            segments = [Segment(cell, base + tones.get(columns[index].key)) for cell, index in pieces]
        elif self._lacking and y == self.size.height - 1:
            segments = [Segment(self._lacking, base + _TONES["dim"])]
        elif y == 1 and not self.lines:
            result = self._page.result
            segments = [Segment("Nothing matches." if result.groups else result.empty, base)]
        else:
            segments = []
        return Strip(segments).adjust_cell_length(self.size.width, base)
