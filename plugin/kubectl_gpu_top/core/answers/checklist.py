"""Every check on every node, as passed, failed or unchecked. A lack of findings alone is no pass."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.answers import findings, waste
from kubectl_gpu_top.core.answers.checks import drift
from kubectl_gpu_top.core.attribution import inspections, model
from kubectl_gpu_top.core.attribution.inspections import base
from kubectl_gpu_top.core.facts.snapshot import Snapshot


class Check(msgspec.Struct, kw_only=True, gc=False):
    node: str
    check: str
    result: Literal["passed", "failed", "unchecked"]
    reason: str
    code: str  # of its findings
    severity: findings.Severity | None = None  # of the worst of them
    applies: bool = True  # False if it is unchecked only because the node lacks such hardware, or peers


@dataclass
class Seen:
    """What was read of one node."""

    snapshot: Snapshot
    status: model.NodeStatus
    machine: base.Machine | None
    gpus: list[model.Gpu]
    waste: list[waste.Row]
    drift: str | None  # why its versions were not compared


def _health(*fields: str) -> Callable[[Seen, base.Machine], str | None]:
    def why_not(seen: Seen, machine: base.Machine) -> str | None:
        unread = sum(all(getattr(c.health or wire.Health(), f) is None for f in fields) for c in machine.cards)
        return f"{unread} of {len(machine.cards)} cards don't report this" if unread else None

    return why_not


def _reached(seen: Seen, machine: base.Machine) -> str | None:
    unread = sum(bool(card.error) or (card.driver or "").startswith("vfio") for card in machine.cards)
    return f"{unread} of {len(machine.cards)} cards were not read by their driver" if unread else None


def _kernel_log(seen: Seen, machine: base.Machine) -> str | None:
    if not any(card.driver == "nvidia" for card in machine.cards):
        return "only NVIDIA's driver logs these, and it has no card here"
    was_read = any(each.name == "kmsg" and each.status == "ok" for each in machine.report.sources)
    return None if was_read else "the kernel log was not read"


def _switch_log(seen: Seen, machine: base.Machine) -> str | None:
    return _kernel_log(seen, machine) or (base.NOT_READ if machine.report.sxids is None else None)


def _counts(seen: Seen, machine: base.Machine) -> str | None:
    if not machine.report.pci:
        return "the PCI bus was not read"
    return (
        None
        if machine.report.allocatable is not None or seen.snapshot.source == "local"
        else "the kubelet's list is unknown"
    )


def _holders(seen: Seen, machine: base.Machine) -> str | None:
    unknown = any(not gpu.holders_known or (gpu.kind == "unresolved" and gpu.grants) for gpu in seen.gpus)
    return "the holders of some devices are unknown" if unknown else None


def _processes(seen: Seen, machine: base.Machine) -> str | None:
    parents = {gpu.parent_id for gpu in seen.gpus}
    if any(gpu.id and gpu.id not in parents and not gpu.processes_known for gpu in seen.gpus):
        return "the processes of some devices were not read"
    traced = all(each.relation != "unknown" for gpu in seen.gpus for each in gpu.processes)
    return None if traced else "some processes can't be traced to a grant"


def _measured(seen: Seen, machine: base.Machine) -> str | None:
    unmeasured = sum(row.reason == "unmeasured" for row in seen.waste)
    return f"use was not measured for {unmeasured} of its holders" if unmeasured else _holders(seen, machine)


# For each check that is no inspection: what passing means, and why it may not have run.
_OF_READINGS: dict[str, tuple[str, Callable[[Seen, base.Machine], str | None]]] = {
    "gpu-lost": ("the driver reaches every card", _reached),
    "count-mismatch": ("the bus, the driver and the kubelet agree", _counts),
    "reset-required": ("the driver asks for no reset", _health("recovery_action")),
    "ecc": ("no uncorrected memory errors", _health("ecc_uncorrected")),
    "row-remap": ("no memory waits to be remapped", _health("remap_pending", "retirement_pending")),
    "throttled": ("no card is held back by heat or its power supply", _health("throttle_reasons")),
    "xid": ("no GPU fault is in what the kernel log still holds", _kernel_log),
    "sxid": ("no switch fault is in what the kernel log still holds", _switch_log),
    "version-drift": ("its driver is its pool's", lambda seen, _: seen.drift),
    "ungranted-use": ("every pod on a GPU has a grant", _processes),
    "host-process": ("no host process uses a GPU", _processes),
    "leftover-process": ("no process has outlived its pod", _processes),
    "unaccounted-memory": ("the processes account for the memory in use", _processes),
    "shared-across-namespaces": ("no device is shared by namespaces", _holders),
    "idle-grant": ("every holder works", _measured),
}


def _applies(name: str, seen: Seen) -> bool:
    if seen.machine and name in ("xid", "sxid", "reset-required", "row-remap", "throttled"):
        return any(card.vendor == "nvidia" for card in seen.machine.cards)
    return name != drift.CODE or seen.drift != drift.NO_PEER


def of_node(seen: Seen, outcomes: Mapping[str, base.Outcome], found: list[findings.Finding]) -> Iterator[Check]:
    """`outcomes` are those of the inspections and of `--expect`. A finding that is only `info` fails no check."""
    unread = base.unchecked(seen.status.reason or "no card was read on the node")
    codes = {name: name for name in _OF_READINGS} | {each.name: each.code for each in inspections.ALL}
    own = defaultdict(list)
    for each in findings.worst_first(found):
        own[each.check or each.code].append(each)
    for name in dict.fromkeys([*codes, *outcomes]):
        outcome = outcomes.get(name, unread)
        if seen.machine and name in _OF_READINGS:
            passed, why_not = _OF_READINGS[name]
            why = why_not(seen, seen.machine)
            outcome = base.unchecked(why) if why else base.Outcome(passed)
        check = Check(
            node=seen.status.name,
            check=name,
            result="passed" if outcome.checked else "unchecked",
            reason=outcome.reason,
            code=codes.get(name) or name.partition(" ")[0],
            applies=outcome.checked or (outcome.applies and _applies(name, seen)),
        )
        if worst := next(iter(own[name]), None):
            check.severity = worst.severity
            if worst.severity != "info" and (outcome.checked or worst.code != "expectation"):
                check.result = "failed"
            if check.result != "unchecked":
                check.reason = f"{worst.message}: {worst.evidence}" + (
                    f"; {len(own[name]) - 1} more" * (len(own[name]) > 1)
                )
        yield check
