"""Decides which of a node's RDMA ports count, and which of those are the GPUs' fabric."""

import dataclasses
from collections import Counter, defaultdict

from gpu_probe import wire
from kubectl_gpu_top.core.attribution.checks import memo, peers
from kubectl_gpu_top.core.attribution.checks.machines import Machine

_BONDED_PORTS = 2  # A node is managed through one port, or through a bond of this many.


def is_active(port: wire.RdmaPort) -> bool:
    return port.state == "ACTIVE"


def name(port: wire.RdmaPort) -> str:
    return port.adapter if port.number == 1 else f"{port.adapter}:{port.number}"


@memo.once
def listed(machine: Machine) -> list[wire.RdmaPort]:
    """Lists the ports that lead out of the node, whatever they serve."""
    ports = (machine.report.rdma or wire.Rdma()).ports
    return _one_per_physical_port([port for port in ports if port.serves != "nvswitch"])


@memo.once
def that_count(machine: Machine) -> list[wire.RdmaPort]:
    """Lists the ports to judge. Management ports count only if the node has no others."""
    ports = listed(machine)
    routed = Counter(port.model for port in ports if port.serves == "default-route")

    def is_routed_rail(port: wire.RdmaPort) -> bool:
        """Some fabrics give every rail a default route, which then is no sign of management."""
        return port.serves == "default-route" and routed[port.model] > max(_BONDED_PORTS, len(machine.cards) // 2)

    return [port for port in ports if not port.serves or is_routed_rail(port)] or ports


def _one_per_physical_port(ports: list[wire.RdmaPort]) -> list[wire.RdmaPort]:
    """Lets an active virtual function stand for its adapter, if that adapter is unlisted or is not active itself."""
    virtual = [port for port in ports if port.parent_address and is_active(port)]
    by_parent = {port.parent_address: port for port in virtual}
    addresses = {port.pci_address for port in ports}
    kept = [port for port in virtual if port.parent_address not in addresses]
    for port in ports:
        if port.parent_address:
            continue
        child = None if is_active(port) else by_parent.get(port.pci_address)
        kept.append(dataclasses.replace(port, state=child.state, rate_gbps=child.rate_gbps) if child else port)
    return kept


@memo.once
def fabric(machine: Machine) -> list[wire.RdmaPort]:
    """Lists the ports of the kind of adapter that can carry most, which leaves out those for storage."""
    ports, cards = that_count(machine), len(machine.cards)
    kinds = defaultdict(list)
    for port in ports:
        kinds[port.link_layer, port.model].append(port)

    def rank(kind: list[wire.RdmaPort]) -> tuple[bool, float]:
        is_in_use = any(map(is_active, kind))
        if not is_in_use and len(kind) < max(cards, peers.QUORUM):  # These are spares, not a fabric that is all down.
            return False, 0
        fastest = max(port.rate_gbps or 1 for port in (kind if is_in_use else ports))
        return kind[0].link_layer != "Ethernet", len(kind) * fastest

    main = max(kinds.values(), key=rank, default=[])
    for board, count in Counter(port.board for port in main).most_common(1):
        if count == cards:  # There is one for each card, so the same chip on other boards serves storage.
            return [port for port in main if port.board == board]
    return main


def why_some_are_unlisted(machine: Machine, rdma: wire.Rdma) -> str | None:
    if rdma.is_exclusive and sum(map(is_active, fabric(machine))) < len(machine.cards):
        return "RDMA is in exclusive mode, which hides the adapters that pods hold"
    if not rdma.ports and any(path.is_adapter for path in machine.report.pcie or ()):
        return "an adapter is on the bus, but no RDMA driver has it"
    return None


def may_have_more(machine: Machine) -> bool:
    """Tells whether the node may have more active ports than were seen."""
    rdma = machine.report.rdma
    return rdma is None or rdma.is_exclusive or any(port.state is None for port in that_count(machine))


def count_active(machine: Machine) -> int | None:
    return sum(map(is_active, fabric(machine))) if machine.report.rdma else None


def rates(machine: Machine) -> list[float | None]:
    """Lists the rates of the fabric's ports that may be active, and None for any that may be hidden."""
    seen = [port.rate_gbps for port in fabric(machine) if port.state in ("ACTIVE", None)]
    rdma = machine.report.rdma
    return [*seen, None] if rdma is None or why_some_are_unlisted(machine, rdma) else seen or [0.0]
