"""Knows the signs, names and codes of currencies."""

import functools
import re

# A spelling stands for one currency, or for one of several.
Codes = frozenset[str]

_SIGNS = {
    "US$": "USD", "CA$": "CAD", "C$": "CAD", "AU$": "AUD", "A$": "AUD", "NZ$": "NZD", "HK$": "HKD", "NT$": "TWD",
    "S$": "SGD", "R$": "BRL", "MX$": "MXN", "€": "EUR", "£": "GBP", "¥": "JPY CNY", "円": "JPY", "元": "CNY",
    "₹": "INR", "₩": "KRW", "₽": "RUB", "₺": "TRY", "₪": "ILS", "₴": "UAH", "₫": "VND", "฿": "THB", "₦": "NGN",
    "₱": "PHP", "ZŁ": "PLN", "KČ": "CZK", "KR": "SEK NOK DKK ISK", "FT": "HUF", "RMB": "CNY", "YUAN": "CNY",
    "POUND": "GBP", "FRANC": "CHF XAF XOF", "RUPEE": "INR PKR LKR NPR",
}  # fmt: skip
# These are money wherever they stand. Another code may be a word or a name, such as TRY, PHP or CAD.
_COMMON = re.compile(
    r"[$€£¥₹₩₽₺₪円元]|(?<![a-z])(USD|EUR|GBP|JPY|CNY|CHF|AUD|NZD|SGD|HKD|KRW|INR|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR"
    r"|euros?|dollars?|pounds|yen)(?![a-z])",
    re.IGNORECASE,
)
EVERYDAY_WORDS = frozenset({"all", "amd", "top"})  # These are codes too, but hardly ever mean money.


@functools.cache
def spellings() -> dict[str, Codes]:
    """Returns the currencies that each sign, name and code stands for. The keys are in lower case."""
    import iso4217  # It parses its table, which a run without a price file need not wait for.

    names = {money.code: money.currency_name for money in iso4217.Currency if money.exponent is not None}
    dollars = " ".join(code for code, name in names.items() if name.endswith(("Dollar", "Peso")))
    table = {name: code for code, name in names.items()} | _SIGNS | {"$": dollars, "DOLLAR": dollars}
    table |= {f"{name}s": codes for name, codes in table.items() if len(name) > 3}
    table |= {code: code for code in (*names, "BGN")}
    return {spelling.lower(): frozenset(codes.split()) for spelling, codes in table.items()}


def is_mentioned(text: str) -> bool:
    """Tells whether the text has a currency sign or a common code."""
    return _COMMON.search(text) is not None
