"""Checks that the cards have joined their NVLink switches. Until then, NVML works and CUDA fails with error 802."""

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, by_card, by_container, nvlink
from kubectl_gpu_top.core.attribution.checks.machines import Machine
from kubectl_gpu_top.core.attribution.checks.peers import CardComparison, Peers

NOT_JOINED = model.Fault("fabric", "critical", "not in the fabric")
_UNHEALTHY = model.Fault("fabric", "critical", "fabric unhealthy")
_DEGRADED = model.Fault("fabric", "warning", "fabric degraded")
_APART = model.Fault("fabric", "warning", "in another clique")
_NO_MANAGER = model.Fault("fabric", "critical", "no Fabric Manager")
_MILD_TROUBLES = {"degraded_bandwidth", "route_recovery", "access_timeout_recovery", "global_manager_disconnected"}
_BOOT_SECONDS = 300
_BOOTING = base.unchecked("the node started under five minutes ago, and its fabric is not up yet")
_NO_FABRIC = base.Result("the card reports no fabric")

_Domain = tuple[str, int | None]  # This is a cluster's UUID and a clique in it.


def _state(card: wire.Device) -> str | None:
    return card.fabric.state if card.fabric else None


def _domain(card: wire.Device) -> _Domain | None:
    return (card.fabric.cluster_uuid, card.fabric.clique) if card.fabric and card.fabric.cluster_uuid else None


def _check_registration(machine: Machine, peers: Peers) -> base.Result:
    domains = CardComparison(machine, None, "NVLink domain", _domain)  # Peers have no vote: each rack has its own.

    def judge(card: wire.Device) -> base.Result:
        if card.fabric is None:
            return by_card.unread(machine, card)
        if card.fabric.state == "unsupported":
            return _NO_FABRIC
        if card.fabric.state != "completed":
            return _judge_unregistered(card, card.fabric, machine, peers)
        defect = _find_bad_health(card, card.fabric) or _find_other_domain(card, domains)
        return base.failed(defect) if defect else base.PASSED

    return by_card.judge_nvidia_cards(machine, judge, _describe, nvlink.NO_NVIDIA)


def _describe(card: wire.Device) -> str:
    domain = _domain(card)
    return f"joined, in clique {domain[1]}" if domain else "joined"


def _judge_unregistered(card: wire.Device, fabric: wire.Fabric, machine: Machine, peers: Peers) -> base.Result:
    states = CardComparison(machine, peers if peers.are_labelled_alike else None, "fabric state", _state)
    state, who_has = f"state: {fabric.state.replace('_', ' ')}", states.who_has(card, "completed")
    if not (who_has or nvlink.has_switches(machine)):
        return base.unchecked(f"{state}, but no NVSwitch was found, so the card may need no fabric")
    if machine.started_within(_BOOT_SECONDS):
        return _BOOTING
    evidence = f"{state}; {who_has} completed" if who_has else state
    return base.failed(base.Defect(NOT_JOINED, card, "the card has not joined the fabric", evidence))


def _find_bad_health(card: wire.Device, fabric: wire.Fabric) -> base.Defect | None:
    if fabric.status:
        fault, message = NOT_JOINED, "the card failed to join the fabric"
    elif fabric.health == "unhealthy" or (fabric.health != "limited" and set(fabric.troubles) - _MILD_TROUBLES):
        fault, message = _UNHEALTHY, "the card's fabric is unhealthy"
    elif fabric.health == "limited" or fabric.troubles:
        fault, message = _DEGRADED, "the card's fabric is degraded"
    else:
        return None
    evidence = [f"completed with NVML error {fabric.status}"] if fabric.status else []
    evidence += [f"health: {fabric.health}"] if fabric.health else []
    evidence += [trouble.replace("_", " ") for trouble in fabric.troubles]
    return base.Defect(fault, card, message, ", ".join(evidence))


def _find_other_domain(card: wire.Device, domains: CardComparison[_Domain]) -> base.Defect | None:
    domain = _domain(card)
    usual = next(iter(domains.usual(card)), None) if domain else None
    if domain is None or usual is None or usual == domain:
        return None
    evidence = f"clique {domain[1]} of {domain[0]}; {domains.who_has(card, usual)} {usual[1]} of {usual[0]}"
    return base.Defect(_APART, card, "the card is in another NVLink domain than the node's other cards", evidence)


def _check_manager(machine: Machine, peers: Peers) -> base.Result:
    cards, switches = machine.nvidia_cards, machine.report.switches
    if not cards:
        return nvlink.NO_NVIDIA
    if switches is None or all(card.driver != "nvidia" for card in cards):
        return by_card.unread(machine, cards[0])
    if not switches.count:
        return base.Result("no NVSwitch is on the bus")
    if switches.manager_runs:
        return base.Result(f"it runs, for {switches.count} switches")
    if switches.manager_runs is None:
        return base.unchecked("the probe does not see the node's processes")
    if machine.started_within(_BOOT_SECONDS):
        return _BOOTING
    if _is_vm_with_working_links(cards):
        return base.unchecked("it doesn't run in this VM, whose links are up: the hypervisor may run it")
    message = "Fabric Manager is not running, so CUDA can't start"
    evidence = f"{switches.count} NVSwitches on the bus, and no process nv-fabricmanager"
    return base.failed(base.Defect(_NO_MANAGER, base.Part("nvswitch"), message, evidence))


def _is_vm_with_working_links(cards: list[wire.Device]) -> bool:
    is_down = any(nvlink.working_links(card) == 0 or _state(card) in ("not_started", "in_progress") for card in cards)
    return any(card.settings and card.settings.in_vm for card in cards) and not is_down


REGISTRATION = base.Check(
    "fabric",
    "fabric",
    "Read Fabric Manager's log, or the switch trays'. Then drain the node, and restart it or reboot.",
    by_container.also_with_exec(_check_registration),
)
MANAGER = base.Check(
    "fabric-manager",
    "fabric",
    "Start nvidia-fabricmanager, in the driver's version, and read its log if it fails.",
    base.with_peers(_check_manager),
)
