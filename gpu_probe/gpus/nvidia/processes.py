"""Lists the processes on a card or a slice.

The lists are read without the binding. It knows only the newest call, and steps through the records at one fixed size
that early 535 drivers don't have. https://github.com/XuehaiPan/nvitop/issues/75
"""

import ctypes
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

import pynvml

from gpu_probe import wire
from gpu_probe.gpus.nvidia import calls

_V1 = struct.Struct("I4xQ")
_V2 = struct.Struct("I4xQII")
_EARLY_535 = struct.Struct("I4xQII8x")
_NO_MEMORY = 2**64 - 1
_NO_INSTANCE = 2**32 - 1
_PID_MAX = 2**22
_SPARE_RECORDS = 64
_TRIES = 4


class Listed(NamedTuple):
    """One entry of one of the driver's process lists."""

    pid: int
    memory_used_bytes: int | None
    instance: tuple[int, int] | None  # Under MIG, these are the GPU instance and the compute instance.
    mps_client: bool


def running(handle: Any) -> list[Listed] | None:
    """Returns the entries of all three lists, or None if the compute list can't be read. The others are optional."""
    compute = _list(handle, "Compute")
    if compute is None:
        return None
    return compute + (_list(handle, "Graphics") or []) + (_list(handle, "MPSCompute") or [])


def merge(listed: Iterable[Listed]) -> list[wire.Process]:
    """Returns one process for each PID. A PID can be in several lists, each time with all of its memory."""
    merged: dict[int, wire.Process] = {}
    for entry in listed:
        process = merged.setdefault(entry.pid, wire.Process(entry.pid))
        process.mps_client |= entry.mps_client
        if entry.memory_used_bytes is not None:
            process.memory_used_bytes = max(process.memory_used_bytes or 0, entry.memory_used_bytes)
    return list(merged.values())


def add_utilization(handle: Any, processes: list[wire.Process], since: int) -> None:
    """Fills in each process's load since the driver's timestamp `since`."""
    if not processes:
        return
    rows, code = calls.attempt(pynvml.nvmlDeviceGetProcessUtilization, handle, since)
    # NOT_FOUND means that all were idle. So does SUCCESS, which the binding raises when there is nothing to size.
    if code not in (None, pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS):
        return
    # Drivers have returned percentages in the tens of thousands: https://github.com/Syllo/nvtop/issues/110
    rows = sorted(rows or (), key=lambda row: row.timeStamp)
    newest = {row.pid: row for row in rows if max(row.smUtil, row.encUtil, row.decUtil) <= 100}
    garbled = {row.pid for row in rows} - newest.keys()
    for process in processes:
        if process.pid not in garbled:
            row = newest.get(process.pid)
            process.utilization_percent = row.smUtil if row else 0
            process.video_percent = max(row.encUtil, row.decUtil) if row else 0


def _list(handle: Any, kind: str) -> list[Listed] | None:
    """Returns one list, from the newest call and the first record layout that give plausible PIDs."""
    is_early_535 = calls.symbol("nvmlDeviceGetConfComputeMemSizeInfo") and not calls.symbol(
        "nvmlDeviceGetRunningProcessDetailList"
    )
    versions = {"_v3": [_EARLY_535, _V2] if is_early_535 else [_V2, _EARLY_535], "_v2": [_V2], "": [_V1]}
    for suffix, layouts in versions.items():
        function = calls.symbol(f"nvmlDeviceGet{kind}RunningProcesses{suffix}")
        if function is None or (reply := _call(function, handle)) is None:
            continue
        for layout in layouts:
            records = list(layout.iter_unpack(reply[0][: reply[1] * layout.size]))
            if all(0 < record[0] <= _PID_MAX for record in records):
                return [_entry(record, kind == "MPSCompute") for record in records]
    return None


def _call(function: Any, handle: Any) -> tuple[bytes, int] | None:
    """Returns the bytes that a listing call wrote, and the number of records in them."""
    capacity = _SPARE_RECORDS
    for _ in range(_TRIES):  # The list can grow between two calls.
        buffer, count = ctypes.create_string_buffer(capacity * _EARLY_535.size), ctypes.c_uint(capacity)
        code = function(handle, ctypes.byref(count), buffer)
        calls.check_alive(code)
        if code != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
            return None if code else (buffer.raw, min(count.value, capacity))
        capacity = max(count.value, capacity) + _SPARE_RECORDS
    return None


def _entry(record: tuple[int, ...], mps_client: bool) -> Listed:
    pid, memory, *instance = record
    in_mig = bool(instance) and instance[0] != _NO_INSTANCE
    return Listed(
        pid, None if memory == _NO_MEMORY else memory, (instance[0], instance[1]) if in_mig else None, mps_client
    )
