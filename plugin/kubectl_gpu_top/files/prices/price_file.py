"""Turns a price file into a table, once each price is known to be for one card and one hour, in one currency."""

import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.files import disk, documents
from kubectl_gpu_top.files.prices import amounts, csv, currency, labels, yaml
from kubectl_gpu_top.files.prices.sheet import EVERY_MODEL, EXAMPLE, Context, Row, RowError, Sheet, Text

MAX_BYTES = 1 << 20
MAX_PRICES = 5_000  # There are only dozens of models.
_MOST_AN_HOUR = 100  # No card costs this much in the currencies below.
_STRONG_CURRENCIES = (None, "USD", "EUR", "GBP", "CHF", "CAD", "AUD", "NZD", "SGD")
_DECORATION = re.compile(r"^```\w* *$|[¹²³\u2070-\u2079\u200b-\u200f]", re.MULTILINE)
_SEVERAL_CARDS = re.compile(
    r"(?i)(?<![\w.])(([2-9]|16)[ -]?([x\xd7](?![a-z]{2}\b)|(gpu|card)s?\b)|[x\xd7] ?[248]\b"
    r"|(node|server|instance)\b(?! edition))|(?<=\d)[x\xd7][248]\b"
)
_STATE_CURRENCY = "State the ISO code in a currency column or key, or in the header, as in price (EUR)."
_ByModel = dict[frozenset[str], tuple[Row, prices.Price]]  # The key is the words of the model.


@dataclass(frozen=True)
class _Entry:
    row: Row
    amount: amounts.Amount
    units: frozenset[labels.Unit]  # The file says outright that this price is for one of these.


def load(path: str) -> prices.Table:
    text = _tidy(disk.read_text(path, MAX_BYTES, EXAMPLE))
    try:
        sheet = yaml.read(text) if yaml.is_yaml(text) else csv.read(text)
        if not sheet.rows:
            raise errors.GpuTopError(f"{path} has no prices", EXAMPLE)
        if len(sheet.rows) > MAX_PRICES:
            raise errors.GpuTopError(f"{path} has more than {MAX_PRICES:,} prices", "Keep those of your models.")
        return _table(sheet, "standard input" if path == "-" else Path(path).name)
    except (RowError, documents.MalformedError) as error:
        raise errors.GpuTopError(f"{path}, {error}", getattr(error, "remedy", EXAMPLE)) from error


def _tidy(text: str) -> str:
    """Drops code fences and footnote marks, and makes line ends, no-break spaces and full-width signs plain."""
    text = _DECORATION.sub("", re.sub(r"\r\r?\n?", "\n", text))
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-")


def _table(sheet: Sheet, source: str) -> prices.Table:
    stated_units = _stated_units(sheet.context)
    entries = [_checked_entry(row, stated_units) for row in sheet.rows]
    _refuse_wrong_units(sheet.context, frozenset.intersection(*(entry.units for entry in entries)))
    code = _currency(sheet, entries)
    marks = {mark for entry in entries if len(entry.amount.readings) == 1 for mark in entry.amount.readings}
    by_model: _ByModel = {}
    for entry in entries:
        row, hourly = entry.row, _hourly_price(entry, marks, sheet.decimal_mark)
        _refuse_too_high(entry, hourly, code)
        price = prices.Price("" if row.model.lower() in EVERY_MODEL else row.model, hourly, source)
        first_row, first_price = by_model.setdefault(prices.words(price.model), (row, price))
        if first_price.hourly != hourly:
            reason = f"{row.model[:60]!r} costs {row.price}, but {first_row.price} on line {first_row.line}"
            raise RowError(row.line, reason, "Keep one price per model.")
    _refuse_several_cards(by_model)
    return prices.Table(tuple(price for _, price in by_model.values()), code)


def _refuse_too_high(entry: _Entry, hourly: float, currency_code: str | None) -> None:
    """Refuses what looks like a month's price or a purchase, unless the file says outright that it is hourly."""
    row = entry.row
    if hourly > _MOST_AN_HOUR and currency_code in _STRONG_CURRENCIES and labels.Unit.HOUR not in entry.units:
        remedy = f"If it is right, state its currency or write {row.price[:60]}/h. A month is 720 hours."
        raise RowError(row.line, f"the price {row.price[:60]!r} is too high for one card and one hour", remedy)


def _refuse_several_cards(by_model: _ByModel) -> None:
    """Refuses a model such as `8x H100`, unless the single card has a price too."""
    for row, price in by_model.values():
        if prices.words(_SEVERAL_CARDS.sub(" ", price.model)) not in by_model:
            remedy = "Name the model alone, with the price of one card."
            raise RowError(row.line, f"{row.model[:60]!r} is more than one card", remedy)


def _checked_entry(row: Row, stated_units: frozenset[labels.Unit]) -> _Entry:
    units = stated_units | _stated_units(row.context)
    amount = _checked_amount(row)
    units |= amount.label.units
    _refuse_wrong_units(row.context, units)
    return _Entry(row, amount, units)


def _stated_units(context: Context) -> frozenset[labels.Unit]:
    """Returns the units that the headers state, and refuses one with a wrong unit or an unknown word."""
    for label in context.labels:
        if wrong := labels.wrong_units(label.text):
            raise label.is_not(wrong[0])
        if word := labels.read(label.text).unknown_word:
            remedy = "Give the price of one card for one hour, under a header like price per GPU per hour (EUR)."
            raise RowError(label.line, f"{word[:20]!r} in the price's header or unit, {label}, is unknown", remedy)
    return frozenset(unit for label in context.labels for unit in labels.read(label.text).units)


def _refuse_wrong_units(context: Context, stated_units: frozenset[labels.Unit]) -> None:
    """Refuses a remark or a count that points to another unit, unless the price states its unit itself."""
    for remark in context.remarks:
        for unit in labels.wrong_units(remark.text):
            if unit not in stated_units:
                raise remark.is_not(unit)
    if context.counts and labels.Unit.CARD not in stated_units:
        count, (_, remedy) = context.counts[0], labels.Unit.CARD.value
        raise RowError(count.line, f"with {count}, the price could be for one card or for all of them", remedy)


def _checked_amount(row: Row) -> amounts.Amount:
    model, price = repr(row.model[:60]), Text(row.line, row.price)
    if not prices.words(row.model) and row.model != "*":
        raise RowError(row.line, f"the price {price} has no model", "Name one, or write * for any card.")
    if not row.price:
        raise RowError(row.line, f"{model} has no price", f"Add one, or remove it. {EXAMPLE}")
    amount = amounts.parse(row.price)
    if amount is None and (wrong := labels.wrong_units(row.price)):
        raise price.is_not(wrong[0])
    if amount is None or not all(map(math.isfinite, amount.readings.values())):
        raise RowError(row.line, f"the price of {model}, {price}, is not a number")
    if min(amount.readings.values()) < 0:
        raise RowError(row.line, f"the price of {model}, {price}, is negative", "Write 0 or more.")
    return amount


def _hourly_price(entry: _Entry, proven_marks: set[str], implied_mark: str | None) -> float:
    """Picks the number that a price means.

    `1,006` is settled by the decimal mark of the other prices. The format can only vouch for `1.006`.
    """
    readings, row = entry.amount.readings, entry.row
    low, high = min(readings.values()), max(readings.values())
    marks = proven_marks or ({implied_mark} if implied_mark and implied_mark in row.price else set())
    if low == high:
        return abs(low)  # This turns -0 into 0.
    if len(marks) == 1:
        return readings[min(marks)]
    reason = f"{row.price!r} could be {low:g} or {high:g}"
    raise RowError(row.line, reason, f"Write {low:.4f} or {high:g}, whichever is meant.")


def _currency(sheet: Sheet, entries: list[_Entry]) -> str | None:
    """Returns the one currency that fits all that the file states, or None if it states none."""
    claims = _currency_claims(sheet, entries)
    first, possible = min(claims, key=lambda claim: len(claim[1]), default=(Text(0, ""), frozenset[str]()))
    for text, codes in claims:
        if not possible & codes:
            reason = f"{text} is in another currency than {first} on line {first.line}"
            raise RowError(text.line, reason, "Convert all prices to one currency.")
    if len(possible) == 1:
        return min(possible)
    for remark in sheet.context.remarks:
        if _may_name_currency(remark.text, possible):
            raise RowError(remark.line, f"{remark} may or may not give the prices' currency", _STATE_CURRENCY)
    if possible and "USD" not in possible:
        raise RowError(first.line, f"{first} could be in {' or '.join(sorted(possible))}", _STATE_CURRENCY)
    return "USD" if possible else None


def _currency_claims(sheet: Sheet, entries: list[_Entry]) -> list[tuple[Text, currency.Codes]]:
    """Returns each text that states a currency, with the currencies that it could mean."""
    texts = [*sheet.context.labels, *(remark for remark in sheet.context.remarks if _states_currency(remark.text))]
    for entry in entries:
        texts += [*entry.row.context.labels, Text(entry.row.line, entry.row.price)]
    return [(text, codes) for text in texts for codes in labels.read(text.text).currencies]


def _states_currency(remark: str) -> bool:
    """Tells whether a title or a comment is wholly like `prices in EUR`, `Prices (CAD)` or `currency: EUR`."""
    is_cued = labels.words(remark) & {"in", "en", "currency"} or "(" in remark or currency.is_mentioned(remark)
    return bool(is_cued) and not labels.read(remark).unknown_word


def _may_name_currency(remark: str, possible: currency.Codes) -> bool:
    """Tells whether a remark casts doubt on the currency of prices that state none, or only `$`."""
    label = labels.read(remark)
    if label.unknown_word and not currency.is_mentioned(remark):
        return False
    return any(not possible or (codes < possible and "USD" not in codes) for codes in label.currencies)
