"""Says what an inference server claims about its requests, and for which held devices that claim speaks."""

from typing import NamedTuple

from kubectl_gpu_top.core.answers import grant_usage
from kubectl_gpu_top.core.answers.servers import grouping, verdicts
from kubectl_gpu_top.core.facts import objects, resources, serving
from kubectl_gpu_top.core.facts.cluster import Cluster

_SERVING = "its server reports requests"


class Claim(NamedTuple):
    is_idle: bool  # It had no request in the window.
    has_served: bool  # It has had one since it started.
    evidence: str


class _Member(NamedTuple):
    pod: objects.Pod
    claim: Claim
    runs_any_task: bool  # Ray starts all kinds of work in the container of a server.


class Claims:
    """Looks up the claim that stands for a holding. A worker has its leader's."""

    def __init__(self, cluster: Cluster) -> None:
        self._members: dict[str | None, _Member] = {}
        if not cluster.snapshot.servers:
            return
        for workload in grouping.workloads(Cluster(cluster.unnarrowed)):  # A leader may be on a node that was cut.
            # Among several leaders, only a LeaderWorkerSet says whose each worker is.
            knows_workers = workload.kind == "LeaderWorkerSet" or len(workload.groups) == 1
            for group, judgement in verdicts.judge_replicas(workload.groups):
                if claim := _claim(group, judgement):
                    for pod in group.pods if knows_workers else [group.leader]:
                        self._members[pod.metadata.uid] = _Member(pod, claim, workload.kind == "RayCluster")

    def about(self, held: grant_usage.GrantUsage) -> Claim | None:
        """Returns None unless the holder is a server whose use is known, and the device is that server's."""
        member = self._members.get(held.grants[0].pod_uid)
        if member is None:
            return None
        if _only_the_server_uses(held, member):
            return member.claim
        return member.claim._replace(is_idle=False) if member.claim.has_served and member.runs_any_task else None


def _claim(group: grouping.Group, judgement: verdicts.Judgement) -> Claim | None:
    """Returns None for a server that is new, was not read, or is stuck. Its cards then speak for it."""
    use = group.load.use
    if use == "unknown" or judgement.verdict == "stuck":
        return None
    if use == "serving":
        return Claim(is_idle=False, has_served=True, evidence=_SERVING)
    return Claim(is_idle=True, has_served=use == "quiet", evidence=judgement.evidence)


def _only_the_server_uses(held: grant_usage.GrantUsage, member: _Member) -> bool:
    """Tells whether no other container of the pod holds or uses the device, nor another task of Ray's."""
    processes = [process for process in held.gpu.processes if process.pod_uid == member.pod.metadata.uid]
    if member.runs_any_task and not all(_is_an_engine(process.name or "") for process in processes):
        return False
    pod = member.pod
    # The API alone doesn't say which container has which device.
    holders = {grant.container for grant in held.grants} if held.gpu.id else _containers_with_gpus(pod)
    users = (holders | {process.container for process in processes}) - {None}
    if len(pod.spec.containers) == 1 and not users:
        return True
    return len(users) == 1 and users == ({pod.server.container} if pod.server else _containers_with_gpus(pod))


def _containers_with_gpus(pod: objects.Pod) -> set[str | None]:
    requests = {container.name: resources.container_request(container) for container in pod.spec.containers}
    return {name for name, request in requests.items() if any(map(resources.classify, request))}


def _is_an_engine(process_name: str) -> bool:
    return bool(serving.PROCESS.match(process_name)) and not process_name.startswith("ray::")
