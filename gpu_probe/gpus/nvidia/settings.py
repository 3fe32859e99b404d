"""Reads what has been set on a card, beside its defaults."""

import ctypes

import pynvml

from gpu_probe import wire
from gpu_probe.gpus.nvidia import calls

_GUEST = (pynvml.NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH, pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU)
_INFOROM = {None: "valid", pynvml.NVML_ERROR_CORRUPTED_INFOROM: "corrupt", pynvml.NVML_ERROR_NOT_SUPPORTED: "absent"}


def read(query: calls.DeviceQuery) -> wire.Settings:
    settings = wire.Settings(
        power_default_watts=calls.watts(query("PowerManagementDefaultLimit")),
        clocks_mhz=_clocks(query, "ClockInfo"),
        max_clocks_mhz=_clocks(query, "MaxClockInfo"),
        application_clocks_mhz=_clocks(query, "ApplicationsClock"),
        default_clocks_mhz=_clocks(query, "DefaultApplicationsClock"),
        persistence=query.flag("PersistenceMode"),
        part_number=calls.text("nvmlDeviceGetBoardPartNumber", query.handle),
    )
    if modes := query("EccMode"):
        settings.ecc, settings.ecc_pending = map(bool, modes)
    if default := query("DefaultEccMode"):
        settings.ecc_default = bool(default[0])
    # The default arguments of this call would be shared by all threads.
    if gsp := query("GspFirmwareMode", ctypes.c_uint(), ctypes.c_uint()):
        settings.gsp = bool(gsp[0])
    if (mode := query("VirtualizationMode")) is not None:
        settings.in_vm = mode in _GUEST
    settings.incomplete = query.failed
    return settings


def _clocks(query: calls.DeviceQuery, name: str) -> list[int] | None:
    """Returns the graphics and the memory clock from one call, or None unless both are known."""
    clocks = [query(name, domain) for domain in (pynvml.NVML_CLOCK_GRAPHICS, pynvml.NVML_CLOCK_MEM)]
    return clocks if all(clocks) else None


def inforom(query: calls.DeviceQuery) -> wire.Inforom | None:
    """Returns whether the card's InfoROM is intact, and its version."""
    _, code = calls.attempt(pynvml.nvmlDeviceValidateInforom, query.handle)
    if code not in _INFOROM:
        return None
    return wire.Inforom(_INFOROM[code], calls.text("nvmlDeviceGetInforomImageVersion", query.handle))
