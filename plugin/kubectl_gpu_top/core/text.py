"""Small pieces of English that messages in every layer share."""

from collections.abc import Sequence


def noun_for(count: float, noun: str) -> str:
    """Returns the noun in the form that goes with the count: `node` for 1, and `nodes` otherwise."""
    return noun if count == 1 else f"{noun}s"


def plural(count: int, noun: str) -> str:
    """Returns a count with its noun, such as `1 node` or `1,200 nodes`."""
    return f"{count:,} {noun_for(count, noun)}"


def some(names: Sequence[str], most: int = 3, total: int | None = None) -> str:
    """Lists the first names and counts the rest, such as `a, b, c and 2 more`.

    A caller that has only the first names at hand passes the total.
    """
    listed = names[:most]
    left_out = (len(names) if total is None else total) - len(listed)
    return ", ".join(listed) + (f" and {left_out:,} more" if left_out > 0 else "")


def duration(seconds: float) -> str:
    """Writes a duration in its two largest units, like kubectl's ages."""
    seconds = round(seconds)
    for size, unit, smaller, smaller_unit in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if seconds >= 2 * size or (seconds >= size and seconds % size == 0):
            rest = seconds % size // smaller
            return f"{seconds // size}{unit}" + (f"{rest}{smaller_unit}" if rest and seconds < 10 * size else "")
    return f"{seconds}s"
