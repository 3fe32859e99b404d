"""Looks at one process again and again. Each has a thread, since a read blocks while it is stuck in a driver."""

import contextlib
import os
import random
import threading
import time
from collections import Counter
from pathlib import Path

from gpu_probe import wire
from gpu_probe.progress import stat
from gpu_probe.stacks import interpreter, memory, symbols

_LOOKS = 150  # A job that mostly waits for its card seems still in a few looks.
_FEWEST_LOOKS = 10  # Fewer than these don't show that a stack is still.
_SHORTEST_PAUSE_SECONDS = 0.1
_RETRIES = 5


class Motion:
    """Tells from a series of looks whether a stack moves.

    Any change in the job's own frames counts. A library that waits, such as a DataLoader, wakes now and then to poll.
    So libraries' variables don't count, and neither do a few looks that catch it awake.
    """

    _STRAY_LOOKS = 2

    def __init__(self) -> None:
        self.has_gaps = False  # A look failed, so the stack may have moved unseen.
        self.retried_looks = 0  # The stack changed under these, and they succeeded only at a later attempt.
        self._own_states: set[int] = set()
        self._places: Counter[int] = Counter()

    def add(self, look: interpreter.Look) -> None:
        self._own_states.add(look.own_state)
        self._places[look.place] += 1

    @property
    def moving(self) -> bool | None:
        looks = self._places.total()
        # In a fast loop, only the shallowest place lasts long enough to be read, so the retries must count too.
        stray_looks = max(looks - max(self._places.values(), default=0), self.retried_looks)
        if len(self._own_states) > 1 or stray_looks > self._STRAY_LOOKS:
            return True
        return False if looks >= _FEWEST_LOOKS and not self.has_gaps else None


class Watch:
    """Looks at once, then at uneven intervals for `seconds`, and a last time when `finish` is called.

    The looks in between are spread so that they cost `sampling_seconds` of CPU time, and end once the stack has moved.
    """

    def __init__(
        self, proc: Path, process: stat.Identity, budget: memory.Budget, seconds: float, sampling_seconds: float
    ) -> None:
        self._proc, self._process, self._budget = proc, process, budget
        self._end = time.monotonic() + seconds
        self._pause_seconds = max(seconds / _LOOKS, _SHORTEST_PAUSE_SECONDS)
        self._sampling_seconds = sampling_seconds
        self._descriptor: int | None = None
        self._python: interpreter.Interpreter | None = None
        self._motion = Motion()
        self._frames: list[wire.Frame] = []
        self._reason = memory.GARBLED
        self._finishing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._finishing.set()

    def result(self, pid: int, role: str, deadline: float) -> wire.Stack:
        """Waits for the last look until the deadline, and returns the stack as that of the GPU process `pid`."""
        self._thread.join(max(0.0, deadline - time.monotonic()))
        if self._thread.is_alive():
            return wire.Stack([pid], role, reason=memory.BLOCKED)
        if not self._frames:
            return wire.Stack([pid], role, reason=self._reason)
        return wire.Stack([pid], role, self._frames, self._motion.moving)

    def _run(self) -> None:
        try:
            self._look()
            self._sample()
            self._finishing.wait()
            self._look()
        finally:
            self._close()

    def _sample(self) -> None:
        started = time.thread_time()
        looks, looks_left = 0, float(_LOOKS)
        while self._python and not self._motion.moving and looks_left >= 1:
            pause = max(self._pause_seconds, (self._end - time.monotonic()) / (looks_left + 1))
            if self._finishing.wait(pause * random.uniform(0.2, 1.8)):  # Even pauses could keep step with a loop.
                return
            self._look()
            looks += 1
            seconds_each = max(time.thread_time() - started, 1e-6) / looks
            looks_left = max(self._sampling_seconds / seconds_each, _FEWEST_LOOKS) - looks

    def _look(self) -> None:
        """Adds one look. Only a process that outruns it, or a spent budget, leaves the earlier frames standing."""
        try:
            look = self._attempt()
        except memory.UnreadableError as error:
            self._reason = str(error)
        except OSError as error:
            self._reason = memory.DENIED if isinstance(error, PermissionError) else memory.ENDED
        else:
            self._frames = look.frames
            self._motion.add(look)
            return
        self._motion.has_gaps = True
        if self._reason not in (memory.GARBLED, memory.TOO_COSTLY):
            self._frames = []
            self._close()  # The last look starts afresh, since the process may run another program by then.

    def _attempt(self) -> interpreter.Look:
        self._python = self._python or self._open()
        # A walk that strays into a frame that has just returned can fail in any way.
        with contextlib.suppress(memory.UnreadableError):
            return self._python.look()
        look = _retry(self._python)
        self._motion.retried_looks += 1
        return look

    def _open(self) -> interpreter.Interpreter:
        self._close()
        directory = f"{self._proc}/{self._process[0]}"
        self._descriptor = os.open(f"{directory}/mem", os.O_RDONLY)
        if not (now := stat.read(self._proc, self._process[0])) or now.identity != self._process:
            raise memory.UnreadableError(memory.ENDED)
        source = memory.ProcessMemory(self._descriptor, self._budget)
        return interpreter.Interpreter(source, symbols.images(directory, self._budget))

    def _close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = self._python = None


def _retry(python: interpreter.Interpreter) -> interpreter.Look:
    for _ in range(_RETRIES - 1):
        with contextlib.suppress(memory.UnreadableError):
            return python.look()
    return python.look()
