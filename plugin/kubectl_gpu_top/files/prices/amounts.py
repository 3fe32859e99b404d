"""Reads money as people write it: `$1,234.50`, `0,53 €/h`, `CHF 1'200`."""

import functools
import re
from dataclasses import dataclass

from kubectl_gpu_top.files.prices import currency, labels

# The groups are the text before the number, its digits, its exponent and the text after it.
_CELL = re.compile(r"([^\d.,]*)([.,]?\d[\d.,' \u2019]*)(e[-+]?\d+)?([^\d.,' \u2019]\D*)?", re.IGNORECASE)
# For each decimal mark, this matches the digits before it, which another mark may group.
_INTEGER_PARTS = {
    mark: re.compile(rf"\d*|[1-9]\d{{0,2}}([{other}' \u2019]\d{{2,3}})*[{other}' \u2019]\d{{3}}")
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Amount:
    """Holds the numbers that a cell could mean. `1,006` has two, until something tells the decimal mark."""

    readings: dict[str, float]  # The key is the decimal mark that a reading assumes.
    label: labels.Label


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Amount | None:
    """Returns the amount in a cell, or None if the cell is not one number with at most a currency and a unit."""
    cell = _CELL.fullmatch(text)
    if cell is None:
        return None
    before, digits, exponent, after = cell.groups("")
    if (prefix := before.strip("+- ").lower()) and prefix not in currency.spellings():
        return None
    label = labels.read(f"{before} {after}")
    if label.unknown_word or labels.words(after) & labels.PRICE:
        return None
    is_negative = "-" in before or (after == "-" and digits[-1].isdecimal())
    readings = _readings("-" if is_negative else "", digits.strip(), exponent)
    return Amount(readings, label) if readings else None


def _readings(sign: str, digits: str, exponent: str) -> dict[str, float]:
    """Reads the digits with each decimal mark under which they are a well-formed number."""
    readings = {}
    for mark, integer_part in _INTEGER_PARTS.items():
        integer, _, fraction = digits.partition(mark)
        if integer_part.fullmatch(integer) and (fraction.isdecimal() or not fraction):
            readings[mark] = float(f"{sign}0{''.join(filter(str.isdecimal, integer))}.{fraction}0{exponent}")
    return readings
