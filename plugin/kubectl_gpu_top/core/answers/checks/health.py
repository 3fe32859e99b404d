"""Hardware faults, as the driver and the kernel log report them."""

from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.answers import findings
from kubectl_gpu_top.core.attribution import model

# Idling, clock settings and the power cap also lower clocks, and are normal.
_THROTTLING: dict[str, tuple[findings.Severity, str]] = {
    "hw_thermal": ("critical", "it is overheating"),
    "hw_power_brake": ("critical", "the power supply has pulled the brake"),
    "hw_slowdown": ("warning", "the hardware has slowed it down"),
    "sw_thermal": ("warning", "it is too warm"),
}
_MANY_CORRECTED = 1000

# After NVIDIA's Xid catalogue.
_FATAL_XIDS = {
    79: "fallen off the bus",
    48: "double-bit ECC error",
    64: "row remapping failed",
    95: "uncontained memory error",
    109: "context switch timeout",
    140: "unrecovered ECC error",
    **dict.fromkeys((119, 120), "GSP firmware error"),
    **dict.fromkeys((46, 62, 110, 136, 143, 155, 156, 158), "needs a reset"),
}
_SERIOUS_XIDS = {
    54: "power cable fault",
    63: "memory row remapped",
    92: "many single-bit ECC errors",
    94: "contained memory error",
    **dict.fromkeys((74, *range(144, 151)), "NVLink error"),
}
_APPLICATION_XIDS = (8, 11, 13, 25, 31, 32, 43, 68, 69)
_ECHO_XIDS = {45: "clean-up after another error", 154: "the driver changed its recovery advice"}
_OLD_SECONDS = 7 * 86400  # the log keeps an error after the reset that cured it


def on_card(card: model.Gpu, device: wire.Device, at_risk: list[str]) -> Iterator[findings.Finding]:
    def found(code: str, severity: findings.Severity, message: str, evidence: str) -> findings.Finding:
        return findings.new(code, severity, card, message + _risk(at_risk), evidence, at_risk)

    if device.lost:
        code = "reset-required" if "reset" in (device.error or "") else "gpu-lost"
        yield found(code, "critical", "the driver can't reach the GPU", device.error or "")
    health = device.health or wire.Health()
    if health.recovery_action not in (None, "none"):
        yield found(
            "reset-required", "critical", "the driver asks for a recovery", f"recovery action: {health.recovery_action}"
        )
    if health.ecc_uncorrected:
        evidence = f"{health.ecc_uncorrected} uncorrected errors since the driver was loaded"
        yield found("ecc", "critical", "the GPU's memory has uncorrected errors", evidence)
    elif (health.ecc_corrected or 0) >= _MANY_CORRECTED:
        evidence = f"{health.ecc_corrected} corrected errors since the driver was loaded"
        yield findings.new(
            "ecc",
            "info",
            card,
            "the GPU's memory has many corrected errors",
            evidence,
            at_risk,
            remedy="Watch for uncorrected ones.",
        )
    if health.remap_failed:
        yield found("row-remap", "critical", "the GPU has run out of spare memory rows", "row remapping has failed")
    elif health.remap_pending or health.retirement_pending:
        evidence = "row remapping is pending" if health.remap_pending else "page retirement is pending"
        yield found("row-remap", "warning", "faulty memory stays in use until the GPU is reset", evidence)
    if reasons := [reason for reason in _THROTTLING if reason in (health.throttle_reasons or ())]:
        severity, why = _THROTTLING[reasons[0]]
        heat = "" if card.temperature_celsius is None else f" at {card.temperature_celsius:g} C"
        yield found("throttled", severity, f"the GPU is throttled: {why}", f"clock reasons {', '.join(reasons)}{heat}")


def xid(error: wire.Xid, where: model.Gpu, at_risk: list[str]) -> findings.Finding:
    age = "" if error.age_seconds is None else f", last {error.age_seconds / 3600:.1f} h ago"
    evidence = f"{error.count} in the kernel log{age}: {error.text}"
    subject = str(error.code)
    if error.code in _APPLICATION_XIDS:  # it names no pod: the present holder may not be the one that failed
        remedy = "Debug the workload that ran then. Suspect the card only if different workloads fail on it."
        return findings.new(
            "xid", "info", where, f"Xid {error.code}: an application error", evidence, None, subject, remedy
        )
    if error.code in _ECHO_XIDS:
        message = f"Xid {error.code}: {_ECHO_XIDS[error.code]}"
        return findings.new("xid", "info", where, message, evidence, None, subject, "See this GPU's other findings.")
    fatal = error.code in _FATAL_XIDS or " Fatal" in error.text
    severity: findings.Severity = "critical" if fatal and (error.age_seconds or 0) < _OLD_SECONDS else "warning"
    meaning = _FATAL_XIDS.get(error.code) or _SERIOUS_XIDS.get(error.code)
    message = f"Xid {error.code}: " + (f"a hardware fault ({meaning})" if meaning else "an error of unknown cause")
    remedy = findings.REMEDIES["gpu-lost" if error.code == 79 else "xid"]
    return findings.new("xid", severity, where, message + _risk(at_risk), evidence, at_risk, subject, remedy)


def _risk(pods: list[str]) -> str:
    more = f" and {len(pods) - 1} more" if len(pods) > 1 else ""
    return f"; {pods[0]}{more} at risk" if pods else ""
