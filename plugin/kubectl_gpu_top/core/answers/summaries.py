"""The joined picture regrouped: by pod, by process and by node."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime

import msgspec

from kubectl_gpu_top.core.attribution import faults, in_pods, model, usage
from kubectl_gpu_top.core.facts import machines, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster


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
    gpus: int  # granted whole; the next two are never added to it
    slices: int
    replicas: int
    card_fraction: float | None
    utilization_percent: float | None  # the mean over its devices
    memory_used_bytes: int | None
    processes: int | None
    faults: list[model.Fault]  # of the devices that it holds or uses
    notes: list[str]


class ProcessUse(model.Process, kw_only=True):
    node: str
    uuid: str | None
    device: str | None
    model: str | None


class NodeUse(model.NodeStatus, kw_only=True):
    models: list[str]
    driver_versions: list[str]
    gpus: int | None  # physical cards, which the next four count by state
    allocated: int | None
    free: int | None
    unavailable: int | None  # with the lost ones
    unknown: int | None
    faulty: int | None  # in any state
    slices: int
    slices_free: int | None
    utilization_percent: float | None  # the mean over the cards that tell theirs
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    max_temperature_celsius: float | None
    power_watts: float | None
    cordoned: bool
    notes: list[str]


class _Holdings:
    def __init__(self) -> None:
        self.grants: list[tuple[model.Gpu, model.Grant]] = []
        self.processes: list[tuple[model.Gpu, model.Process]] = []


def pods(cluster: Cluster, view: model.View) -> list[PodUse]:
    """Every pod that holds a device or uses one."""
    found: dict[tuple[str, str, str, str], _Holdings] = defaultdict(_Holdings)
    for gpu in view.gpus:
        for grant in gpu.grants:
            found[grant.namespace, grant.pod, gpu.node, grant.pod_uid or ""].grants.append((gpu, grant))
    for gpu in view.gpus:
        for each in gpu.processes:
            if each.namespace and each.pod and each.relation != "system":
                by_name = (each.namespace, each.pod, gpu.node, "")
                key = by_name if by_name in found else (*by_name[:3], each.pod_uid or "")
                found[key].processes.append((gpu, each))
    parts = defaultdict(list)
    for gpu in (gpu for gpu in view.gpus if gpu.is_part_of_node):
        parts[gpu.node].append(gpu)
    return [_pod(cluster, view.taken_at, key, found[key], parts[key[2]]) for key in sorted(found)]


def _pod(
    cluster: Cluster, now: datetime, key: tuple[str, str, str, str], held: _Holdings, parts: list[model.Gpu]
) -> PodUse:
    pod = cluster.pods_by_uid.get(key[3])
    outside = [(gpu, each) for gpu, each in held.processes if not any(gpu is own for own, _ in held.grants)]
    outside += [
        (gpu, each) for gpu, each in held.processes if each.relation == "leftover" and (gpu, each) not in outside
    ]
    uses: list[tuple[model.Gpu, model.Grant | model.Process]] = [*held.grants, *outside]
    by_device = defaultdict(list)
    for gpu, use in uses:
        by_device[id(gpu)].append(use.utilization_percent)
    busy = usage.total(usage.total(values) for values in by_device.values())
    notes = [note for gpu, _ in held.grants if gpu.kind == "unresolved" or gpu.state == "lost" for note in gpu.notes]
    at_risk = [*(gpu for gpu, _ in uses), *(parts if held.grants else ())]
    notes += _fault_notes(at_risk)
    if cluster.snapshot.source == "exec":
        notes += filter(None, (in_pods.doubt(gpu) for gpu, _ in held.grants))
    for relation, text in (("ungranted", "uses {} without a grant"), ("leftover", "left a process on {}")):
        if devices := _distinct(gpu.device for gpu, each in outside if each.relation == relation):
            notes.append(text.format("device " + ",".join(devices)))
    if pod and held.grants and cluster.snapshot.source != "exec":  # there, a stand-in's note says so
        notes += filter(None, [pod.why_not_running({grant.container for _, grant in held.grants})])
    units: Counter[str] = Counter()
    for gpu, grant in held.grants:
        kind = resources.classify(grant.resource)
        is_slice = gpu.kind == "slice" or (kind and kind.unit == "slice")
        units["replica" if grant.shared else "slice" if is_slice else "gpu"] += grant.count
    return PodUse(
        namespace=key[0],
        pod=key[1],
        node=key[2],
        workload=cluster.workload(pod) if pod else None,
        vm=machines.vm_name(pod) if pod else None,
        phase=pod.status.phase if pod else None,
        age_seconds=age_seconds(pod, now),
        models=_distinct(gpu.model for gpu, _ in uses),
        devices=_distinct(gpu.device for gpu, _ in uses),
        uuids=_distinct(gpu.uuid for gpu, _ in uses),
        gpus=units["gpu"],
        slices=units["slice"],
        replicas=units["replica"],
        card_fraction=usage.total(grant.card_fraction for _, grant in held.grants),
        utilization_percent=None if busy is None else min(100, busy / len(by_device)),
        memory_used_bytes=usage.total(use.memory_used_bytes for _, use in uses),
        processes=len({each.pid for _, each in held.processes})
        if all(gpu.processes_known for gpu, _ in uses)
        else None,
        faults=list(dict.fromkeys(fault for gpu in at_risk for fault in gpu.faults)),
        notes=_distinct(notes),
    )


def age_seconds(pod: objects.Pod | None, now: datetime) -> float | None:
    created = pod.metadata.creation_timestamp if pod else None
    return max(0.0, now.timestamp() - created.timestamp()) if created else None


def processes(view: model.View) -> list[ProcessUse]:
    return [
        ProcessUse(**msgspec.structs.asdict(process), node=gpu.node, uuid=gpu.uuid, device=gpu.device, model=gpu.model)
        for gpu in view.gpus
        for process in gpu.processes
    ]


def nodes(cluster: Cluster, view: model.View) -> list[NodeUse]:
    """`view` has all of each node's devices."""
    return [_node(cluster, node.status, node.gpus, node.card_count) for node in view.by_node.values()]


def _count(gpus: list[model.Gpu], *states: model.State) -> int | None:
    """Unknown if a device whose holders are unknown may belong to it, and never 0 beside devices that are unknown."""
    found, doubted = sum(gpu.state in states for gpu in gpus), [gpu for gpu in gpus if gpu.state == "unknown"]
    if any(not gpu.holders_known for gpu in doubted):
        return None
    return None if doubted and not found and "allocated" not in states else found


def _node(cluster: Cluster, status: model.NodeStatus, gpus: list[model.Gpu], total: int | None) -> NodeUse:
    """Memory and power are summed over the cards that were read, and never over slices."""
    node = cluster.nodes[status.name]
    closed, cordoned = cluster.why_closed(node), node.spec.unschedulable
    cards = [gpu for gpu in gpus if gpu.kind == "card"]
    slices = [gpu for gpu in gpus if gpu.kind == "slice"]
    countable = bool(cards) or (status.status == "ok" and not gpus)
    lost, unknown = (sum(card.state == state for card in cards) for state in ("lost", "unknown"))
    unlisted = max(0, (total or 0) - len(cards))  # behind slices or replicas, where only the API was read

    def count(*states: model.State) -> int | None:
        found = _count(cards, *states) if countable else None
        is_partial = unlisted or any(gpu.resource and gpu.kind == "unresolved" for gpu in gpus)
        return None if is_partial and not found else found

    busy = [card.utilization_percent for card in cards if card.utilization_percent is not None]
    with_memory = [card for card in cards if card.memory_used_bytes is not None and card.memory_total_bytes]
    watts = [card.power_watts for card in cards if card.power_watts is not None]
    heat = [card.temperature_celsius for card in cards if card.temperature_celsius is not None]
    notes = [*filter(None, ["cordoned" if cordoned else None, status.reason]), *status.warnings]
    if busy and len(busy) < len(cards):
        notes.append(f"utilisation is of {len(busy)} of {len(cards)} cards")
    if intruded := sum(any(each.relation in model.FOREIGN for each in gpu.processes) for gpu in gpus):
        notes.append(f"{intruded} used without a grant")
    notes += [f"{number} {state}" for state, number in (("lost", lost), ("unknown", unknown)) if number]
    notes += _fault_notes(gpu for gpu in gpus if gpu.kind != "slice")
    faulty = sum(bool(gpu.serious_faults) for gpu in gpus if gpu.kind != "slice")
    return NodeUse(
        notes=notes,
        cordoned=cordoned,
        **msgspec.structs.asdict(status),
        models=_distinct(gpu.model for gpu in cards or gpus),
        driver_versions=_distinct(card.driver_version for card in cards),
        gpus=0 if countable and not gpus else total,
        allocated=count("allocated"),
        free=0 if closed else count("free"),
        unavailable=count("unavailable", "lost"),
        unknown=unknown + unlisted if countable or unlisted else None,
        faulty=faulty if faulty or (countable and all(card.health_known for card in cards)) else None,
        slices=len(slices),
        slices_free=0 if closed else _count(slices, "free"),
        utilization_percent=sum(busy) / len(busy) if busy else None,
        memory_used_bytes=usage.total(card.memory_used_bytes for card in with_memory) if with_memory else None,
        memory_total_bytes=usage.total(card.memory_total_bytes for card in with_memory) if with_memory else None,
        max_temperature_celsius=max(heat, default=None),
        power_watts=round(sum(watts), 3) if watts else None,
    )


def _fault_notes(gpus: Iterable[model.Gpu]) -> list[str]:
    """Devices with the same faults share a note."""
    devices = defaultdict(list)
    for gpu in gpus:
        if causes := faults.causes(gpu):
            devices["" if gpu.is_part_of_node else "device ", ", ".join(causes)].append(gpu.device)
    return [f"{kind}{','.join(_distinct(names))} faulty: {causes}" for (kind, causes), names in devices.items()]


def _distinct(values: Iterable[str | None]) -> list[str]:
    return [value for value in dict.fromkeys(values) if value]
