"""Writes amounts, requests, selectors and taints the way a manifest has them."""

import math
from collections.abc import Callable

from kubectl_gpu_top.core.answers.placement.node_filter import Taint
from kubectl_gpu_top.core.answers.placement.pod_requests import Request
from kubectl_gpu_top.core.facts import selectors

_BYTE_UNITS = ((1 << 30, "Gi"), (1 << 20, "Mi"), (1, ""))
_SIGNS = {"in": "=", "notin": "!=", "<": "<", ">": ">"}
_MAX_VALUES = 6
_MAX_VALUE_LENGTH = 63  # No node has a longer label value, but an affinity may ask for one.


def quantity(resource: str, amount: int, rounded: Callable[[float], int] = math.floor) -> str:
    """Returns an amount such as `2.5` CPUs or `16Gi`. Round a need up and a supply down, so that a remedy works."""
    if resource == "cpu":
        return f"{amount / 1000:.3f}".rstrip("0").rstrip(".")
    if "/" in resource or resource == "pods" or not amount:
        return str(amount)
    size, unit = next((size, unit) for size, unit in _BYTE_UNITS if amount >= size)
    return f"{rounded(100 * amount / size) / 100:.2f}".rstrip("0").rstrip(".") + unit


def request(wanted: Request) -> str:
    """Returns a phrase such as `2 nvidia.com/gpu`, `16Gi memory` or `50% of a card`."""
    resource, amount, percent = wanted
    if resource.kind == "cards":
        cards = "a card" if amount == 1 else f"{amount} cards"
        share = f"{percent}%" if percent > 1 else "a share"
        return f"{share} of {cards}" if percent else cards
    if resource.is_all_or_nothing:
        return f"all {resource.name} of a node"
    return f"{amount if resource.is_gpu else quantity(resource.name, amount, math.ceil)} {resource.name}"


def selector(*terms: selectors.Term) -> str:
    """Returns the terms as kubectl's -l takes them, with long lists and values cut short."""
    return ",".join(map(_term, terms))


def taints(given: list[Taint]) -> str:
    """Returns the taints as `kubectl taint` takes them."""
    return ", ".join(f"{key}={value}:{effect}" if value else f"{key}:{effect}" for key, value, effect in given)


def _term(term: selectors.Term) -> str:
    if term.operator not in _SIGNS:
        return term.key if term.operator == "exists" else f"!{term.key}"
    values = [
        value if len(value) <= _MAX_VALUE_LENGTH else f"{value[:_MAX_VALUE_LENGTH]}..."
        for value in term.values[:_MAX_VALUES]
    ]
    if len(values) == 1:
        return f"{term.key}{_SIGNS[term.operator]}{values[0]}"
    if len(term.values) > _MAX_VALUES:
        values.append("...")
    return f"{term.key} {term.operator} ({','.join(values)})"
