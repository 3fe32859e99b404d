"""Writes a listing as a table, CSV, Markdown, JSON or YAML."""

import csv
import io
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import some
from kubectl_gpu_top.render import listing, shorten, text

SCHEMA = "gpu-top/v1"
_ENTRIES_AT_ONCE = 200
_MAX_CELL_LENGTH = 253  # This is the longest name that Kubernetes allows.
_GAP = "   "
_ANSI = {"bad": "31", "warn": "33", "good": "32", "dim": "2"}
_UNSAFE_IN_JSON = re.compile(f"(?!\n){text.UNSAFE.pattern}")


def table(result: listing.Listing, wide: bool, headers: bool, colour: bool) -> str:
    """Writes every row on one line, however wide that gets."""
    rows = result.rows
    if not rows:
        return ""
    by_column = []
    for column in _shown(result.columns, wide):
        header = [column.header] if headers else []
        cells = _padded(header + column.cells(rows))
        if colour:
            cells[len(header) :] = map(paint, cells[len(header) :], rows, itertools.repeat(column))
        by_column.append(cells)
    return "".join([_GAP.join(line).rstrip(" ") + "\n" for line in zip(*by_column, strict=True)])


def _padded(cells: list[str]) -> list[str]:
    """Pads a column's cells to one width. A very long cell shifts the rest of its own row, but widens no other."""
    import tabulate

    # tabulate takes long over each cell, and most cells repeat, so it gets each only once.
    distinct = ["", *{cell for cell in cells if len(cell) <= _MAX_CELL_LENGTH}]
    row = tabulate.DataRow("", "", "|")  # Without a mark at the end of the line, tabulate would strip the padding.
    bare = tabulate.TableFormat(None, None, None, None, row, row, 0, None)
    lines = tabulate.tabulate([[cell] for cell in distinct], tablefmt=bare, disable_numparse=True).split("\n")
    padded = {cell: line.removesuffix("|") for cell, line in zip(distinct, lines, strict=True)}
    return [padded.get(cell) or cell + padded[""] for cell in cells]


def fields(result: listing.Listing, width: int | None) -> str:
    """Writes each row as a block with a line for each field that applies to it."""
    indent, blocks = max(len(column.header) for column in result.columns) + 3, []
    for row in result.rows:
        lines = []
        for column in result.columns:
            if row.get(column.key, "") in ("", []):
                continue
            wrapped = shorten.wrap(column.cell(row), max(20, width - indent) if width else sys.maxsize)
            lines.append(f"{column.header}:".ljust(indent) + ("\n" + " " * indent).join(wrapped) + "\n")
        blocks.append("".join(lines))
    return "\n".join(blocks)


def paint(padded: str, row: listing.Row, column: listing.Column) -> str:
    """Colours a cell if its row asks for that, and leaves its padding plain."""
    cell, tone = padded.rstrip(" "), row.get(listing.TONES, {}).get(column.key)
    return f"\x1b[{_ANSI[tone]}m{cell}\x1b[0m{padded[len(cell) :]}" if cell and tone else padded


def markdown(result: listing.Listing, headers: bool) -> str:
    columns = _shown(result.columns, wide=False)
    lines = [[column.header for column in columns], ["---"] * len(columns)] if headers else []
    lines += [[escape_markdown(column.cell(row)) for column in columns] for row in result.rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def escape_markdown(cell: str) -> str:
    return re.sub(r"[\\`*_\[\]|~]", r"\\\g<0>", cell).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def comma_separated(result: listing.Listing, headers: bool) -> str:
    """Writes every column, in base units. What is unknown is an empty cell."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    if headers:
        writer.writerow(column.key for column in result.columns)
    writer.writerows([_csv_cell(row.get(column.key)) for column in result.columns] for row in result.rows)
    return output.getvalue()


def _csv_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return round(value, 4)
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a cell that starts like a formula, and in many locales a semicolon starts a new cell.
    return re.sub(r'(^|;)(?=[\s"]*[=+\-@])', r"\1'", text.inert(value))


def document(result: listing.Listing, snapshot: Snapshot, nodes: Sequence[model.NodeStatus]) -> dict[str, Any]:
    """Returns what -o json and -o yaml print: the common fields, the main list and the result's further fields."""
    return {
        "schema": SCHEMA,
        "kind": result.kind,
        "taken_at": snapshot.taken_at,
        "source": snapshot.source,
        "context": snapshot.context,
        "cluster": snapshot.cluster,
        "sample_data": snapshot.sample_data,
        "redacted": snapshot.redaction is not None,
        "warnings": [
            *(gap.problem.reason for gap in snapshot.gaps),
            *(notice.reason for notice in snapshot.notices),
            *node_warnings(nodes),
            *result.warnings,
        ],
        "nodes": nodes,
        result.key: [entry for group in result.groups for entry in group.entries],
        **result.extra,
    }


def node_warnings(nodes: Sequence[model.NodeStatus]) -> list[str]:
    """Lists the nodes' warnings. Nodes that have the same warning share a line."""
    names = defaultdict(list)
    for node in nodes:
        for warning in node.warnings:
            names[warning].append(node.name)
    return [f"{some(affected)}: {warning}" for warning, affected in names.items()]


def as_json(value: Any) -> str:
    return _json(value) + "\n"


def as_json_pieces(document: dict[str, Any]) -> Iterator[str]:
    """Yields the text of `as_json` a part at a time, as that of a large cluster takes more memory than its data."""
    for number, (key, value) in enumerate(document.items()):
        yield ",\n" if number else "{\n"
        if not (isinstance(value, list) and len(value) > _ENTRIES_AT_ONCE):
            yield _json({key: value}).removeprefix("{\n").removesuffix("\n}")
            continue
        head, tail = f"  {_json(key)}: [", "\n  ]"
        for start in range(0, len(value), _ENTRIES_AT_ONCE):
            part = _json({key: value[start : start + _ENTRIES_AT_ONCE]})
            yield ("," if start else head) + part.removeprefix("{\n" + head).removesuffix(tail + "\n}")
        yield tail
    yield "\n}\n"


def _json(value: Any) -> str:
    """Returns indented JSON in which no character can act on a terminal."""
    output = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    if not output.isascii() or "\x7f" in output:
        output = _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", output)
    return output


def as_yaml(*values: Any) -> str:
    import yaml

    class Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
        pass

    # kubectl's YAML reader takes more words for numbers and booleans than PyYAML does: 1e3, 0o7, y.
    Dumper.add_implicit_resolver("!quote", re.compile(r"^([-+.]?\d[\w.+-]*|[yYnN])$"), list("-+.0123456789yYnN"))
    return str(yaml.dump_all(map(msgspec.to_builtins, values), Dumper=Dumper, sort_keys=False, width=1 << 20))


def _shown(columns: Sequence[listing.Column], wide: bool) -> list[listing.Column]:
    return [column for column in columns if column.shown == "always" or (wide and column.shown == "wide")]
