"""Reads a card's memory errors, throttling and licence, and the driver's own verdict on it."""

from typing import Any

import pynvml

from gpu_probe import wire
from gpu_probe.gpus.nvidia import calls

# In the order of their bits.
_REASONS = (
    "idle",
    "applications_clocks",
    "sw_power_cap",
    "hw_slowdown",
    "sync_boost",
    "sw_thermal",
    "hw_thermal",
    "hw_power_brake",
    "display_clock",
)
# In the order of their codes.
_ACTIONS = (
    "none",
    "reset_gpu",
    "reboot_node",
    "drain_p2p",
    "drain_and_reset",
    "recover_imex",
    "bus_reset",
    "system_reboot",
)


def read(handle: Any) -> wire.Health:
    health = wire.Health(
        ecc_uncorrected=_ecc_errors(handle, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
        ecc_corrected=_ecc_errors(handle, pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
        throttle_reasons=_throttle_reasons(handle),
        recovery_action=_recovery_action(handle),
        vgpu_license=_vgpu_license(handle),
    )
    if rows := calls.query(pynvml.nvmlDeviceGetRemappedRows, handle):
        health.remap_pending, health.remap_failed = bool(rows[2]), bool(rows[3])
    if (pending := calls.query(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle)) is not None:
        health.retirement_pending = bool(pending)
    return health


def _ecc_errors(handle: Any, kind: int) -> int | None:
    count: int | None = calls.query(pynvml.nvmlDeviceGetTotalEccErrors, handle, kind, pynvml.NVML_VOLATILE_ECC)
    return count


def _throttle_reasons(handle: Any) -> list[str] | None:
    bits = calls.query(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
    if bits is None:  # Drivers before 535 have another name for the call.
        bits = calls.query(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)
    return None if bits is None else [name for bit, name in enumerate(_REASONS) if bits >> bit & 1]


def _vgpu_license(handle: Any) -> str | None:
    mode, code = calls.attempt(pynvml.nvmlDeviceGetVirtualizationMode, handle)
    if mode != pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU:
        return "not_needed" if code in (None, pynvml.NVML_ERROR_NOT_SUPPORTED) else None
    if (offer := calls.query(pynvml.nvmlDeviceGetGridLicensableFeatures, handle)) is None:
        return None
    if not offer.isGridLicenseSupported:
        return "not_needed"
    if not (features := offer.gridLicensableFeatures[: offer.licensableFeaturesCount]):
        return None
    return "licensed" if any(feature.featureState for feature in features) else "unlicensed"


def _recovery_action(handle: Any) -> str | None:
    fields = calls.query(pynvml.nvmlDeviceGetFieldValues, handle, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    if not fields or fields[0].nvmlReturn != pynvml.NVML_SUCCESS:
        return None
    code: int = fields[0].value.uiVal
    return _ACTIONS[code] if code < len(_ACTIONS) else f"unknown_{code}"
