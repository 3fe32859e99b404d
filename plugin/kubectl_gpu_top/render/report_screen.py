"""Draws `report` for a terminal: the verdict, the items that fit, what was not seen, and the total."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.report.model import Item, Report
from kubectl_gpu_top.render import formats, listing, shorten, text
from kubectl_gpu_top.render import report as words

_FEWEST_LINES, _MOST_LINES = 24, 40
_LINES_AROUND = 2  # The shell's prompt takes one, and a remark such as that on sample data another.
_USUAL_WIDTH = 80
_UNSEEN_ON_A_SCREEN = 2
_INDENT = "  "


@dataclass(frozen=True)
class Page:
    """Draws one report. A pipe has no size: its lines are not wrapped, and it gets the items of the tallest screen."""

    report: Report
    scope: str
    now: datetime
    width: int | None
    height: int | None
    colour: bool

    def draw(self, top: int | None) -> str:
        """Returns the page with the first `top` items, or all for 0. With None, it has what fits the screen."""
        if top is None:
            lines = self._lines(self._count_that_fits(), _UNSEEN_ON_A_SCREEN)
        else:
            lines = self._lines(top or len(self.report.items), len(self.report.unseen))
        if self.colour:
            lines = list(map(_painted, lines))
        return "".join(line + "\n" for line in lines)

    def _count_that_fits(self) -> int:
        """Counts the items that the screen has room for. The first is shown however long it is."""
        room = min(max(self.height or _MOST_LINES, _FEWEST_LINES), _MOST_LINES) - _LINES_AROUND
        count = 1
        while count < len(self.report.items) and self._rows(self._lines(count + 1, _UNSEEN_ON_A_SCREEN)) <= room:
            count += 1
        return count

    def _rows(self, lines: list[str]) -> int:
        """Counts the rows of the screen. The terminal folds a long command over several, and copies it as one line."""
        return sum(max(shorten.width(line) - 1, 0) // (self.width or _USUAL_WIDTH) + 1 for line in lines)

    def _lines(self, item_count: int, unseen_count: int) -> list[str]:
        items = self.report.items
        lines = [*self._wrapped(words.verdict(self.report, self.scope)), ""]
        for item in items[:item_count]:
            lines += self._item(item)
        if items:
            lines.append("")
        if rest := items[item_count:]:
            lines += self._wrapped(words.left_out(rest))
        return [*lines, *self._unseen(self.report.unseen, unseen_count), *self._wrapped(words.total(self.report))]

    def _item(self, item: Item) -> list[str]:
        facts = [words.subject(item), *words.figures(item, self.report.currency)]
        if item.owner:
            facts.append(f"owner {item.owner}")
        if item.snoozed_until:
            facts.append(f"snoozed until {item.snoozed_until}")
        heading = self._wrapped(f"{item.severity.upper()} {item.category}: {', '.join(facts)}")
        lines = [*heading, *self._indented(item.summary, words.past(item, self.report.currency, self.now))]
        for step in item.steps:
            lines += [*self._indented(step.caption), _INDENT * 2 + text.inert(step.command)]
        return lines

    def _indented(self, *sentences: str) -> list[str]:
        return [_INDENT + line for sentence in filter(None, sentences) for line in self._wrapped(sentence, _INDENT)]

    def _unseen(self, problems: Sequence[errors.Problem], count: int) -> list[str]:
        lines = [line for problem in problems[:count] for line in self._wrapped(words.not_seen(problem))]
        if len(problems) > count:
            lines += self._wrapped(f"Not seen: {len(problems) - count:,} more, which --top 0 lists.")
        return lines

    def _wrapped(self, sentence: str, indent: str = "") -> list[str]:
        return shorten.wrap_advice(
            text.inert(sentence), max(self.width - len(indent), 20) if self.width else sys.maxsize
        )


def _painted(line: str) -> str:
    """Colours the severity with which an item's heading starts."""
    first, space, rest = line.partition(" ")
    tones = {severity.upper(): tone for severity, tone in words.TONES.items()}
    return formats.paint(first, {listing.TONES: tones}, listing.Column(first, first)) + space + rest
