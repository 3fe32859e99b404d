"""Reads an AMD card's memory activity and clock. Traffic is left out, since `pcie_bw` takes a second to read."""

import functools
import time

from gpu_probe import options, source, wire
from gpu_probe.gpus import threads
from gpu_probe.gpus.amd import busy
from gpu_probe.gpus.drm import cards

_SECONDS = 2.0


class Effort:
    def __init__(self, flags: options.Options) -> None:
        self._memory = busy.Poller(flags, "mem_busy_percent")
        self._threads = threads.Threads()

    def collect(self, emit: source.Emit, amd_cards: list[cards.DrmCard], readings: list[wire.Reading]) -> None:
        self._memory.cards = amd_cards
        jobs = {}
        for card, reading in zip(amd_cards, readings, strict=True):
            reading.effort = wire.Effort()
            jobs[card.address] = functools.partial(self._read, card, reading.effort)
        self._threads.run(jobs, time.monotonic() + _SECONDS)
        for reading in readings:
            emit(("reading", reading.device_id), reading)
        self._threads.conclude()

    def _read(self, card: cards.DrmCard, effort: wire.Effort) -> None:
        effort.memory_percent, _ = self._memory.read(card)
        if not card.asleep and (mhz := card.sensor("freq1_input", per_unit=10**6)):
            effort.sm_clock_mhz = round(mhz)
