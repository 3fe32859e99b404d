"""Finds the model and the price among a table's columns or a record's keys."""

import functools
from collections.abc import Sequence

from kubectl_gpu_top.files.prices import currency, labels
from kubectl_gpu_top.files.prices.sheet import Context, Row, RowError, Text

_MODEL_WORDS = (  # The most telling come first.
    {"model", "models", "modell", "modèle", "modele", "modelo", "gpumodel"},
    labels.CARD | {"product", "gputype", "grafikkarte"},
    {"gpus", "name", "type", "typ", "sku", "hardware"},
)
_OTHER_WORDS = {
    "count", "number", "num", "qty", "memory", "mem", "ram", "vram", "date", "updated", "source", "note", "notes",
    "comment", "center", "centre", "hours", "currency", "vendor", "exchange",
}  # fmt: skip
_RENAME = "Name the columns model and price per GPU per hour."


@functools.lru_cache(maxsize=64)
def candidates(names: tuple[str, ...]) -> tuple[list[int], list[int]]:
    """Returns the indexes of the columns that may be the model, and of those that may be the price."""
    by_index = {index: labels.words(name) for index, name in enumerate(names) if not _is_something_else(name)}
    priced = [index for index in by_index if _may_be_price(names[index])]
    for model_words in _MODEL_WORDS:
        models = [index for index, name_words in by_index.items() if name_words & model_words and index not in priced]
        if models:
            return models, priced
    return [], priced


def _is_something_else(name: str) -> bool:
    """Tells whether a column such as `GPU count` or `price type` is neither the model nor the price."""
    return bool(labels.words(name) & _OTHER_WORDS) or labels.words(name) == {"price", "type"}


def _may_be_price(name: str) -> bool:
    return bool(labels.words(name) & (labels.PRICE | labels.HOUR)) or currency.is_mentioned(name)


@functools.lru_cache(maxsize=64)
def choose(line: int, names: tuple[str, ...]) -> tuple[int, int]:
    """Returns the indexes of the model's column and the price's, or refuses a header that leaves either open."""
    models, priced = candidates(names)
    if not models or not priced:
        missing = "price" if models else "model"
        raise RowError(line, f"the header {', '.join(names)[:80]!r} names no {missing} that is understood", _RENAME)
    priced = _best_prices(priced, names)
    for role, indexes in (("model", models), ("price", priced)):
        if len(indexes) > 1:
            reason = f"both {names[indexes[0]][:60]!r} and {names[indexes[1]][:60]!r} could be the {role}"
            raise RowError(line, reason, "Remove one of them.")
    return models[0], priced[0]


def _best_prices(priced: list[int], names: tuple[str, ...]) -> list[int]:
    """Narrows several price columns to those that come closest to saying `per GPU per hour`."""
    priced = [index for index in priced if not labels.wrong_units(names[index])] or priced[:1]
    priced = [index for index in priced if _is_plainly_hourly(names[index])] or priced
    return [index for index in priced if labels.Unit.CARD in labels.read(names[index]).units] or priced


def _is_plainly_hourly(name: str) -> bool:
    """Tells whether a name says `per hour` and no more. Only the user can prefer `spot price per hour` to `price`."""
    label = labels.read(name)
    return labels.Unit.HOUR in label.units and not label.unknown_word and not labels.words(name) & labels.KINDS


def row(header_line: int, names: tuple[str, ...], line: int, cells: Sequence[str]) -> Row:
    """Takes the model and the price from a record, and keeps its other cells as context."""
    model, price = choose(header_line, names)
    context = Context(labels=[Text(header_line, names[price])])
    _, priced = candidates(names)
    for index, (name, cell) in enumerate(zip(names, cells, strict=False)):
        if cell and index != model and index not in priced and not context.add_field(line, name, cell):
            context.remarks.append(Text(line, cell))
    return Row(line, cells[model], cells[price], context)
