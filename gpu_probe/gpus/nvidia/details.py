"""Links, settings and wear: read after the basic readings, as a source of their own, where NVML is already open.

Each subject of each card has a thread, so one that hangs costs no other.
"""

import functools
import time
from collections.abc import Callable

from gpu_probe import counters, host, source, wire
from gpu_probe.gpus import threads
from gpu_probe.gpus.nvidia import calls, card, fabric, nvlink, pcie, settings, switches, wear

_Read = Callable[[calls.DeviceQuery, wire.Device, counters.Watch], object]
# By the field of `wire.Device` that each fills.
_QUICK: dict[str, _Read] = {
    "nvlinks": lambda ask, device, _: None if device.partitioned else nvlink.links(ask),
    "fabric": lambda ask, *_: fabric.read(ask),
    "pcie": pcie.read,
    "settings": lambda ask, *_: settings.read(ask),
    "wear": lambda ask, *_: wear.read(ask),
}
_SLOW: dict[str, _Read] = {
    "nvlink_counters": nvlink.read_counters,
    "inforom": lambda ask, device, _: device.inforom or settings.inforom(ask),  # it reads flash, so only once
}
_QUICK_SECONDS = 2.0
_SLOW_SECONDS = 6.0


def forget(device: wire.Device) -> None:
    """What an earlier sample read must not pass for this one's."""
    for subject in (*_QUICK, "nvlink_counters"):
        setattr(device, subject, None)


class Details:
    def __init__(self, node: host.Host, thorough: bool) -> None:
        self._switches = switches.Watcher(node)
        self._rounds = [(_QUICK, _QUICK_SECONDS), *([(_SLOW, _SLOW_SECONDS)] if thorough else [])]
        self._watch = counters.Watch()
        self._threads = threads.Threads(calls.GpuLostError)

    def collect(self, emit: source.Emit, cards: list[card.Card], deadline: float) -> None:
        cards = [each for each in cards if not each.device.error]
        jobs: dict[str, Callable[[], None]] = {"switches": lambda: emit("switches", self._switches.read())}
        for subjects, seconds in self._rounds:
            for each in cards:
                for subject, read in subjects.items():
                    jobs[f"{subject} of GPU {each.device.index}"] = functools.partial(self._read, each, subject, read)
            self._threads.run(jobs, min(deadline, time.monotonic() + seconds))
            jobs = {}
            for each in cards:
                each.publish(emit)
        self._threads.conclude()

    def _read(self, of: card.Card, subject: str, read: _Read) -> None:
        setattr(of.device, subject, read(calls.DeviceQuery(of.handle), of.device, self._watch))
