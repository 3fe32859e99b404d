"""Finds the model and the price of each entry in a YAML or JSON document."""

import json
import re
from typing import Any

import yaml

from kubectl_gpu_top.files import documents
from kubectl_gpu_top.files.prices import columns, labels
from kubectl_gpu_top.files.prices.sheet import EVERY_MODEL, Context, Row, RowError, Sheet, Text, is_entry

_LINE = re.compile(r"""-(\s|--|$)|[{}\[\]]|("[^"]*"|'[^']*'|[^,;\t|:]+)[ ]?:(\s|$)""")
_SURROGATE_PAIR = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
_LIST_NAMES = frozenset({"models", "gpus"})


def is_yaml(text: str) -> bool:
    """Tells whether the text is YAML or JSON, and not a table."""
    lines = [line for line in text.split("\n") if line.strip() and not line.lstrip().startswith(("#", "//"))]
    is_table = any(re.search(r"[,;\t|]", line) for line in lines if line[0] not in " \t" and not _LINE.match(line))
    return bool(lines) and (lines[0].lstrip()[0] in "{[" or (not is_table and any(map(_LINE.match, lines))))


def read(text: str) -> Sheet:
    text = _as_strict_yaml(text)
    for _ in documents.yaml_events(text.encode()):  # This refuses what is malformed, too deep or too large.
        pass
    sheet = Sheet(decimal_mark=".")
    try:
        for root in yaml.compose_all(text, documents.LOADER):
            _walk(root, sheet)
    except yaml.YAMLError as error:
        raise documents.MalformedError(f"YAML is malformed: {getattr(error, 'problem', error)}") from error
    for line, content in enumerate(text.split("\n"), 1):
        if comment := re.search(r"(?<!\S)#+(.*)", content):
            sheet.remark(line, comment[1])
    return sheet


def _as_strict_yaml(text: str) -> str:
    """Rewrites what people type and YAML lacks: `//` comments, tabs, a bare `*`, and JSON's escape for an emoji."""
    text = re.sub(r"(?m)^( *)//", r"\1#", text.replace("\t", "  "))
    text = re.sub(r"(?m)(?<!\S)\*(?= *(:|,|}|#|$))", '"*"', text)
    return _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)


def _walk(node: Any, sheet: Sheet) -> None:
    """Adds the prices under a node to the sheet, whether they are a list, a record or `MODEL: PRICE` pairs."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _walk(item, sheet)
    elif isinstance(node, yaml.ScalarNode):
        if node.value:
            raise RowError(_line(node), f"{node.value[:60]!r} is not MODEL: PRICE")
    elif any(_holds_prices(key, value) for key, value in node.value):
        _read_document(node, sheet)
    elif _is_record(names := _keys(node)):
        sheet.rows.append(columns.row(_line(node), names, _line(node), _values(node)))
    else:
        for key, value in node.value:
            _read_pair(key, value, sheet)


def _read_document(node: Any, sheet: Sheet) -> None:
    """Reads a mapping in which one key holds the prices, and the others describe them."""
    for key, value in node.value:
        if _holds_prices(key, value):
            if not labels.words(_text(key)) <= _LIST_NAMES:
                sheet.context.labels.append(Text(_line(key), _text(key)))
            _walk(value, sheet)
        elif _text(key).lower() in EVERY_MODEL:
            _read_pair(key, value, sheet)
        else:
            _read_description(_text(key), value, sheet)


def _read_pair(key: Any, value: Any, sheet: Sheet) -> None:
    """Reads a key that is a model with its price or its record, or else a description."""
    name, line = _text(key), _line(key)
    if isinstance(value, yaml.MappingNode):
        sheet.rows.append(columns.row(line, ("model", *_keys(value)), line, [name, *_values(value)]))
    elif not sheet.context.add_field(line, name, _text(value)):
        if is_entry(name, _text(value)):
            sheet.rows.append(Row(line, name, _text(value), Context()))
        else:
            _read_description(name, value, sheet)


def _read_description(name: str, node: Any, sheet: Sheet) -> None:
    """Keeps a currency, a title, a date or a source that stands beside the prices."""
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            _read_description(name if _text(key) == "code" else _text(key), value, sheet)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _read_description(name, item, sheet)
    elif not sheet.context.add_field(_line(node), name, _text(node)):
        sheet.remark(_line(node), _text(node))


def _is_record(names: tuple[str, ...]) -> bool:
    """Tells whether the keys are fields such as `model` and `price`, and not the names of cards."""
    models, _ = columns.candidates(names)
    return bool(models) and not any(is_entry(name, "") for name in names)


def _holds_prices(key: Any, value: Any) -> bool:
    names_prices = bool(labels.words(_text(key)) & (labels.PRICE | labels.HOUR | _LIST_NAMES))
    return names_prices and not isinstance(value, yaml.ScalarNode)


def _keys(node: Any) -> tuple[str, ...]:
    return tuple(_text(key) for key, _ in node.value)


def _values(node: Any) -> list[str]:
    return [_text(value) for _, value in node.value]


def _line(node: Any) -> int:
    return int(node.start_mark.line) + 1


def _text(node: Any) -> str:
    if not isinstance(node, yaml.ScalarNode):
        return "(a list or mapping)"
    return "" if node.value in ("null", "~") and not node.style else " ".join(node.value.split())
