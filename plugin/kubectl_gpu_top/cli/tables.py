"""Draws tables for people: as they are for a pipe, and fitted for a terminal."""

import dataclasses
import sys
from collections.abc import Callable

from kubectl_gpu_top.cli import console
from kubectl_gpu_top.render import formats, listing


def for_people(result: listing.Listing, kind: str, headers: bool) -> str:
    """Returns the result's tables in the format `kind`, which is table, wide or markdown."""
    colour, width = console.wants_colour(sys.stdout), console.terminal_width()

    def plain(part: listing.Listing) -> str:
        return formats.fields(part, width) if part.as_fields else formats.table(part, kind == "wide", headers, colour)

    if kind == "markdown":
        return _with_sections(result, headers, lambda part: formats.markdown(part, headers), "### {}\n\n")
    if width is None:
        return _with_sections(result, headers, plain)
    from kubectl_gpu_top.render import screen

    terminal = screen.Screen(width, colour)

    def draw(part: listing.Listing) -> str:
        table = plain(part) if kind == "wide" or part.as_fields else terminal.table(part, headers)
        return table + (terminal.sentence(f"Total: {part.totals()}.") if part.totals and table and headers else "")

    drawn = _with_sections(result, headers, draw)
    return console.encodable(drawn + terminal.sentence(console.only_once(terminal.lacking())))


def _with_sections(
    result: listing.Listing, headers: bool, draw: Callable[[listing.Listing], str], title: str = "{}:\n"
) -> str:
    """Draws the main table and the sections under it. With --no-headers a script is reading, and gets no sections."""
    if not headers:
        return draw(result)
    parts = [draw(result)]
    for section in result.sections:
        if section.groups:
            part = dataclasses.replace(
                result, columns=section.columns, groups=section.groups, totals=None, as_fields=False
            )
            parts.append(title.format(section.title) + draw(part))
    return "\n".join(filter(None, parts))
