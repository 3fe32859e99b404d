"""Lays a table out in a terminal's width, for the commands and the live view alike.

A column needs no declaration. Its header says whether it holds names, which are shortened; cells of several words are
wrapped; anything else is shown whole or left out, from the right. `Column.keep` changes what is left out first.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from kubectl_gpu_top.render import listing, shorten

# The first of these that a table has names its rows, and stays whole if it can.
_SUBJECTS = ("POD", "JOB", "NAME", "WORKLOAD", "RESOURCE")
_NAMES = (*_SUBJECTS, "NODE", "NAMESPACE", "CONTAINER", "GPU TYPE", "SUSPECT")
_ADVICE = ("REMEDY", "FIX")
_SENTENCES = ("NOTE", "REASON", "MESSAGE", "FINDING", "DETAIL", *_ADVICE)
_ALWAYS = (*_SUBJECTS, *_SENTENCES, "NODE", "NAMESPACE", "DEVICE", "STATUS", "STATE", "VERDICT", "RESULT")
_LONGEST_FIGURE = 48  # a UUID or a sparkline is of no use in pieces
_LEAST = {"subject": 16, "name": 9, "words": 16}
_HOST = 19  # ip-192-168-100-200…
_LABEL = 63  # the most that a controller gives a pod's name
_NARROW = 36  # for a sentence
_MOST_LINES = 3  # in a narrow column
_INDENT = "    "

Piece = tuple[str, int]  # padded text, and the place of the column that it is from


@dataclass(frozen=True)
class _Need:
    header: str
    kind: Literal["subject", "name", "words", "figure"]
    keep: listing.Keep
    cluster: int
    least: int
    usual: int  # whole, but for the odd name that no terminal could hold


class Layout:
    """`cells` has each column's cells. `gaps` are the spaces between columns: if all fits, and if not."""

    def __init__(
        self,
        headers: Sequence[str],
        keeps: Sequence[listing.Keep | None],
        cells: Sequence[Collection[str]],
        room: int,
        gaps: tuple[int, int] = (3, 2),
    ) -> None:
        needs = self._needs = _needs(headers, keeps, cells)
        self._room = room
        self._gap = gaps[0] if sum(need.cluster + gaps[0] for need in needs) - gaps[0] <= room else gaps[1]
        self.widths = _share(needs, room, self._gap)
        self._short: dict[int, dict[str, str]] = {}
        slack = 0
        for place, width in self.widths.items():
            if needs[place].kind in ("subject", "name") and width < needs[place].cluster:
                words = {word for cell in cells[place] for word in cell.split(" ")}
                short = self._short[place] = shorten.names(words, width, headers[place] in ("NODE", "SUSPECT"))
                longest = max(shorten.width(self._named(place, cell)) for cell in (headers[place], *cells[place]))
                self.widths[place] = min(width, longest) if short else width
                slack += width - self.widths[place]
        _spread(self.widths, needs, slack, "words")
        absent = [place for place in range(len(needs)) if place not in self.widths]
        self._below = [place for place in absent if needs[place].keep == "below"]
        self.left_out = [place for place in absent if needs[place].keep != "below"]

    @property
    def shortens(self) -> bool:
        return any(self._short.values())

    def _named(self, place: int, cell: str) -> str:
        short = self._short.get(place)
        if not short:
            return cell
        return " ".join(short.get(word, word) for word in cell.split(" ")) if " " in cell else short.get(cell, cell)

    def header(self) -> list[list[Piece]]:
        return self._side_by_side({at: shorten.wrap(self._needs[at].header, to) for at, to in self.widths.items()})

    def lines(self, row: Sequence[str], also: Sequence[int] = ()) -> list[list[Piece]]:
        """The screen lines of one row. The columns in `also` follow below it, each after its name."""
        parts = {place: shorten.wrap(self._named(place, row[place]), width) for place, width in self.widths.items()}
        below = [(place, f"{self._needs[place].header.lower()}: ") for place in (*self._below, *also) if row[place]]
        last, width = next(reversed(self.widths.items()))
        if self._needs[last].header in _SENTENCES and width < _NARROW and len(parts[last]) > 1:
            splits = any(shorten.width(word.rstrip()) > width for word in shorten.words(row[last]))
            if splits or len(parts[last]) > _MOST_LINES or width < _LEAST["words"]:
                parts[last] = [""]
                below.insert(0, (last, ""))
        if self._needs[last].header in _ADVICE and len(parts[last]) > 1 and shorten.has_a_command(row[last]):
            parts[last] = [""]
            below.append((last, f"{self._needs[last].header.lower()}: "))
        return self._side_by_side(parts) + [
            [(_INDENT + line, place)]
            for place, label in below
            for line in self._wrapped_below(place, label + row[place])
        ]

    def _wrapped_below(self, place: int, cell: str) -> list[str]:
        wrap = shorten.wrap_advice if self._needs[place].header in _ADVICE else shorten.wrap
        return wrap(cell, max(2, self._room - len(_INDENT)))

    def _side_by_side(self, parts: dict[int, list[str]]) -> list[list[Piece]]:
        lines = []
        for number in range(max(map(len, parts.values()))):
            cells = {place: part[number] if number < len(part) else "" for place, part in parts.items()}
            lines.append(
                [(cell + " " * (self.widths[at] + self._gap - shorten.width(cell)), at) for at, cell in cells.items()]
            )
        return lines


def _needs(
    headers: Sequence[str], keeps: Sequence[listing.Keep | None], cells: Sequence[Collection[str]]
) -> list[_Need]:
    subject = next((header for header in _SUBJECTS if header in headers), None)
    needs = []
    for place, (header, keep, own) in enumerate(zip(headers, keeps, cells, strict=True)):
        sizes = set(map(shorten.width, (header, *own)))
        whole = max(sizes)
        kind: Literal["subject", "name", "words", "figure"] = "figure"
        if header in _NAMES:
            kind = "subject" if header == subject else "name"
        elif header in _SENTENCES or (whole > _LEAST["words"] and any(" " in cell or "," in cell for cell in own)):
            kind = "words"
        elif place == 0 and whole > _LABEL // 2:  # a label's values
            kind = "name" if subject else "subject"
        elif whole > _LONGEST_FIGURE:
            kind = "words"
        least = min(whole, _LEAST.get(kind, whole))
        if header in _SENTENCES and kind == "words" and place == len(headers) - 1:
            least = len(header)  # what doesn't fit goes below its row
        usual = whole if whole <= _LABEL else max([_LABEL // 2, *(each for each in sizes if each <= _LABEL)])
        default: listing.Keep = "always" if header in _ALWAYS or not place else "useful"
        needs.append(_Need(header, kind, keep or default, whole, least, usual))
    return needs


def _share(needs: list[_Need], room: int, gap: int) -> dict[int, int]:
    """The width of each column that is shown, by its place. Room is handed out in order of need."""
    widths = {place: need.least for place, need in enumerate(needs) if need.keep == "always"}
    widths = widths or {0: needs[0].least}

    def left() -> int:
        return room + gap - sum(width + gap for width in widths.values())

    def grow(most: int, *which: str, all_or_nothing: bool = False) -> None:
        for place in sorted(widths, key=lambda place: needs[place].cluster):
            more = min(needs[place].cluster, most) - widths[place]
            is_meant = needs[place].kind in which or needs[place].header in which
            if is_meant and more > 0 and not (all_or_nothing and more > left()):
                widths[place] += max(0, min(more, left()))

    def admit(keep: listing.Keep, most: int) -> None:
        for place, need in enumerate(needs):
            width = need.cluster if need.kind == "figure" else min(need.cluster, most)
            if need.keep == keep and place not in widths and width + gap <= left():
                widths[place] = width

    # Where even the least is too much, other names give way before the row's own. A figure is never split.
    for kind, floor in (("words", 8), ("name", 7), ("subject", 12)):
        while left() < 0 and (wide := [at for at in widths if needs[at].kind == kind and widths[at] > floor]):
            widths[max(wide, key=widths.__getitem__)] -= 1
    subject = max((need.usual for need in needs if need.kind == "subject"), default=0)
    grow(12, "NODE")
    grow(subject, "subject", all_or_nothing=True)
    grow(min(subject, 28), "subject")
    grow(_HOST, "NODE")
    grow(12, "name", "words")
    grow(subject, "subject")
    grow(_LEAST["words"], "words")
    grow(20, "name")
    admit("useful", 20)
    grow(28, "words", "SUSPECT")
    grow(44, *(need.header for need in needs[:-1] if need.kind == "words"))
    grow(room, "subject", "name", all_or_nothing=True)
    admit("below", 44)
    admit("spare", 20)
    grow(60, "words")
    _spread(widths, needs, left(), "subject", "name", "words", "figure")
    return dict(sorted(widths.items()))


def _spread(widths: dict[int, int], needs: list[_Need], spare: int, *kinds: str) -> None:
    while spare > 0 and (short := [at for at in widths if needs[at].kind in kinds and widths[at] < needs[at].cluster]):
        for place in short[:spare]:
            widths[place], spare = widths[place] + 1, spare - 1
