"""Sums up the joined devices by pod, by process and by node. Field names are those of `-o json`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import msgspec

from kubectl_gpu_top.core.answers.arithmetic import known
from kubectl_gpu_top.core.attribution import faults, in_pods, model, usage
from kubectl_gpu_top.core.facts import machines, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.text import plural


class PodUse(msgspec.Struct, kw_only=True):
    namespace: str
    pod: str
    node: str
    workload: str | None
    vm: str | None
    phase: str | None
    age_seconds: float | None
    models: list[str]
    devices: list[str]
    uuids: list[str]
    gpus: int  # These are granted whole. Slices and replicas are never added to them.
    slices: int
    replicas: int
    card_fraction: float | None
    utilization_percent: float | None  # This is the mean over its devices.
    memory_used_bytes: int | None
    processes: int | None
    faults: list[model.Fault]  # These are the faults of the devices that it holds or uses.
    notes: list[str]


class ProcessUse(model.Process, kw_only=True):
    node: str
    uuid: str | None
    device: str | None
    model: str | None


class NodeUse(model.NodeStatus, kw_only=True):
    models: list[str]
    driver_versions: list[str]
    gpus: int | None  # These are physical cards, which the next four fields count by state.
    allocated: int | None
    free: int | None
    unavailable: int | None  # This includes the lost ones.
    unknown: int | None
    faulty: int | None  # A faulty card can be in any state.
    slices: int
    slices_free: int | None
    utilization_percent: float | None  # This is the mean over the cards that report theirs.
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    max_temperature_celsius: float | None
    power_watts: float | None
    cordoned: bool
    notes: list[str]


class _PodKey(NamedTuple):
    namespace: str
    name: str
    node: str
    uid: str  # This is empty for a pod that only the kubelet lists.


@dataclass
class _Holdings:
    """One pod's grants and processes, each with its device."""

    grants: list[tuple[model.Gpu, model.Grant]] = field(default_factory=list)
    processes: list[tuple[model.Gpu, model.Process]] = field(default_factory=list)

    def processes_outside_grants(self) -> list[tuple[model.Gpu, model.Process]]:
        """Returns the processes whose load is in no grant's figures: those on other devices, and then leftovers."""
        granted = {id(gpu) for gpu, _ in self.grants}
        elsewhere = [(gpu, process) for gpu, process in self.processes if id(gpu) not in granted]
        leftovers = [(gpu, process) for gpu, process in self.processes if process.relation == "leftover"]
        return elsewhere + [(gpu, process) for gpu, process in leftovers if id(gpu) in granted]


def pods(cluster: Cluster, view: model.View) -> list[PodUse]:
    """Returns a row for every pod that holds a device or uses one."""
    holdings: dict[_PodKey, _Holdings] = {}
    for node in view.by_node.values():
        holdings |= _holdings_on(node)
    node_parts = {name: [gpu for gpu in node.gpus if gpu.is_part_of_node] for name, node in view.by_node.items()}
    return [_pod(cluster, view.taken_at, key, holdings[key], node_parts[key.node]) for key in sorted(holdings)]


def _holdings_on(node: model.JoinedNode) -> dict[_PodKey, _Holdings]:
    holdings: dict[_PodKey, _Holdings] = defaultdict(_Holdings)
    for gpu in node.gpus:
        for grant in gpu.grants:
            holdings[_PodKey(grant.namespace, grant.pod, gpu.node, grant.pod_uid or "")].grants.append((gpu, grant))
    for gpu in node.gpus:
        for process in gpu.processes:
            if process.namespace and process.pod and process.relation != "system":
                key = _PodKey(process.namespace, process.pod, gpu.node, "")
                if key not in holdings:
                    key = _PodKey(process.namespace, process.pod, gpu.node, process.pod_uid or "")
                holdings[key].processes.append((gpu, process))
    return holdings


def _pod(cluster: Cluster, now: datetime, key: _PodKey, held: _Holdings, node_parts: list[model.Gpu]) -> PodUse:
    """Sums up one pod. `node_parts` are its node's faulty switches and adapters, on which every holder depends."""
    pod = cluster.pods_by_uid.get(key.uid)
    uses: list[tuple[model.Gpu, model.Grant | model.Process]] = [*held.grants, *held.processes_outside_grants()]
    devices = [gpu for gpu, _ in uses]
    at_risk = devices + node_parts if held.grants else devices
    units, pids = _count_units(held), {process.pid for _, process in held.processes}
    return PodUse(
        namespace=key.namespace,
        pod=key.name,
        node=key.node,
        workload=cluster.workload(pod) if pod else None,
        vm=machines.vm_name(pod) if pod else None,
        phase=pod.status.phase if pod else None,
        age_seconds=age_seconds(pod, now),
        models=_distinct(gpu.model for gpu in devices),
        devices=_distinct(gpu.device for gpu in devices),
        uuids=_distinct(gpu.uuid for gpu in devices),
        gpus=units["gpu"],
        slices=units["slice"],
        replicas=units["replica"],
        card_fraction=usage.total(grant.card_fraction for _, grant in held.grants),
        utilization_percent=_mean_over_devices(uses),
        memory_used_bytes=usage.total(use.memory_used_bytes for _, use in uses),
        processes=len(pids) if all(gpu.processes_known for gpu in devices) else None,
        faults=list(dict.fromkeys(fault for gpu in at_risk for fault in gpu.faults)),
        notes=_pod_notes(cluster, pod, held, at_risk),
    )


def _count_units(held: _Holdings) -> Counter[resources.Unit]:
    units: Counter[resources.Unit] = Counter()
    for gpu, grant in held.grants:
        kind = resources.classify(grant.resource)
        is_slice = gpu.kind == "slice" or (kind and kind.unit == "slice")
        units["replica" if grant.shared else "slice" if is_slice else "gpu"] += grant.count
    return units


def _mean_over_devices(uses: list[tuple[model.Gpu, model.Grant | model.Process]]) -> float | None:
    by_device = defaultdict(list)
    for gpu, use in uses:
        by_device[id(gpu)].append(use.utilization_percent)
    busy = usage.total(usage.total(percents) for percents in by_device.values())
    return None if busy is None else min(100, busy / len(by_device))


def _pod_notes(cluster: Cluster, pod: objects.Pod | None, held: _Holdings, at_risk: list[model.Gpu]) -> list[str]:
    missing = [gpu for gpu, _ in held.grants if gpu.kind == "unresolved" or gpu.state == "lost"]
    notes: list[str | None] = [note for gpu in missing for note in gpu.notes]
    notes += _fault_notes(at_risk)
    if cluster.snapshot.read_by_exec:  # A placeholder's note already says why a container is not running.
        notes += [in_pods.why_load_is_unknown(gpu) for gpu, _ in held.grants] + _ungranted_use_notes(held)
    else:
        notes += _ungranted_use_notes(held)
        if pod and held.grants:
            notes.append(pod.why_not_running({grant.container for _, grant in held.grants}))
    return _distinct(notes)


def _ungranted_use_notes(held: _Holdings) -> list[str]:
    notes, outside = [], held.processes_outside_grants()
    for relation, template in (("ungranted", "uses {} without a grant"), ("leftover", "left a process on {}")):
        if devices := _distinct(gpu.device for gpu, process in outside if process.relation == relation):
            notes.append(template.format("device " + ",".join(devices)))
    return notes


def age_seconds(pod: objects.Pod | None, now: datetime) -> float | None:
    created = pod.metadata.creation_timestamp if pod else None
    return max(0.0, now.timestamp() - created.timestamp()) if created else None


def processes(view: model.View) -> list[ProcessUse]:
    """Returns a row for each process on each device."""
    return [
        ProcessUse(**msgspec.structs.asdict(process), node=gpu.node, uuid=gpu.uuid, device=gpu.device, model=gpu.model)
        for gpu in view.gpus
        for process in gpu.processes
    ]


def devices_with_unknown_processes(view: model.View) -> list[model.Gpu]:
    """Returns the devices that a list of processes says nothing about.

    `view` must have all of each node's devices, since a pod may be using one that it doesn't hold.
    """
    unknown = []
    for node in view.by_node.values():
        for card in node.cards:
            for gpu in card.slices or [card.gpu]:  # A partitioned card's work runs on its slices.
                belongs_to_vm = (node.devices[gpu.id or ""].driver or "").startswith("vfio")
                if not gpu.processes_known and not belongs_to_vm:
                    unknown.append(gpu)
    return unknown


def nodes(cluster: Cluster, view: model.View) -> list[NodeUse]:
    """Returns a row for each node. `view` must have all of each node's devices."""
    return [_node(cluster, node) for node in view.by_node.values()]


class _CardStates:
    """Counts one node's cards by state. A count is None wherever 0 would claim more than was seen."""

    def __init__(self, node: model.JoinedNode) -> None:
        self._gpus = node.gpus
        self.cards = [gpu for gpu in node.gpus if gpu.kind == "card"]
        self._is_countable = bool(self.cards) or (node.status.status == "ok" and not node.gpus)
        self.total = 0 if self._is_countable and not node.gpus else node.card_count
        # Where only the API was read, the cards behind slices or replicas are counted and not listed.
        self._unlisted = max(0, (node.card_count or 0) - len(self.cards))
        self._is_partial = self._unlisted or any(gpu.resource and gpu.kind == "unresolved" for gpu in node.gpus)

    def count(self, *states: model.State) -> int | None:
        number = _count_in_states(self.cards, *states) if self._is_countable else None
        return None if self._is_partial and not number else number

    def count_unknown(self) -> int | None:
        if not (self._is_countable or self._unlisted):
            return None
        return sum(card.state == "unknown" for card in self.cards) + self._unlisted

    def count_faulty(self) -> int | None:
        faulty = sum(bool(gpu.serious_faults) for gpu in self._gpus if gpu.kind != "slice")
        all_were_checked = self._is_countable and all(card.health_known for card in self.cards)
        return faulty if faulty or all_were_checked else None


def _count_in_states(gpus: list[model.Gpu], *states: model.State) -> int | None:
    """Counts devices in these states. It is unknown if any device's holders are, and never 0 beside unknown devices."""
    unknown = [gpu for gpu in gpus if gpu.state == "unknown"]
    if any(not gpu.holders_known for gpu in unknown):
        return None
    number = sum(gpu.state in states for gpu in gpus)
    return None if unknown and not number and "allocated" not in states else number


def _node(cluster: Cluster, node: model.JoinedNode) -> NodeUse:
    """Sums up one node. Memory and power are summed over the cards that were read, and never over slices."""
    api_node = cluster.nodes[node.name]
    is_closed, cordoned = cluster.why_closed(api_node), api_node.spec.unschedulable
    states = _CardStates(node)
    cards, slices = states.cards, [gpu for gpu in node.gpus if gpu.kind == "slice"]
    busy = known(card.utilization_percent for card in cards)
    watts = known(card.power_watts for card in cards)
    with_memory = [card for card in cards if card.memory_used_bytes is not None and card.memory_total_bytes]
    return NodeUse(
        **msgspec.structs.asdict(node.status),
        models=_distinct(gpu.model for gpu in cards or node.gpus),
        driver_versions=_distinct(card.driver_version for card in cards),
        gpus=states.total,
        allocated=states.count("allocated"),
        free=0 if is_closed else states.count("free"),
        unavailable=states.count("unavailable", "lost"),
        unknown=states.count_unknown(),
        faulty=states.count_faulty(),
        slices=len(slices),
        slices_free=0 if is_closed else _count_in_states(slices, "free"),
        utilization_percent=sum(busy) / len(busy) if busy else None,
        memory_used_bytes=usage.total(card.memory_used_bytes for card in with_memory) if with_memory else None,
        memory_total_bytes=usage.total(card.memory_total_bytes for card in with_memory) if with_memory else None,
        max_temperature_celsius=max(known(card.temperature_celsius for card in cards), default=None),
        power_watts=round(sum(watts), 3) if watts else None,
        cordoned=cordoned,
        notes=_node_notes(node, cards, cordoned, len(busy)),
    )


def _node_notes(node: model.JoinedNode, cards: list[model.Gpu], cordoned: bool, cards_with_load: int) -> list[str]:
    notes = [*filter(None, ["cordoned" if cordoned else None, node.status.reason]), *node.warnings]
    if 0 < cards_with_load < len(cards):
        notes.append(f"UTIL covers only {cards_with_load} of {len(cards)} cards")
    if intruded := sum(any(process.relation in model.FOREIGN for process in gpu.processes) for gpu in node.gpus):
        notes.append(f"{plural(intruded, 'GPU')} used without a grant")
    for state in ("lost", "unknown"):
        if number := sum(card.state == state for card in cards):
            notes.append(f"{number} {state}")
    return notes + _fault_notes(gpu for gpu in node.gpus if gpu.kind != "slice")


def _fault_notes(gpus: Iterable[model.Gpu]) -> list[str]:
    """Names the faulty devices. Those with the same faults share a note."""
    devices = defaultdict(list)
    for gpu in gpus:
        if causes := faults.causes(gpu):
            devices["" if gpu.is_part_of_node else "device ", ", ".join(causes)].append(gpu.device)
    notes = []
    for (kind, named_causes), names in devices.items():
        named = ",".join(_distinct(names))  # Cards that only the API tells of have no names.
        notes.append(f"{kind}{named} faulty: {named_causes}" if named else f"faulty: {named_causes}")
    return notes


def _distinct(values: Iterable[str | None]) -> list[str]:
    """Returns each value that is not empty once, in the order of first appearance."""
    return [value for value in dict.fromkeys(values) if value]
