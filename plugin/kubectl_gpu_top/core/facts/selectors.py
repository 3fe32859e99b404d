"""Evaluates label selectors in kubectl's syntax, so that they also work on a saved snapshot."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from kubectl_gpu_top.core.facts import objects

_OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "absent", "Gt": ">", "Lt": "<"}
_KEY = r"[A-Za-z0-9][-A-Za-z0-9_./]*"
_VALUE = r"[-A-Za-z0-9_.]{0,63}"
_ITEM = r"\s*(?:[-A-Za-z0-9_.]{1,63}\s*)?"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    rf"(?:\s*(?P<sign>==|!=|=|<|>)\s*(?P<value>{_VALUE})|\s+(?P<word>in|notin)\s*\((?P<values>{_ITEM}(?:,{_ITEM})*)\))?)"
    r"\s*(?:,(?!\s*$)|$)"
)


@dataclass(frozen=True)
class Term:
    key: str
    operator: str
    values: tuple[str, ...]

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "exists" | "absent":
                return (value is not None) == (self.operator == "exists")
            case "!=" | "notin":
                return value not in self.values
            case "<" | ">":
                if not (value and value.isdecimal()):
                    return False
                return int(value) < int(self.values[0]) if self.operator == "<" else int(value) > int(self.values[0])
        return value in self.values


def node_terms(spec: objects.PodSpec) -> list[objects.NodeTerm] | None:
    """Returns the terms of a pod's required node affinity, or None if it has no such affinity."""
    required = spec.affinity and spec.affinity.node_affinity and spec.affinity.node_affinity.required
    return required.node_selector_terms if required else None


def node_term(asked: objects.NodeRequirement) -> Term | None:
    """Converts a requirement of node affinity. An invalid one gives None, and picks no node in the scheduler."""
    is_a_number = len(asked.values) == 1 and asked.values[0].isdecimal() and len(asked.values[0]) < 20
    if asked.operator not in _OPERATORS or (asked.operator in ("Gt", "Lt") and not is_a_number):
        return None
    return Term(asked.key, _OPERATORS[asked.operator], tuple(asked.values))


class Selector:
    def __init__(self, text: str) -> None:
        self.text = text
        self._terms: list[Term] = []
        position = 0
        while text[position:].strip():
            term = _TERM.match(text, position)
            if not term or (term["sign"] in ("<", ">") and not term["value"].isdecimal()):
                raise ValueError(f"{text!r} is not a label selector; write it like team=ml,tier!=dev or 'env in (a,b)'")
            operator = "absent" if term["absent"] else term["sign"] or term["word"] or "exists"
            values = tuple(value.strip() for value in (term["values"] or term["value"] or "").split(","))
            self._terms.append(Term(term["absent"] or term["key"], operator, values))
            position = term.end()

    @property
    def keys(self) -> set[str]:
        return {term.key for term in self._terms}

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(term.matches(labels) for term in self._terms)
