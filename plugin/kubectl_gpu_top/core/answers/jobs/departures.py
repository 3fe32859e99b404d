"""Finds the ranks that have left a job while others spin, because their node is down or their pod has ended."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from kubectl_gpu_top.core.answers.arithmetic import known
from kubectl_gpu_top.core.answers.jobs import grouping, ranks, remedies, servers, symptoms
from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import gangs, nodes, objects
from kubectl_gpu_top.core.facts.cluster import Cluster

_FINISHING_SECONDS = 60  # The ranks of a job that finishes well end within this time of each other.
_ENDED_WELL = ("Succeeded", "Completed")  # The first is a pod's phase, and the second a container's reason.
_STARTING = ("Pending", "ContainerCreating", "PodInitializing")  # These are Kubernetes's reasons.


@dataclass(frozen=True)
class Departure:
    evidence: str
    remedy: str
    may_be_finishing: bool = False  # If so, the other ranks may be about to end too.


@dataclass(frozen=True)
class _LeftBehind:
    """Sums up the ranks that spin."""

    age: float  # This is the age of the youngest process, or 0 if none is known.
    watched_seconds: float
    is_being_deleted: bool

    @classmethod
    def of(cls, spinning: list[ranks.Rank]) -> "_LeftBehind":
        return cls(
            age=min(known(rank.process.age_seconds for rank in spinning if rank.process), default=0),
            watched_seconds=min(rank.card.seconds for rank in spinning if rank.card),
            is_being_deleted=all(rank.pod and _is_deleted(rank.pod) for rank in spinning),
        )


def is_starting(why_not_running: str) -> bool:
    return why_not_running in _STARTING


def is_coming_up(why_not_running: str, age: float | None) -> bool:
    """Tells whether a pod that does not run is still within its time to pull an image and run its init containers."""
    return is_starting(why_not_running) and age is not None and age < symptoms.YOUNG_SECONDS


def in_use(peers: grouping.RankGroup) -> list[ranks.Rank]:
    """Leaves out the spare cards, on which the job has no rank."""
    return [rank for rank in peers.members if rank.process or rank.activity != "idle" or not peers.has_spare_cards]


class Finder:
    """Looks for departures in the API's objects, since a rank that has left gives no readings."""

    def __init__(self, cluster: Cluster) -> None:
        self._now = cluster.snapshot.taken_at
        self._nodes_down = {name for name, node in cluster.nodes.items() if not nodes.is_ready(node)}
        self._ended_pods: dict[object, list[objects.Pod]] = defaultdict(list)
        self._unread_pods: dict[object, list[objects.Pod]] = defaultdict(list)
        self._has_all_nodes = not cluster.snapshot.node_scope
        self._nodes = cluster.nodes
        read = {name for name, probe in cluster.snapshot.probes.items() if probe.report}
        for pod in (*cluster.snapshot.pods, *(cluster.snapshot.distant_pods or ())):
            if not pod.active and trimming.wants_gpu(pod):
                self._ended_pods[gangs.job_key(pod)].append(pod)
            elif pod.spec.node_name and pod.spec.node_name not in read and trimming.wants_gpu(pod):
                self._unread_pods[_kind_of_worker(pod)].append(pod)

    def find(self, group: grouping.Group, peers: grouping.RankGroup) -> dict[ranks.Rank, Departure]:
        """Returns the ranks that have left the spinning ones behind. Those that failed come first."""
        spinning = [rank for rank in peers.members if rank.activity == "spinning"]
        if not spinning or (group.has_spare_cards and servers.may_wait_for_requests(peers.members)):
            return {}  # One Ray cluster holds many replicas, which don't need each other.
        candidates = [rank for rank in in_use(peers) if rank.activity not in ("spinning", "working")]
        if not peers.has_spare_cards and (group.is_gang or peers.missing):
            candidates += self._former_ranks(peers, spinning[0])
        if peers.missing and spinning[0].from_environment.slurm_job is not None:
            candidates += self._lost_workers(peers, spinning[0])
        left_behind = _LeftBehind.of(spinning)
        found = [(rank, why) for rank in candidates if (why := self._departure(rank, left_behind, peers.age_seconds))]
        return dict(sorted(found, key=lambda pair: pair[1].may_be_finishing))

    def _former_ranks(self, peers: grouping.RankGroup, survivor: ranks.Rank) -> list[ranks.Rank]:
        """Makes a rank of each pod that ended during the job's present run, holds no card, and has no successor."""
        ended = self._ended_pods.get(gangs.job_key(survivor.pod), []) if survivor.pod else []
        if not ended:
            return []
        pods = {rank.pod.metadata.uid: rank.pod for rank in peers.members if rank.pod}
        filled = set(map(gangs.member, pods.values())) - {None}
        former = [
            ranks.Rank(*pod.metadata.key, pod, pod.spec.node_name, gpus=0, absence="not-running")
            for pod in ended
            if pod.metadata.uid not in pods and gangs.member(pod) not in filled and self._ended_in_run(pod, peers)
        ]
        if len(former) == len(peers.missing) == 1:
            former[0].number = peers.missing[0]
        return former

    def _lost_workers(self, peers: grouping.RankGroup, survivor: ranks.Rank) -> list[ranks.Rank]:
        """Makes a rank of each Slurm worker whose node went down during the job, if its missing ranks must be there.

        Only a process tells which Slurm job a pod runs, so any other worker that was not read could have them too.
        """
        unread = self._unread_pods.get(_kind_of_worker(survivor.pod), []) if survivor.pod else []
        if not self._has_all_nodes or any(pod.spec.node_name not in self._nodes_down for pod in unread):
            return []
        return [
            ranks.Rank(*pod.metadata.key, pod, node, gpus=0, absence="unread")
            for pod in unread
            if (node := pod.spec.node_name) and self._seconds_down(node) < peers.age_seconds
        ]

    def _seconds_down(self, node: str) -> float:
        """Returns for how long a node has not been Ready, or 0 if it doesn't say."""
        changes = (each.last_transition_time for each in self._nodes[node].status.conditions if each.type == "Ready")
        return self._seconds_since(next(changes, None)) or 0

    def _ended_in_run(self, pod: objects.Pod, peers: grouping.RankGroup) -> bool:
        """Tells whether the pod ended after the job's processes began. An end without a time needs a missing rank."""
        seconds = self._seconds_since_end(pod)
        return pod.gone or (bool(peers.missing) if seconds is None else seconds < peers.age_seconds)

    def _departure(self, rank: ranks.Rank, left_behind: _LeftBehind, job_age: float) -> Departure | None:
        pod = rank.pod
        if rank.node in self._nodes_down and rank.absence:
            return Departure(f"its node {rank.node} is not Ready", remedies.for_node_down(rank))
        if pod is None:
            return None
        if _is_deleted(pod) and not symptoms.makes_progress(rank):  # It may save a checkpoint in its grace period.
            return Departure("its pod was deleted", remedies.FOR_DELETED_POD, left_behind.is_being_deleted)
        if rank.absence == "not-running" and not is_coming_up(rank.why_absent, job_age):
            return self._stop(rank, pod, left_behind)
        if self._has_restarted_alone(rank, pod, left_behind):
            return Departure("it has restarted, and the other ranks have not", remedies.for_restart(rank))
        return None

    def _stop(self, rank: ranks.Rank, pod: objects.Pod, left_behind: _LeftBehind) -> Departure:
        """Describes a pod that does not run, in the most telling word that Kubernetes has for it."""
        why = _why_finished(pod) if pod.finished else rank.why_absent
        if why not in _ENDED_WELL:
            state = "has ended" if pod.finished else "is not running"
            return Departure(f"its pod {state} ({why})", remedies.for_failed_pod(rank))
        seconds = self._seconds_since_end(pod)
        is_recent = seconds is not None and max(seconds, left_behind.watched_seconds) < _FINISHING_SECONDS
        return Departure(f"its pod has ended ({why})", remedies.for_early_end(rank), is_recent)

    def _has_restarted_alone(self, rank: ranks.Rank, pod: objects.Pod, left_behind: _LeftBehind) -> bool:
        """Tells whether a rank began anew just now, when the others were long past their start."""
        if rank.process:
            has_restarted = any(status.restart_count for status in pod.statuses)
            age = rank.process.age_seconds if has_restarted or rank.from_environment.rank is not None else None
        else:
            runs = (status.state.running for status in pod.status.container_statuses if status.restart_count)
            age = self._seconds_since(max((run.started_at for run in runs if run and run.started_at), default=None))
        is_young = age is not None and age < min(symptoms.YOUNG_SECONDS, left_behind.age - symptoms.YOUNG_SECONDS)
        return is_young and not rank.absence

    def _seconds_since_end(self, pod: objects.Pod) -> float | None:
        ends = (status.state.terminated.finished_at for status in pod.statuses if status.state.terminated)
        return self._seconds_since(max(filter(None, ends), default=None))

    def _seconds_since(self, time: datetime | None) -> float | None:
        return (self._now - time).total_seconds() if time else None


def _kind_of_worker(pod: objects.Pod) -> tuple[str | None, str | None]:
    """Returns what the workers of one Slurm cluster share, though they may belong to several sets."""
    controller = pod.metadata.controller
    return pod.metadata.namespace, controller.kind if controller else None


def _is_deleted(pod: objects.Pod) -> bool:
    return not pod.finished and (pod.gone or pod.metadata.deletion_timestamp is not None)


def _why_finished(pod: objects.Pod) -> str:
    """Returns a word such as Evicted or OOMKilled, or else the pod's phase."""
    reasons = (status.state.terminated.reason for status in pod.statuses if status.state.terminated)
    unusual = (reason for reason in reasons if reason not in ("", "Completed", "Error"))
    return "Succeeded" if pod.status.phase == "Succeeded" else pod.status.reason or next(unusual, "Failed")
