"""Reads what is written about a price, such as `EUR per GPU-hour`, and notices units other than a card and an hour."""

import enum
import functools
import re
from dataclasses import dataclass

from kubectl_gpu_top.files.prices import currency

PRICE = frozenset({
    "price", "prices", "pricing", "cost", "costs", "rate", "rates", "amount", "preis", "preise", "kosten", "prix",
    "precio", "precios", "tarif",
})  # fmt: skip
HOUR = frozenset({
    "h", "hr", "hrs", "hour", "hourly", "hourlyrate", "hourlyprice", "priceperhour", "std", "stunde", "stundensatz",
    "stundenpreis", "heure", "horaire", "hora",
})  # fmt: skip
CARD = frozenset({"gpu", "card", "accelerator", "device", "karte", "carte"})
# These tell one hourly price from another, and leave its unit alone.
KINDS = frozenset({"list", "spot", "on", "demand", "internal", "net", "netto", "gross", "brutto", "ht", "ttc"})
_PER = frozenset({"/", "per", "pro", "par", "por", "je", "one", "1"})
_FILLERS = frozenset({"in", "en", "a", "an", "and", "of", "for", "are", "all", "currency", "vat", "tax"})
_FILLERS |= {"ex", "excl", "excluding", "incl", "including"}
_KNOWN = PRICE | HOUR | CARD | KINDS | _PER | _FILLERS
_TOKEN = re.compile(r"[a-z]{1,2}\$|[^\W\d_]+\d*|\d+|[^\s_()\[\].,:;*†+-]")
_YEAR = re.compile(r"20\d\d")


class Unit(enum.Enum):
    """Lists what a price must be. Each value is the requirement and the remedy for a price that fails it."""

    HOUR = "per hour", "Give the price of one hour (a month is 720), and call it price per hour."
    CARD = "per card", "Give the price of one card, and call it price per GPU per hour."
    MONEY = "in whole units of its currency", "Write 0.53 for 53 cents."


# These patterns find units other than one card and one hour, in the languages whose headers are understood.
_PERIOD = (
    r"(sec(ond)?|min(ute)?|day|week|mo(nth)?|quarter|year|yr|annum|([2-9]|[1-9]\d+) ?(h|hour)"
    r"|tag|monat|jahr|(?<=[^n]/)a|jour|mois|(?<=par )an|mese?|año|maand"
    r"|woche|semaine|d[ií]a|semana|giorno|settimana|anno)s?"
)
_MACHINE = r"(node|server|instance|machine|host|vm|dgx|rack)s?"
_PER_PHRASE = r"(/ ?|\b(per|pro|par|por|al|each|by the|for( an?| one| the whole| \d+)?) )(gpu (and )?)?"
_WRONG_UNITS = {
    Unit.HOUR: re.compile(
        rf"{_PER_PHRASE}{_PERIOD}\b|(^|: )(1 ?)?{_PERIOD}$|\bgpu {_PERIOD}\b"
        r"|\b((dai|week|month|quarter|year)ly|annual(ly)?)\b|\b(monat|jahre|tage)s?(preis|lich)|\bmensu[ae]l"
    ),
    Unit.CARD: re.compile(
        rf"{_PER_PHRASE}({_MACHINE}|[2-9] ?x)\b|(^|: ){_MACHINE}$|\b{_MACHINE} (hour|price|cost|rate)s?\b"
        rf"|\bprice of (the|an?|one) {_MACHINE}\b|\b([2-9]|16) ?x? ?gpus?\b"
    ),
    Unit.MONEY: re.compile(r"\b(cents?|pence|thousands)\b|¢|\bk[$€£]"),
}
# Phrases such as `updated daily` name a period, and say nothing about the price's unit.
_ABOUT_SOMETHING_ELSE = re.compile(
    r"\b(updated|reviewed|revised|valid) (once )?(per |for )?(one )?\w+|\bbilled (per|by the) (second|minute)"
    r"|\b\w+ (report|(price )?review)\b|\b\d+ hours (per|a) month\b|\bhour(ly)?\b.{0,40} (billed|invoiced) \w+ly"
)


@dataclass(frozen=True)
class Label:
    """Holds what was understood of a header, a unit or the text around a number."""

    currencies: tuple[currency.Codes, ...]
    units: frozenset[Unit]  # It says outright that the price is for one of these.
    unknown_word: str | None


def _plain(text: str) -> str:
    """Lowers the case, and takes names such as `priceEUR` and `price_per_day` apart."""
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", text).lower().split())


@functools.lru_cache(maxsize=1024)
def words(text: str) -> frozenset[str]:
    return frozenset(_TOKEN.findall(_plain(text)))


@functools.lru_cache(maxsize=1024)
def read(text: str) -> Label:
    """Finds the currencies and units in a label, and the first word that is not understood."""
    tokens, spellings = _TOKEN.findall(_plain(text)), currency.spellings()
    currencies, units, unknown = [], set(), []
    while tokens:
        word = tokens.pop()
        previous = tokens[-1] if tokens else ""
        if f"{previous} {word}" in spellings:  # A name such as Swiss francs has two words.
            currencies.append(spellings[f"{tokens.pop()} {word}"])
        elif word in spellings and (word not in currency.EVERYDAY_WORDS or previous in ("in", "currency")):
            currencies.append(spellings[word])
        elif word in HOUR:
            units.add(Unit.HOUR)
        elif word in CARD and previous in _PER:
            units.add(Unit.CARD)
        elif word not in _KNOWN and not _YEAR.fullmatch(word):
            unknown.append(word)
    return Label(tuple(currencies), frozenset(units), unknown[-1] if unknown else None)


@functools.lru_cache(maxsize=1024)
def wrong_units(text: str) -> tuple[Unit, ...]:
    """Returns the units that a text contradicts, as `monthly` contradicts the hour. It takes any text."""
    text = _ABOUT_SOMETHING_ELSE.sub("", _plain(re.sub(r"https?://\S+", "", text)))
    wrong = [unit for unit, pattern in _WRONG_UNITS.items() if pattern.search(text)]
    is_per_card = re.search(rf"\bper (gpu|card)\b(?! {_MACHINE})|\bdivided by\b", text)
    return tuple(unit for unit in wrong if not (unit is Unit.CARD and is_per_card))
