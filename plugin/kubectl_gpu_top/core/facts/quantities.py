"""Reads Kubernetes quantities and durations."""

import functools
import math
import re
from fractions import Fraction

import durationpy

_QUANTITY = re.compile(
    r"\+?(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?\d{1,2}))?", re.ASCII
)
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


@functools.lru_cache(maxsize=1024, typed=True)
def count(quantity: str | int | float, scale: int = 1) -> int | None:
    """Returns a quantity as a whole number, rounded up as the scheduler does. The API server writes 1000 as `1k`."""
    if type(quantity) is int and quantity >= 0:  # Trimming stores what it has read, which may have many digits.
        return quantity * scale
    match = _QUANTITY.fullmatch(str(quantity))
    if not match:
        return None
    number, suffix, exponent = match.groups()
    if suffix and suffix.endswith("i"):
        return math.ceil(scale * Fraction(number) * (1024 << 10 * "KMGTPE".index(suffix[0])))
    return math.ceil(scale * Fraction(number) * Fraction(10) ** (_DECIMAL[suffix] if suffix else int(exponent or 0)))


def duration_seconds(text: str) -> float:
    try:
        return float(durationpy.from_str(text).total_seconds())
    except (durationpy.DurationError, OverflowError) as error:
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 5m, 1h30m or 7d") from error
