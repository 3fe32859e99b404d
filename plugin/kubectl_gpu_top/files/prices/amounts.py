"""Reads money as people write it: `$1,234.50`, `0,53 €/h`, `CHF 1'200`."""

import functools
import re
from dataclasses import dataclass

from kubectl_gpu_top.files.prices import currency, labels

_CELL = re.compile(r"([^\d.,]*)([.,]?\d[\d.,' \u2019]*)(e[-+]?\d+)?([^\d.,' \u2019]\D*)?", re.IGNORECASE)
_WHOLE_PARTS = {
    mark: re.compile(rf"\d*|[1-9]\d{{0,2}}([{other}' \u2019]\d{{2,3}})*[{other}' \u2019]\d{{3}}")
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Amount:
    readings: dict[str, float]  # The key is the decimal mark that a reading assumes.
    label: labels.Label


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Amount | None:
    cell = _CELL.fullmatch(text)
    if cell is None:
        return None
    before, digits, exponent, after = cell.groups("")
    if (prefix := before.strip("+- ").lower()) and prefix not in currency.spellings():
        return None
    label = labels.read(f"{before} {after}")
    if label.unknown_word or labels.words(after) & labels.PRICE:
        return None
    sign = "-" if "-" in before or (after == "-" and digits[-1].isdecimal()) else ""
    readings = {}
    for mark, whole_part in _WHOLE_PARTS.items():
        whole, _, fraction = digits.strip().partition(mark)
        if whole_part.fullmatch(whole) and (fraction.isdecimal() or not fraction):
            readings[mark] = float(f"{sign}0{''.join(filter(str.isdecimal, whole))}.{fraction}0{exponent}")
    return Amount(readings, label) if readings else None
