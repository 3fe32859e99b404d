"""Writes Prometheus's text format. Names and labels are a promise to users, and an unknown value has no series."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import prometheus_client
from prometheus_client import core

from kubectl_gpu_top.core.answers import capacity, summaries
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.render import text

Series = tuple[Sequence[object], float | None]


@dataclass
class _Collector:
    """Hands finished metrics to prometheus_client, which wants a collector."""

    families: Iterable[core.Metric]

    def collect(self) -> Iterable[core.Metric]:
        return self.families


def exposition(families: Iterable[core.Metric]) -> str:
    """Returns the text that a scrape gets."""
    return prometheus_client.generate_latest(_Collector(families)).decode()


def gauge(name: str, description: str, labels: str, series: Iterable[Series]) -> core.Metric:
    """Returns a gauge. It adds up series with the same labels, as Prometheus refuses a scrape that has one twice."""
    sums: dict[tuple[str, ...], float] = {}
    for values, value in series:
        if value is not None:
            key = tuple("" if label is None else text.inert(str(label)) for label in values)
            sums[key] = sums.get(key, 0) + value
    family = core.GaugeMetricFamily(name, description, labels=labels.split())
    for key, value in sums.items():
        family.add_metric(key, value)
    return family


def capacity_gauges(rows: list[capacity.Row], instances: list[capacity.Instance]) -> list[core.Metric]:
    """Returns the five metrics that gpu-capacity-exporter has."""
    types = {(row.node, row.resource): row.gpu_type for row in rows}
    capacities = _capacity_by_type_and_node(rows)
    reserved = (((row.gpu_type, row.node), row.reserved) for row in rows)
    free = (((row.gpu_type, row.node), row.free) for row in rows)
    held = []
    for vm in instances:
        gpu_type = types.get((vm.node, vm.resource), vm.resource)
        held.append(((gpu_type, vm.node, vm.namespace, vm.name, vm.address or "unknown"), vm.count))
    labels = "gpu_type node"
    return [
        gauge("kubevirt_gpu_capacity", "GPUs of a type on a node.", labels, capacities.items()),
        gauge("kubevirt_gpu_reserved", "GPUs of a type that pods and VMs have reserved on a node.", labels, reserved),
        gauge("kubevirt_gpu_free", "GPUs of a type that a new pod or VM could get on a node.", labels, free),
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


def _capacity_by_type_and_node(rows: list[capacity.Row]) -> Counter[tuple[str, str]]:
    """Adds the rows' capacity up. Cards that two allocators offer count once."""
    capacities: Counter[tuple[str, str]] = Counter()
    for row in rows:
        key = (row.gpu_type, row.node)
        total = capacities[key] + row.capacity
        if row.unit == "gpu" and row.cards and capacities[key]:
            total = max(row.capacity, min(total, row.cards))
        capacities[key] = total
    return capacities


def exporter_gauges(up: bool, unlisted: list[str], succeeded_at: float | None) -> list[core.Metric]:
    """Returns the metrics about `serve` itself."""
    return [
        gauge("gpu_top_api_up", "Whether the last read of the API succeeded.", "", [((), float(up))]),
        gauge("gpu_top_api_last_success_timestamp_seconds", "When a read last succeeded.", "", [((), succeeded_at)]),
        gauge(
            "gpu_top_api_list_incomplete",
            "A kind of object that can't be listed in full.",
            "resource",
            (((resource,), 1) for resource in unlisted),
        ),
    ]


def _distinct_devices(gpus: list[model.Gpu]) -> list[model.Gpu]:
    """Lists each device once.

    With --exec several pods may describe one device. Unless they are known to share it, it is left out.
    """
    alike = defaultdict(list)
    for gpu in gpus:
        alike[(gpu.node, gpu.uuid, gpu.device, gpu.kind) if gpu.id else id(gpu)].append(gpu)
    return [same[0] for same in alike.values() if len(same) == 1 or all(gpu.shared or not gpu.grants for gpu in same)]


def gpu_gauges(view: model.View) -> list[core.Metric]:
    devices = _distinct_devices(view.gpus)

    def device_gauge(name: str, description: str, field: str, scale: float = 1) -> core.Metric:
        series = (
            ((gpu.node, gpu.uuid, gpu.device, gpu.kind, gpu.model), _scaled(getattr(gpu, field), scale))
            for gpu in devices
        )
        return gauge(f"gpu_top_gpu_{name}", description, "node uuid device kind model", series)

    def grant_gauge(name: str, description: str, field: str, scale: float = 1) -> core.Metric:
        series = (
            (
                (gpu.node, gpu.uuid, gpu.device, grant.namespace, grant.pod, grant.container, grant.resource),
                _scaled(getattr(grant, field), scale),
            )
            for gpu in view.gpus
            for grant in gpu.grants
        )
        return gauge(f"gpu_top_grant_{name}", description, "node uuid device namespace pod container resource", series)

    states = Counter((gpu.node, gpu.uuid, gpu.device, gpu.kind, gpu.model, gpu.state) for gpu in devices)
    return [
        _node_up_gauge(view),
        gauge("gpu_top_gpu_state", "Devices in a state.", "node uuid device kind model state", states.items()),
        device_gauge(
            "utilization_ratio", "The share of time in which the device ran a kernel.", "utilization_percent", 100
        ),
        device_gauge("memory_used_bytes", "Memory in use. A card's includes its slices'.", "memory_used_bytes"),
        device_gauge("memory_total_bytes", "The device's memory.", "memory_total_bytes"),
        device_gauge("temperature_celsius", "The card's temperature.", "temperature_celsius"),
        device_gauge("power_watts", "The card's power draw.", "power_watts"),
        grant_gauge("units", "Units of a resource that a container was granted on a device.", "count"),
        grant_gauge("utilization_ratio", "The holder's own utilisation of the device.", "utilization_percent", 100),
        grant_gauge("memory_used_bytes", "The holder's own memory on the device.", "memory_used_bytes"),
    ]


def process_gauges(view: model.View) -> list[core.Metric]:
    labels = "node uuid device pid name namespace pod container relation"
    keyed = [([getattr(process, label) for label in labels.split()], process) for process in summaries.processes(view)]
    memory = ((key, process.memory_used_bytes) for key, process in keyed)
    busy = ((key, _scaled(process.utilization_percent, 100)) for key, process in keyed)
    return [
        _node_up_gauge(view),
        gauge("gpu_top_process_memory_used_bytes", "A process's memory on a device.", labels, memory),
        gauge("gpu_top_process_utilization_ratio", "A process's utilisation of a device.", labels, busy),
    ]


def _node_up_gauge(view: model.View) -> core.Metric:
    series = (((node.name, node.status), float(node.status == "ok")) for node in view.nodes)
    return gauge("gpu_top_node_up", "Whether the node was read completely.", "node status", series)


def _scaled(value: float | None, scale: float) -> float | None:
    return None if value is None else value / scale
