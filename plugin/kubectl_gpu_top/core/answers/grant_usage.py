"""Follows each holder of a device through a window's samples.

Every sample is joined on its own, so a holder answers only for the time during which it held the device.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from kubectl_gpu_top.core.attribution import join, model, node_sample, usage
from kubectl_gpu_top.core.facts.cluster import Cluster

_Key = tuple[str | None, str, str, str | None]


@dataclass(frozen=True)
class Point:
    seconds: float
    utilization_percent: float | None
    peak_percent: float | None
    video_percent: float | None
    memory_used_bytes: int | None
    device_percent: float | None


@dataclass
class GrantUsage:
    """One pod's hold on one device, still in force at the end of the window."""

    gpu: model.Gpu
    grants: list[model.Grant]  # one per container
    points: list[Point] = field(default_factory=list)
    was_watched: bool = False  # over a window; one reading can fall between two batches


def on_node(cluster: Cluster, name: str, gpus: list[model.Gpu]) -> list[GrantUsage]:
    """`gpus` is the node's joined last sample."""
    usages = [GrantUsage(gpu, grants) for gpu in gpus for grants in _by_pod(gpu).values()]
    probe = cluster.snapshot.probes.get(name)
    if not (probe and probe.report and probe.report.devices):
        return usages
    history: dict[_Key, list[Point]] = defaultdict(list)
    held_before: set[_Key] = set()
    for sample in (*probe.earlier, probe.report.sample):
        is_last = sample is probe.report.sample
        joined = (
            gpus
            if is_last
            else join.gpus_in(node_sample.NodeSample(cluster, cluster.nodes[name], probe.report, sample))
        )
        held = {key: _point(gpu, grants, sample.span_seconds) for gpu in joined for key, grants in _by_pod(gpu).items()}
        for key, point in held.items():
            # A reading covers the time since the previous sample, so a holder's first one is partly its predecessor's.
            if key in held_before or not probe.earlier:
                history[key].append(point)
        held_before = set(held)
    for each in usages:
        if each.gpu.id or each.grants[0].utilization_percent is not None:
            each.points = history[_key(each.gpu, each.grants[0])]
            each.was_watched = bool(probe.earlier)
    return usages


def mean(points: list[Point], values: Iterable[float | None]) -> float | None:
    """Weighted by time. A failed read is no zero; where most reads failed, there is no mean."""
    known = [(point.seconds or 1.0, value) for point, value in zip(points, values, strict=True) if value is not None]
    weight = sum(seconds for seconds, _ in known)
    if not known or weight < sum(point.seconds or 1.0 for point in points) / 2:
        return None
    return sum(seconds * value for seconds, value in known) / weight


def _key(gpu: model.Gpu, grant: model.Grant) -> _Key:
    return gpu.id, grant.namespace, grant.pod, grant.pod_uid


def _by_pod(gpu: model.Gpu) -> dict[_Key, list[model.Grant]]:
    found = defaultdict(list)
    for grant in gpu.grants:
        found[_key(gpu, grant)].append(grant)
    return found


def _point(gpu: model.Gpu, grants: list[model.Grant], seconds: float) -> Point:
    busy = usage.total(grant.utilization_percent for grant in grants)
    # The driver's peak is the card's, and so the holder's only if all of the card's load is.
    peak = gpu.peak_utilization_percent if busy == gpu.utilization_percent else None
    return Point(
        seconds,
        busy,
        busy if peak is None else peak,
        usage.total(grant.video_percent for grant in grants),
        usage.total(grant.memory_used_bytes for grant in grants),
        usage.total([gpu.utilization_percent, usage.video_percent(gpu) or 0]),
    )
