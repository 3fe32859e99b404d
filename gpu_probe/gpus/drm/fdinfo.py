"""Parses a DRM descriptor's statistics. https://docs.kernel.org/gpu/drm-usage-stats.html"""

import re
from dataclasses import dataclass

_UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20}
_NUMBER = re.compile(r"^drm-([\w-]+):[ \t]+(\d{1,20})(?!\d)[ \t]*(\w*)", re.MULTILINE)  # Counters have 64 bits.
_CARD_MEMORY = re.compile(r"(resident|memory|total)-(?:vram|local)\d*")


@dataclass(frozen=True)
class Engine:
    busy: int  # This counts nanoseconds, or cycles where there is a clock.
    clock: int | None = None
    capacity: int = 1


@dataclass(frozen=True)
class Client:
    id: int
    pci_address: str | None
    memory_bytes: int | None  # This counts the card's own memory, which an integrated Intel GPU doesn't have.
    engines: dict[str, Engine]
    has_counters: bool = True  # Without counters, a lack of engines doesn't mean that the client is idle.


def parse(text: str) -> Client | None:
    """Returns the client that an fdinfo file describes, or None if the driver publishes no statistics."""
    values = {key: int(number) * _UNITS.get(unit, 1) for key, number, unit in _NUMBER.findall(text)}
    if "client-id" not in values:
        return None
    engines = {}
    memory: dict[str, int] = {}
    for key, value in values.items():
        kind, _, name = key.partition("-")
        if kind in ("engine", "cycles") and not name.startswith("capacity-"):
            clock = values.get(f"total-cycles-{name}") if kind == "cycles" else None
            if kind == "engine" or clock is not None:
                engines[name] = Engine(value, clock, values.get(f"engine-capacity-{name}") or 1)
        elif _CARD_MEMORY.fullmatch(key):
            memory[kind] = memory.get(kind, 0) + value
    address = re.search(r"^drm-pdev:[ \t]+(\S+)", text, re.MULTILINE)
    used = next((memory[kind] for kind in ("resident", "memory", "total") if kind in memory), None)
    # Intel's drivers list even idle engines where they count at all, while amdgpu leaves out the unused ones.
    has_counters = bool(engines) or not re.search(r"^drm-driver:[ \t]+(i915|xe)\b", text, re.MULTILINE)
    return Client(values["client-id"], address[1] if address else None, used, engines, has_counters)


def busy_percent(before: Engine, after: Engine, elapsed_seconds: float) -> float:
    """Returns an engine's load between two readings of its counters."""
    span = elapsed_seconds * 1e9 if after.clock is None or before.clock is None else after.clock - before.clock
    return min(100.0, 100 * max(0, after.busy - before.busy) / span / after.capacity) if span > 0 else 0.0
