"""Finds cards that the driver can't reach, or that it wants reset."""

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, by_card
from kubectl_gpu_top.core.facts import xids

LOST = model.Fault("gpu-lost", "critical", "lost")
LOST_UNTIL_RESET = model.Fault("reset-required", "critical", "lost until reset")
UNLISTED = model.Fault("count-mismatch", "critical", "not listed by the driver")
WITHDRAWN = model.Fault("count-mismatch", "warning", "faulty cards are not offered")
_NEEDS_RESET = model.Fault("reset-required", "critical", "needs a reset")


def _find_lost_cards(facts: base.NodeFacts) -> base.Result:
    if not (facts.machine and facts.sample):
        return base.NOT_PROBED
    defects = [_lost(card) for card in facts.sample.devices if card.lost and card.parent_id is None]
    cards = facts.machine.cards
    if unread := [card.id for card in cards if card.error or (card.driver or "").startswith("vfio")]:
        return base.unchecked(f"{len(unread)} of {len(cards)} cards were not read by their driver", defects, unread)
    return base.Result("the driver reaches every card", defects)


def _lost(card: wire.Device) -> base.Defect:
    error = card.error or ""
    fault, remedy = (LOST_UNTIL_RESET, xids.DRAIN_AND_RESET) if "reset" in error else (LOST, None)
    return by_card.health_defect(fault, card, "the driver can't reach the GPU", error, remedy)


def _find_recovery(card: wire.Device, health: wire.Health) -> base.Defect | None:
    if health.recovery_action in (None, "none"):
        return None
    evidence = f"recovery action: {health.recovery_action}"
    return by_card.health_defect(_NEEDS_RESET, card, "the driver asks for a recovery", evidence)


LOST_CARDS = base.Check("gpu-lost", "gpu-lost", xids.REBOOT.remedy, _find_lost_cards)
RESET_REQUIRED = base.Check(
    "reset-required",
    "reset-required",
    xids.DRAIN_AND_RESET,
    by_card.health_rule(
        _find_recovery, lambda health: health.recovery_action is not None, "the driver asks for no reset"
    ),
)
