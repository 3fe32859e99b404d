"""Reads the signs that tell a card that works from one that only polls. Each sign of each card has a thread."""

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
        # Each card has the time and the totals of its last reading.
        self._traffic: dict[str, tuple[float, tuple[int, int]]] = {}

    def collect(self, emit: source.Emit, cards: list[card.CardReader], deadline: float) -> None:
        parts = {"memory": _memory, "clock": _clock, "NVLink traffic": self._nvlink, "PCIe traffic": _pcie}
        jobs = {}
        for gpu in cards:
            if gpu.reading:
                health = gpu.device.health
                gpu.reading.effort = effort = wire.Effort(clock_reasons=health.throttle_reasons if health else None)
                for name, part in parts.items():
                    jobs[f"{name} of GPU {gpu.device.index}"] = functools.partial(part, gpu, effort)
        self._threads.run(jobs, min(deadline, time.monotonic() + _SECONDS))
        for gpu in cards:
            gpu.publish(emit, gpu.reading)
        self._threads.conclude()

    def _nvlink(self, gpu: card.CardReader, effort: wire.Effort) -> None:
        """Fills in the NVLink traffic since the previous sample."""
        before, links = self._traffic.pop(gpu.device.id, None), gpu.device.nvlinks
        # Without a live link the counters may still answer, with a zero that says nothing of the card's work.
        if not (links and links.up + links.asleep and (totals := nvlink.traffic_bytes(calls.DeviceQuery(gpu.handle)))):
            return
        now = time.monotonic()
        self._traffic[gpu.device.id] = now, totals
        if before:
            growth = [new - old for new, old in zip(totals, before[1], strict=True)]
            if min(growth) >= 0:  # Counters that shrank were reset.
                effort.nvlink_bytes_per_second = round(sum(growth) / (now - before[0]))


def _memory(gpu: card.CardReader, effort: wire.Effort) -> None:
    effort.memory_percent = gpu.activity.memory_percent(gpu.handle)


def _clock(gpu: card.CardReader, effort: wire.Effort) -> None:
    effort.sm_clock_mhz = calls.query(pynvml.nvmlDeviceGetClockInfo, gpu.handle, pynvml.NVML_CLOCK_SM) or None


def _pcie(gpu: card.CardReader, effort: wire.Effort) -> None:
    """Fills in the PCIe traffic. GPM gives a mean since the sample before, while the older call looks for 20 ms."""
    effort.pcie_bytes_per_second = gpu.meter.pcie_bytes_per_second()
    if effort.pcie_bytes_per_second is None:
        ways = (pynvml.NVML_PCIE_UTIL_TX_BYTES, pynvml.NVML_PCIE_UTIL_RX_BYTES)
        kib = [calls.query(pynvml.nvmlDeviceGetPcieThroughput, gpu.handle, way) for way in ways]
        effort.pcie_bytes_per_second = None if None in kib else sum(kib) * 1024
