"""Shares a terminal's width out among a table's columns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kubectl_gpu_top.render import shorten
from kubectl_gpu_top.render.listing import Column, Kind, Priority

NAMES: tuple[Kind, ...] = ("subject", "node", "name")
SENTENCES: tuple[Kind, ...] = ("sentence", "advice")
WRAPPED: tuple[Kind, ...] = ("phrase", *SENTENCES)
# A column starts at this width, if it has a cell that long.
LEAST: dict[Kind, int] = {"subject": 16, "node": 12, "name": 9, "phrase": 16, "sentence": 16, "advice": 16}
# On a terminal that is too narrow even for that, columns shrink to these widths, in this order.
_FLOORS = ((WRAPPED, 8), (("node", "name"), 7), (("subject",), 12))
_READABLE_NAME = 19  # This holds a cloud node without its domain, such as "ip-192-168-100-200…".
_READABLE_SENTENCE = 44
_READABLE_NOTE = 28  # A sentence in the last column makes do with less.
_LONGEST_FIGURE = 48  # A UUID is of no use in pieces, but a longer cell has to wrap.
_LONGEST_USUAL_NAME = 63  # A controller gives no pod a longer name.


@dataclass(frozen=True)
class _Need:
    """The widths that one column asks for."""

    kind: Kind
    priority: Priority
    least: int
    readable: int
    full: int


def _measure(column: Column, cells: Collection[str], is_last: bool) -> _Need:
    sizes = set(map(shorten.width, (column.header, *cells)))
    full = max(sizes)
    kind: Kind = "phrase" if column.kind == "figure" and full > _LONGEST_FIGURE else column.kind
    if kind == "subject" and full > _LONGEST_USUAL_NAME:  # A freak name must not cost other columns their place.
        readable = max([_LONGEST_USUAL_NAME // 2, *(size for size in sizes if size <= _LONGEST_USUAL_NAME)])
    elif kind in ("subject", "figure"):
        readable = full
    elif kind in NAMES:
        readable = _READABLE_NAME
    else:
        readable = _READABLE_NOTE if is_last else _READABLE_SENTENCE
    # A sentence in the last column needs no room, as it can move below its row.
    least = len(column.header) if is_last and kind in SENTENCES else min(full, LEAST.get(kind, full))
    return _Need(kind, column.priority, least, min(full, readable), full)


class Widths:
    """Holds the width of each column that is shown, by its index."""

    def __init__(
        self, columns: Sequence[Column], cells: Sequence[Collection[str]], room: int, gaps: tuple[int, int]
    ) -> None:
        last = len(columns) - 1
        needs = self._needs = [_measure(column, cells[index], index == last) for index, column in enumerate(columns)]
        roomy_gap, tight_gap = gaps
        all_fits = sum(need.full for need in needs) + roomy_gap * last <= room
        self.gap = roomy_gap if all_fits else tight_gap
        self._room = room
        always = [index for index, need in enumerate(needs) if need.priority == "always"] or [0]
        self.shown = {index: needs[index].least for index in always}
        self._squeeze()
        self._share()

    def _share(self) -> None:
        """Hands the room out in four steps. What comes last here is the first to give way."""
        # 1. The row's own name is whole.
        self._grow(("subject",))
        # 2. Other names can be recognised, notes stay beside their row, and the useful columns are shown.
        self._grow(("node",))
        self._grow(WRAPPED, most=LEAST["sentence"])
        self._grow(("name",))
        self._admit("useful", _READABLE_NAME)
        self._grow(WRAPPED)
        # 3. Every name is whole.
        self._complete(NAMES)
        # 4. The remaining columns are shown, and notes stop wrapping.
        self._admit("below", _READABLE_SENTENCE)
        self._admit("spare", _READABLE_NAME)
        self.spread(*NAMES, *WRAPPED)

    def too_narrow(self, *kinds: Kind) -> list[int]:
        """Lists the shown columns of these kinds that have a cell which doesn't fit, the narrowest need first."""
        indexes = [
            index
            for index, width in self.shown.items()
            if self._needs[index].kind in kinds and width < self._needs[index].full
        ]
        return sorted(indexes, key=lambda index: self._needs[index].full)

    def spread(self, *kinds: Kind) -> None:
        """Shares the free room evenly among the columns of these kinds that can use it."""
        while self._free > 0 and (indexes := self.too_narrow(*kinds)):
            for index in indexes[: self._free]:
                self.shown[index] += 1

    @property
    def _free(self) -> int:
        return self._room - sum(self.shown.values()) - self.gap * (len(self.shown) - 1)

    def _squeeze(self) -> None:
        """Narrows the widest columns until the table fits, or none can give more. A figure is never split."""
        for kinds, floor in _FLOORS:
            indexes = [index for index in self.shown if self._needs[index].kind in kinds]
            while self._free < 0 and any(self.shown[index] > floor for index in indexes):
                self.shown[max(indexes, key=self.shown.__getitem__)] -= 1

    def _grow(self, kinds: tuple[Kind, ...], most: int | None = None) -> None:
        """Widens the columns of these kinds until they are readable or `most` wide, as far as there is room."""
        for index in self.too_narrow(*kinds):
            wanted = min(self._needs[index].readable, most or self._room) - self.shown[index]
            self.shown[index] += max(0, min(wanted, self._free))

    def _complete(self, kinds: tuple[Kind, ...]) -> None:
        """Gives each column of these kinds its full width, if there is room for all of it."""
        for index in self.too_narrow(*kinds):
            if self._needs[index].full - self.shown[index] <= self._free:
                self.shown[index] = self._needs[index].full

    def _admit(self, priority: Priority, most: int) -> None:
        """Shows the columns of this priority that fit: a figure in full, and any other up to `most` wide."""
        for index, need in enumerate(self._needs):
            width = need.full if need.kind == "figure" else min(need.full, most)
            if need.priority == priority and index not in self.shown and width + self.gap <= self._free:
                self.shown[index] = width
