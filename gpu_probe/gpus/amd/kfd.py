"""Reads partitions and each process's memory from KFD, the driver of ROCm's compute queues."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from gpu_probe import host

_ROOT = "/sys/class/kfd/kfd"


@dataclass
class Agent:
    """A whole card, or one partition of it."""

    partition: int
    gpu_id: int | None
    render_node: str
    memory_bytes: int | None


def agents(node: host.Host, addresses: Collection[str]) -> dict[str, list[Agent]]:
    """Returns KFD's agents by their card's PCI address."""
    by_card = defaultdict(list)
    for directory in host.list_directory(node.path(f"{_ROOT}/topology/nodes")):
        fields = _properties(directory)
        # This is a CPU, or a GPU that is closed to this cgroup.
        if not fields.get("simd_count") or "location_id" not in fields:
            continue
        location = fields["location_id"]
        slot, function = f"{fields.get('domain', 0):04x}:{location >> 8:02x}:{location >> 3 & 31:02x}", location & 7
        # A partition's number is put in the place of the PCI function.
        address, partition = (f"{slot}.{function}", 0) if f"{slot}.{function}" in addresses else (f"{slot}.0", function)
        memory = _properties(directory / "mem_banks/0").get("size_in_bytes")
        gpu_id = host.read_integer(directory / "gpu_id")
        by_card[address].append(Agent(partition, gpu_id, f"renderD{fields.get('drm_render_minor')}", memory))
    return {address: sorted(card_agents, key=lambda agent: agent.partition) for address, card_agents in by_card.items()}


def memory_by_pid(node: host.Host) -> dict[int, dict[int, int]]:
    """Returns each process's bytes by `gpu_id`. Zeros are left out: it has a file for every GPU that it can see."""
    by_pid: dict[int, dict[int, int]] = {}
    for directory in host.list_directory(node.path(f"{_ROOT}/proc")):
        if directory.name.isdecimal():
            sizes = by_pid[int(directory.name)] = {}
            for file in host.list_directory(directory):
                if (name := re.fullmatch(r"vram_(\d+)", file.name)) and (size := host.read_integer(file)):
                    sizes[int(name[1])] = size
    return by_pid


def _properties(directory: Path) -> dict[str, int]:
    """Returns the numbers in a KFD `properties` file, by name."""
    lines = re.findall(r"^(\w+) (\d+)$", host.read_text(directory / "properties") or "", re.MULTILINE)
    return {key: int(value) for key, value in lines}
