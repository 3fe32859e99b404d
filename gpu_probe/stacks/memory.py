"""Reads a process's memory. All of it is the tenant's, and may be forged or change between two reads."""

import os
import struct
import threading
import time
from typing import Protocol

_READS_PER_CHARGE = 16  # Asking for the CPU time costs as much as a read.

# These are all the reasons that a stack can have, so that no text of a tenant's gets into one.
NOT_PYTHON = "it is not CPython"
WRONG_VERSION = "its Python is not one of 3.10 to 3.14"
FREE_THREADED = "its Python is free-threaded"
NO_FRAMES = "its main thread runs no Python code"
GARBLED = "its memory changed too fast, or is not laid out as expected"
TOO_LARGE = "its stack is too large"
TOO_COSTLY = "reading its memory took too much CPU time"
TOO_MANY = "the node has too many GPU processes"
BLOCKED = "reading its memory did not finish in time"
DENIED = "the probe may not read its memory"
ENDED = "it has ended"


class UnreadableError(Exception):
    """There is no stack to report. The argument is one of the reasons above."""


class GarbledError(UnreadableError):
    """What was read makes no sense: it is forged, or the process has changed it meanwhile."""

    def __init__(self) -> None:
        super().__init__(GARBLED)


class Budget:
    """CPU time that one or more threads, started for this work, may spend together."""

    def __init__(self, seconds: float) -> None:
        self._left_seconds = seconds
        self._lock = threading.Lock()
        self._thread = threading.local()

    def charge(self) -> None:
        """Takes off what the calling thread has spent since its last call, and raises once nothing is left."""
        now = time.thread_time()
        with self._lock:
            self._left_seconds -= now - getattr(self._thread, "charged_seconds", 0.0)
        self._thread.charged_seconds = now
        if self._left_seconds < 0:
            raise UnreadableError(TOO_COSTLY)


class Memory(Protocol):
    budget: Budget

    def read(self, address: int, size: int) -> bytes:
        """Returns exactly these bytes, or raises `UnreadableError`. The caller bounds the size."""


class ProcessMemory:
    """Reads /proc/PID/mem, which neither stops nor signals the process, and stays its own if the PID is used again."""

    def __init__(self, descriptor: int, budget: Budget) -> None:
        self.budget = budget
        self._descriptor = descriptor
        self._reads = 0

    def read(self, address: int, size: int) -> bytes:
        if self._reads % _READS_PER_CHARGE == 0:
            self.budget.charge()
        self._reads += 1
        try:
            data = os.pread(self._descriptor, size, address)
        except (OSError, OverflowError):
            raise GarbledError from None
        if len(data) < size:
            raise GarbledError if data else UnreadableError(ENDED)
        return data


def numbers(memory: Memory, address: int, form: str) -> tuple[int, ...]:
    """Returns the numbers at an address, as `struct` unpacks this form."""
    return struct.unpack(form, memory.read(address, struct.calcsize(form)))


def word(memory: Memory, address: int) -> int:
    return int.from_bytes(memory.read(address, 8), "little")
