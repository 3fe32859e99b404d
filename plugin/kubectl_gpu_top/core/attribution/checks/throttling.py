"""Finds cards that heat or their power supply holds back."""

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, by_card

_CODE = "throttled"
# The worst reason comes first. Idling, clock settings and the power cap also lower clocks, and are normal.
_REASONS = {
    "hw_thermal": (model.Fault(_CODE, "critical", "overheating"), "it is overheating"),
    "hw_power_brake": (model.Fault(_CODE, "critical", "power brake"), "the power supply has pulled the brake"),
    "hw_slowdown": (model.Fault(_CODE, "warning", "slowed down"), "the hardware has slowed it down"),
    "sw_thermal": (model.Fault(_CODE, "warning", "too warm"), "it is too warm"),
}


def _run(facts: base.NodeFacts) -> base.Result:
    def find(card: wire.Device, health: wire.Health) -> base.Defect | None:
        reasons = health.throttle_reasons and [reason for reason in _REASONS if reason in health.throttle_reasons]
        if not reasons:
            return None
        fault, why = _REASONS[reasons[0]]
        evidence = f"the driver slows the clocks for: {', '.join(reasons)}"
        reading = facts.sample.readings.get(card.id) if facts.sample else None
        if reading and reading.temperature_celsius is not None:
            evidence += f" at {reading.temperature_celsius:g} C"
        return by_card.health_defect(fault, card, f"the GPU is throttled: {why}", evidence)

    if_passed = "no card is held back by heat or its power supply"
    return by_card.health_rule(find, lambda health: health.throttle_reasons is not None, if_passed)(facts)


CHECK = base.Check(_CODE, _CODE, "Check the node's cooling and power supply.", _run, is_graded=True)
