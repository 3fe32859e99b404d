"""Checks what `--expect` says that every node must have. Peers can't show that a whole rack is wrong alike."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.checks.audited import AuditedNode
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, nvlink, pcie_links, rdma_ports
from kubectl_gpu_top.core.attribution.checks.machines import Machine

CODE = "expectation"


@dataclass(frozen=True)
class _Key:
    # This gives one value for the node, or one for each card or port. None stands for an unknown value.
    observe: Callable[[Machine], Sequence[Any]]
    meets: Callable[[Any, str], bool]
    pattern: str = r"\d{1,6}"
    example: str = "8"
    may_have_more: Callable[[Machine], bool] = lambda machine: False


def _at_least(seen: float, wanted: str) -> bool:
    return seen >= float(wanted)


KEYS = {
    "gpus": _Key(
        lambda machine: [sum(not card.lost for card in machine.cards)], lambda seen, wanted: seen == int(wanted)
    ),
    "model": _Key(
        lambda machine: [card.model for card in machine.cards],
        lambda seen, wanted: prices.words(wanted) <= prices.words(seen),
        r".*\w.*",
        "H100",
    ),
    "nvlinks": _Key(lambda machine: [nvlink.working_links(card) for card in machine.cards], _at_least, example="18"),
    "pcie-width": _Key(lambda machine: [link.width for link in pcie_links.links(machine)], _at_least, example="16"),
    "rdma-ports": _Key(
        lambda machine: [rdma_ports.count_active(machine)], _at_least, may_have_more=rdma_ports.may_have_more
    ),
    "rdma-rate": _Key(rdma_ports.rates, _at_least, r"\d{1,6}(\.\d+)?", "400, in Gb/s"),
    "driver": _Key(
        lambda machine: [card.driver_version for card in machine.cards],
        lambda seen, wanted: f"{seen}.".startswith(f"{wanted}."),
        r"\d+(\.\d+)*",
        "580 or 580.95.05",
    ),
}


@dataclass(frozen=True)
class Expectation:
    key: str
    value: str

    def __str__(self) -> str:
        return f"{self.key}={self.value}"


def parse(text: str) -> Expectation:
    key, _, value = (part.strip() for part in text.partition("="))
    if key.lower() not in KEYS:
        raise ValueError(f"{text!r} is not KEY=VALUE with one of the keys {', '.join(KEYS)}")
    if not re.fullmatch(KEYS[key.lower()].pattern, value, re.ASCII):
        raise ValueError(f"{value!r} is no value for {key}; write it like {KEYS[key.lower()].example}")
    return Expectation(key.lower(), value)


def check(wanted: Expectation) -> base.Check[AuditedNode]:
    remedy = "Have the supplier correct the node, or correct --expect."
    return base.Check(check_name(wanted), CODE, remedy, lambda node: _judge(wanted, node.machine), is_always_shown=True)


def check_name(wanted: Expectation) -> str:
    return f"{CODE} {wanted}"


def _judge(wanted: Expectation, machine: Machine | None) -> base.Result:
    if machine is None:
        return _cannot_check(wanted, "no card was read on the node")
    key = KEYS[wanted.key]
    seen = key.observe(machine)
    wrong = [value for value in seen if value is not None and not key.meets(value, wanted.value)]
    if wrong and not key.may_have_more(machine):
        share = f" on {len(wrong)} of {len(seen)}" if len(seen) > 1 else ""
        return base.failed(_defect(wanted, "is not met", f"{wanted.key} is {_list_distinct(wrong)}{share}"))
    if wrong or not seen or None in seen:
        return _cannot_check(wanted, f"{wanted.key} is unknown")
    return base.Result(f"{wanted.key} is {_list_distinct(seen)}")


def _cannot_check(wanted: Expectation, reason: str) -> base.Result:
    """Makes a finding as critical as a failure, because nobody should sign for such a node either."""
    defect = _defect(wanted, "can't be checked", reason)
    defect.remedy = "Probe the node with this version's probe; kubectl gpu-top nodes says what was not read."
    defect.only_says_unchecked = True
    return base.unchecked(reason, [defect])


def _defect(wanted: Expectation, outcome: str, evidence: str) -> base.Defect:
    message = f"{wanted} {outcome}"
    return base.Defect(model.Fault(CODE, "critical", message), None, message, evidence, subject=str(wanted), pods=[])


def _list_distinct(values: Sequence[Any]) -> str:
    return ", ".join(dict.fromkeys(f"{value:g}" if isinstance(value, float) else str(value) for value in values))
