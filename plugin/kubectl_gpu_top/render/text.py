"""Writes numbers and names as people read them."""

import re

from kubectl_gpu_top.core.text import duration as duration

UNKNOWN = "?"
NONE = "-"
# This matches control characters, line separators, and the marks that reorder text.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")

_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£"}


def inert(text: str) -> str:
    """Escapes control characters. Tenants choose their names, and must not get to write to the operator's terminal."""
    return text if text.isprintable() else UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def percent(value: float) -> str:
    return f"{value:.0f}%"


def mebibytes(value: int) -> str:
    """Writes bytes as mebibytes, rounded up as nvidia-smi does."""
    return f"{-(-value >> 20)}Mi"


def celsius(value: float) -> str:
    return f"{value:.0f}C"


def watts(value: float) -> str:
    return f"{value:.0f}W"


def number(value: float) -> str:
    return f"{round(value, 2):g}"


def model(name: str) -> str:
    """Drops the NVIDIA from a model's name."""
    return name.removeprefix("NVIDIA ").removeprefix("NVIDIA-")


def commas(values: list[str]) -> str:
    return ",".join(values)


def models(names: list[str]) -> str:
    return ",".join(dict.fromkeys(map(model, names)))


def notes(values: list[str]) -> str:
    return "; ".join(values)


def yes_no(value: bool) -> str:
    return "yes" if value else "no"


def currency_sign(currency: str | None) -> str:
    """Returns what stands for money in a column's header."""
    return _SIGNS.get(currency, currency) if currency else "COST"


def money(value: float, currency: str | None, digits: int = 0) -> str:
    """Writes an amount with its currency. One below 10 gets cents, whatever `digits` says."""
    sign = _SIGNS.get(currency, f"{currency} ") if currency else ""
    return f"{sign}{value:,.{digits if value >= 10 or not value else 2}f}"


def spark(percent: float | None) -> str:
    """Draws one step of a sparkline. A gap is a dot, so that it doesn't pass for idle."""
    return "·" if percent is None else "▁▂▃▄▅▆▇█"[max(0, min(7, round(percent * 7 / 100)))]


def bar(percent: float, width: int) -> str:
    """Draws a bar that is filled to the percentage."""
    filled = max(0, min(width, round(percent * width / 100)))
    return "━" * filled + "┄" * (width - filled)
