"""Runs a source in a process of its own.

Any driver call can block in the kernel or crash, and none takes a timeout. The main process therefore never makes one:
it takes what has arrived by the deadline, and waits for no child.
"""

import contextlib
import ctypes
import dataclasses
import functools
import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from multiprocessing import connection
from typing import Any, NoReturn

from gpu_probe import source, wire

_PR_SET_PDEATHSIG = 1


class Worker:
    """The main process's side of one source: it asks for samples, and keeps the records that arrive."""

    def __init__(self, name: str, make_collector: Callable[[], source.Collector]) -> None:
        self.status = wire.Source(name, "timeout")
        self.facts: dict[Hashable, Any] = {}
        self.busy = False
        self.is_stale = False  # This is set while the child is stuck in an earlier sample, whose records it still has.
        self._make_collector = make_collector
        self._substep_crashes: dict[str, str | None] = {}
        self._start()

    @property
    def statuses(self) -> list[wire.Source]:
        """Returns the status of the source and of its substeps. A hang or crash counts for the substep that ran."""
        if not (latest := self.facts.get(source.SUBSTEP)):
            return [self.status]
        substeps = {fact.name: fact for fact in self.facts.values() if isinstance(fact, wire.Source)}
        substeps.setdefault(latest, dataclasses.replace(self.status, name=latest))
        return [wire.Source(self.status.name, "ok"), *substeps.values()]

    def _start(self) -> None:
        self.pipe, child_pipe = connection.Pipe()
        self._pid: int | None = os.fork()
        if self._pid == 0:
            self.pipe.close()
            _serve(self.status.name, self._make_collector, child_pipe, self._substep_crashes)
        child_pipe.close()

    def ask(self, request: Any) -> bool:
        """Starts a sample. Returns False if the source is still stuck in the previous one."""
        while self.busy and self.pipe.poll():
            self.receive()
        self.is_stale = self.busy
        if self.busy:
            self.facts = {key: fact for key, fact in self.facts.items() if not isinstance(fact, wire.Reading)}
            self.facts.pop(source.SUBSTEP, None)
            return False
        if self._pid is None:
            self._start()
        self.facts, self.busy = {}, True
        with contextlib.suppress(OSError):  # A dead child shows as the end of the pipe.
            self.pipe.send(request)
        return True

    def receive(self) -> None:
        """Takes one message from the child: a record, or the status that ends a sample."""
        try:
            key, fact = self.pipe.recv()
        except (EOFError, OSError):
            key, fact = None, wire.Source(self.status.name, "failed", self._reap())
            if source.SUBSTEP in self.facts:
                self._substep_crashes[self.facts[source.SUBSTEP]] = fact.detail
        if key is None:
            self.status, self.busy = fact, False
        else:
            self.facts[key] = fact

    def _reap(self) -> str:
        """Waits for the child, which has died, and returns how it ended."""
        assert self._pid is not None
        code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self._pid = None
        self.pipe.close()
        return f"crashed with {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"

    def stop(self) -> None:
        if self._pid is not None:
            os.kill(self._pid, signal.SIGKILL)


def sample(
    workers: Sequence[Worker],
    timeout_seconds: float,
    request: Any = None,
    optional: Sequence[Worker] = (),
    optional_seconds: float = 0,
) -> None:
    """Leaves each worker with the records and status of one new sample, within the time given.

    Once only those in `optional` are left, that time is `optional_seconds` at most.
    """
    started = time.monotonic()
    waiting = [worker for worker in workers if worker.ask(request)]
    while waiting:
        if all(worker in optional for worker in waiting):
            timeout_seconds = min(timeout_seconds, optional_seconds)
        if (remaining := started + timeout_seconds - time.monotonic()) <= 0:
            break
        ready = connection.wait([worker.pipe for worker in waiting], remaining)
        for worker in waiting:
            if worker.pipe in ready:
                worker.receive()
        waiting = [worker for worker in waiting if worker.busy]
    for worker in waiting:
        worker.status = wire.Source(worker.status.name, "timeout", f"no answer within {timeout_seconds:g}s")


def _serve(
    name: str,
    make_collector: Callable[[], source.Collector],
    pipe: connection.Connection,
    substep_crashes: dict[str, str | None],
) -> NoReturn:
    """Runs in the child: takes a sample for each request, until the main process ends."""
    gc.freeze()  # Otherwise collections write to every inherited object, and so copy its page.
    lock = threading.Lock()

    def emit(key: Hashable, fact: Any) -> None:
        with lock:
            pipe.send((key, fact))
        # Each further crash would cost the collector what it keeps between samples.
        if key == source.SUBSTEP and fact in substep_crashes:
            raise source.SourceError(substep_crashes[fact])

    collector = functools.cache(make_collector)

    def collect(request: Any) -> None:
        collector().collect(emit, request)

    try:
        os.dup2(2, 1)  # A library's chatter stays out of the report, and a stuck child doesn't hold stdout open.
        # A child that is stuck in a call would never notice that the main process was killed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        while True:
            emit(None, source.attempt(name, functools.partial(collect, pipe.recv())))
    finally:
        os._exit(0)
