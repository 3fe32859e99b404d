"""Works out the width and speed of each card's way to the processor, from what the driver and the bus say."""

from dataclasses import dataclass

from gpu_probe import wire
from kubectl_gpu_top.core.attribution.checks import memo
from kubectl_gpu_top.core.attribution.checks.machines import Machine

_BUSY_PERCENT = 50
_NO_PATH = wire.PciePath("")


@dataclass(slots=True)
class Link:
    card: wire.Device
    path: wire.PciePath
    width: int | None = None
    bridge: str | None = None  # This is the address of the bridge above the card that narrows the link, if any does.
    max_width: int | None = None
    slot_width: int | None = None  # This is the best that the card and its slot can do together.
    max_generation: int | None = None  # This too is the best that they can do together.
    generation: int | None = None  # This is unknown while an idle card may have lowered it to save power.


@memo.once
def links(machine: Machine) -> list[Link]:
    paths = {path.address: path for path in machine.report.pcie or ()}
    readings = machine.report.sample.readings
    busy = {reading.device_id for reading in readings if (reading.utilization_percent or 0) >= _BUSY_PERCENT}
    return [_link(card, paths.get(card.pci_address or "", _NO_PATH), card.id in busy) for card in machine.cards]


def _link(card: wire.Device, path: wire.PciePath, is_busy: bool) -> Link:
    at_card, *bridges = path.links or [wire.PcieLink("")]
    if bridges and (at_card.max_width, at_card.max_generation) == (1, 1):
        at_card, *bridges = bridges  # Intel's cards report that from behind a switch of their own.
    driver = card.pcie or wire.DriverPcie()
    link = Link(card, path, driver.width or at_card.width, max_width=at_card.max_width or driver.max_width)
    link.slot_width = _least(link.max_width, driver.max_width, at_card.port_width)
    link.max_generation = driver.max_generation or _least(at_card.max_generation, at_card.port_generation)
    link.generation = driver.generation or at_card.generation
    for bridge in bridges:
        _limit_to(bridge, link)
    if not is_busy and link.generation != link.max_generation:
        link.generation = None
    return link


def _limit_to(bridge: wire.PcieLink, link: Link) -> None:
    """Lowers the link's figures to those of a bridge that runs below its own maximum.

    An emulated bridge makes its figures up, but is never below its own maximum.
    """
    if link.width and bridge.width and bridge.width < min(link.width, bridge.max_width or 0):
        link.width, link.bridge = bridge.width, bridge.address
        link.slot_width = _least(link.slot_width, bridge.max_width, bridge.port_width)
    if link.generation and bridge.generation and bridge.generation < (bridge.max_generation or 0):
        link.generation = min(link.generation, bridge.generation)
        link.max_generation = _least(link.max_generation, bridge.max_generation, bridge.port_generation)


def _least(*values: int | None) -> int | None:
    return min(filter(None, values), default=None)
