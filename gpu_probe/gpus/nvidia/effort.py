"""What tells a card that works from one that only polls: read last, as a source of its own, a thread for each part."""

import functools
import time

import pynvml

from gpu_probe import source, wire
from gpu_probe.gpus import threads
from gpu_probe.gpus.nvidia import calls, card, nvlink

_SECONDS = 2.0


class Effort:
    def __init__(self) -> None:
        self._threads = threads.Threads(calls.GpuLostError)
        self._traffic: dict[str, tuple[float, tuple[int, int]]] = {}  # by card: when, and the totals then

    def collect(self, emit: source.Emit, cards: list[card.Card], deadline: float) -> None:
        parts = {"memory": _memory, "clock": _clock, "NVLink traffic": self._nvlink, "PCIe traffic": _pcie}
        jobs = {}
        for each in cards:
            if each.reading:
                health = each.device.health
                each.reading.effort = found = wire.Effort(clock_reasons=health.throttle_reasons if health else None)
                for name, part in parts.items():
                    jobs[f"{name} of GPU {each.device.index}"] = functools.partial(part, each, found)
        self._threads.run(jobs, min(deadline, time.monotonic() + _SECONDS))
        for each in cards:
            each.publish(emit, each.reading)
        self._threads.conclude()

    def _nvlink(self, of: card.Card, found: wire.Effort) -> None:
        before, links = self._traffic.pop(of.device.id, None), of.device.nvlinks
        # Without a live link the counters may still answer, with a zero that says nothing of the card's work.
        if not (links and links.up + links.asleep and (totals := nvlink.traffic_bytes(calls.DeviceQuery(of.handle)))):
            return
        now = time.monotonic()
        self._traffic[of.device.id] = now, totals
        if before:
            growth = [new - old for new, old in zip(totals, before[1], strict=True)]
            if min(growth) >= 0:  # else they were reset
                found.nvlink_bytes_per_second = round(sum(growth) / (now - before[0]))


def _memory(of: card.Card, found: wire.Effort) -> None:
    found.memory_percent = of.activity.memory_percent(of.handle)


def _clock(of: card.Card, found: wire.Effort) -> None:
    found.sm_clock_mhz = calls.query(pynvml.nvmlDeviceGetClockInfo, of.handle, pynvml.NVML_CLOCK_SM) or None


def _pcie(of: card.Card, found: wire.Effort) -> None:
    """GPM's figure is a mean since the sample before. The older call looks for only 20 ms."""
    found.pcie_bytes_per_second = of.meter.pcie_bytes_per_second()
    if found.pcie_bytes_per_second is None:
        ways = (pynvml.NVML_PCIE_UTIL_TX_BYTES, pynvml.NVML_PCIE_UTIL_RX_BYTES)
        kib = [calls.query(pynvml.nvmlDeviceGetPcieThroughput, of.handle, way) for way in ways]
        found.pcie_bytes_per_second = None if None in kib else sum(kib) * 1024
