"""Reads a card's or a slice's memory."""

from typing import Any

import pynvml

from gpu_probe import wire
from gpu_probe.gpus.nvidia import calls


def read(handle: Any, device: wire.Device, reading: wire.Reading) -> None:
    """Fills in total and used memory. Only version 2 of the call leaves out the driver's reservation of up to 1 GiB."""
    exact = calls.query(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    info = exact or calls.query(pynvml.nvmlDeviceGetMemoryInfo, handle)
    if info and info.total:  # Parts with unified memory refuse the call, or give a total of 0.
        device.memory_total_bytes = info.total
        reading.memory_used_bytes = info.used
        reading.memory_includes_reserved = exact is None
