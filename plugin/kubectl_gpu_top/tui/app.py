"""The live view's screen and its keys."""

import gc
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.render import text
from kubectl_gpu_top.tui import frames, pages, table, tabs, terminal

# Python's cycle collector stops every thread, for 0.1 s if it goes through the reports of a large cluster. So by
# itself it only takes young objects, a few at a time. Frames and snapshots have no cycles, which leaves little for a
# full collection: it comes once in many frames, and waits until nobody is at the keys.
_YOUNG_ONLY = (2000, 2, 2**30)
_FRAMES_PER_FULL_COLLECTION = 100
_AWAY_SECONDS = 10
_LONGEST_REST_SECONDS = 5
_KEYS = "q quit  1-6 view  s sort  n namespace  / search  enter detail  ? help"
HELP = """\
1-6, tab       GPUs, pods, processes, nodes, findings, jobs
j k, arrows    move; also PgUp, PgDn, g and G
enter, d       show or hide the detail of the row
s              sort by the next column
n              show the next namespace, or all
/              search every field; enter keeps it
esc            clear search and namespace
q              quit, and remove the probes

? is unknown, never zero. A node that fails or goes
silent loses its readings, and says why."""


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,question_mark,q,h,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        yield Static(HELP, markup=False)


class Arrived(Message):
    """Carries a frame, or a frame with one more page, from the thread that built it."""

    def __init__(self, frame: frames.Frame) -> None:
        super().__init__()
        self.frame = frame


class LiveView(App[None]):
    """Shows the frames that a second thread builds, so that keys are answered while it works."""

    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "Table"
    CSS = """
    #title, #tabs, #trouble, #keys, Input { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
    #title { background: $primary-darken-2; color: $text; }
    #trouble { color: $warning; }
    #keys { color: $text-muted; }
    #detail { height: auto; max-height: 50%; border-top: solid $primary; }
    #trouble, #detail, Input { display: none; }
    Table { height: 1fr; }
    Help { align: center middle; }
    Help Static { width: auto; border: round $primary; padding: 1 2; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,ctrl+d", "quit"),
        Binding("ctrl+c", "quit", priority=True),
        *(Binding(str(number + 1), f"tab({number})") for number in range(len(tabs.TABS))),
        Binding("tab,right", "next_tab(1)"),
        Binding("shift+tab,left", "next_tab(-1)"),
        Binding("s", "sort"),
        Binding("n", "namespace"),
        Binding("slash", "search", priority=True),  # Keys that are pasted along with it must reach the search box.
        Binding("escape", "clear"),
        Binding("enter,d", "detail"),
        Binding("question_mark,h", "help"),
    ]

    def __init__(self, next_frame: Callable[[], frames.Frame], interval_seconds: float, source: str) -> None:
        super().__init__()
        self.frame = frames.Frame()
        self.table = table.Table()
        self._next_frame = next_frame
        self._interval_seconds = interval_seconds
        self._source = text.inert(source)
        self._stopped = False
        self._wake_producer = threading.Event()
        self._thresholds = gc.get_threshold()
        self._uncollected_frames = 0
        self._touched_at = -math.inf
        self.tab = tabs.GPUS
        self._sorts: dict[tabs.Tab, str | None] = {}
        self._namespace: str | None = None
        self._bars = {name: Static(id=name, markup=False) for name in ("title", "tabs", "trouble", "detail")}
        self._search = Input(placeholder="search", compact=True)

    def compose(self) -> ComposeResult:
        yield from (self._bars["title"], self._bars["tabs"], self._bars["trouble"], self.table, self._bars["detail"])
        yield from (self._search, Static(_KEYS, id="keys", markup=False))

    def on_mount(self) -> None:
        sys.setswitchinterval(0.001)  # A key press needs the interpreter many times while a frame is being built.
        gc.freeze()  # The modules and a replay's snapshot live to the end, so they need no collecting.
        gc.set_threshold(*_YOUNG_ONLY)
        self._show()
        threading.Thread(target=self._produce, daemon=True).start()
        if not self.is_headless:
            self.set_interval(0.5, lambda: self.exit() if terminal.is_gone() else None)

    def on_unmount(self) -> None:
        self._stopped = True
        self._wake_producer.set()
        gc.set_threshold(*self._thresholds)
        gc.unfreeze()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.InputEvent):
            self._touched_at = time.monotonic()
        await super().on_event(event)

    def _produce(self) -> None:
        """Builds a frame at every interval. Between frames, it prepares any tab or search that the user opens."""
        frame, due_at = frames.Frame(), -math.inf
        while not self._stopped:
            started = time.monotonic()
            is_due = started >= due_at
            frame = self._prepare(None if is_due else frame)
            self.post_message(Arrived(frame))
            if is_due:
                # Where a frame takes long, a pause as long keeps the view from using a whole core.
                busy_seconds = time.monotonic() - started
                due_at = started + max(self._interval_seconds, busy_seconds + min(busy_seconds, _LONGEST_REST_SECONDS))
            self._wake_producer.wait(due_at - time.monotonic())
            self._wake_producer.clear()

    def _prepare(self, frame: frames.Frame | None) -> frames.Frame:
        """Does the slow work for the shown tab, in the given frame or else in the next."""
        try:
            frame = frame or self._next_frame()
            page = frame.page(self.tab)
            sort = self._sorts.get(page.tab)
            page.layout(self.table.room, sort)
            page.lines(sort)
            if self._search.display or self._search.value:
                page.searched_texts()
        except Exception as error:  # Whatever went wrong, the last frame must not stay up as if it were live.
            reason = error.problem.reason if isinstance(error, errors.GpuTopError) else repr(error)
            return frames.Frame(trouble=text.inert(f"no data: {reason}"))
        return frame

    def on_arrived(self, message: Arrived) -> None:
        self.frame = message.frame
        self._uncollected_frames += 1
        is_away = time.monotonic() - self._touched_at > _AWAY_SECONDS
        if is_away and self._uncollected_frames >= _FRAMES_PER_FULL_COLLECTION:
            self._uncollected_frames = 0
            gc.collect()
        self._show(stay=True)

    @property
    def is_ready(self) -> bool:
        """Tells whether the slow work for the shown tab and its search is done."""
        page = self.frame.built.get(self.tab)
        return page is not None and (page.is_searchable or not self._search.value)

    def _show(self, stay: bool = False) -> None:
        """Draws the shown tab and the bars above it. With `stay`, the cursor keeps to its row."""
        if self.is_ready:
            page = self.frame.page(self.tab)
        else:
            page = pages.waiting(self.tab)
            self._wake_producer.set()
        sort, search = self._sorts.get(self.tab), self._search.value.lower()
        self.table.present(page, page.lines(sort, self._namespace, search), sort, stay)
        titles = Text()
        for number, tab in enumerate(tabs.TABS, 1):
            titles.append(f" {number} {tab.title} ", "reverse" if tab is self.tab else "")
        titles.append(text.inert(f"  namespace: {self._namespace or 'all'}" + (f"  /{search}" if search else "")))
        self._bars["tabs"].update(titles, layout=False)
        summary = page.totals or self.frame.summary
        self._bars["title"].update(f" {self._source}  {self.frame.taken_at}  {summary}", layout=False)
        self._bars["trouble"].update(self.frame.trouble, layout=False)
        self._bars["trouble"].display = bool(self.frame.trouble)

    def on_table_moved(self) -> None:
        if self._bars["detail"].display:
            detail = Text()
            for header, value in self.table.selected_detail():
                detail.append("\n" if header == "REMEDY" else "")
                detail.append(f"{header.lower().replace(' ', '-')}:\N{NO-BREAK SPACE}", "dim").append(f"{value}   ")
            self._bars["detail"].update(detail)

    def action_tab(self, index: int) -> None:
        self.tab = tabs.TABS[index % len(tabs.TABS)]
        self._show()

    def action_next_tab(self, step: int) -> None:
        self.action_tab(tabs.TABS.index(self.tab) + step)

    def action_focus_next(self) -> None:
        self.action_next_tab(1)

    def action_focus_previous(self) -> None:
        self.action_next_tab(-1)

    def action_sort(self) -> None:
        self._sorts[self.tab] = _next_choice(self._sorts.get(self.tab), list(self.tab.sorts))
        self._show()

    def action_namespace(self) -> None:
        self._namespace = _next_choice(self._namespace, self.frame.namespaces)
        self._show()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Lets a slash that is typed in the search box be part of the search."""
        return action != "search" or self.focused is self.table

    def action_search(self) -> None:
        self._search.display = True
        self._wake_producer.set()
        self.screen.set_focus(self._search)

    def on_input_changed(self) -> None:
        self._show()

    def on_input_submitted(self) -> None:
        self._search.display = False
        self.screen.set_focus(self.table)

    def action_clear(self) -> None:
        self._namespace = self._namespace if self._search.display else None
        with self.prevent(Input.Changed):  # That message would draw the table a second time.
            self._search.value = ""
        self.on_input_submitted()
        self._show()

    def action_detail(self) -> None:
        self._bars["detail"].display = not self._bars["detail"].display
        self.on_table_moved()

    def action_help(self) -> None:
        self.push_screen(Help())


def _next_choice(current: str | None, choices: list[str]) -> str | None:
    """Returns the choice that follows the current one. After the last comes None, and after None the first."""
    ring = [None, *choices]
    return ring[(ring.index(current) + 1) % len(ring)] if current in ring else None
