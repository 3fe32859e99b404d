"""Prometheus's text format. Names and labels are a promise to users, and an unknown value has no series."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import prometheus_client
from prometheus_client import core

from kubectl_gpu_top.core.answers import capacity, summaries, vms
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.render import text

Series = tuple[Sequence[object], float | None]


@dataclass
class _Fixed:
    families: Iterable[core.Metric]

    def collect(self) -> Iterable[core.Metric]:
        return self.families


def exposition(families: Iterable[core.Metric]) -> str:
    return prometheus_client.generate_latest(_Fixed(families)).decode()


def gauge(name: str, description: str, labels: str, series: Iterable[Series]) -> core.Metric:
    """Series with the same labels are added up: Prometheus refuses a scrape that has one twice."""
    sums: dict[tuple[str, ...], float] = {}
    for values, value in series:
        if value is not None:
            key = tuple("" if each is None else text.inert(str(each)) for each in values)
            sums[key] = sums.get(key, 0) + value
    family = core.GaugeMetricFamily(name, description, labels=labels.split())
    for key, value in sums.items():
        family.add_metric(key, value)
    return family


def capacity_gauges(rows: list[capacity.Row], instances: list[vms.Instance]) -> list[core.Metric]:
    """The five metrics of gpu-capacity-exporter."""
    types = {(row.node, row.resource): row.gpu_type for row in rows}
    capacities = _physical(rows)
    by_node = [
        gauge(
            f"kubevirt_gpu_{field}",
            description,
            "gpu_type node",
            capacities.items() if field == "capacity" else (((r.gpu_type, r.node), getattr(r, field)) for r in rows),
        )
        for field, description in (
            ("capacity", "GPUs of a type on a node."),
            ("reserved", "GPUs of a type that pods and VMs have reserved on a node."),
            ("free", "GPUs of a type that a new pod or VM could get on a node."),
        )
    ]
    held = [
        ((types.get((e.node, e.resource), e.resource), e.node, e.namespace, e.name, e.address or "unknown"), e.count)
        for e in instances
    ]
    return [
        *by_node,
        gauge(
            "kubevirt_gpu_total_cluster_capacity",
            "GPUs of a type in the cluster.",
            "gpu_type",
            (((gpu_type,), count) for (gpu_type, _), count in capacities.items()),
        ),
        gauge(
            "kubevirt_gpu_instance", "GPUs of a type that a VM holds.", "gpu_type node namespace instance address", held
        ),
    ]


def _physical(rows: list[capacity.Row]) -> Counter[tuple[str, str]]:
    """Capacity by type and node. Cards that two allocators offer count once."""
    found: Counter[tuple[str, str]] = Counter()
    for row in rows:
        key = (row.gpu_type, row.node)
        total = found[key] + row.capacity
        found[key] = (
            max(row.capacity, min(total, row.cards)) if row.unit == "gpu" and row.cards and found[key] else total
        )
    return found


def exporter_gauges(up: bool, unlisted: list[str], succeeded_at: float | None) -> list[core.Metric]:
    return [
        gauge("gpu_top_api_up", "Whether the last read of the API succeeded.", "", [((), float(up))]),
        gauge("gpu_top_api_last_success_timestamp_seconds", "When a read last succeeded.", "", [((), succeeded_at)]),
        gauge(
            "gpu_top_api_list_incomplete",
            "A kind of object that can't be listed in full.",
            "resource",
            (((each,), 1) for each in unlisted),
        ),
    ]


def _once_each(gpus: list[model.Gpu]) -> list[model.Gpu]:
    """With --exec several pods may describe one device. Unless they are known to share it, none is believed."""
    alike = defaultdict(list)
    for gpu in gpus:
        alike[(gpu.node, gpu.uuid, gpu.device, gpu.kind) if gpu.id else id(gpu)].append(gpu)
    return [same[0] for same in alike.values() if len(same) == 1 or all(g.shared or not g.grants for g in same)]


def gpu_gauges(view: model.View) -> list[core.Metric]:
    devices = _once_each(view.gpus)

    def of_devices(name: str, description: str, field: str, scale: float = 1) -> core.Metric:
        series = (((g.node, g.uuid, g.device, g.kind, g.model), _scaled(getattr(g, field), scale)) for g in devices)
        return gauge(f"gpu_top_gpu_{name}", description, "node uuid device kind model", series)

    def of_grants(name: str, description: str, field: str, scale: float = 1) -> core.Metric:
        series = (
            (
                (gpu.node, gpu.uuid, gpu.device, g.namespace, g.pod, g.container, g.resource),
                _scaled(getattr(g, field), scale),
            )
            for gpu in view.gpus
            for g in gpu.grants
        )
        return gauge(f"gpu_top_grant_{name}", description, "node uuid device namespace pod container resource", series)

    states = Counter((gpu.node, gpu.uuid, gpu.device, gpu.kind, gpu.model, gpu.state) for gpu in devices)
    return [
        _of_nodes(view),
        gauge("gpu_top_gpu_state", "Devices in a state.", "node uuid device kind model state", states.items()),
        of_devices(
            "utilization_ratio", "The share of time in which the device ran a kernel.", "utilization_percent", 100
        ),
        of_devices("memory_used_bytes", "Memory in use. A card's includes its slices'.", "memory_used_bytes"),
        of_devices("memory_total_bytes", "The device's memory.", "memory_total_bytes"),
        of_devices("temperature_celsius", "The card's temperature.", "temperature_celsius"),
        of_devices("power_watts", "The card's power draw.", "power_watts"),
        of_grants("units", "Units of a resource that a container was granted on a device.", "count"),
        of_grants("utilization_ratio", "The holder's own utilisation of the device.", "utilization_percent", 100),
        of_grants("memory_used_bytes", "The holder's own memory on the device.", "memory_used_bytes"),
    ]


def process_gauges(view: model.View) -> list[core.Metric]:
    labels = "node uuid device pid name namespace pod container relation"
    keyed = [([getattr(each, label) for label in labels.split()], each) for each in summaries.processes(view)]
    memory = ((key, each.memory_used_bytes) for key, each in keyed)
    busy = ((key, _scaled(each.utilization_percent, 100)) for key, each in keyed)
    return [
        _of_nodes(view),
        gauge("gpu_top_process_memory_used_bytes", "A process's memory on a device.", labels, memory),
        gauge("gpu_top_process_utilization_ratio", "A process's utilisation of a device.", labels, busy),
    ]


def _of_nodes(view: model.View) -> core.Metric:
    series = (((node.name, node.status), float(node.status == "ok")) for node in view.nodes)
    return gauge("gpu_top_node_up", "Whether the node was read completely.", "node status", series)


def _scaled(value: float | None, scale: float) -> float | None:
    return None if value is None else value / scale
