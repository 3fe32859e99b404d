"""Sorts servers' pods into replicas, and replicas into workloads. Each GPU is counted under one replica."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.servers import load
from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import gangs, objects
from kubectl_gpu_top.core.facts.cluster import Cluster, natural

_LEADER_WORKER_SET, _RAY = "LeaderWorkerSet", "RayCluster"
_NO_LEADER = errors.Problem("the leader of its group is not among the pods that were read")


@dataclass
class Group:
    """Holds one replica: the pod that takes requests, and those that only lend it their GPUs."""

    leader: objects.Pod
    load: load.Load
    workers: list[objects.Pod] = field(default_factory=list)

    @property
    def pods(self) -> list[objects.Pod]:
        return [self.leader, *self.workers]

    @property
    def name(self) -> str:
        return self.leader.metadata.name

    @property
    def is_prefill(self) -> bool:
        """Tells whether it only reads prompts, for other replicas that then generate the tokens."""
        return bool(self.leader.server and self.leader.server.is_prefill)


@dataclass
class Workload:
    namespace: str
    kind: str
    name: str
    groups: list[Group]

    @property
    def is_disaggregated(self) -> bool:
        return any(group.is_prefill for group in self.groups)

    @property
    def models(self) -> frozenset[str]:
        return frozenset(model for group in self.groups for model in group.load.models)


def workloads(cluster: Cluster) -> list[Workload]:
    """Returns every workload that has a server on some node."""
    pods = [pod for pod in cluster.snapshot.pods if _is_in_service(cluster, pod)]
    serving = {_family(cluster, pod) for pod in pods if pod.server}
    families: dict[Hashable, list[objects.Pod]] = defaultdict(list)
    for pod in pods:
        if (pod.server or _gang(pod)) and (family := _family(cluster, pod)) in serving:
            families[family].append(pod)
    found: dict[tuple[str, str, str], Workload] = {}
    for members in families.values():
        members.sort(key=lambda pod: natural(pod.metadata.name))
        key = _workload_key(cluster, members[0])
        found.setdefault(key, Workload(*key, [])).groups += _groups(cluster, members)
    for workload in found.values():
        workload.groups.sort(key=lambda group: natural(group.name))
    return _with_prefill_joined(list(found.values()))


def _is_in_service(cluster: Cluster, pod: objects.Pod) -> bool:
    """Leaves out a pod that was already being deleted, so that a rollout leaves no replica unread."""
    was_asked = pod.metadata.uid in (cluster.snapshot.servers or {})
    return bool(pod.active and pod.spec.node_name) and (was_asked or not pod.metadata.deletion_timestamp)


def _with_prefill_joined(found: list[Workload]) -> list[Workload]:
    """Moves each workload that only prefills into the one that decodes for it, if there is no doubt which that is.

    That one is in the same namespace and serves the same models. If those are unknown, it has the same engine.
    """
    prefilling, kept = [], []
    decoders: dict[Hashable, list[Workload]] = defaultdict(list)
    for workload in found:
        if all(group.is_prefill for group in workload.groups):
            prefilling.append(workload)
        else:
            kept.append(workload)
            decoders[workload.namespace, workload.models].append(workload)
            decoders[workload.namespace, workload.groups[0].load.engine].append(workload)
    for workload in prefilling:
        match decoders[workload.namespace, workload.models or workload.groups[0].load.engine]:
            case [decoder]:
                decoder.groups += workload.groups
            case _:
                kept.append(workload)
    return kept


def _is_in_ray(pod: objects.Pod) -> bool:
    member = _gang(pod)
    return member is not None and member.title == _RAY


def _gang(pod: objects.Pod) -> gangs.Member | None:
    """Returns the pod's place in a gang of the kinds that serve one model from several pods."""
    member = gangs.member(pod)
    return member if member and member.title in (_LEADER_WORKER_SET, _RAY) else None


def _family(cluster: Cluster, pod: objects.Pod) -> Hashable:
    """Returns a key that a worker shares with its leader."""
    member = _gang(pod)
    return member.key if member else _workload_key(cluster, pod)


def _workload_key(cluster: Cluster, pod: objects.Pod) -> tuple[str, str, str]:
    """Returns the namespace, kind and name of the pod's row. All groups of a LeaderWorkerSet share one."""
    if member := _gang(pod):
        return pod.metadata.namespace, member.title, pod.metadata.labels[member.key[1].name]
    return pod.metadata.namespace, *cluster.job(pod)


def _groups(cluster: Cluster, members: list[objects.Pod]) -> list[Group]:
    """Makes a replica of each leader. If no leader was seen, a worker stands for it, and its load is unknown."""
    candidates = (Group(pod, load.of_pod(cluster, pod)) for pod in members)
    groups = [group for group in candidates if _takes_requests(group)]
    if _is_in_ray(members[0]):
        groups = [group for group in groups if _may_hold_a_model(group)] or groups[:1]
    if not groups:
        stand_in = next(pod for pod in members if pod.server)
        groups = [Group(stand_in, load.Load(load.of_pod(cluster, stand_in).engine, [], _NO_LEADER))]
    leaders = {group.leader.metadata.uid for group in groups}
    groups[0].workers = [pod for pod in members if pod.metadata.uid not in leaders]
    return groups


def _may_hold_a_model(group: Group) -> bool:
    """Tells whether a pod of Ray is a replica. Each answers, but only one that leads a model has its metrics."""
    has_none = group.load.problem is not None and group.load.problem.code == "no-metrics"
    return bool(group.load.readings) or (trimming.wants_gpu(group.leader) and not has_none)


def _takes_requests(group: Group) -> bool:
    server, member = group.leader.server, _gang(group.leader)
    if server is None or server.is_worker:
        return False
    return not (member and member.title == _LEADER_WORKER_SET and member.index)
