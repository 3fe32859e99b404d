"""Text in fewer terminal cells: sentences are wrapped, and names lose their middle."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from rich import cells

GAP = "…"
_WORD = re.compile(r"[^ ,]*,+ *|[^ ,]+ *| +")
_COMMAND = re.compile(r"([(`]?kubectl .*?(?:[.,;)] |$))")  # with the rest of its clause
_DOMAIN = re.compile(r"\.[a-z][a-z0-9.-]*\.[a-z]+(?=[,/]|$)")  # also in a list, and before a device


def width(text: str) -> int:
    return len(text) if text.isascii() else cells.cell_len(text)


def words(text: str) -> list[str]:
    """Each with the comma or spaces after it."""
    return _WORD.findall(text)


def wrap(text: str, room: int) -> list[str]:
    """Loses nothing but spaces. Only a word that is longer than a line is split."""
    if width(text) <= room:
        return [text]
    lines = [""]
    for word in (part for whole in words(text) for part in _parts(whole, room)):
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
    """A command gets a line of its own, however long. Pasted in two lines, it would run as two commands."""
    if width(text) <= room:
        return [text]
    lines = []
    for part in filter(None, map(str.strip, _COMMAND.split(text))):
        lines += [part] if has_a_command(part) else wrap(part, room)
    return lines


def _parts(word: str, room: int) -> list[str]:
    """`namespace/pod` is best split at its slash, and a long name after a hyphen."""
    for after in (r"(?<=/)", r"(?<=-)"):
        if width(word.rstrip()) > room and len(parts := list(filter(None, re.split(after, word)))) > 1:
            return [each for part in parts for each in _parts(part, room)]
    return [word]


def names(every: Iterable[str], room: int, are_hosts: bool = False) -> dict[str, str]:
    """A short form for each name that needs one. No two are alike, and all but a host's keep their end."""
    distinct = set(every)
    taken = {name for name in distinct if width(name) <= room}
    alike = defaultdict(list)
    for name in sorted(distinct - taken):
        alike[_host(name, room) if are_hosts else _middle(name, room)].append(name)
    short = {group[0]: form for form, group in alike.items() if len(group) == 1 and form not in taken}
    taken.update(short.values())
    number = 0
    for group in (group for group in alike.values() if group[0] not in short):
        shared = os.path.commonprefix(group)  # noqa: RUF071  these are no paths
        start = max(shared.rfind("-") + 1, len(shared) - room // 6)
        for name in group:
            form = _from(name, start, room)
            while form in taken:
                number += 1
                form = f"#{number}{GAP}" + _end(name, room - len(f"#{number}{GAP}"))
            short[name] = form
            taken.add(form)
    return short


def _from(name: str, start: int, room: int) -> str:
    """For a name that differs from another only in its middle, at `start`."""
    if width(name[start:]) < room:
        return GAP + _end(name, room - 1)
    return GAP + _middle(name[start:], room - 1)


def _host(name: str, room: int) -> str:
    """A cloud's nodes share their domain."""
    bare = _DOMAIN.sub(GAP, name, count=1)
    return bare if width(bare) <= room else _middle(bare, room)


def _middle(name: str, room: int) -> str:
    head = name[: room // 3] if name.isascii() else cells.set_cell_size(name, room // 3).rstrip()
    return head + GAP + _end(name, room - width(head) - 1)


def _end(name: str, room: int) -> str:
    end = name[-room:] if room > 0 else ""
    while end and width(end) > room:
        end = end[1:]
    return end
