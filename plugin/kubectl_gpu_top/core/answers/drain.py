"""Predicts what draining a node would end. Field names are those of `-o json`."""

from typing import NamedTuple

import msgspec

from kubectl_gpu_top.core.answers import pod_use, summaries, unjudged
from kubectl_gpu_top.core.answers.jobs import grouping
from kubectl_gpu_top.core.answers.placement import obstacles
from kubectl_gpu_top.core.answers.placement.placer import Placer
from kubectl_gpu_top.core.attribution import node_sample, trimming
from kubectl_gpu_top.core.facts import gangs, machines, objects
from kubectl_gpu_top.core.facts.cluster import Cluster, natural


class Gang(msgspec.Struct, kw_only=True):
    """Describes a job that spans nodes. As a rule, all of it stops when one pod does."""

    kind: str
    name: str
    nodes: list[str]
    pods: int
    gpus: int


class Ending(msgspec.Struct, kw_only=True):
    """Describes one pod that the drain would end."""

    namespace: str
    pod: str
    workload: str | None
    devices: list[str]
    use: pod_use.Activity | None  # It is None for a pod without a GPU.
    job: Gang | None
    comes_back: bool  # A controller may replace the pod.
    fits_elsewhere: bool | None  # It is judged after the pods before it in the list have moved.
    fits_on: str | None
    notes: list[str]


class Drain(msgspec.Struct, kw_only=True):
    ends: list[Ending]  # These pods ask for a GPU, use one, or belong to a job that does.
    other_pods: int | None  # It counts the other pods that are evicted.
    stays: list[str]  # These DaemonSet pods and static pods hold or use a GPU. They are named as namespace/pod.


class _Move(NamedTuple):
    """Tells whether a pod fits on another node and on which, or else why not."""

    fits: bool | None
    node: str | None = None
    why_not: str | None = None


def predict(
    cluster: Cluster, node: str, gpu_users: list[summaries.PodUse], uses: pod_use.Uses, groups: list[grouping.Group]
) -> Drain:
    """Returns what a drain of the node would do.

    `cluster` has every node that was read, and `gpu_users` are the pods that hold or use this node's GPUs.
    """
    users = {(user.namespace, user.pod): user for user in gpu_users}
    active = [pod for pod in cluster.pods_on.get(node, ()) if pod.active]
    evicted = [pod for pod in active if not node_sample.is_tied_to_node(pod)]
    staying = [pod.metadata.key for pod in active if node_sample.is_tied_to_node(pod)]
    jobs = _jobs_across_nodes(evicted, groups)
    listed = [
        pod for pod in evicted if pod.metadata.key in users or trimming.wants_gpu(pod) or pod.metadata.uid in jobs
    ]
    # The largest pods move first, as they have the fewest places to go.
    sizes = {key: user.card_fraction or 0 for key, user in users.items()}
    listed.sort(key=lambda pod: -sizes.get(pod.metadata.key, 0))
    other_nodes = Placer(cluster, without=[node])
    return Drain(
        ends=[
            _ending(other_nodes, pod, users.get(pod.metadata.key), uses, jobs.get(pod.metadata.uid)) for pod in listed
        ],
        other_pods=len(evicted) - len(listed) if cluster.snapshot.knows_pods(None) else None,
        stays=["/".join(key) for key in staying if key in users],
    )


def _ending(
    other_nodes: Placer, pod: objects.Pod, user: summaries.PodUse | None, uses: pod_use.Uses, job: Gang | None
) -> Ending:
    comes_back = pod.metadata.controller is not None
    move = _move(other_nodes, pod, comes_back)
    notes = [] if comes_back else ["it has no controller, so it will not be recreated"]
    if machines.vm_name(pod):
        notes.append("a VM with a GPU can't migrate")
    if pod.metadata.deletion_timestamp is not None:
        notes.append("it is being deleted already")
    if move.why_not:
        notes.append(move.why_not)
    return Ending(
        namespace=pod.metadata.namespace,
        pod=pod.metadata.name,
        workload=other_nodes.cluster.workload(pod),
        devices=user.devices if user else [],
        use=uses.get(pod.metadata.key, pod_use.Use()).activity if user or trimming.wants_gpu(pod) else None,
        job=job,
        comes_back=comes_back,
        fits_elsewhere=move.fits,
        fits_on=move.node,
        notes=notes,
    )


def _move(other_nodes: Placer, pod: objects.Pod, comes_back: bool) -> _Move:
    """Looks for another node. Only a pod that comes back takes room from the pods after it."""
    try:
        fit = other_nodes.place(pod) if comes_back else other_nodes.fit(pod)
        if fit.fits is None:
            return _Move(None, why_not=fit.why_unknown)
        if fit.fits:
            return _Move(True, other_nodes.first_node_name(fit.nodes))
        return _Move(False, why_not=obstacles.explain(other_nodes, fit.candidates).message)
    except Exception as error:  # A bug of ours must not cost the other pods their rows.
        return _Move(None, why_not=unjudged.why_failed(error))


def _jobs_across_nodes(pods: list[objects.Pod], groups: list[grouping.Group]) -> dict[str, Gang]:
    """Returns the job of each of these pods that belongs to one on several nodes, by the pod's UID."""
    jobs: dict[str, Gang] = {}
    for group in groups:
        if not group.is_gang:
            continue
        rank_pods = {rank.pod.metadata.uid: rank.pod for rank in group.members if rank.pod}
        members_here = _members_among(pods, rank_pods)
        members = rank_pods | members_here
        nodes = sorted({pod.spec.node_name for pod in members.values() if pod.spec.node_name}, key=natural)
        if members_here and len(nodes) > 1:
            gpus = sum(rank.gpus for rank in group.members)
            job = Gang(kind=group.kind, name=group.name, nodes=nodes, pods=len(members), gpus=gpus)
            jobs |= dict.fromkeys(members_here, job)
    return jobs


def _members_among(pods: list[objects.Pod], rank_pods: dict[str, objects.Pod]) -> dict[str, objects.Pod]:
    """Returns the pods that belong to the ranks' job. A launcher or a head has no GPU, but takes the job with it."""
    gang_keys = {member.key for member in map(gangs.member, rank_pods.values()) if member}
    return {
        pod.metadata.uid: pod
        for pod in pods
        if pod.metadata.uid in rank_pods or ((member := gangs.member(pod)) and member.key in gang_keys)
    }
