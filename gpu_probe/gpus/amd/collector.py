"""Reads AMD cards, their partitions and their processes."""

import dataclasses
import functools
import re
import time

from gpu_probe import host, options, source, wire
from gpu_probe.gpus.amd import busy, effort, kfd, partitions
from gpu_probe.gpus.drm import cards, clients

_UNFINISHED = "the driver stopped answering"
_FIRST_GAP_SECONDS = 0.25


class Collector:
    def __init__(self, node: host.Host, chosen: options.Options) -> None:
        self._node = node
        self._clients = clients.Tracker(node.proc)
        self._busy = busy.Poller(chosen, "gpu_busy_percent")
        self._effort = effort.Effort(chosen) if chosen.follows_work else None

    def collect(self, emit: source.Emit, request: float) -> None:
        found = self._busy.cards = cards.find(self._node, "1002", "amdgpu")
        if not found:
            raise source.SourceAbsentError("no card is bound to amdgpu")
        devices = [self._identify(card, index) for index, card in enumerate(found)]
        for device in devices:
            emit(("device", device.id), dataclasses.replace(device, error=_UNFINISHED))
        agents = kfd.agents(self._node, {card.address for card in found})
        names = partitions.platform_names(self._node)
        uses, compute = self._scan(found, names), kfd.memory_by_pid(self._node)
        readings = []
        for card, device in zip(found, devices, strict=True):
            own, parts = agents.get(card.address, []), partitions.count(card, found, agents)
            reading = wire.Reading(device.id)
            self._measure(card, device, reading)
            if parts > 1:
                device.partitioned, reading.processes = True, []
                for agent in own:
                    piece = partitions.describe(card, device, agent, parts, names)
                    emit(("device", piece.id), piece)
                    emit(("reading", piece.id), _partition_reading(piece, agent, uses, compute))
            else:
                _add_processes(reading, device, own[0] if own else None, uses, compute)
            emit(("device", device.id), device)
            emit(("reading", device.id), reading)
            readings.append(reading)
        if self._effort:
            source.substep(emit, wire.AMD_EFFORT, functools.partial(self._effort.collect, emit, found, readings))

    def _identify(self, card: cards.Card, index: int) -> wire.Device:
        device = card.device(self._node, index)
        device.uuid = host.read_text(card.directory / "unique_id") or None
        device.serial = host.read_text(card.directory / "serial_number") or None
        device.vbios = host.read_text(card.directory / "vbios_version") or None
        device.memory_total_bytes = host.read_integer(card.directory / "mem_info_vram_total") or None
        return device

    def _scan(self, found: list[cards.Card], names: dict[str, list[str]]) -> list[clients.Use]:
        nodes = {*names, *(name for card in found for name in card.nodes)}
        asleep = [card for card in found if card.asleep]
        first = self._clients.scanned_at is None
        uses = self._clients.scan(nodes, asleep)
        if first and uses:
            time.sleep(_FIRST_GAP_SECONDS)
            return self._clients.scan(nodes, asleep)
        return uses

    def _measure(self, card: cards.Card, device: wire.Device, reading: wire.Reading) -> None:
        reading.utilization_percent, reading.peak_utilization_percent = self._busy.read(card)
        reading.memory_used_bytes = host.read_integer(card.directory / "mem_info_vram_used")
        if card.asleep:
            return
        reading.temperature_celsius = card.sensor("temp1_input", "temp2_input", per_unit=1000)  # MI300 has no temp1
        reading.power_watts = card.sensor("power1_average", "power1_input", per_unit=10**6)
        device.power_limit_watts = card.sensor("power1_cap", per_unit=10**6)
        device.health = _memory_errors(card)


def _memory_errors(card: cards.Card) -> wire.Health | None:
    for name in ("umc_err_count", "aca_umc"):  # MI300 on bare metal has only the second
        errors = host.read_text(card.directory / "ras" / name) or ""
        if counts := {kind: int(count) for kind, count in re.findall(r"\b([ucd]e): (\d+)", errors)}:
            return wire.Health(counts.get("ue"), counts.get("ce"), ecc_deferred=counts.get("de"))
    return None


def _partition_reading(
    device: wire.Device, agent: kfd.Agent, uses: list[clients.Use], compute: dict[int, dict[int, int]]
) -> wire.Reading:
    """A partition has no sensors, and no memory counter but those of its processes."""
    reading = wire.Reading(device.id)
    _add_processes(reading, device, agent, uses, compute)
    if reading.processes is not None:
        reading.memory_used_bytes = sum(process.memory_used_bytes or 0 for process in reading.processes)
    return reading


def _add_processes(
    reading: wire.Reading,
    device: wire.Device,
    agent: kfd.Agent | None,
    uses: list[clients.Use],
    compute: dict[int, dict[int, int]],
) -> None:
    """fdinfo misses ROCm's work and may repeat its memory, so where KFD knows a process, its word stands alone."""
    gpu_id = agent.gpu_id if agent else None
    if gpu_id is None and any(compute.values()):  # there is ROCm work, and no telling where
        return
    # ROCm opens the render node of every card that it can see, which is no use of them.
    own = [u for u in uses if u.node in device.aliases and (u.pid not in compute or (u.client and u.client.engines))]
    listed = {process.pid: process for process in clients.processes(own)}
    for pid, sizes in compute.items():
        if gpu_id is not None and gpu_id in sizes:
            video = listed[pid].video_percent if pid in listed else None
            listed[pid] = wire.Process(pid, sizes[gpu_id], video_percent=video)
    reading.processes = list(listed.values())
    if own:
        reading.encoder_percent = clients.busiest(own, clients.ENCODERS)
        reading.decoder_percent = clients.busiest(own, clients.DECODERS)
