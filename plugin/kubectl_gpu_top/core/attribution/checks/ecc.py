"""Finds errors in a card's memory, and bad rows that are still in use."""

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, by_card
from kubectl_gpu_top.core.facts import xids

_UNCORRECTED = model.Fault("ecc", "critical", "ECC errors")
_CORRECTED = model.Fault("ecc", "info", "corrected ECC errors")
_DEFERRED = model.Fault("ecc", "info", "deferred ECC errors")
REMAP_FAILED = model.Fault("row-remap", "critical", "out of spare rows")
_REMAP_PENDING = model.Fault("row-remap", "warning", "bad memory in use")
_MANY_CORRECTED = 1000
_REPLACE = "Drain the node, and have the card replaced."


def _find_errors(card: wire.Device, health: wire.Health) -> base.Defect | None:
    if health.ecc_uncorrected:
        fault, errors, count = _UNCORRECTED, "uncorrected errors", f"{health.ecc_uncorrected} uncorrected"
    elif health.ecc_deferred:
        fault, errors, count = _DEFERRED, "errors in data that was not used", f"{health.ecc_deferred} deferred"
    elif (health.ecc_corrected or 0) >= _MANY_CORRECTED:
        fault, errors, count = _CORRECTED, "many corrected errors", f"{health.ecc_corrected} corrected"
    else:
        return None
    remedy = None if fault.is_serious else "Watch for uncorrected ones."
    evidence = f"{count} errors since the driver was loaded"
    return by_card.health_defect(fault, card, f"the GPU's memory has {errors}", evidence, remedy)


def _find_bad_rows(card: wire.Device, health: wire.Health) -> base.Defect | None:
    if health.remap_failed:
        message = "the GPU has run out of spare memory rows"
        return by_card.health_defect(REMAP_FAILED, card, message, "row remapping has failed", _REPLACE)
    if health.remap_pending or health.retirement_pending:
        message = "faulty memory stays in use until the GPU is reset"
        repair = "row remapping" if health.remap_pending else "page retirement"
        return by_card.health_defect(_REMAP_PENDING, card, message, f"{repair} is pending")
    return None


ERRORS = base.Check(
    "ecc",
    "ecc",
    f"{xids.DRAIN_AND_RESET} Distrust results since the error; if errors return, replace the card.",
    by_card.health_rule(
        _find_errors,
        lambda health: health.ecc_uncorrected is not None,
        "no uncorrected memory errors",
        only_nvidia=False,
    ),
    is_graded=True,
)
ROW_REMAP = base.Check(
    "row-remap",
    "row-remap",
    xids.DRAIN_AND_RESET,
    by_card.health_rule(
        _find_bad_rows,
        lambda health: health.remap_pending is not None or health.retirement_pending is not None,
        "no memory waits to be remapped",
    ),
    is_graded=True,
)
