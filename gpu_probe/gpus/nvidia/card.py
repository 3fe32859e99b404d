"""Reads one card, in steps, and reports after each step."""

import dataclasses
import re
from typing import Any

import pynvml

from gpu_probe import source, wire
from gpu_probe.gpus.nvidia import activity, calls, gpm, health, memory, mig, processes

_UNFINISHED = "the driver stopped answering"


class CardReader:
    def __init__(self, index: int, driver_version: str | None) -> None:
        self._index = index
        self._incomplete: str | None = None
        self.activity = activity.Activity()
        self.meter = gpm.Meter()
        self._slice_meters = mig.Meters()
        self._slices: list[mig.Slice] = []
        self.handle: Any = None
        self.reading: wire.Reading | None = None  # This is set once the current sample is complete.
        self.device = wire.Device(f"nvidia-{index}", "nvidia", index, driver="nvidia", driver_version=driver_version)

    def announce(self, emit: source.Emit) -> None:
        """Reports the card as unread, which stands if the driver hangs or crashes from here on."""
        self.device.error, self.reading = _UNFINISHED, None
        self.publish(emit)

    def publish(self, emit: source.Emit, reading: wire.Reading | None = None) -> None:
        """Hands what is known of the card so far to the main process."""
        emit(("device", self._index), self.device)
        if reading:
            emit(("reading", self._index), reading)

    def read(self, emit: source.Emit) -> None:
        """Takes one sample. Any failure becomes the card's own error, and spares the other cards."""
        try:
            self._read(emit)
            self.device.lost, self.device.error = False, self._incomplete
        except calls.GpuLostError as error:
            self.device.lost, self.device.error = True, str(error)
            emit(("reading", self._index), None)
            for device, _ in self._slices:
                emit(("device", self._index, device.index), dataclasses.replace(device, lost=True, error=str(error)))
                emit(("reading", self._index, device.index), None)
        except source.SourceError as error:
            self.device.error = str(error)
        except Exception as error:
            self.device.error = f"{type(error).__name__}: {error}"
        self.publish(emit)

    def _read(self, emit: source.Emit) -> None:
        handle, code = calls.attempt(pynvml.nvmlDeviceGetHandleByIndex, self._index)
        if code and code in (pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_OPERATING_SYSTEM):
            raise source.SourceError(calls.describe(code))
        if code is not None:
            raise calls.GpuLostError(calls.describe(code))
        self.handle = handle
        if self.device.model is None:
            self._identify(handle)
            self.publish(emit)

        reading = wire.Reading(self.device.id)
        self.device.partitioned = mig.is_enabled(handle)
        memory.read(handle, self.device, reading)
        if self.device.partitioned:
            self._read_slices(emit, handle, reading)
        else:
            self._read_unpartitioned(emit, handle, reading)
        self.publish(emit, reading)

        reading.temperature_celsius = _temperature(handle)
        milliwatts, code = calls.attempt(pynvml.nvmlDeviceGetPowerUsage, handle)
        has_no_readings = reading.temperature_celsius is None and reading.utilization_percent is None
        if code and code == pynvml.NVML_ERROR_UNKNOWN and has_no_readings:
            # This is where nvidia-smi shows ERR!
            raise calls.GpuLostError(f"every reading fails: {calls.describe(code)}")
        reading.power_watts = calls.watts(milliwatts)
        self.device.power_limit_watts = calls.watts(calls.query(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle))
        self.publish(emit, reading)

        self.device.health = health.read(handle)
        self.publish(emit)

        if self.device.partitioned:
            self.meter.close()
        else:
            self.meter.start(handle)
            self.meter.read(handle, reading)
        self._slice_meters.read(handle, self._slices)
        self.publish(emit, reading)
        self._publish_slices(emit)
        self.reading = reading

    def _read_unpartitioned(self, emit: source.Emit, handle: Any, reading: wire.Reading) -> None:
        self._slices, self._incomplete = [], None
        since = self.activity.read(handle, reading)
        self.publish(emit, reading)
        listed = processes.running(handle)
        reading.processes = None if listed is None else processes.merge(listed)
        processes.add_utilization(handle, reading.processes or [], since)

    def _read_slices(self, emit: source.Emit, handle: Any, reading: wire.Reading) -> None:
        self.publish(emit, reading)
        listed = processes.running(handle)
        self._slices, self._incomplete = mig.read(handle, self.device, listed)
        reading.processes = None if listed is None else processes.merge(mig.outside(listed, self._slices))
        self._publish_slices(emit)

    def _publish_slices(self, emit: source.Emit) -> None:
        for device, reading in self._slices:
            emit(("device", self._index, device.index), device)
            emit(("reading", self._index, device.index), reading)

    def _identify(self, handle: Any) -> None:
        device = self.device
        device.uuid = calls.text("nvmlDeviceGetUUID", handle)
        device.id = device.uuid or device.id
        device.minor = calls.query(pynvml.nvmlDeviceGetMinorNumber, handle)
        if pci := calls.query(pynvml.nvmlDeviceGetPciInfo, handle):
            device.pci_address = re.sub(r"^0+(?=[0-9a-f]{4}:)", "", pci.busId.lower())
        device.model = calls.text("nvmlDeviceGetName", handle)
        device.serial = calls.text("nvmlDeviceGetSerial", handle)
        device.vbios = calls.text("nvmlDeviceGetVbiosVersion", handle)


def _temperature(handle: Any) -> float | None:
    celsius: float | None = calls.query(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU)
    if celsius is None:  # API 13 deprecates the first call for this one.
        celsius = calls.query(pynvml.nvmlDeviceGetTemperatureV, handle, pynvml.NVML_TEMPERATURE_GPU)
    return celsius
