"""Finds NVIDIA's errors in the kernel log: Xids of a GPU, and SXids of an NVSwitch."""

from collections import defaultdict
from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model, node_sample
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.facts import xids
from kubectl_gpu_top.core.text import plural

_OLD_SECONDS = 7 * 86400  # The log keeps an error after the reset that cured it, so an old one is only a warning.
_SWITCHES = base.Part("nvswitch", "nvidia", is_named_in_finding=False)


def is_on(error: wire.Xid, device: wire.Device) -> bool:
    """Tells whether the error was logged for this physical card."""
    is_same = device.pci_address == error.pci_address or (error.uuid is not None and device.uuid == error.uuid)
    return is_same and device.parent_id is None


def fault_for(error: wire.Xid, health: wire.Health | None = None) -> model.Fault:
    return model.Fault("xid", _severity(error, xids.for_gpu(error, health)), f"Xid {error.code}")


def is_old(error: wire.Xid | wire.DriverError) -> bool:
    return (error.age_seconds or 0) >= _OLD_SECONDS


def quote(error: wire.Xid | wire.DriverError) -> str:
    age = "" if error.age_seconds is None else f", most recently {error.age_seconds / 3600:.1f} h ago"
    return f"{plural(error.count, 'time')} in the kernel log{age}: {error.text}"


def _severity(error: wire.Xid, entry: xids.Entry) -> model.Severity:
    return "warning" if is_old(error) and entry.action.severity == "critical" else entry.action.severity


def _gravity(error: wire.Xid, entry: xids.Entry) -> tuple[int, bool, bool, float]:
    """Ranks a line of the log by its severity, then by how drastic its remedy is, and then by how recent it is."""
    severity = base.SEVERITIES.index(_severity(error, entry))
    is_fatal = bool(error.is_fatal) or error.asks_for_reset
    return severity, entry.action == xids.REBOOT_FABRIC, is_fatal, -(error.age_seconds or 0)


def _defect(error: wire.Xid, entry: xids.Entry, fault: model.Fault, where: base.Place, subject: str) -> base.Defect:
    message = f"{fault.cause}: {entry.meaning}"
    # An `info` names no pod: none is at risk, and the present holder may not be the one that failed.
    pods: list[str] | None = None if fault.is_serious else []
    return base.Defect(fault, where, message, quote(error), entry.action.remedy, subject, message, pods)


def _gravest_as_defect(errors: list[wire.Xid], card: wire.Device | None) -> tuple[wire.Xid, base.Defect]:
    """Picks the gravest of several lines with one code. `card` is None if the driver does not list it."""
    error = max(errors, key=lambda line: _gravity(line, xids.for_gpu(line)))
    where = card or base.MissingCard("nvidia", error.pci_address, error.uuid)
    health = card.health if card else None
    return error, _defect(error, xids.for_gpu(error, health), fault_for(error, health), where, str(error.code))


def _on_card(sample: node_sample.NodeSample, card: wire.Device) -> Iterator[base.Defect]:
    """Yields a defect for each code that was logged for the card, or for one of its MIG instances."""
    errors = [error for error in sample.report.xids if is_on(error, card)]
    instances = {device.gpu_instance for device in sample.slices_of(card)} if errors else set()
    alike = defaultdict(list)
    for error in errors:
        alike[error.code, error.gpu_instance if error.gpu_instance in instances else None].append(error)
    for (_, instance), lines in alike.items():
        error, defect = _gravest_as_defect(lines, card)
        # An error in an instance that no longer exists harms the other instances only if the card needs a reset.
        if instance is not None or (instances and xids.for_gpu(error, card.health).action.severity != "critical"):
            defect.gpu_instance = error.gpu_instance
        yield defect


def _on_missing_cards(report: wire.Report) -> list[base.Defect]:
    alike = defaultdict(list)
    for error in report.xids:
        if not any(is_on(error, device) for device in report.devices):
            alike[error.pci_address, error.code].append(error)
    return [_gravest_as_defect(lines, None)[1] for lines in alike.values()]


def _was_log_read(report: wire.Report) -> bool:
    statuses = [source.status for source in report.sources if source.name == "kmsg"]
    return "ok" in statuses if statuses else bool(report.xids or report.sxids)


def _result(facts: base.NodeFacts, defects: list[base.Defect], if_passed: str) -> base.Result:
    machine = facts.machine
    if machine is None:
        return base.Result(defects=defects, checked=False)
    if not any(card.driver == "nvidia" for card in machine.cards):
        reason = "only NVIDIA's driver logs these, and it has no card here"
        return base.Result(reason, defects, checked=False, applies=bool(machine.nvidia_cards))
    if not _was_log_read(machine.report):
        return base.unchecked("the kernel log was not read", defects)
    return base.Result(if_passed, defects)


def _check_gpus(facts: base.NodeFacts) -> base.Result:
    defects = []
    if facts.sample and facts.sample.report.xids:
        defects = [defect for card in facts.sample.devices for defect in _on_card(facts.sample, card)]
        defects += _on_missing_cards(facts.sample.report)
    return _result(facts, defects, "no GPU fault is in what the kernel log still holds")


def _check_switches(facts: base.NodeFacts) -> base.Result:
    errors = facts.sample.report.sxids if facts.sample else None
    defects = [_on_switches(errors)] if errors else []
    result = _result(facts, defects, "no switch fault is in what the kernel log still holds")
    return base.unchecked(base.NOT_READ) if result.checked and errors is None else result


def _on_switches(errors: list[wire.Xid]) -> base.Defect:
    """Makes one defect of the gravest error, because one broken link makes every switch complain."""
    worst = max(errors, key=lambda line: _gravity(line, xids.for_switch(line)))
    entry = xids.for_switch(worst)
    defect = _defect(worst, entry, model.Fault("sxid", _severity(worst, entry), f"SXid {worst.code}"), _SWITCHES, "")
    defect.evidence += f" (switch {worst.pci_address})"
    if others := sum(error.count for error in errors) - worst.count:
        defect.evidence += f"; {others} more of SXid {', '.join(sorted({str(error.code) for error in errors}))}"
    return defect


GPUS = base.Check("xid", "xid", xids.RESET.remedy, _check_gpus, is_graded=True)
SWITCHES = base.Check("sxid", "sxid", xids.RESET_FABRIC.remedy, _check_switches, is_graded=True)
