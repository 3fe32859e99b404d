"""A card that meets NVIDIA's criteria for replacement, or is about to. A few remapped rows are normal.

https://docs.nvidia.com/deploy/a100-gpu-mem-error-mgmt/
"""

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.inspections import base, by_card
from kubectl_gpu_top.core.facts import xids

_WORN_OUT = model.Fault("wear", "critical", "to be replaced")
_NO_SPARES = model.Fault("wear", "warning", "a bank without spares")
_REPAIR = model.Fault("wear", "warning", "repair pending")
_WATCH = "Plan to replace the card: the next bad row in that bank makes its remapping fail."
_RESET = f"Drain the node, then reset the GPU (nvidia-smi -r) or reboot. {xids.CLOSE_VIEWS}"


def _run(machine: base.Machine, peers: base.Peers) -> base.Outcome:
    return by_card.together(_judge(machine, card) for card in by_card.cards(machine))


def _judge(machine: base.Machine, card: wire.Device) -> base.Outcome:
    wear, remap_failed = card.wear or wire.Wear(), card.health.remap_failed if card.health else None
    signs = {
        "row remapping has failed": remap_failed,
        "uncorrectable SRAM errors are over the threshold": wear.sram_exceeded,
        "its memory is unrepairable": wear.unrepairable,
    }
    defects = []
    if met := [words for words, is_set in signs.items() if is_set]:
        message = "the card meets NVIDIA's criteria for replacement"
        defects.append(base.Defect(_WORN_OUT, card, message, _ticket(card, wear, met)))
    elif exhausted := (wear.spare_banks or [0])[-1]:
        evidence = _ticket(card, wear, [f"no spare row in {by_card.counted(exhausted, 'bank')}"])
        defects.append(base.Defect(_NO_SPARES, card, "a memory bank has no spare row left", evidence, _WATCH))
    if wear.repair_pending:
        evidence = _ticket(card, wear, ["the repair of a memory channel or a TPC is pending"])
        defects.append(base.Defect(_REPAIR, card, "a faulty part stays in use until a reset", evidence, _RESET))
    if card.wear is None:
        return by_card.unread(machine, card, defects)
    if wear.incomplete:
        return base.unchecked(by_card.IN_PART, defects)
    if remap_failed is None and card.partitioned:
        return base.inapplicable("the driver doesn't tell remapped rows under MIG", defects)
    read = [name for name, value in (("spare rows", remap_failed), ("SRAM", wear.sram_exceeded)) if value is not None]
    return base.Outcome(f"{' and '.join(read)} within limits" if read else "the card keeps no record of wear", defects)


def _ticket(card: wire.Device, wear: wire.Wear, signs: list[str]) -> str:
    """All that a supplier asks for. Two cards of a Grace tray share a serial, so the UUID is there too."""
    facts = list(signs)
    if wear.rows_uncorrected or wear.rows_corrected:
        facts.append(f"rows remapped: {wear.rows_uncorrected} uncorrectable, {wear.rows_corrected} correctable")
    if wear.sram_parity or wear.sram_secded:
        facts.append(f"SRAM errors: {wear.sram_parity} parity, {wear.sram_secded} SEC-DED")
    identity = {
        "serial": card.serial or "unknown",
        "part": card.settings and card.settings.part_number,
        "UUID": card.uuid,
        "PCI": card.pci_address,
        "VBIOS": card.vbios,
        "driver": card.driver_version,
    }
    names = [card.model or "GPU", *(f"{name} {value}" for name, value in identity.items() if value)]
    return "; ".join([*facts, ", ".join(names)])


INSPECTIONS = [base.Inspection("wear", "wear", _run)]
