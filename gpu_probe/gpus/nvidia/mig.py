"""Reads a card's MIG slices. They are looked up for every sample, since a card can be divided anew at any time."""

import re
from typing import Any, NamedTuple

import pynvml

from gpu_probe import wire
from gpu_probe.gpus.nvidia import calls, gpm, memory, processes

_PROFILE = re.compile(r"\bMIG (\S+)$")


class Slice(NamedTuple):
    device: wire.Device
    reading: wire.Reading


def is_enabled(card: Any) -> bool:
    modes = calls.query(pynvml.nvmlDeviceGetMigMode, card)
    return bool(modes and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE)


def read(card: Any, parent: wire.Device, on_card: list[processes.Listed] | None) -> tuple[list[Slice], str | None]:
    """Returns the slices, and the reason why some may be missing."""
    slices, problem = [], None
    max_slices = calls.query(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0
    for index in range(max_slices):
        handle, code = calls.attempt(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, index)
        if code and code not in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_INVALID_ARGUMENT):  # Indices have gaps.
            problem = f"can't list its MIG slices: {calls.describe(code)}"
        if handle:
            device = _identify(handle, parent, index, max_slices)
            reading = wire.Reading(device.id, processes=_processes(handle, device, on_card))
            memory.read(handle, device, reading)
            slices.append(Slice(device, reading))
    return slices, problem


def outside(on_card: list[processes.Listed], slices: list[Slice]) -> list[processes.Listed]:
    """Returns the card's processes that are in none of its slices."""
    instances = {(mig_slice.device.gpu_instance, mig_slice.device.compute_instance) for mig_slice in slices}
    pids = {process.pid for mig_slice in slices for process in mig_slice.reading.processes or ()}
    return [entry for entry in on_card if entry.instance not in instances and entry.pid not in pids]


class Meters:
    """Measures slices' load. GPM knows only GPU instances, so a compute instance gets the load of its GPU instance."""

    def __init__(self) -> None:
        self._by_id: dict[str, gpm.Meter] = {}  # The key is not the instance number, which the driver reuses.

    def read(self, card: Any, slices: list[Slice]) -> None:
        slices = [mig_slice for mig_slice in slices if mig_slice.device.gpu_instance is not None]
        for gone in self._by_id.keys() - {mig_slice.device.id for mig_slice in slices}:
            self._by_id.pop(gone).close()
        for device, _ in slices:
            self._by_id.setdefault(device.id, gpm.Meter(device.gpu_instance)).start(card)
        for device, reading in slices:
            self._by_id[device.id].read(card, reading)


def _identify(handle: Any, parent: wire.Device, index: int, max_slices: int) -> wire.Device:
    uuid, model = calls.text("nvmlDeviceGetUUID", handle), calls.text("nvmlDeviceGetName", handle)
    profile = _PROFILE.search(model or "")
    attributes = calls.query(pynvml.nvmlDeviceGetAttributes, handle)
    compute_slices = attributes.computeInstanceSliceCount if attributes else None
    return wire.Device(
        id=uuid or f"{parent.id}/mig{index}",
        vendor=parent.vendor,
        index=index,
        uuid=uuid,
        parent_id=parent.id,
        model=model,
        driver=parent.driver,
        driver_version=parent.driver_version,
        profile=profile[1] if profile else None,
        fraction=min(1.0, compute_slices / max_slices) if compute_slices else None,
        gpu_instance=calls.query(pynvml.nvmlDeviceGetGpuInstanceId, handle),
        compute_instance=calls.query(pynvml.nvmlDeviceGetComputeInstanceId, handle),
    )


def _processes(handle: Any, device: wire.Device, on_card: list[processes.Listed] | None) -> list[wire.Process] | None:
    """Returns a slice's processes, from its own list or else from the card's."""
    listed = processes.running(handle)
    instance = (device.gpu_instance, device.compute_instance)
    # The oldest form of the list names no instance.
    names_instances = not on_card or any(entry.instance for entry in on_card)
    if listed is None and on_card is not None and names_instances and None not in instance:
        listed = [entry for entry in on_card if entry.instance == instance]
    return None if listed is None else processes.merge(listed)
