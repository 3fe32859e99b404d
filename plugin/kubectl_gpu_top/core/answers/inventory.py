"""Lists the hardware that a probe saw: every physical card, its links, and the ports of the network adapters."""

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import machines, pcie_links
from kubectl_gpu_top.core.attribution.model import Fault, State
from kubectl_gpu_top.core.facts.cluster import Cluster


class Card(msgspec.Struct, kw_only=True, gc=False):
    node: str
    uuid: str | None = None
    device: str | None = None
    vendor: str | None
    model: str | None
    serial: str | None = None
    pci_address: str | None
    slot: str | None  # This is the chassis's own name for the slot, where the firmware gives one.
    driver: str | None
    driver_version: str | None = None
    vbios: str | None = None
    memory_total_bytes: int | None = None
    memory_used_bytes: int | None = None
    utilization_percent: float | None = None
    state: State = "unknown"
    faults: list[Fault] = []
    slices: int = 0
    holders: list[str] = []  # These pods hold the card or its slices, and are written as namespace/pod.


class CardLinks(msgspec.Struct, kw_only=True, gc=False):
    node: str
    device: str | None
    uuid: str | None
    pcie_width: int | None
    pcie_max_width: int | None
    pcie_generation: int | None  # This is unknown while an idle card may have lowered it.
    pcie_max_generation: int | None
    nvlinks_up: int | None  # This includes those that sleep to save power.
    nvlinks_down: int | None
    fabric: str | None  # This is the state of the card's registration with NVLink switches.


class Port(msgspec.Struct, kw_only=True, gc=False):
    node: str
    adapter: str
    port: int
    state: str | None
    link_layer: str | None
    rate_gbps: float | None


def cards(node: model.JoinedNode) -> list[Card]:
    """Returns the cards that the node's drivers list, and then those that only the PCI bus knows."""
    if node.report is None or node.status.read_by_exec:
        return []
    on_bus = {pci.address: pci for pci in node.report.pci}
    listed = [_listed_card(card, on_bus.pop(card.device.pci_address or "", None)) for card in node.cards]
    # A lost card that can't tell its address is among the rest of the bus, and is listed already.
    without_address = sum(card.pci_address is None for card in listed)
    return listed + [_card_on_bus(node.name, pci) for pci in list(on_bus.values())[without_address:]]


def _listed_card(card: model.JoinedCard, pci: wire.PciDevice | None) -> Card:
    gpu, device = card.gpu, card.device
    return Card(
        node=gpu.node,
        uuid=gpu.uuid,
        device=gpu.device,
        vendor=gpu.vendor,
        model=gpu.model,
        serial=device.serial,
        pci_address=device.pci_address,
        slot=pci.slot if pci else None,
        driver=device.driver,
        driver_version=device.driver_version,
        vbios=device.vbios,
        memory_total_bytes=gpu.memory_total_bytes,
        memory_used_bytes=gpu.memory_used_bytes,
        utilization_percent=gpu.utilization_percent,
        state=gpu.state,
        faults=gpu.faults,
        slices=len(card.slices),
        holders=card.holders,
    )


def _card_on_bus(node: str, pci: wire.PciDevice) -> Card:
    return Card(
        node=node,
        vendor=pci.vendor,
        model=f"{pci.vendor} {pci.device_id}",
        pci_address=pci.address,
        slot=pci.slot,
        driver=pci.driver,
    )


def card_links(cluster: Cluster, node: model.JoinedNode) -> list[CardLinks]:
    """Returns how each of the node's cards is connected, as it was read. The checks judge it."""
    machine = machines.from_probe(cluster.nodes[node.name], cluster.snapshot.probes.get(node.name))
    if machine is None:
        return []
    by_id = {gpu.id: gpu for gpu in node.gpus}
    return [_card_links(by_id[link.card.id], link) for link in pcie_links.links(machine) if link.card.id in by_id]


def _card_links(gpu: model.Gpu, link: pcie_links.Link) -> CardLinks:
    nvlinks, fabric = link.card.nvlinks, link.card.fabric
    return CardLinks(
        node=gpu.node,
        device=gpu.device,
        uuid=gpu.uuid,
        pcie_width=link.width,
        pcie_max_width=link.max_width,
        pcie_generation=link.generation,
        pcie_max_generation=link.max_generation,
        nvlinks_up=nvlinks.up + nvlinks.asleep if nvlinks else None,
        nvlinks_down=len(nvlinks.down) if nvlinks else None,
        fabric=fabric.state if fabric else None,
    )


def ports(node: model.JoinedNode) -> list[Port]:
    """Returns the ports of the node's RDMA adapters."""
    if not (node.report and node.report.rdma):
        return []
    return [
        Port(
            node=node.name,
            adapter=port.adapter,
            port=port.number,
            state=port.state,
            link_layer=port.link_layer,
            rate_gbps=port.rate_gbps,
        )
        for port in node.report.rdma.ports
    ]
