"""Makes a rank of each device that a pod holds, with what the device and the pod's processes did."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpu_probe import wire
from kubectl_gpu_top.core.answers import grant_usage
from kubectl_gpu_top.core.answers.jobs import activity, families
from kubectl_gpu_top.core.attribution import model, usage
from kubectl_gpu_top.core.attribution.checks import device_access
from kubectl_gpu_top.core.attribution.checks.xid import is_on
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster

Windows = Mapping[str, Sequence[wire.Sample]]  # The key is the node's name.


@dataclass(slots=True, eq=False)
class Rank:
    """Stands for one device that a job holds, or for one of the job's pods that has no device to show."""

    namespace: str | None  # It is None for a process outside any pod.
    pod_name: str | None
    pod: objects.Pod | None
    node: str | None
    gpu: model.Gpu | None = None
    card_model: str | None = None  # For a slice, this is its card's model.
    gpus: int = 1
    card_fraction: float | None = None
    card: activity.DeviceActivity | None = None
    host: activity.HostActivity = field(default_factory=activity.HostActivity)
    process: wire.Process | None = None
    peers_on_device: list[wire.Process] = field(default_factory=list)  # Other ranks of its job that use its device.
    family: families.Family | None = None  # Outside any pod, this takes the pod's place.
    number: int | None = None
    node_rank: int | None = None  # This is its pod's position in the job.
    absence: Literal["unread", "not-running", "lost"] | None = None
    why_absent: str = ""
    other_processes: list[model.Process] = field(default_factory=list)  # They use its device, and are not its own.
    others_percent: float | None = 0
    xids: list[wire.Xid] = field(default_factory=list)
    node_faults: Sequence[model.Fault] = ()
    is_cut_off: bool = False  # Its container can no longer open its card.

    @property
    def activity(self) -> activity.Activity | None:
        return self.card.activity if self.card and not self.absence else None

    @property
    def from_environment(self) -> wire.Rank:
        """Returns the rank and world size that the launcher put into the process's environment."""
        return (self.process and self.process.rank) or wire.Rank()

    @property
    def title(self) -> str:
        if self.number is not None:
            return f"rank {self.number}"
        owner = self.pod_name or (f"pid {self.process.pid}" if self.process else "a process")
        return owner + (f" GPU {self.gpu.device}" if self.gpu and self.gpu.device else "")

    @property
    def power_percent(self) -> float | None:
        """Returns the mean power as a percentage of the card's limit."""
        watts, limit = (self.card.power_watts, self.gpu.power_limit_watts) if self.card and self.gpu else (None, None)
        return 100 * watts / limit if watts is not None and limit else None


def windows(cluster: Cluster) -> Windows:
    """Returns all of each probed node's samples, oldest first."""
    probes = cluster.snapshot.probes
    return {name: [*probe.earlier, probe.report.sample] for name, probe in probes.items() if probe.report}


def find(cluster: Cluster, view: model.View, samples: Windows) -> Iterator[Rank]:
    """Yields a rank for each pod on each device."""
    for node in view.by_node.values():
        readings = _NodeReadings(cluster, node, samples.get(node.name, ()))
        for gpu in node.gpus:
            yield from readings.ranks(gpu)


class _NodeReadings:
    """Holds what one node's probe read, and makes ranks from it."""

    def __init__(self, cluster: Cluster, node: model.JoinedNode, samples: Sequence[wire.Sample]):
        self._cluster, self._node = cluster, node
        self._faults = [fault for gpu in node.gpus if gpu.is_part_of_node for fault in gpu.serious_faults]
        self._cut_off = device_access.cut_off_pods(node)
        self._processes = {
            (reading.device_id, process.pid): process
            for reading in (node.report.sample.readings if node.report else ())
            for process in reading.processes or ()
        }
        self._readings = _readings_by_device(samples)
        self._is_local = cluster.snapshot.source == "local"
        self._families = families.find(self._processes.values()) if self._is_local else {}
        self._most_memory: dict[int, int] = defaultdict(int)  # This is what each PID has on its main device.
        for process in self._processes.values():
            self._most_memory[process.pid] = max(self._most_memory[process.pid], process.memory_used_bytes or 0)

    def ranks(self, gpu: model.Gpu) -> Iterator[Rank]:
        users = [process for process in gpu.processes if process.relation != "system"]
        for grants in grant_usage.grants_by_pod(gpu).values():
            yield self._holder_rank(gpu, grants, users)
        if not gpu.grants and self._is_local and users:
            yield self._local_rank(gpu, users)

    def _holder_rank(self, gpu: model.Gpu, grants: list[model.Grant], users: list[model.Process]) -> Rank:
        """Makes the rank of the one pod that these grants belong to."""
        grant = grants[0]
        rank = Rank(grant.namespace, grant.pod, self._cluster.pods_by_uid.get(grant.pod_uid or ""), gpu.node)
        rank.card_fraction = usage.total(grant.card_fraction for grant in grants)
        rank.gpus = sum(grant.count for grant in grants) if gpu.kind == "unresolved" else 1
        its_processes, other_processes = _split_by_owner(users, grant)
        credited_percent = usage.total(grant.utilization_percent for grant in grants)
        self._add_readings(rank, gpu, its_processes, other_processes, credited_percent)
        if why := rank.pod and rank.pod.why_not_running({grant.container for grant in grants}):
            rank.absence = "lost" if rank.absence == "lost" else "not-running"
            rank.why_absent = why
        return rank

    def _local_rank(self, gpu: model.Gpu, users: list[model.Process]) -> Rank:
        """Makes a rank of the process with the most memory, since a machine without a cluster has no grants."""
        main = max(users, key=lambda process: process.memory_used_bytes or 0)
        others = [process for process in users if not self._are_of_one_job(gpu, main, process)]
        its_processes = [process for process in users if self._are_of_one_job(gpu, main, process)]
        rank = Rank(main.namespace, main.pod, None, gpu.node, card_fraction=1.0 if gpu.kind == "card" else None)
        rank.family = None if main.pod else self._families.get(main.pid)
        its_percent = usage.total(process.utilization_percent for process in its_processes)
        self._add_readings(rank, gpu, its_processes, others, its_percent if others else gpu.utilization_percent)
        return rank

    def _are_of_one_job(self, gpu: model.Gpu, one: model.Process, other: model.Process) -> bool:
        """Tells whether two processes on a device share a pod or a family, or are ranks that a shell started."""
        if one.pod or other.pod:
            return (one.namespace, one.pod) == (other.namespace, other.pod)
        family, other_family = self._families[one.pid], self._families[other.pid]
        are_peers = families.are_peers(*(self._processes[gpu.id or "", process.pid] for process in (one, other)))
        return family == other_family or (are_peers and family.job == other_family.job)

    def _add_readings(
        self,
        rank: Rank,
        gpu: model.Gpu,
        its_processes: list[model.Process],
        other_processes: list[model.Process],
        credited_percent: float | None,
    ) -> None:
        """Fills in what the rank's device and processes did, or why that is unknown."""
        rank.gpu, rank.node_faults = gpu, self._faults
        rank.is_cut_off = f"{rank.namespace}/{rank.pod_name}" in self._cut_off
        rank.card_model = self._node.card_of(gpu).model
        device = self._node.devices.get(gpu.id or "")
        if device is None or self._node.report is None:
            rank.absence = "unread"
            rank.why_absent = "its device is unknown" if self._node.devices else "its node was not read"
            return
        rank.xids = [xid for xid in self._node.report.xids if is_on(xid, device)]
        if gpu.state == "lost":
            rank.absence, rank.why_absent = "lost", "its card is lost"
            return
        window = [(seconds, readings.get(device.id) or wire.Reading(device.id)) for seconds, readings in self._readings]
        rank.card, rank.other_processes = activity.device_activity(device, window), other_processes
        pids = [process.pid for process in its_processes]
        if pids:
            self._add_processes(rank, [self._processes[device.id, pid] for pid in pids], window)
        if other_processes:
            rank.others_percent = activity.process_utilization([process.pid for process in other_processes], window)
            its_percent = activity.process_utilization(pids, window)
            _leave_out_other_users(rank.card, credited_percent, its_percent, rank.others_percent)

    def _add_processes(self, rank: Rank, processes: list[wire.Process], window: activity.Window) -> None:
        """Chooses the process that stands for the rank: that with the most memory, or a halted rank beside it.

        Every rank may keep a small context on the first card. What it does counts for its own card, not for that one.
        """
        processes = sorted(processes, key=lambda process: -(process.memory_used_bytes or 0))
        at_home = [
            process for process in processes if (process.memory_used_bytes or 0) >= self._most_memory[process.pid]
        ]
        largest, *smaller = at_home or processes
        halted = (
            process for process in smaller if families.are_peers(largest, process) and _is_halted(process, window)
        )
        rank.process = main = next(halted, largest)
        rank.peers_on_device = [process for process in processes if families.are_peers(main, process)]
        pids = dict.fromkeys(process.pid for process in (main, largest, *smaller))
        rank.host = activity.host_activity(list(pids), window)


def _is_halted(process: wire.Process, window: activity.Window) -> bool:
    return activity.host_activity([process.pid], window).state in ("stopped", "dead")


def _readings_by_device(samples: Sequence[wire.Sample]) -> list[tuple[float, dict[str, wire.Reading]]]:
    """Returns each sample's seconds and readings. A probe's first sample has no rates, so it is used only if alone."""
    window = [sample for sample in samples if sample.span_seconds] or samples[-1:]
    return [(sample.span_seconds, {reading.device_id: reading for reading in sample.readings}) for sample in window]


def _split_by_owner(users: list[model.Process], grant: model.Grant) -> tuple[list[model.Process], list[model.Process]]:
    """Returns the holder's processes and those of others. A process that may be either is in neither list."""
    its_processes, other_processes = [], []
    for process in users:
        if process.relation == "granted" and (process.namespace, process.pod) == (grant.namespace, grant.pod):
            its_processes.append(process)
        elif process.relation != "unknown" or process.pod not in (None, grant.pod):
            other_processes.append(process)
    return its_processes, other_processes


def _leave_out_other_users(
    card: activity.DeviceActivity,
    credited_percent: float | None,
    its_percent: float | None,
    others_percent: float | None,
) -> None:
    """Narrows a shared device's activity, which is that of all its users together, to one rank's part.

    `credited_percent` is the load that the join gave to the rank's pod, and `its_percent` is that of its processes.
    """
    if card.activity == "idle":
        return
    if credited_percent is None or its_percent is None or others_percent is None:
        card.activity, card.why_unclear = "unclear", "its device has other users, and no load per process"
        card.utilization_percent = None
    elif others_percent >= activity.IDLE_PERCENT:
        card.utilization_percent = card.peak_percent = its_percent
        if its_percent < activity.IDLE_PERCENT:
            card.activity = "idle"
        elif card.activity == "spinning":
            card.activity, card.why_unclear = "unclear", "its device spins, and has other users"
    elif credited_percent < activity.IDLE_PERCENT and its_percent < activity.IDLE_PERCENT:
        card.activity, card.utilization_percent, card.peak_percent = "idle", its_percent, its_percent
