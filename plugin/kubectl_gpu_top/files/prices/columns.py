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
    """The columns that may be the model, and those that may be the price."""
    words = {index: labels.words(name) for index, name in enumerate(names)}
    words = {index: said for index, said in words.items() if not said & _OTHER_WORDS and said != {"price", "type"}}
    priced = [i for i, said in words.items() if said & (labels.PRICE | labels.HOUR) or currency.is_mentioned(names[i])]
    for model_words in _MODEL_WORDS:
        if models := [index for index, said in words.items() if said & model_words and index not in priced]:
            return models, priced
    return [], priced


@functools.lru_cache(maxsize=64)
def choose(line: int, names: tuple[str, ...]) -> tuple[int, int]:
    """The model's column and the price's."""
    models, priced = candidates(names)
    if not models or not priced:
        missing = "price" if models else "model"
        raise RowError(line, f"the header {', '.join(names)[:80]!r} names no {missing} that is understood", _RENAME)
    priced = [index for index in priced if not labels.wrong_units(names[index])] or priced[:1]
    priced = [index for index in priced if _is_plainly_hourly(names[index])] or priced
    priced = [index for index in priced if labels.Unit.CARD in labels.read(names[index]).units] or priced
    for role, indexes in (("model", models), ("price", priced)):
        if len(indexes) > 1:
            reason = f"both {names[indexes[0]][:60]!r} and {names[indexes[1]][:60]!r} could be the {role}"
            raise RowError(line, reason, "Remove one of them.")
    return models[0], priced[0]


def _is_plainly_hourly(name: str) -> bool:
    """`price` beside `spot price per hour` is a choice that only the user can make."""
    label = labels.read(name)
    return labels.Unit.HOUR in label.units and not label.unknown_word and not labels.words(name) & labels.KINDS


def row(header_line: int, names: tuple[str, ...], line: int, cells: Sequence[str]) -> Row:
    model, price = choose(header_line, names)
    context = Context(labels=[Text(header_line, names[price])])
    _, priced = candidates(names)
    for index, (name, cell) in enumerate(zip(names, cells, strict=False)):
        if cell and index != model and index not in priced and not context.add_field(line, name, cell):
            context.remarks.append(Text(line, cell))
    return Row(line, cells[model], cells[price], context)
