"""Fits text into fewer terminal cells: sentences are wrapped, and names lose their middle."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from rich import cells

GAP = "…"
_WORD = re.compile(r"[^ ,]*,+ *|[^ ,]+ *| +")
_COMMAND = re.compile(r"([(`]?kubectl .*?(?:[.,;)] |$))")  # It takes in the rest of its clause.
_DOMAIN = re.compile(r"\.[a-z][a-z0-9.-]*\.[a-z]+(?=[,/]|$)")  # A comma or a device may follow it.


def width(text: str) -> int:
    """Counts the terminal cells that the text takes."""
    return len(text) if text.isascii() else cells.cell_len(text)


def words(text: str) -> list[str]:
    """Splits text into words, each with the commas and spaces that follow it."""
    return _WORD.findall(text)


def wrap(text: str, room: int) -> list[str]:
    """Breaks text into lines, and loses nothing but spaces.

    Rich wraps only at spaces, and would cut a list like `a,b,c` or a `namespace/pod` in the middle of a name.
    """
    if width(text) <= room:
        return [text]
    lines = [""]
    for word in (part for unsplit in words(text) for part in _split_long_word(unsplit, room)):
        if width(lines[-1] + word.rstrip()) <= room:
            lines[-1] += word
        else:
            bare = word.rstrip()
            lines += cells.chop_cells(bare, room) if width(bare) > room else [bare]
            lines[-1] += word[len(bare) :]
    return [line.rstrip() for line in lines if line.strip()] or [""]


def has_a_command(text: str) -> bool:
    return _COMMAND.search(text) is not None


def wrap_advice(text: str, room: int) -> list[str]:
    """Wraps text, but gives a command one line however long. Pasted in two lines, it would run as two commands."""
    if width(text) <= room:
        return [text]
    lines = []
    for part in filter(None, map(str.strip, _COMMAND.split(text))):
        lines += [part.rstrip(".,")] if has_a_command(part) else wrap(part, room)  # A full stop would be pasted too.
    return lines


def _split_long_word(word: str, room: int) -> list[str]:
    """Splits a word that is longer than a line after its slashes, and if that is not enough, after its hyphens."""
    for after in (r"(?<=/)", r"(?<=-)"):
        if width(word.rstrip()) > room and len(parts := list(filter(None, re.split(after, word)))) > 1:
            return [piece for part in parts for piece in _split_long_word(part, room)]
    return [word]


def names(full_names: Iterable[str], room: int, are_hosts: bool = False) -> dict[str, str]:
    """Returns a short form for each name that needs one. No two are alike, and all but a host's keep their end."""
    distinct = set(full_names)
    taken = {name for name in distinct if width(name) <= room}
    alike = defaultdict(list)
    for name in sorted(distinct - taken):
        alike[_without_domain(name, room) if are_hosts else _without_middle(name, room)].append(name)
    short = {group[0]: form for form, group in alike.items() if len(group) == 1 and form not in taken}
    taken.update(short.values())
    number = 0
    for group in (group for group in alike.values() if group[0] not in short):
        shared = os.path.commonprefix(group)  # noqa: RUF071  (These are names, not paths.)
        start = max(shared.rfind("-") + 1, len(shared) - room // 6)
        for name in group:
            form = _from_difference(name, start, room)
            while form in taken:
                number += 1
                form = f"#{number}{GAP}" + _last_cells(name, room - len(f"#{number}{GAP}"))
            short[name] = form
            taken.add(form)
    return short


def _from_difference(name: str, start: int, room: int) -> str:
    """Shortens a name from `start` on, where it begins to differ from others that have the same two ends."""
    if width(name[start:]) < room:
        return GAP + _last_cells(name, room - 1)
    return GAP + _without_middle(name[start:], room - 1)


def _without_domain(name: str, room: int) -> str:
    """Drops a host's domain, which a cloud's nodes share, and then its middle if it is still too long."""
    bare = _DOMAIN.sub(GAP, name, count=1)
    return bare if width(bare) <= room else _without_middle(bare, room)


def _without_middle(name: str, room: int) -> str:
    head = name[: room // 3] if name.isascii() else cells.set_cell_size(name, room // 3).rstrip()
    return head + GAP + _last_cells(name, room - width(head) - 1)


def _last_cells(name: str, room: int) -> str:
    """Returns as much of the name's end as fits."""
    end = name[-room:] if room > 0 else ""
    while end and width(end) > room:
        end = end[1:]
    return end
