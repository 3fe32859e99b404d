"""Tells the time and waits for it to pass. Code takes the clock from its `Api`, so that tests can replace it."""

import queue
import threading
import time
from typing import TypeVar

T = TypeVar("T")


class Clock:
    def now(self) -> float:
        """Returns the seconds since the epoch. Unlike `monotonic`, they also pass while a laptop sleeps."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait(self, event: threading.Event, seconds: float) -> bool:
        """Waits for the event, and tells whether it was set in time."""
        return event.wait(seconds)

    def take(self, inbox: queue.SimpleQueue[T], seconds: float) -> T | None:
        """Returns the next item, or None if none comes in time."""
        try:
            return inbox.get(timeout=seconds)
        except queue.Empty:
            return None


SYSTEM = Clock()
