"""Reads cards' links, settings and wear after the basic readings, and reports them as a source of its own.

Each subject of each card has a thread, so one that hangs costs no other.
"""

import functools
import time
from collections.abc import Callable

import pynvml

from gpu_probe import counters, host, source, wire
from gpu_probe.gpus import threads
from gpu_probe.gpus.nvidia import calls, card, fabric, nvlink, settings, switches

_Read = Callable[[calls.DeviceQuery, wire.Device, counters.Watch], object]


def _read_pcie(query: calls.DeviceQuery, device: wire.Device, watch: counters.Watch) -> wire.DriverPcie:
    """Returns a card's PCIe link as the driver tells it. In a VM, sysfs may show only a virtual one."""
    return wire.DriverPcie(
        width=query("CurrPcieLinkWidth") or None,
        max_width=query("MaxPcieLinkWidth") or None,
        generation=query("CurrPcieLinkGeneration") or None,
        max_generation=query("MaxPcieLinkGeneration") or None,
        replays=watch.see((device.id, "pcie"), query("PcieReplayCounter")),
    )


def _read_wear(query: calls.DeviceQuery) -> wire.Wear:
    """Returns how much of its spare memory a card has used up."""
    wear = wire.Wear(unrepairable=query.flag("UnrepairableMemoryFlag_v1"))
    if rows := query("RemappedRows"):
        wear.rows_corrected, wear.rows_uncorrected = rows[:2]
    if banks := query("RowRemapperHistogram"):
        wear.spare_banks = [banks.max, banks.high, banks.partial, banks.low, banks.none]
    if sram := query.fill("SramEccErrorStatus", pynvml.c_nvmlEccSramErrorStatus_v1_t()):
        wear.sram_parity, wear.sram_secded = sram.aggregateUncParity, sram.aggregateUncSecDed
        wear.sram_exceeded = bool(sram.bThresholdExceeded)
    if repairs := query("RepairStatus"):
        wear.repair_pending = any(repairs)
    wear.incomplete = query.failed
    return wear


# Each reader is listed under the field of `wire.Device` that it fills.
_QUICK: dict[str, _Read] = {
    "nvlinks": lambda query, device, _: None if device.partitioned else nvlink.links(query),
    "fabric": lambda query, *_: fabric.read(query),
    "pcie": _read_pcie,
    "settings": lambda query, *_: settings.read(query),
    "wear": lambda query, *_: _read_wear(query),
}
_SLOW: dict[str, _Read] = {
    "nvlink_counters": nvlink.read_counters,
    # This reads flash, so it is done only once.
    "inforom": lambda query, device, _: device.inforom or settings.inforom(query),
}
_QUICK_SECONDS = 2.0
_SLOW_SECONDS = 6.0


def forget(device: wire.Device) -> None:
    """Clears the details that an earlier sample read, so that they can't pass for this one's."""
    for subject in (*_QUICK, "nvlink_counters"):
        setattr(device, subject, None)


class Details:
    def __init__(self, node: host.Host, slow_readings: bool) -> None:
        self._switches = switches.Watcher(node)
        self._rounds = [(_QUICK, _QUICK_SECONDS), *([(_SLOW, _SLOW_SECONDS)] if slow_readings else [])]
        self._watch = counters.Watch()
        self._threads = threads.Threads(calls.GpuLostError)

    def collect(self, emit: source.Emit, cards: list[card.CardReader], deadline: float) -> None:
        cards = [gpu for gpu in cards if not gpu.device.error]
        jobs: dict[str, Callable[[], None]] = {"switches": lambda: emit("switches", self._switches.read())}
        for subjects, seconds in self._rounds:
            for gpu in cards:
                for subject, read in subjects.items():
                    jobs[f"{subject} of GPU {gpu.device.index}"] = functools.partial(self._read, gpu, subject, read)
            self._threads.run(jobs, min(deadline, time.monotonic() + seconds))
            jobs = {}
            for gpu in cards:
                gpu.publish(emit)
        self._threads.conclude()

    def _read(self, gpu: card.CardReader, subject: str, read: _Read) -> None:
        setattr(gpu.device, subject, read(calls.DeviceQuery(gpu.handle), gpu.device, self._watch))
