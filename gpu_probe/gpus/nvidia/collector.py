"""Reads all cards side by side, so that one that hangs or is slow to wake doesn't hold up the rest."""

import dataclasses
import functools

import pynvml

from gpu_probe import host, options, source, wire
from gpu_probe.gpus import threads
from gpu_probe.gpus.nvidia import calls, card, details, effort, library, procfs

# Give up on a card a little before the main process gives up on this source, so that it can say which card it was.
_SHARE_OF_TIMEOUT = 0.9


class Collector:
    def __init__(self, node: host.Host, flags: options.Options) -> None:
        self._node = node
        self._options = flags
        self._cards: list[card.CardReader] | None = None
        self._threads = threads.Threads()
        self._details = details.Details(node, flags.slow_readings)
        self._effort = effort.Effort()

    def collect(self, emit: source.Emit, request: float) -> None:
        deadline = request + self._options.timeout * _SHARE_OF_TIMEOUT
        if self._cards is None:
            self._cards = self._open(emit)
        for gpu in self._cards:
            details.forget(gpu.device)
            gpu.announce(emit)
        self._threads.run({str(gpu.device.index): functools.partial(gpu.read, emit) for gpu in self._cards}, deadline)
        if stuck := self._threads.stuck():
            raise source.SourceTimeoutError(f"the driver hangs on GPU {', '.join(stuck)}")
        self._name_lost_card(emit, self._cards)
        source.substep(emit, wire.NVML_DETAILS, functools.partial(self._details.collect, emit, self._cards, deadline))
        if self._options.follows_work:
            source.substep(emit, wire.NVML_EFFORT, functools.partial(self._effort.collect, emit, self._cards, deadline))

    def _open(self, emit: source.Emit) -> list[card.CardReader]:
        """Starts NVML, and returns a reader for each card. If that fails, it reports the kernel's list of cards."""
        try:
            library.start(self._node, self._options.driver_root)
            count, code = calls.attempt(pynvml.nvmlDeviceGetCount)
            if code is not None:
                raise source.SourceError(f"can't count the GPUs: {calls.describe(code)}")
        except (source.SourceError, calls.GpuLostError):
            for device in procfs.cards(self._node):
                emit(("device", device.id), dataclasses.replace(device, error="NVML is unavailable"))
            raise
        version = calls.text("nvmlSystemGetDriverVersion")
        return [card.CardReader(index, version) for index in range(count)]

    def _name_lost_card(self, emit: source.Emit, cards: list[card.CardReader]) -> None:
        """Identifies a lost card, which NVML won't name. A single one is the card that only the kernel lists."""
        nameless = [gpu for gpu in cards if gpu.device.uuid is None and gpu.device.lost]
        if len(nameless) == 1:
            named = {gpu.device.pci_address for gpu in cards}
            others = [device for device in procfs.cards(self._node) if device.pci_address not in named]
            if len(others) == 1:
                lost = nameless[0].device
                nameless[0].device = dataclasses.replace(others[0], index=lost.index, lost=True, error=lost.error)
                nameless[0].publish(emit)
