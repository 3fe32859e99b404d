"""Finds the kernel log's errors that have no Xid: an NVIDIA card that won't start, and AMD's uncorrectable errors."""

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model, node_sample
from kubectl_gpu_top.core.attribution.checks import base, xid

CODE = "driver-error"
WONT_START = model.Fault(CODE, "critical", "failed to start")
_ONCE_FAILED = model.Fault(CODE, "info", "once failed to start")
_START_REMEDY = (
    "Drain and reboot the node. If the card fails again, power-cycle it, check that the driver supports it and that "
    "the BIOS or the VM gives it enough address space, and then have it reseated or replaced."
)
_AMD_REMEDY = (
    "Drain and reboot the node. Distrust results since the error. If it returns, send the kernel log to the supplier."
)
_FRESH_SECONDS = 600  # Each program that opens such a card makes the driver try again, and log again.


def _failed_start(error: wire.DriverError, card: wire.Device | None, sample: node_sample.NodeSample) -> base.Defect:
    where = card or base.MissingCard("nvidia", error.pci_address)
    if card:
        still_fails = bool(card.lost or card.error)
    else:  # A driver that is being replaced lists no card either.
        still_fails = sample.was_read("nvidia") or (error.age_seconds or 0) < _FRESH_SECONDS
    if still_fails:
        return base.Defect(WONT_START, where, "the driver can't start the card", xid.quote(error), subject=error.kind)
    message, remedy = "the driver once failed to start the card", "Nothing needs doing, unless it keeps returning."
    return base.Defect(_ONCE_FAILED, where, message, xid.quote(error), remedy, error.kind, pods=[])


def _uncorrectable(error: wire.DriverError, card: wire.Device | None, sample: node_sample.NodeSample) -> base.Defect:
    fault = model.Fault(CODE, "warning" if xid.is_old(error) else "critical", "uncorrectable error")
    where, message = card or base.MissingCard("amd", error.pci_address), "the GPU had an uncorrectable hardware error"
    return base.Defect(fault, where, message, xid.quote(error), _AMD_REMEDY, error.kind)


_RULES = {"init-failed": _failed_start, "uncorrectable": _uncorrectable}


def _run(facts: base.NodeFacts) -> base.Result:
    if not (sample := facts.sample):
        return base.NOT_PROBED
    errors = sample.report.driver_errors
    cards = {card.pci_address: card for card in sample.devices if card.parent_id is None}
    defects = [
        _RULES[error.kind](error, cards.get(error.pci_address), sample)
        for error in errors or ()
        if error.kind in _RULES
    ]
    if not facts.machine:
        return base.Result(defects=defects, checked=False)
    if not any(card.vendor in ("nvidia", "amd") for card in facts.machine.cards):
        return base.inapplicable("only NVIDIA's and AMD's errors are known", defects)
    if errors is None:
        return base.unchecked(base.NOT_READ)
    return base.Result("no such error is in what the kernel log still holds", defects)


CHECK = base.Check(CODE, CODE, _START_REMEDY, _run, is_graded=True)
