"""Runs driver calls side by side, so that one that hangs costs no other."""

import contextlib
import threading
import time
from collections.abc import Callable, Mapping

from gpu_probe import source


class Threads:
    def __init__(self, *ignored: type[Exception]) -> None:
        """Takes the failures to ignore, because the next sample's basic readings report them."""
        self._ignored = ignored
        self._threads: dict[str, threading.Thread] = {}
        self._failures: list[str] = []

    def run(self, jobs: Mapping[str, Callable[[], None]], deadline: float) -> None:
        """Runs the jobs until the deadline. One that is stuck from an earlier sample is not started or waited for."""
        started = []
        for name, job in jobs.items():
            if name not in self._threads or not self._threads[name].is_alive():
                self._threads[name] = threading.Thread(target=self._guard, args=(name, job), daemon=True)
                self._threads[name].start()
                started.append(self._threads[name])
        for thread in started:
            thread.join(max(0.0, deadline - time.monotonic()))

    def stuck(self) -> list[str]:
        """Returns the names of the jobs that have not ended."""
        return [name for name, thread in self._threads.items() if thread.is_alive()]

    def conclude(self) -> None:
        """Ends a sample, and raises if a job hangs or has failed."""
        failures, self._failures = self._failures, []
        if stuck := self.stuck():
            raise source.SourceTimeoutError(f"no answer for {', '.join(stuck)}")
        if failures:
            raise source.SourceError(failures[0])

    def _guard(self, name: str, job: Callable[[], None]) -> None:
        try:
            with contextlib.suppress(*self._ignored):
                job()
        except Exception as error:
            self._failures.append(f"{name}: {type(error).__name__}: {error}")
