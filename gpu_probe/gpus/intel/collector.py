"""Reads Intel cards. Their drivers publish only counters, so the first sample reads them twice."""

import time

from gpu_probe import host, options, source, wire
from gpu_probe.gpus.drm import cards, clients

_FIRST_GAP_SECONDS = 0.25


class Collector:
    def __init__(self, node: host.Host, flags: options.Options) -> None:
        self._node = node
        self._clients = clients.Tracker(node.proc)
        self._energy: dict[str, tuple[float, float]] = {}  # Each card has the time and the joules of its last reading.

    def collect(self, emit: source.Emit, request: float) -> None:
        intel_cards = cards.find(self._node, "8086", "i915", "xe")
        if not intel_cards:
            raise source.SourceAbsentError("no card is bound to i915 or xe")
        devices = [card.device(self._node, index) for index, card in enumerate(intel_cards)]
        for device in devices:
            emit(("device", device.id), device)
        asleep = [card for card in intel_cards if card.asleep]
        nodes = {name for card in intel_cards for name in card.nodes}
        if self._clients.scanned_at is None:
            self._take_baseline(intel_cards, nodes, asleep)
        uses = self._clients.scan(nodes, asleep)
        for card, device in zip(intel_cards, devices, strict=True):
            reading = self._activity(device, [use for use in uses if use.node in card.nodes])
            if card in asleep:
                reading.utilization_percent = reading.encoder_percent = reading.decoder_percent = 0
            else:
                reading.power_watts = self._watts(card)
                reading.temperature_celsius = card.sensor("temp1_input", "temp2_input", per_unit=1000)
                device.power_limit_watts = card.sensor("power1_max", "power2_max", per_unit=10**6)
            emit(("device", device.id), device)
            emit(("reading", device.id), reading)

    def _take_baseline(self, intel_cards: list[cards.DrmCard], nodes: set[str], asleep: list[cards.DrmCard]) -> None:
        """Reads the counters once and waits a moment, so that the first sample has something to subtract."""
        self._clients.scan(nodes, asleep)
        for card in intel_cards:
            if card not in asleep:
                self._watts(card)
        time.sleep(_FIRST_GAP_SECONDS)

    def _activity(self, device: wire.Device, uses: list[clients.Use]) -> wire.Reading:
        """Returns a card's load as the sum of its clients'. While some may be hidden, a load of zero is unknown."""
        figures = [clients.busiest(uses, engines) for engines in (None, clients.ENCODERS, clients.DECODERS)]
        busy, encoder, decoder = (figure if figure or self._clients.complete else None for figure in figures)
        listed = clients.processes(uses) if uses or self._clients.complete else None
        return wire.Reading(device.id, busy, encoder_percent=encoder, decoder_percent=decoder, processes=listed)

    def _watts(self, card: cards.DrmCard) -> float | None:
        """Returns the mean power since the previous call, from the card's energy counter."""
        joules, now = card.sensor("energy1_input", "energy2_input", per_unit=10**6), time.monotonic()
        before = self._energy.pop(card.address, None)
        if joules is None:
            return None
        self._energy[card.address] = now, joules
        return round((joules - before[1]) / (now - before[0]), 2) if before and joules > before[1] else None
