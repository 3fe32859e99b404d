"""Finds cards that meet NVIDIA's criteria for replacement, or are about to. A few remapped rows are normal.

The criteria are in https://docs.nvidia.com/deploy/a100-gpu-mem-error-mgmt/
"""

from gpu_probe import wire
from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, by_card, by_container
from kubectl_gpu_top.core.attribution.checks.machines import Machine
from kubectl_gpu_top.core.attribution.checks.peers import Peers
from kubectl_gpu_top.core.facts import xids

WORN_OUT = model.Fault("wear", "critical", "to be replaced")
_NO_SPARES = model.Fault("wear", "warning", "a bank without spares")
_REPAIR = model.Fault("wear", "warning", "repair pending")
_UNREAD = wire.Wear()
_PLAN_TO_REPLACE = "Plan to replace the card: the next bad row in that bank makes its remapping fail."


def _run(machine: Machine, peers: Peers) -> base.Result:
    return by_card.judge_nvidia_cards(machine, lambda card: _judge(machine, card), _describe)


def _remap_failed(card: wire.Device) -> bool | None:
    return card.health.remap_failed if card.health else None


def _judge(machine: Machine, card: wire.Device) -> base.Result:
    defects = _find_wear(card, card.wear or _UNREAD)
    if card.wear is None:
        return by_card.unread(machine, card, defects)
    if card.wear.incomplete:
        return base.unchecked(by_card.PARTLY_REFUSED, defects)
    if card.partitioned and _remap_failed(card) is None:
        return base.inapplicable("the driver doesn't report remapped rows under MIG", defects)
    return base.failed(*defects) if defects else base.PASSED


def _find_wear(card: wire.Device, wear: wire.Wear) -> list[base.Defect]:
    criteria = {
        "row remapping has failed": _remap_failed(card),
        "uncorrectable SRAM errors are over the threshold": wear.sram_exceeded,
        "its memory is unrepairable": wear.unrepairable,
    }
    defects = []
    if any(criteria.values()):
        evidence = _evidence_for_supplier(card, wear, [criterion for criterion, is_met in criteria.items() if is_met])
        defects.append(base.Defect(WORN_OUT, card, "the card meets NVIDIA's criteria for replacement", evidence))
    elif exhausted := (wear.spare_banks or [0])[-1]:
        evidence = _evidence_for_supplier(card, wear, [f"no spare row in {text.plural(exhausted, 'bank')}"])
        defects.append(base.Defect(_NO_SPARES, card, "a memory bank has no spare row left", evidence, _PLAN_TO_REPLACE))
    if wear.repair_pending:
        evidence = _evidence_for_supplier(card, wear, ["the repair of a memory channel or a TPC is pending"])
        message = "a faulty part stays in use until a reset"
        defects.append(base.Defect(_REPAIR, card, message, evidence, xids.DRAIN_AND_RESET))
    return defects


def _describe(card: wire.Device) -> str:
    records = {"spare rows": _remap_failed(card), "SRAM": card.wear.sram_exceeded if card.wear else None}
    read = [name for name, value in records.items() if value is not None]
    return f"{' and '.join(read)} within limits" if read else "the card keeps no record of wear"


def _evidence_for_supplier(card: wire.Device, wear: wire.Wear, signs: list[str]) -> str:
    """Lists all that a supplier asks for. Two cards of a Grace tray share a serial, so the UUID is there too."""
    evidence = list(signs)
    if wear.rows_uncorrected or wear.rows_corrected:
        evidence.append(f"rows remapped: {wear.rows_uncorrected} uncorrectable, {wear.rows_corrected} correctable")
    if wear.sram_parity or wear.sram_secded:
        evidence.append(f"SRAM errors: {wear.sram_parity} parity, {wear.sram_secded} SEC-DED")
    identity = {
        "serial": card.serial or "unknown",
        "part": card.settings and card.settings.part_number,
        "UUID": card.uuid,
        "PCI": card.pci_address,
        "VBIOS": card.vbios,
        "driver": card.driver_version,
    }
    names = [card.model or "GPU", *(f"{name} {value}" for name, value in identity.items() if value)]
    return "; ".join([*evidence, ", ".join(names)])


CHECK = base.Check(
    "wear",
    "wear",
    "Drain the node, and send the evidence to the supplier. NVIDIA's field diagnostic must confirm it.",
    by_container.also_with_exec(_run),
)
