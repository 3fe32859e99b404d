"""Measures how busy cards are. The firmware keeps no history, so a window is sampled in the background."""

import threading
import time
from collections import defaultdict

from gpu_probe import host, options
from gpu_probe.gpus.drm import cards

_READS_PER_INTERVAL = 10
_SHORTEST_PERIOD_SECONDS, _LONGEST_PERIOD_SECONDS = 0.1, 1.0


class Poller:
    """Reads a percentage from one sysfs file of each card, several times in each interval."""

    def __init__(self, flags: options.Options, file: str) -> None:
        self._file = file
        self.cards: list[cards.DrmCard] = []
        self._values: dict[str, list[int]] = defaultdict(list)
        self._lock = threading.Lock()
        if flags.duration:
            period = min(_LONGEST_PERIOD_SECONDS, max(_SHORTEST_PERIOD_SECONDS, flags.interval / _READS_PER_INTERVAL))
            threading.Thread(target=self._poll, args=(period,), daemon=True).start()

    def read(self, card: cards.DrmCard) -> tuple[float | None, float | None]:
        """Returns the mean and the peak since the previous call."""
        self._take_value(card)
        with self._lock:
            values = self._values.pop(card.address, [])
        return round(sum(values) / len(values), 2) if values else None, max(values) if len(values) > 1 else None

    def _poll(self, period_seconds: float) -> None:
        while True:
            time.sleep(period_seconds)
            for card in self.cards:
                self._take_value(card)

    def _take_value(self, card: cards.DrmCard) -> None:
        value = 0 if card.asleep else host.read_integer(card.directory / self._file)
        if value is not None and 0 <= value <= 100:  # Firmware says 65535 for unknown.
            with self._lock:
                self._values[card.address].append(value)
