"""Finds the processes that have an NVIDIA card's file open. NVML lists only those with a context on the card."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpu_probe.progress import stat

_CARD_FILE = re.compile(r"/dev/nvidia(\d{1,3})(?: \(deleted\))?$")
# Descriptors are listed from the lowest, and programs open their cards early.
_MAX_PER_PROCESS = 4096
_MAX_DESCRIPTORS = 50_000
_MAX_OPENERS = 256


def find(proc: Path, probe_pid: int) -> tuple[dict[int, list[int]], bool]:
    """Returns the minor numbers that each process has open, and whether every descriptor was seen.

    The probe and its workers are left out.
    """
    minors_by_pid: dict[int, list[int]] = {}
    is_complete, seen = True, 0
    for pid in sorted(int(name) for name in os.listdir(proc) if name.isdecimal()):
        if seen >= _MAX_DESCRIPTORS or len(minors_by_pid) >= _MAX_OPENERS:
            return minors_by_pid, False
        try:
            targets = list(_open_files(f"{proc}/{pid}/fd"))
        except OSError as error:  # Any other error means that the process has ended.
            is_complete &= not isinstance(error, PermissionError)
            continue
        seen += len(targets)
        is_complete &= len(targets) < _MAX_PER_PROCESS
        minors = {int(match[1]) for match in map(_CARD_FILE.search, targets) if match}
        if minors and (process := stat.read(proc, pid)) and probe_pid not in (pid, process.parent):
            minors_by_pid[pid] = sorted(minors)
    return minors_by_pid, is_complete


def _open_files(directory: str) -> Iterator[str]:
    """Yields the path behind each descriptor. Only the link is read, so no file is touched."""
    with os.scandir(directory) as descriptors:
        for descriptor in itertools.islice(descriptors, _MAX_PER_PROCESS):
            with contextlib.suppress(FileNotFoundError):
                yield os.readlink(descriptor.path)
