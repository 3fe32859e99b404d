"""Follows counters from one sample to the next."""

import time
from collections.abc import Hashable

from gpu_probe import wire


class Watch:
    """Remembers each counter's first value, to tell how much it has grown."""

    def __init__(self) -> None:
        self._first: dict[Hashable, tuple[int, float]] = {}
        self._latest: dict[Hashable, int] = {}
        self._was_reset: set[Hashable] = set()

    def see(self, key: Hashable, total: int | None, ceiling: int | None = None) -> wire.Counter | None:
        """Notes a counter's value, and returns it with its growth. `ceiling` is the value at which it sticks."""
        if total is None:
            return None
        now, is_new = time.monotonic(), key not in self._first
        first, since = self._first.setdefault(key, (total, now))
        if total < self._latest.get(key, 0):
            self._was_reset.add(key)
        self._latest[key] = total
        growth_is_unknown = is_new or key in self._was_reset or first == ceiling
        return wire.Counter(total, None if growth_is_unknown else total - first, round(now - since, 3))
