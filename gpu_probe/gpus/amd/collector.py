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
    def __init__(self, node: host.Host, flags: options.Options) -> None:
        self._node = node
        self._clients = clients.Tracker(node.proc)
        self._busy = busy.Poller(flags, "gpu_busy_percent")
        self._effort = effort.Effort(flags) if flags.follows_work else None

    def collect(self, emit: source.Emit, request: float) -> None:
        amd_cards = self._busy.cards = cards.find(self._node, "1002", "amdgpu")
        if not amd_cards:
            raise source.SourceAbsentError("no card is bound to amdgpu")
        devices = [self._identify(card, index) for index, card in enumerate(amd_cards)]
        for device in devices:
            emit(("device", device.id), dataclasses.replace(device, error=_UNFINISHED))
        agents = kfd.agents(self._node, {card.address for card in amd_cards})
        names = partitions.platform_names(self._node)
        uses, compute = self._scan(amd_cards, names), kfd.memory_by_pid(self._node)
        readings = []
        for card, device in zip(amd_cards, devices, strict=True):
            card_agents, parts = agents.get(card.address, []), partitions.count(card, amd_cards, agents)
            reading = wire.Reading(device.id)
            self._measure(card, device, reading)
            if parts > 1:
                device.partitioned, reading.processes = True, []
                for agent in card_agents:
                    partition = partitions.describe(card, device, agent, parts, names)
                    emit(("device", partition.id), partition)
                    emit(("reading", partition.id), _partition_reading(partition, agent, uses, compute))
            else:
                _add_processes(reading, device, card_agents[0] if card_agents else None, uses, compute)
            emit(("device", device.id), device)
            emit(("reading", device.id), reading)
            readings.append(reading)
        if self._effort:
            source.substep(emit, wire.AMD_EFFORT, functools.partial(self._effort.collect, emit, amd_cards, readings))

    def _identify(self, card: cards.DrmCard, index: int) -> wire.Device:
        device = card.device(self._node, index)
        device.uuid = host.read_text(card.directory / "unique_id") or None
        device.serial = host.read_text(card.directory / "serial_number") or None
        device.vbios = host.read_text(card.directory / "vbios_version") or None
        device.memory_total_bytes = host.read_integer(card.directory / "mem_info_vram_total") or None
        return device

    def _scan(self, amd_cards: list[cards.DrmCard], names: dict[str, list[str]]) -> list[clients.Use]:
        """Returns the clients of these cards. The first call scans twice, since load is a difference of counters."""
        nodes = {*names, *(name for card in amd_cards for name in card.nodes)}
        asleep = [card for card in amd_cards if card.asleep]
        first = self._clients.scanned_at is None
        uses = self._clients.scan(nodes, asleep)
        if first and uses:
            time.sleep(_FIRST_GAP_SECONDS)
            return self._clients.scan(nodes, asleep)
        return uses

    def _measure(self, card: cards.DrmCard, device: wire.Device, reading: wire.Reading) -> None:
        """Fills in a card's load and memory, and also its sensors unless it is asleep."""
        reading.utilization_percent, reading.peak_utilization_percent = self._busy.read(card)
        reading.memory_used_bytes = host.read_integer(card.directory / "mem_info_vram_used")
        if card.asleep:
            return
        reading.temperature_celsius = card.sensor("temp1_input", "temp2_input", per_unit=1000)  # MI300 has no temp1.
        reading.power_watts = card.sensor("power1_average", "power1_input", per_unit=10**6)
        device.power_limit_watts = card.sensor("power1_cap", per_unit=10**6)
        device.health = _memory_errors(card)


def _memory_errors(card: cards.DrmCard) -> wire.Health | None:
    """Returns the card's counts of memory errors, or None if it keeps none."""
    for name in ("umc_err_count", "aca_umc"):  # MI300 on bare metal has only the second.
        errors = host.read_text(card.directory / "ras" / name) or ""
        if counts := {kind: int(count) for kind, count in re.findall(r"\b([ucd]e): (\d+)", errors)}:
            return wire.Health(counts.get("ue"), counts.get("ce"), ecc_deferred=counts.get("de"))
    return None


def _partition_reading(
    device: wire.Device, agent: kfd.Agent, uses: list[clients.Use], compute: dict[int, dict[int, int]]
) -> wire.Reading:
    """Returns a partition's reading. It has no sensors, and its memory in use is the sum of its processes'."""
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
    """Lists a device's processes in its reading.

    `compute` is KFD's memory by PID and GPU. It overrides fdinfo, which misses ROCm's work and may repeat its memory.
    """
    gpu_id = agent.gpu_id if agent else None
    if gpu_id is None and any(compute.values()):  # There is ROCm work, and no telling where.
        return
    # ROCm opens the render node of every card that it can see, which is no use of them.
    device_uses = [
        use
        for use in uses
        if use.node in device.aliases and (use.pid not in compute or (use.client and use.client.engines))
    ]
    listed = {process.pid: process for process in clients.processes(device_uses)}
    for pid, sizes in compute.items():
        if gpu_id is not None and gpu_id in sizes:
            video = listed[pid].video_percent if pid in listed else None
            listed[pid] = wire.Process(pid, sizes[gpu_id], video_percent=video)
    reading.processes = list(listed.values())
    if device_uses:
        reading.encoder_percent = clients.busiest(device_uses, clients.ENCODERS)
        reading.decoder_percent = clients.busiest(device_uses, clients.DECODERS)
