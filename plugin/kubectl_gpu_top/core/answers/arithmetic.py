"""Sums, means and rounding for figures that may be unknown. An unknown figure is None, and never counts as zero."""

from collections.abc import Iterable


def mean_over_time(readings: Iterable[tuple[float, float | None]]) -> float | None:
    """Returns the mean of (seconds, value) pairs, weighted by time, or None if most of the time has no value."""
    weighted_sum = known_seconds = all_seconds = 0.0
    for seconds, value in readings:
        weight = seconds or 1.0  # A reading of a single moment covers no time, and must still count.
        all_seconds += weight
        if value is not None:
            weighted_sum += weight * value
            known_seconds += weight
    return weighted_sum / known_seconds if known_seconds and 2 * known_seconds >= all_seconds else None


def known(values: Iterable[float | None]) -> list[float]:
    """Returns the values that are not None."""
    return [value for value in values if value is not None]


def sum_known(values: Iterable[float | None]) -> float | None:
    """Adds up the known values. The sum is None if there are values and none of them is known."""
    parts = list(values)
    known_parts = known(parts)
    return sum(known_parts) if known_parts or not parts else None


def rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
