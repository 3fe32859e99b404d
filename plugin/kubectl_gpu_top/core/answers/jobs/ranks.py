"""A rank: one device in the hands of one job, with what was seen of it; or a job's pod that has no device to show."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpu_probe import wire
from kubectl_gpu_top.core.answers.jobs import activity
from kubectl_gpu_top.core.attribution import faults, model, usage
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster

Windows = Mapping[str, Sequence[wire.Sample]]  # by node


@dataclass(slots=True, eq=False)
class Rank:
    namespace: str | None  # None for a process outside any pod
    pod_name: str | None
    pod: objects.Pod | None
    node: str | None
    gpu: model.Gpu | None = None
    card_model: str | None = None  # also for a slice
    gpus: int = 1
    card_fraction: float | None = None
    card: activity.Card | None = None
    host: activity.Host = field(default_factory=activity.Host)
    process: wire.Process | None = None
    number: int | None = None
    node_rank: int | None = None
    absence: Literal["unread", "not-running", "lost"] | None = None
    why_absent: str = ""
    strangers: list[model.Process] = field(default_factory=list)  # others' processes on its device
    strangers_percent: float | None = 0
    xids: list[wire.Xid] = field(default_factory=list)
    node_faults: Sequence[model.Fault] = ()

    @property
    def activity(self) -> activity.Activity | None:
        return self.card.activity if self.card and not self.absence else None

    @property
    def said(self) -> wire.Rank:
        """What its launcher told it."""
        return (self.process and self.process.rank) or wire.Rank()

    @property
    def title(self) -> str:
        if self.number is not None:
            return f"rank {self.number}"
        owner = self.pod_name or (f"pid {self.process.pid}" if self.process else "a process")
        return owner + (f" GPU {self.gpu.device}" if self.gpu and self.gpu.device else "")

    @property
    def power_percent(self) -> float | None:
        watts, limit = (self.card.power_watts, self.gpu.power_limit_watts) if self.card and self.gpu else (None, None)
        return 100 * watts / limit if watts is not None and limit else None


def windows(cluster: Cluster) -> Windows:
    return {name: [*each.earlier, each.report.sample] for name, each in cluster.snapshot.probes.items() if each.report}


def on_devices(cluster: Cluster, view: model.View, samples: Windows) -> Iterator[Rank]:
    on_node = defaultdict(list)
    for gpu in view.gpus:
        on_node[gpu.node].append(gpu)
    for name, gpus in on_node.items():
        node = _Node(cluster, name, gpus, samples.get(name, ()))
        for gpu in gpus:
            yield from node.ranks(gpu)


class _Node:
    def __init__(self, cluster: Cluster, name: str, gpus: list[model.Gpu], samples: Sequence[wire.Sample]):
        probe = cluster.snapshot.probes.get(name)
        self._cluster = cluster
        self._report = report = probe.report if probe else None
        self._devices = {each.id: each for each in report.devices} if report else {}
        self._models = {gpu.id: gpu.model for gpu in gpus if gpu.id}
        self._faults = [fault for gpu in gpus if gpu.is_part_of_node for fault in gpu.serious_faults]
        self._processes = {
            (reading.device_id, each.pid): each
            for reading in (report.sample.readings if report else ())
            for each in reading.processes or ()
        }
        # A probe's first sample is of one moment, and has no rates.
        self._window = [each for each in samples if each.span_seconds] or list(samples[-1:])
        self._readings = [{each.device_id: each for each in sample.readings} for sample in self._window]

    def ranks(self, gpu: model.Gpu) -> Iterator[Rank]:
        users = [each for each in gpu.processes if each.relation != "system"]
        by_pod = defaultdict(list)
        for grant in gpu.grants:
            by_pod[grant.namespace, grant.pod, grant.pod_uid].append(grant)
        for (namespace, name, uid), grants in by_pod.items():
            own = [p for p in users if p.relation == "granted" and (p.namespace, p.pod) == (namespace, name)]
            others = [p for p in users if p not in own and (p.relation != "unknown" or p.pod not in (None, name))]
            rank = Rank(namespace, name, self._cluster.pods_by_uid.get(uid or ""), gpu.node)
            rank.card_fraction = usage.total(each.card_fraction for each in grants)
            rank.gpus = sum(each.count for each in grants) if gpu.kind == "unresolved" else 1
            self._observe(rank, gpu, own, others, usage.total(each.utilization_percent for each in grants))
            if why := rank.pod and rank.pod.why_not_running({each.container for each in grants}):
                rank.absence, rank.why_absent = rank.absence if rank.absence == "lost" else "not-running", why
            yield rank
        if not gpu.grants and self._cluster.snapshot.source == "local" and users:
            # With no cluster there are no grants, so a device is taken to be its largest user's.
            main = max(users, key=lambda each: each.memory_used_bytes or 0)
            others = [each for each in users if each is not main]
            rank = Rank(main.namespace, main.pod, None, gpu.node, card_fraction=1.0 if gpu.kind == "card" else None)
            self._observe(rank, gpu, [main], others, main.utilization_percent if others else gpu.utilization_percent)
            yield rank

    def _observe(
        self, rank: Rank, gpu: model.Gpu, own: list[model.Process], others: list[model.Process], credited: float | None
    ) -> None:
        rank.gpu, rank.card_model, rank.node_faults = (
            gpu,
            self._models.get(gpu.parent_id or "", gpu.model),
            self._faults,
        )
        device = self._devices.get(gpu.id or "")
        if device is None or self._report is None:
            rank.absence = "unread"
            rank.why_absent = "its device is unknown" if self._devices else "its node was not read"
            return
        rank.xids = [each for each in self._report.xids if faults.is_on(each, device)]
        if gpu.state == "lost":
            rank.absence, rank.why_absent = "lost", "its card is lost"
            return
        window = [
            (sample.span_seconds, readings.get(device.id) or wire.Reading(device.id))
            for sample, readings in zip(self._window, self._readings, strict=True)
        ]
        rank.card, rank.strangers = activity.of_card(device, window), others
        # Every rank may keep a small context on the first card.
        pids = [each.pid for each in sorted(own, key=lambda each: -(each.memory_used_bytes or 0))]
        if pids:
            rank.process, rank.host = self._processes[device.id, pids[0]], activity.of_processes(pids, window)
        if others:
            rank.strangers_percent = activity.load_of([each.pid for each in others], window)
            _take_own_part(rank.card, credited, activity.load_of(pids, window), rank.strangers_percent)


def _take_own_part(card: activity.Card, credited: float | None, own: float | None, others: float | None) -> None:
    """A shared device's readings are of all its users together."""
    if card.activity == "idle":
        return
    if credited is None or own is None or others is None:
        card.activity, card.doubt = "unclear", "its device has other users, and no load per process"
        card.utilization_percent = None
    elif others >= activity.IDLE_PERCENT:
        card.utilization_percent = card.peak_percent = own
        if own < activity.IDLE_PERCENT:
            card.activity = "idle"
        elif card.activity == "spinning":
            card.activity, card.doubt = "unclear", "its device spins, and has other users"
    elif credited < activity.IDLE_PERCENT and own < activity.IDLE_PERCENT:
        card.activity, card.utilization_percent, card.peak_percent = "idle", own, own
