"""What has been set on a card, beside its defaults."""

import ctypes

import pynvml

from gpu_probe import wire
from gpu_probe.gpus.nvidia import calls

_GUEST = (pynvml.NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH, pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU)
_INFOROM = {None: "valid", pynvml.NVML_ERROR_CORRUPTED_INFOROM: "corrupt", pynvml.NVML_ERROR_NOT_SUPPORTED: "absent"}


def read(ask: calls.DeviceQuery) -> wire.Settings:
    found = wire.Settings(
        power_default_watts=calls.watts(ask("PowerManagementDefaultLimit")),
        clocks_mhz=_clocks(ask, "ClockInfo"),
        max_clocks_mhz=_clocks(ask, "MaxClockInfo"),
        application_clocks_mhz=_clocks(ask, "ApplicationsClock"),
        default_clocks_mhz=_clocks(ask, "DefaultApplicationsClock"),
        persistence=ask.flag("PersistenceMode"),
        part_number=calls.text("nvmlDeviceGetBoardPartNumber", ask.handle),
    )
    if modes := ask("EccMode"):
        found.ecc, found.ecc_pending = map(bool, modes)
    if default := ask("DefaultEccMode"):
        found.ecc_default = bool(default[0])
    if gsp := ask(
        "GspFirmwareMode", ctypes.c_uint(), ctypes.c_uint()
    ):  # its default arguments are shared by all threads
        found.gsp = bool(gsp[0])
    if (mode := ask("VirtualizationMode")) is not None:
        found.in_vm = mode in _GUEST
    found.incomplete = ask.failed
    return found


def _clocks(ask: calls.DeviceQuery, name: str) -> list[int] | None:
    clocks = [ask(name, each) for each in (pynvml.NVML_CLOCK_GRAPHICS, pynvml.NVML_CLOCK_MEM)]
    return clocks if all(clocks) else None


def inforom(ask: calls.DeviceQuery) -> wire.Inforom | None:
    _, code = calls.attempt(pynvml.nvmlDeviceValidateInforom, ask.handle)
    if code not in _INFOROM:
        return None
    return wire.Inforom(_INFOROM[code], calls.text("nvmlDeviceGetInforomImageVersion", ask.handle))
