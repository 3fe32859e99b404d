"""Waiting for a condition, and for several slow things at once."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tests.lab.errors import LabError

T = TypeVar("T")


def wait_for(predicate: Callable[[], T], what: str, timeout: float = 60) -> T:
    """Returns the predicate's first true value. The pauses grow, because polling takes CPU from the cluster."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise LabError(f"gave up after {timeout:g} s waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def in_parallel(action: Callable[[T], object], items: Iterable[T]) -> None:
    """Applies the action to every item, and raises the first failure once all have ended."""
    with ThreadPoolExecutor(max_workers=8) as pool:
        for future in [pool.submit(action, item) for item in items]:
            future.result()
