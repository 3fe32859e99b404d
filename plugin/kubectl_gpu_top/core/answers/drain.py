"""What draining a node would end. Field names are those of `-o json`."""

import msgspec

from kubectl_gpu_top.core.answers import pod_use, summaries, unjudged
from kubectl_gpu_top.core.answers.jobs import grouping
from kubectl_gpu_top.core.answers.placement import placer
from kubectl_gpu_top.core.attribution import node_sample, trimming
from kubectl_gpu_top.core.facts import gangs, machines, objects
from kubectl_gpu_top.core.facts.cluster import Cluster, natural


class Gang(msgspec.Struct, kw_only=True):
    """A job that spans nodes. As a rule, all of it stops when one pod does."""

    kind: str
    name: str
    nodes: list[str]
    pods: int
    gpus: int


class Ending(msgspec.Struct, kw_only=True):
    namespace: str
    pod: str
    workload: str | None
    devices: list[str]
    use: pod_use.Activity | None  # None for a pod without a GPU
    job: Gang | None
    comes_back: bool  # a controller may replace it
    fits_elsewhere: bool | None  # once the pods before it in the list have moved
    fits_on: str | None
    notes: list[str]


class Drain(msgspec.Struct, kw_only=True):
    ends: list[Ending]  # pods that ask for a GPU, use one, or belong to a job that does
    other_pods: int | None  # the rest of those that it evicts
    stays: list[str]  # DaemonSets' and static pods that hold or use a GPU, as namespace/pod


def predict(
    cluster: Cluster,
    name: str,
    users: list[summaries.PodUse],
    uses: pod_use.Uses,
    groups: list[grouping.Group],
) -> Drain:
    """`whole` has every node that was read, and `users` are the pods that hold or use this one's GPUs."""
    on_gpus = {(each.namespace, each.pod): each for each in users}
    active = [pod for pod in cluster.pods_on.get(name, ()) if pod.active]
    evicted = [pod for pod in active if not node_sample.is_tied_to_node(pod)]
    jobs = _jobs_across_nodes(cluster, evicted, groups)
    concerned = [
        pod for pod in evicted if pod.metadata.key in on_gpus or trimming.wants_gpu(pod) or pod.metadata.uid in jobs
    ]
    sizes = {key: each.card_fraction or 0 for key, each in on_gpus.items()}
    elsewhere, ends = placer.Placer(cluster, without=[name]), []
    # The largest first, as they have the fewest places to go.
    for pod in sorted(concerned, key=lambda pod: -sizes.get(pod.metadata.key, 0)):
        user, comes_back = on_gpus.get(pod.metadata.key), pod.metadata.controller is not None
        fits, fits_on, why_not = _move(elsewhere, pod, comes_back)
        notes = [] if comes_back else ["no controller makes it again"]
        notes += ["a VM with a GPU can't migrate"] if machines.vm_name(pod) else []
        notes += [] if pod.metadata.deletion_timestamp is None else ["it is being deleted already"]
        ends.append(
            Ending(
                namespace=pod.metadata.namespace,
                pod=pod.metadata.name,
                workload=cluster.workload(pod),
                devices=user.devices if user else [],
                use=uses.get(pod.metadata.key, pod_use.Use()).activity if user or trimming.wants_gpu(pod) else None,
                job=jobs.get(pod.metadata.uid),
                comes_back=comes_back,
                fits_elsewhere=fits,
                fits_on=fits_on,
                notes=[*notes, *filter(None, [why_not])],
            )
        )
    return Drain(
        ends=ends,
        other_pods=len(evicted) - len(concerned) if cluster.snapshot.knows_pods(None) else None,
        stays=[
            "/".join(pod.metadata.key)
            for pod in active
            if node_sample.is_tied_to_node(pod) and pod.metadata.key in on_gpus
        ],
    )


def _move(elsewhere: placer.Placer, pod: objects.Pod, comes_back: bool) -> tuple[bool | None, str | None, str | None]:
    """Whether the pod fits on another node, on which, and if not, why."""
    try:
        fit = elsewhere.place(pod) if comes_back else elsewhere.fit(pod)
        return fit.fits, fit.nodes[0] if fit.fits else None, fit.why
    except Exception as error:
        return None, None, unjudged.why_failed(error)


def _jobs_across_nodes(cluster: Cluster, pods: list[objects.Pod], groups: list[grouping.Group]) -> dict[str, Gang]:
    """By the UID of these pods. One without a GPU counts too: a launcher or a head takes its job with it."""
    found: dict[str, Gang] = {}
    for group in (each for each in groups if each.is_gang):
        ranks = {rank.pod.metadata.uid: rank.pod for rank in group.members if rank.pod}
        keys = {member.key for pod in ranks.values() if (member := gangs.member(pod))}
        own = [p for p in pods if p.metadata.uid in ranks or ((member := gangs.member(p)) and member.key in keys)]
        everyone = ranks | {pod.metadata.uid: pod for pod in own}
        nodes = sorted({pod.spec.node_name for pod in everyone.values() if pod.spec.node_name}, key=natural)
        if own and len(nodes) > 1:
            gpus = sum(rank.gpus for rank in group.members)
            job = Gang(kind=group.kind, name=group.name, nodes=nodes, pods=len(everyone), gpus=gpus)
            found |= {pod.metadata.uid: job for pod in own}
    return found
