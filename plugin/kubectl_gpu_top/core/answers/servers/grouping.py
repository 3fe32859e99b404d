"""Sorts servers' pods into replicas, and replicas into workloads. Each GPU is counted under one replica."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from kubectl_gpu_top.core.answers.servers import load
from kubectl_gpu_top.core.facts import gangs, objects
from kubectl_gpu_top.core.facts.cluster import Cluster, natural

_LEADER_WORKER_SET, _RAY = "LeaderWorkerSet", "RayCluster"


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


@dataclass
class Workload:
    namespace: str
    kind: str
    name: str
    groups: list[Group]


def workloads(cluster: Cluster) -> list[Workload]:
    """Returns every workload that has a server on some node."""
    pods = [pod for pod in cluster.snapshot.pods if pod.active and pod.spec.node_name]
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
    return list(found.values())


def loads_by_pod(cluster: Cluster) -> dict[str, load.Load]:
    """Returns the load of every server's pod, by UID. A worker has its leader's. `Load.use` sums it up."""
    groups = (group for workload in workloads(cluster) for group in workload.groups)
    return {pod.metadata.uid: group.load for group in groups for pod in group.pods}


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
    if not groups:
        stand_in = next(pod for pod in members if pod.server)
        groups = [Group(stand_in, load.Load(load.of_pod(cluster, stand_in).engine, []))]
    leaders = {group.leader.metadata.uid for group in groups}
    groups[0].workers = [pod for pod in members if pod.metadata.uid not in leaders]
    return groups


def _takes_requests(group: Group) -> bool:
    server, member = group.leader.server, _gang(group.leader)
    if server is None or server.is_worker:
        return False
    return not (member and member.title == _LEADER_WORKER_SET and member.index)
