"""Collects what a price file says, still as text, whatever its format."""

import re
from collections.abc import Set
from dataclasses import dataclass, field

from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.files.prices import amounts, currency, labels

EXAMPLE = "Write the header model,hourly_price and rows like T4,0.53, or YAML lines like T4: 0.53."
EVERY_MODEL = ("*", "default")
_CURRENCY_WORDS = {"currency", "ccy", "cur", "curr", "währung", "waehrung", "devise", "moneda", "moeda", "valuta"}
_UNIT_WORDS = {"unit", "units", "period", "per", "uom", "interval", "einheit"}
_UNIT_WORDS |= {"zeitraum", "periode", "période", "unité", "periodo", "período", "unidad"}
_PERIOD_WORDS = {"minutes", "hours", "days", "weeks", "months", "years"}
_COUNT_WORDS = {"count", "qty", "quantity", "number", "num", "#", "gpus", "cards", "anzahl", "menge"}
_FIELD_FILLERS = labels.PRICE | {"code", "iso", "billing", "time", "of", "measure", "description"}
_COUNT_FILLERS = labels.CARD | {"of", "per", "/", "no", "node", "instance", "server", "accelerators"}
_CARD_WORD = re.compile(r"RTX|(?!Q[1-4]$|H[12]$|FY)[A-Z]{1,2}\d+[A-Z]?")
_ONE_NUMBER = re.compile(r"\W*\d[\d.,]*([^\d.,]\D*)?")


class RowError(Exception):
    def __init__(self, line: int, reason: str, remedy: str = EXAMPLE) -> None:
        super().__init__(f"line {line}: {reason}")
        self.remedy = remedy


@dataclass(frozen=True)
class Text:
    """Holds a piece of the file with its line, so that an error can quote it."""

    line: int
    text: str

    def __str__(self) -> str:
        return repr(self.text[:60])

    def is_not(self, unit: labels.Unit) -> RowError:
        """Returns the error that this text contradicts a unit."""
        requirement, remedy = unit.value
        return RowError(self.line, f"{self} is not a price {requirement}", remedy)


@dataclass
class Context:
    """Holds what the file says about one price, or about all of them."""

    labels: list[Text] = field(default_factory=list)  # Every word of a header or a unit must be understood.
    remarks: list[Text] = field(default_factory=list)  # Other text is only searched for wrong units.
    counts: list[Text] = field(default_factory=list)  # These are numbers of cards other than 1.

    def add_field(self, line: int, name: str, value: str) -> bool:
        """Keeps a column or key that gives a currency, a unit, a period or a count, and tells whether it was one."""
        words = labels.words(name)
        if _is_named(words, _CURRENCY_WORDS, _FIELD_FILLERS):
            if value and not labels.read(f"in {value}").currencies:
                raise RowError(line, f"{value[:60]!r} is not a currency", "Write its ISO code, such as USD or EUR.")
            self.labels.append(Text(line, f"in {value}" if value.lower() in currency.EVERYDAY_WORDS else value))
        elif _is_named(words, _UNIT_WORDS, _FIELD_FILLERS):
            self.labels.append(Text(line, f"per {value}" if value.isalpha() else value))
        elif _is_named(words, _COUNT_WORDS, _COUNT_FILLERS) and words != {"#"}:
            if not re.fullmatch(r"(1([.,]0+)?x?)?", value):
                self.counts.append(Text(line, f"{name}: {value}"))
        elif len(words) == 1 and words <= _PERIOD_WORDS and value.isdecimal():
            self.remarks.append(Text(line, f"for {value} {name}"))
        else:
            return False
        return True


@dataclass(frozen=True)
class Row:
    """Holds one model and its price, as they were written."""

    line: int
    model: str
    price: str
    context: Context


@dataclass
class Sheet:
    decimal_mark: str | None  # The format itself may imply one.
    rows: list[Row] = field(default_factory=list)
    context: Context = field(default_factory=Context)  # Its remarks are the titles, comments and footnotes.

    def remark(self, line: int, text: str) -> None:
        self.context.remarks.append(Text(line, text.strip()))


def _is_named(words: Set[str], key_words: Set[str], fillers: Set[str]) -> bool:
    """Tells whether a name has one of the key words, and otherwise only fillers."""
    return bool(words & key_words) and words <= key_words | fillers


def is_entry(model: str, price: str) -> bool:
    """Tells whether this is meant as a card and its price, even a missing one, and not as a title or a note."""
    words = prices.words(model)
    names_card, names_price = any(map(_CARD_WORD.fullmatch, words)), bool(labels.words(model) & labels.PRICE)
    if re.fullmatch(r"20\d\d", price) and not names_card and (names_price or len(words) > 2):
        return False  # This is a date, as in `Last updated Oct 1, 2026`.
    if amounts.parse(price) or _ONE_NUMBER.fullmatch(price) or model.lower() in EVERY_MODEL:
        return True
    is_sentence = names_price or len(words) > 3 or not model[:1].isalpha() or re.search(r" [a-z]+\b", model)
    return names_card and not is_sentence
