"""Cuts a window into slots of a minute or more. The server reads each slot, and sums the slots up into steps."""

import math
from dataclasses import dataclass

# Waste is judged by the hour, counted back from the window's end. Steps divide it, however long the window is.
PERIOD_SECONDS = 3600
_STEPS = 168  # This is a week by the hour. A longer window has more.
_SLOT_SECONDS = (60, 120, 300, 600, 900, 1800, 3600)
_SLOT_BUDGET = 5_000_000  # This limit on the slots of all devices bounds the server's work for one query.


@dataclass(frozen=True)
class Grid:
    end: int
    steps: int
    step_seconds: int
    slot_seconds: int

    @property
    def start(self) -> int:
        return self.end - self.steps * self.step_seconds

    def time(self, index: int) -> int:
        """Returns the time at which a step ends."""
        return self.start + (index + 1) * self.step_seconds

    def period(self, index: int) -> int:
        """Returns which hour a step lies in, counted back from the window's end."""
        return (self.steps - 1 - index) * self.step_seconds // PERIOD_SECONDS


def slot_seconds(least: float) -> int:
    """Returns the shortest round length of a slot that is at least this long."""
    return next((size for size in _SLOT_SECONDS if size >= least * 0.99), 3600 * math.ceil(least / 3600))


def plan(end: float, seconds: float, scrape_seconds: float = 0, devices: int = 0) -> Grid:
    """Chooses the slots and steps of a window. It ends on a whole slot, since Prometheus aligns subqueries so."""
    slot = slot_seconds(max(scrape_seconds, min(PERIOD_SECONDS, devices * seconds / _SLOT_BUDGET)))
    seconds = math.ceil(seconds / slot) * slot
    dividing = [size for size in range(slot, PERIOD_SECONDS + 1, slot) if PERIOD_SECONDS % size == 0]
    sizes = [size for size in dividing if size * _STEPS >= seconds] or [max(slot, PERIOD_SECONDS)]
    step = next((size for size in sizes if seconds % size == 0 and size <= 2 * sizes[0]), sizes[0])
    return Grid(int(end // slot * slot), math.ceil(seconds / step), step, slot)
