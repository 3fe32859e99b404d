"""Writes a listing as a table, CSV, Markdown, JSON or YAML."""

import csv
import io
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.render import listing, shorten, text

SCHEMA = "gpu-top/v1"
_ENTRIES_AT_ONCE = 200
_MAX_CELL_LENGTH = 253  # the longest name that Kubernetes allows
_PLACEHOLDER = "\0"  # No cell has one, since control characters are escaped.
_ANSI = {"bad": "31", "warn": "33", "good": "32", "dim": "2"}
_UNSAFE_IN_JSON = re.compile(f"(?!\n){text.UNSAFE.pattern}")


def table(result: listing.Listing, wide: bool, headers: bool, colour: bool) -> str:
    """A cell that is too wide stays whole and shifts the rest of its own row, but widens no other row."""
    import tabulate

    if not result.rows:
        return ""
    columns = _shown(result.columns, wide)
    lines = [[column.header for column in columns]] if headers else []
    too_wide: list[str] = []
    for row in result.rows:
        cells = [paint(column.cell(row), row, column, colour) for column in columns]
        too_wide += [cell for cell in cells if len(cell) > _MAX_CELL_LENGTH]
        lines.append([_PLACEHOLDER if len(cell) > _MAX_CELL_LENGTH else cell for cell in cells])
    gaps = tabulate.DataRow("", "   ", "")
    plain = tabulate.TableFormat(None, None, None, None, gaps, gaps, 0, None)
    pieces = tabulate.tabulate(lines, tablefmt=plain, disable_numparse=True).split(_PLACEHOLDER)
    return "".join(piece + cell for piece, cell in zip(pieces, [*too_wide, "\n"], strict=True))


def fields(result: listing.Listing, width: int | None) -> str:
    """A block for each row, without the fields that don't apply to it."""
    indent, blocks = max(len(column.header) for column in result.columns) + 3, []
    for row in result.rows:
        lines = []
        for column in (each for each in result.columns if row.get(each.key, "") not in ("", [])):
            wrapped = shorten.wrap(column.cell(row), max(20, width - indent) if width else sys.maxsize)
            lines.append(f"{column.header}:".ljust(indent) + ("\n" + " " * indent).join(wrapped) + "\n")
        blocks.append("".join(lines))
    return "\n".join(blocks)


def paint(cell: str, row: listing.Row, column: listing.Column, colour: bool) -> str:
    tone = row.get(listing.TONES, {}).get(column.key) if colour and cell else None
    return f"\x1b[{_ANSI[tone]}m{cell}\x1b[0m" if tone else cell


def markdown(result: listing.Listing, headers: bool) -> str:
    columns = _shown(result.columns, wide=False)
    lines = [[column.header for column in columns], ["---"] * len(columns)] if headers else []
    lines += [[_escape_markdown(column.cell(row)) for column in columns] for row in result.rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _escape_markdown(cell: str) -> str:
    return re.sub(r"[\\`*_\[\]|~]", r"\\\g<0>", cell).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def comma_separated(result: listing.Listing, headers: bool) -> str:
    """Every column, in base units. Unknown is an empty cell."""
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
    return {
        "schema": SCHEMA,
        "kind": result.kind,
        "taken_at": snapshot.taken_at,
        "source": snapshot.source,
        "context": snapshot.context,
        "sample_data": snapshot.sample_data,
        "redacted": snapshot.redaction is not None,
        "warnings": [
            *(gap.problem.reason for gap in snapshot.gaps),
            *(each.reason for each in snapshot.notices),
            *node_warnings(nodes),
            *result.warnings,
        ],
        "nodes": nodes,
        result.key: [entry for group in result.groups for entry in group.entries],
        **result.extra,
    }


def node_warnings(nodes: Sequence[model.NodeStatus]) -> list[str]:
    """Nodes with the same one share it."""
    names = defaultdict(list)
    for node in nodes:
        for warning in node.warnings:
            names[warning].append(node.name)
    return [f"{text.some(each)}: {warning}" for warning, each in names.items()]


def as_json(value: Any) -> str:
    return _json(value) + "\n"


def as_json_pieces(document: dict[str, Any]) -> Iterator[str]:
    """The text of `as_json`, a part at a time. That of a large cluster is bigger than all that it was made from."""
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
