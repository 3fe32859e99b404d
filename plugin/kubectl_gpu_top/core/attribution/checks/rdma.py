"""Finds RDMA ports that are down, missing or slow, or whose errors grow.

Many ports are left uncabled on purpose, so mostly the peers decide.
"""

from collections import Counter
from collections.abc import Hashable, Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, memo, rdma_ports
from kubectl_gpu_top.core.attribution.checks.machines import Machine
from kubectl_gpu_top.core.attribution.checks.peers import COMMON_SIZES, TOO_FEW, Peers, Winner, majority

DOWN = model.Fault("rdma", "critical", "RDMA port down")
_PERHAPS_DOWN = model.Fault("rdma", "warning", DOWN.cause)
MISSING = model.Fault("rdma", "critical", "RDMA port missing")
SLOW = model.Fault("rdma", "warning", "slow RDMA port")
_NO_GPUDIRECT = model.Fault("rdma", "info", "no GPUDirect module")
_GROWING_ERRORS = model.Fault("rdma", "warning", "RDMA errors")
_RETRIES = model.Fault("rdma", "warning", "RDMA retries")
_RETRIES_REMEDY = "Look for a slow or stalled rank among this node's peers. The link itself is not at fault."
_REMEDY = "Check the port's cable, its transceivers and the switch's port."
_MANAGER_REMEDY = "Check that the subnet manager runs, and that it admits this port."
_MISSING_REMEDY = "Look for the adapter with lspci, and for its driver's errors in the kernel log."
_MODULE_REMEDY = "Load nvidia_peermem, unless NCCL uses DMA-BUF here (the open driver, on Linux 5.12 or later)."
_NO_PORTS = "the node has no RDMA port"
_LAYERS = ("InfiniBand", "RDMA", "RoCE")
_LAYER_NAMES: dict[str | None, str] = {"InfiniBand": "InfiniBand", "Ethernet": "RoCE"}
# One event of these kinds is too many.
_GRAVE = ("link_downed", "local_link_integrity_errors", "excessive_buffer_overrun_errors")
# Other kinds take two events, and more than this many an hour, which InfiniBand's bit error rate allows.
_ERRORS_AN_HOUR = 120
_NOT_READY = "rnr_nak_retry_err"  # A send was retried, because the peer's program had posted no buffer for it.
# A busy or distant peer also causes timeouts, so more of those are allowed.
_TIMEOUTS_AN_HOUR = {"local_ack_timeout_err": 3600, "retrans_timeout_events": 3600, _NOT_READY: 3600}

_Observations = Iterator[base.Defect | base.Unknown]


def _position(port: wire.RdmaPort) -> tuple[str, int]:
    """Identifies a port across nodes by its address, because names shift when an adapter is missing."""
    return port.pci_address or port.adapter, port.number


def _layer(port: wire.RdmaPort) -> str:
    return _LAYER_NAMES.get(port.link_layer, "RDMA")


def _active_ports(machine: Machine) -> list[wire.RdmaPort] | None:
    """Lists the active ports, or returns None if the state of any port is unknown."""
    ports = rdma_ports.that_count(machine)
    if machine.report.rdma is None or not all(port.state for port in ports):
        return None
    return list(filter(rdma_ports.is_active, ports))


def _votes_on_counts(machine: Machine) -> list[tuple[Hashable, int | None]]:
    if (active := _active_ports(machine)) is None:
        return []
    counts = Counter(map(_layer, active))
    return [(layer, counts[layer]) for layer in _LAYERS]


def _votes_on_rates(machine: Machine) -> list[tuple[Hashable, float | None]]:
    return [(_position(port), port.rate_gbps) for port in _active_ports(machine) or ()]


@memo.once
def _usually_active(peers: Peers) -> dict[tuple[str, int], wire.RdmaPort]:
    """Returns a sample port for each position at which most of the machines have an active one."""
    voters = [ports for ports in map(_active_ports, peers.machines) if ports is not None]
    votes = Counter(_position(port) for ports in voters for port in ports)
    samples: dict[tuple[str, int], wire.RdmaPort] = {}
    for port in (port for ports in voters for port in ports):
        if 2 * votes[_position(port)] > len(voters):
            samples.setdefault(_position(port), port)
    return samples


def _check_ports(machine: Machine, peers: Peers) -> base.Result:
    if (rdma := machine.report.rdma) is None:
        return base.unchecked(base.NOT_READ)
    ports = rdma_ports.that_count(machine)

    def observe() -> _Observations:
        for name in (rdma_ports.name(port) for port in ports if port.state is None):
            yield base.Unknown(f"{name} can't be read")
        if hidden := rdma_ports.why_some_are_unlisted(machine, rdma):
            yield base.Unknown(hidden)
        for layer in _LAYERS:
            yield from _judge_states(machine, peers, layer)
        yield from _judge_rates(machine, peers)
        yield from _judge_gpudirect(machine, peers)

    def describe() -> str:
        return f"{sum(map(rdma_ports.is_active, ports))} of {len(ports)} ports are active" if ports else _NO_PORTS

    return base.conclude(observe(), describe)


def _part(port: wire.RdmaPort) -> base.Part:
    return base.Part(rdma_ports.name(port))


def _port_down(port: wire.RdmaPort, comparison: str, fault: model.Fault = DOWN) -> base.Defect | base.Unknown:
    if port.is_switched_off:
        name = rdma_ports.name(port)
        return base.Unknown(f"{name} is switched off (ip link), so whether its link works is unknown", name)
    evidence = f"{port.state} ({port.physical_state or '?'}); {comparison}"
    return base.Defect(fault, _part(port), f"the {_layer(port)} port is down", evidence)


def _is_unconfigured(port: wire.RdmaPort) -> bool:
    return port.state in ("INIT", "ARMED") and port.physical_state == "LinkUp"


def _ports_to_compare(machine: Machine, peers: Peers) -> list[wire.RdmaPort]:
    """Adds the active ports that seem to have another job here, but count on the peers. They are not missing."""
    counted = rdma_ports.that_count(machine)
    others = (port for port in rdma_ports.listed(machine) if port.serves and port not in counted)
    return counted + [
        port for port in others if rdma_ports.is_active(port) and _position(port) in _usually_active(peers)
    ]


def _judge_states(machine: Machine, peers: Peers, layer: str) -> _Observations:
    ports = [port for port in _ports_to_compare(machine, peers) if _layer(port) == layer]
    active, unconfigured = sum(map(rdma_ports.is_active, ports)), list(filter(_is_unconfigured, ports))
    for port in unconfigured:
        evidence = f"{port.state} with the link up; {active} of the node's {len(ports)} {layer} ports are active"
        yield base.Defect(DOWN, _part(port), "no subnet manager has configured the port", evidence, _MANAGER_REMEDY)
    usual = peers.usual_by_topic("active RDMA ports", _votes_on_counts).get(layer)
    if usual is None:
        yield from _judge_without_peers(machine, _down_ports(ports))
    elif (lacking := usual.value - active - len(unconfigured)) > 0:
        evidence = f"{active} active {layer} ports; {usual.votes} nodes of its type have {usual.value}"
        yield from _account_for_lacking_ports(machine, peers, layer, ports, lacking, evidence)


def _down_ports(ports: list[wire.RdmaPort]) -> list[wire.RdmaPort]:
    return [port for port in ports if port.state not in ("ACTIVE", None) and not _is_unconfigured(port)]


def _account_for_lacking_ports(
    machine: Machine, peers: Peers, layer: str, ports: list[wire.RdmaPort], lacking: int, evidence: str
) -> _Observations:
    """Names the ports that are down or gone on a node that has fewer active ones than its peers."""
    usually_active, present = _usually_active(peers), set(map(_position, ports))
    gone = [port for position, port in usually_active.items() if _layer(port) == layer and position not in present]
    down = _down_ports(ports)
    blamed = [port for port in down if _position(port) in usually_active]
    if not blamed and len(gone) != lacking and len(down) == lacking and not rdma_ports.may_have_more(machine):
        blamed = down  # The peers' adapters are at other addresses.
    yield from (_port_down(port, evidence) for port in blamed)
    if lacking > len(blamed):
        names = _name_gone_ports(gone, ports) if len(gone) == lacking - len(blamed) else [layer.lower()]
        yield from _judge_missing_ports(machine, peers, layer, ports, names, evidence)


def _name_gone_ports(gone: list[wire.RdmaPort], present: list[wire.RdmaPort]) -> list[str]:
    """Names each port as the peers do, or by its address if another adapter has taken that name here."""
    taken = {port.adapter for port in present}
    return list(dict.fromkeys(_position(port)[0] if port.adapter in taken else rdma_ports.name(port) for port in gone))


def _judge_missing_ports(
    machine: Machine, peers: Peers, layer: str, ports: list[wire.RdmaPort], names: list[str], evidence: str
) -> _Observations:
    if rdma_ports.may_have_more(machine):
        yield base.Unknown(f"{evidence}, but some ports may be hidden or unreadable")
    elif not peers.are_labelled_alike and sum(map(rdma_ports.is_active, ports)) in (0, *COMMON_SIZES):
        yield base.Unknown(f"{evidence}, but no instance type or pool label says that they should be alike")
    else:
        for name in names:
            yield base.Defect(MISSING, base.Part(name), f"the node lacks {layer} ports", evidence, _MISSING_REMEDY)


def _judge_without_peers(machine: Machine, down: list[wire.RdmaPort]) -> _Observations:
    """Blames a port only in a fabric that has one for each card, most of them active: that leaves none uncabled."""
    for port in down:
        fabric, name = rdma_ports.fabric(machine), rdma_ports.name(port)
        active = sum(map(rdma_ports.is_active, fabric))
        if port in fabric and len(fabric) == len(machine.cards) < 2 * active:
            yield _port_down(port, f"the node's other {active} ports are active", _PERHAPS_DOWN)
        else:
            yield base.Unknown(f"{name} is down, and may be uncabled on purpose: {TOO_FEW}", name)


def _judge_rates(machine: Machine, peers: Peers) -> _Observations:
    by_position = peers.usual_by_topic("RDMA rates", _votes_on_rates)
    for port in rdma_ports.that_count(machine):
        at_position = by_position.get(_position(port))
        usual, who = (at_position, "nodes of its type") if at_position else _usual_rate_in_fabric(port, machine, peers)
        if not (port.rate_gbps and usual and port.rate_gbps < usual.value):
            continue
        evidence, name = f"{port.rate_gbps:g} Gb/s; {usual.votes} {who} have {usual.value:g}", rdma_ports.name(port)
        if at_position or len(rdma_ports.fabric(machine)) <= len(machine.cards):
            yield base.Defect(SLOW, _part(port), "the port is slower than it should be", evidence)
        else:
            yield base.Unknown(f"{name} has {evidence}, but may serve storage: {TOO_FEW}", name)


def _usual_rate_in_fabric(port: wire.RdmaPort, machine: Machine, peers: Peers) -> tuple[Winner[float] | None, str]:
    """Returns the rate that a port of the GPUs' fabric should have, and words for those that have it."""
    fabric = rdma_ports.fabric(machine)
    if port not in fabric:
        return None, ""
    if among_peers := peers.usual("RDMA fabric rate", _fabric_rate):
        return among_peers, "nodes of its type"
    return majority(sibling.rate_gbps for sibling in fabric), "ports of this node"


def _fabric_rate(machine: Machine) -> float | None:
    usual = majority((port.rate_gbps for port in rdma_ports.fabric(machine)), quorum=1)
    return usual.value if usual else None


def _has_peer_memory(machine: Machine) -> bool | None:
    return machine.report.rdma.has_peer_memory if machine.report.rdma and machine.report.rdma.ports else None


def _judge_gpudirect(machine: Machine, peers: Peers) -> _Observations:
    if _has_peer_memory(machine) is False and (usual := peers.usual("peermem", _has_peer_memory)) and usual.value:
        evidence = f"nvidia_peermem is not loaded; {usual.votes} nodes of its type have it"
        yield base.Defect(_NO_GPUDIRECT, base.Part("gpudirect"), "GPUDirect RDMA may be off", evidence, _MODULE_REMEDY)


def _check_errors(machine: Machine, peers: Peers) -> base.Result:
    if (rdma := machine.report.rdma) is None:
        return base.unchecked(base.NOT_READ)
    ports = rdma_ports.that_count(machine)
    observations = [observation for port in ports for observation in _judge_errors(port)]
    if hidden := rdma_ports.why_some_are_unlisted(machine, rdma):
        observations.append(base.Unknown(hidden))
    if ports and not any(map(rdma_ports.is_active, ports)):
        observations.append(base.Unknown("no port is active"))

    def describe() -> str:
        seconds = [counter.seconds for port in ports for counter in port.errors.values()]
        return f"no unusual growth in {min(seconds):.0f}s" if seconds else _NO_PORTS

    return base.conclude(observations, describe)


def _grows_too_fast(kind: str, counter: wire.Counter) -> bool:
    allowed = 0 if kind in _GRAVE else max(1, _TIMEOUTS_AN_HOUR.get(kind, _ERRORS_AN_HOUR) * counter.seconds / 3600)
    return (counter.growth or 0) > allowed


def _judge_errors(port: wire.RdmaPort) -> _Observations:
    grown = {
        kind: f"{kind} +{counter.growth} in {counter.seconds:.0f}s"
        for kind, counter in port.errors.items()
        if counter.growth and _grows_too_fast(kind, counter)
    }
    if grown.keys() == {_NOT_READY}:
        message = "the application at the other end is often not ready to receive"
        yield base.Defect(_RETRIES, _part(port), message, grown[_NOT_READY], _RETRIES_REMEDY)
    elif grown:
        yield base.Defect(_GROWING_ERRORS, _part(port), "errors are growing on the port", "; ".join(grown.values()))
    if port.state in ("ACTIVE", None) and (reason := _why_growth_is_unknown(port)):
        yield base.Unknown(reason, rdma_ports.name(port))


def _why_growth_is_unknown(port: wire.RdmaPort) -> str | None:
    name = rdma_ports.name(port)
    for kind, counter in port.errors.items():
        if counter.growth is None:
            if not counter.seconds:
                return base.NO_WINDOW
            return f"{kind} of {name} is at {counter.total}: it was reset, or is stuck at its maximum"
    return None if port.errors else f"no error counter of {name} could be read"


PORTS = base.Check("rdma", "rdma", _REMEDY, base.with_peers(_check_ports))
ERRORS = base.Check("rdma-errors", "rdma", _REMEDY, base.with_peers(_check_errors))
