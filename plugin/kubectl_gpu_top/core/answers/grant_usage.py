"""Follows each holder of a device through a window's samples.

Every sample is joined on its own, so a holder answers only for the time during which it held the device.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from kubectl_gpu_top.core.answers.arithmetic import mean_over_time
from kubectl_gpu_top.core.attribution import join, model, node_sample, usage
from kubectl_gpu_top.core.facts.cluster import Cluster

_Key = tuple[str | None, str, str, str | None]  # It holds a device's ID, and a pod's namespace, name and UID.


@dataclass(frozen=True)
class Point:
    """Holds one pod's use of one device in one sample."""

    seconds: float
    utilization_percent: float | None
    peak_percent: float | None
    video_percent: float | None
    memory_used_bytes: int | None
    device_percent: float | None  # This is the whole device's load, whoever caused it.


@dataclass
class GrantUsage:
    """Describes one pod's use of a device that it still holds at the end of the window."""

    gpu: model.Gpu
    grants: list[model.Grant]  # There is one for each container.
    points: list[Point] = field(default_factory=list)
    was_watched: bool = False  # It was read more than once. A single reading can fall between two batches.

    @property
    def seconds(self) -> float:
        return sum(point.seconds for point in self.points)

    @property
    def card_fraction(self) -> float | None:
        return usage.total(grant.card_fraction for grant in self.grants)

    def mean(self, figure: Callable[[Point], float | None]) -> float | None:
        """Returns the mean of one figure over the time for which the pod held the device."""
        return mean_over_time((point.seconds, figure(point)) for point in self.points)


def on_node(cluster: Cluster, node: model.JoinedNode) -> list[GrantUsage]:
    """Returns the use of every held device of a node."""
    usages = [GrantUsage(gpu, grants) for gpu in node.gpus for grants in grants_by_pod(gpu).values()]
    probe = cluster.snapshot.probes.get(node.name)
    if not (probe and probe.report and probe.report.devices):
        return usages
    samples = []
    for sample in probe.earlier:
        earlier_gpus = join.gpus_in(node_sample.NodeSample(cluster, cluster.nodes[node.name], probe.report, sample))
        samples.append(_points(earlier_gpus, sample.span_seconds))
    samples.append(_points(node.gpus, probe.report.sample.span_seconds))
    for held in usages:
        if held.gpu.id or held.grants[0].utilization_percent is not None:
            held.points = _points_while_held(_key(held.gpu, held.grants[0]), samples)
            held.was_watched = bool(probe.earlier)
    return usages


def _points_while_held(key: _Key, samples: list[dict[_Key, Point]]) -> list[Point]:
    """Returns one holder's points. Its first is left out, since it partly covers the time of the holder before it."""
    if len(samples) == 1:
        return [samples[0][key]]
    return [sample[key] for previous, sample in itertools.pairwise(samples) if key in previous and key in sample]


def _points(gpus: list[model.Gpu], seconds: float) -> dict[_Key, Point]:
    return {key: _point(gpu, grants, seconds) for gpu in gpus for key, grants in grants_by_pod(gpu).items()}


def _key(gpu: model.Gpu, grant: model.Grant) -> _Key:
    return gpu.id, grant.namespace, grant.pod, grant.pod_uid


def grants_by_pod(gpu: model.Gpu) -> dict[_Key, list[model.Grant]]:
    by_pod = defaultdict(list)
    for grant in gpu.grants:
        by_pod[_key(gpu, grant)].append(grant)
    return by_pod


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
