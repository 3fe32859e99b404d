"""Sorts ranks into jobs, and adds the jobs' pods that should have a device and have none."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.core.answers.arithmetic import known
from kubectl_gpu_top.core.answers.jobs import numbering, ranks
from kubectl_gpu_top.core.attribution import model, node_status, trimming
from kubectl_gpu_top.core.facts import gangs, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster, natural

_SLURM = "SlurmJob"
_PROCESS = "Process"
_REPLICATED_KINDS = ("Deployment", "ReplicaSet", "Rollout")


@dataclass
class RankGroup:
    """Holds ranks that wait for each other, and so can be compared."""

    members: list[ranks.Rank]
    age_seconds: float
    missing: list[int] = field(default_factory=list)  # The launcher counted these ranks, and they have no process.
    has_spare_cards: bool = False  # If so, a device without a process is no rank.
    is_complete: bool = False  # Every rank that the launcher counted is here.
    why_incomplete: str | None = None  # It is set if the group may have ranks that were not seen.
    idle_neighbours: list[ranks.Rank] = field(default_factory=list)  # Outside pods, these may be its ranks too.


@dataclass
class Group:
    """Holds the ranks of one job. A gang's ranks are one rank group, and in any other job each pod is one."""

    namespace: str | None
    kind: str
    name: str
    is_gang: bool
    has_spare_cards: bool = False
    members: list[ranks.Rank] = field(default_factory=list)
    masters_without_gpu: list[gangs.Member] = field(default_factory=list)  # They still take a position in the job.
    rank_groups: list[RankGroup] = field(default_factory=list)
    pod_names: set[str] = field(default_factory=set)  # Those that need no GPU, such as a launcher, are here too.

    @property
    def has_replicas(self) -> bool:
        """Tells whether its pods are known to be independent of each other."""
        return self.kind in _REPLICATED_KINDS


def groups(cluster: Cluster, view: model.View, all_ranks: Iterable[ranks.Rank]) -> list[Group]:
    """Returns a group for each job that has a rank on some device."""
    gang_members = {uid: gangs.member(pod) for uid, pod in cluster.pods_by_uid.items()}
    jobs = _sort_into_jobs(cluster, all_ranks, gang_members)
    _add_pods_without_devices(cluster, jobs, gang_members)
    all_nodes_read = not cluster.snapshot.node_scope and all(map(node_status.is_complete, view.nodes))
    for group in jobs.values():
        _form_rank_groups(cluster, group, all_nodes_read)
    _note_idle_neighbours([peers for group in jobs.values() if group.kind == _PROCESS for peers in group.rank_groups])
    return list(jobs.values())


def _note_idle_neighbours(rank_groups: list[RankGroup]) -> None:
    """Tells each group outside pods of the others that are idle, unless a launcher's count shows who belongs where."""
    unsure = [peers for peers in rank_groups if not peers.is_complete]
    idle = [peers for peers in unsure if all(rank.activity == "idle" for rank in peers.members)]
    for peers in unsure:
        peers.idle_neighbours = [rank for other in idle if other is not peers for rank in other.members]


def _sort_into_jobs(
    cluster: Cluster, all_ranks: Iterable[ranks.Rank], gang_members: dict[str, gangs.Member | None]
) -> dict[Hashable, Group]:
    jobs: dict[Hashable, Group] = {}
    by_pod_and_slurm_job: dict[Hashable, Group] = {}
    slurm_jobs: dict[str | None, set[int | None]] = defaultdict(set)
    # A lost card has no process to name its Slurm job. It comes last, and joins its pod's job if there is only one.
    for rank in sorted(all_ranks, key=lambda rank: rank.absence == "lost"):
        uid, slurm_job = rank.pod.metadata.uid if rank.pod else None, rank.from_environment.slurm_job
        if rank.process:
            slurm_jobs[uid].add(slurm_job)
        elif rank.absence == "lost" and len(slurm_jobs[uid]) == 1:
            [slurm_job] = slurm_jobs[uid]
        if uid is None or (uid, slurm_job) not in by_pod_and_slurm_job:
            key, group = _new_group(cluster, rank, gang_members.get(uid or ""))
            by_pod_and_slurm_job[uid, slurm_job] = jobs.setdefault(key, group)
        by_pod_and_slurm_job[uid, slurm_job].members.append(rank)
    return jobs


def _new_group(cluster: Cluster, rank: ranks.Rank, member: gangs.Member | None) -> tuple[Hashable, Group]:
    """Returns the key of the rank's job, and an empty group for that job."""
    if member:
        _, kind, name = member.key
        return member.key, Group(rank.namespace, member.title, name, is_gang=True, has_spare_cards=kind.has_spare_cards)
    if rank.pod:
        group = Group(rank.namespace, *cluster.job(rank.pod), is_gang=False)
    elif rank.pod_name:
        group = Group(rank.namespace, "Pod", rank.pod_name, is_gang=False)
    else:
        assert rank.family
        group = Group(None, _PROCESS, rank.family.job, is_gang=False)
    if rank.from_environment.slurm_job is not None and not group.has_replicas:
        group = Group(rank.namespace, _SLURM, str(rank.from_environment.slurm_job), is_gang=True)
    return (group.namespace, group.kind, group.name), group


def _add_pods_without_devices(
    cluster: Cluster, jobs: dict[Hashable, Group], gang_members: dict[str, gangs.Member | None]
) -> None:
    """Adds to each gang its pods that were seen on no device."""
    on_devices = {rank.pod.metadata.uid for group in jobs.values() for rank in group.members if rank.pod}
    for pod in (*cluster.snapshot.pods, *(cluster.snapshot.distant_pods or ())):
        member = gang_members.get(pod.metadata.uid) or gangs.member(pod)
        if not member or member.key not in jobs or pod.metadata.uid in on_devices:
            continue
        jobs[member.key].pod_names.add(pod.metadata.name)
        if trimming.wants_gpu(pod):
            jobs[member.key].members += _absent_rank(cluster, pod)
        elif member.role == "master":
            jobs[member.key].masters_without_gpu.append(member)


def _absent_rank(cluster: Cluster, pod: objects.Pod) -> list[ranks.Rank]:
    """Returns a rank that says why the pod shows no device, or nothing if the pod is no longer needed."""
    node = pod.spec.node_name
    if pod.gone or pod.status.phase == "Succeeded":
        return []
    rank = ranks.Rank(*pod.metadata.key, pod, node, gpus=0, card_fraction=0, absence="not-running")
    if pod.finished:
        rank.why_absent = "Failed"
    elif node and (node not in cluster.nodes or pod.status.phase == "Running"):
        rank.absence, rank.why_absent, rank.card_fraction = "unread", "its node was not read", None
        rank.gpus = sum(resources.gpu_request(pod).values()) or 1
    else:
        rank.why_absent = pod.why_not_running(set()) or "Pending"
    return [rank]


def _form_rank_groups(cluster: Cluster, group: Group, all_nodes_read: bool) -> None:
    """Decides which of a job's ranks wait for each other, and numbers them."""
    group.pod_names.update(rank.pod_name for rank in group.members if rank.pod_name)
    if group.is_gang and group.kind != _SLURM:
        _position_pods(group)
    by_pod: dict[object, list[ranks.Rank]] = defaultdict(list)
    for rank in group.members:
        by_pod[rank.pod_name or rank.family].append(rank)
    group.is_gang = _pods_wait_for_each_other(group, list(by_pod.values()))
    member_lists = [group.members] if group.is_gang else by_pod.values()
    rank_groups = [_rank_group(cluster, group, members, all_nodes_read) for members in member_lists]
    group.rank_groups = [peers for peers in rank_groups if any(rank.gpus for rank in peers.members)]
    group.members = sorted((rank for peers in group.rank_groups for rank in peers.members), key=_display_order)


def _pods_wait_for_each_other(group: Group, ranks_by_pod: list[list[ranks.Rank]]) -> bool:
    """Tells whether the job is a gang. The world size that its launchers set overrules the kind of workload."""
    world_size = numbering.agreed_world_size(group.members) or 0
    has_process = any(rank.process for rank in group.members)
    if has_process and group.kind != _SLURM and all(map(_runs_a_job_alone, ranks_by_pod)):
        return False  # A sweep over parameters looks like this.
    spans_pods = len(ranks_by_pod) > 1 and world_size > max(map(len, ranks_by_pod))
    if spans_pods and not group.has_replicas:
        return group.is_gang or numbering.are_distinct(group.members)
    return group.is_gang


def _runs_a_job_alone(pod_ranks: list[ranks.Rank]) -> bool:
    """Tells whether a pod's processes say that they are all of a job. A pod without any says nothing against it."""
    running = [rank for rank in pod_ranks if rank.process]
    is_whole_world = numbering.agreed_world_size(running) == numbering.count(running)
    return not running or (numbering.are_distinct(running) and is_whole_world)


def _rank_group(cluster: Cluster, group: Group, members: list[ranks.Rank], all_nodes_read: bool) -> RankGroup:
    """Numbers the ranks, and notes which are missing or may not have been seen."""
    world_size, missing = numbering.assign(members)
    is_complete = bool(world_size) and not missing
    # A job with as many cards as ranks needs them all, even if a rank is seen only on another's card.
    has_spare_cards = (is_complete and len(members) != world_size) or group.has_spare_cards
    if has_spare_cards:  # A pod that has no device is then no rank either.
        members = [rank for rank in members if rank.gpu or rank.absence == "unread"]
    peers = RankGroup(members, _age_seconds(cluster, members), missing, has_spare_cards, is_complete)
    if not is_complete:
        peers.why_incomplete = _why_incomplete(cluster, group, peers, world_size, all_nodes_read)
    return peers


def _age_seconds(cluster: Cluster, members: list[ranks.Rank]) -> float:
    """Returns the age of the oldest process, since a restarted process loads again, however old its pod is.

    Without a process the oldest pod's age counts. An unknown age is infinite, so that it excuses nothing.
    """
    process_ages = known(rank.process.age_seconds for rank in members if rank.process)
    pod_ages = (summaries.age_seconds(rank.pod, cluster.snapshot.taken_at) for rank in members)
    return max(process_ages or known(pod_ages), default=float("inf"))


def _why_incomplete(
    cluster: Cluster, group: Group, peers: RankGroup, world_size: int | None, all_nodes_read: bool
) -> str | None:
    """Returns why the group may have ranks that were not seen, or None if it can have none."""
    snapshot = cluster.snapshot
    if snapshot.source != "local" and not snapshot.knows_pods(group.namespace):
        return "its pods can't be listed"
    if group.kind == _SLURM and not all_nodes_read:
        return "not every node was read"
    if group.is_gang and snapshot.node_scope and (snapshot.distant_pods is None or peers.missing):
        return "only some nodes were read"
    if numbering.may_be_batch_script(peers.members) and any(rank.activity == "spinning" for rank in peers.members):
        world_size = numbering.agreed_world_size(peers.members)  # It waits for someone, so its count may be true.
    if (world_size or 0) > (seen := numbering.count(peers.members)) and (
        snapshot.source == "local" or not group.is_gang
    ):
        return f"only {seen} of its {world_size} ranks are known to belong to it"
    return None


def _position_pods(group: Group) -> None:
    """Gives each rank its pod's position in the gang, and drops the failed pods that no longer belong to it."""
    pods = {rank.pod.metadata.uid: rank.pod for rank in group.members if rank.pod}
    members = {uid: member for uid, pod in pods.items() if (member := gangs.member(pod))}
    current = _current_members(pods, members)
    positions = dict(zip(current, gangs.node_ranks([*current.values(), *group.masters_without_gpu]), strict=False))
    group.members = [rank for rank in group.members if rank.gpu or (rank.pod and rank.pod.metadata.uid in current)]
    group.kind = max(member.title for member in members.values())  # One pod is enough to make a JobSet a TrainJob.
    for rank in group.members:
        rank.node_rank = positions.get(rank.pod.metadata.uid) if rank.pod else None


def _current_members(pods: dict[str, objects.Pod], members: dict[str, gangs.Member]) -> dict[str, gangs.Member]:
    """Leaves out each failed pod that has a successor, or that ended before the present run began."""
    filled = {member for uid, member in members.items() if not pods[uid].finished}
    run_began = min((_ended_or_created_at(pod) for pod in pods.values() if not pod.finished), default=0.0)
    current = {}
    for uid, member in members.items():
        if not (pods[uid].finished and (member in filled or _ended_or_created_at(pods[uid]) < run_began)):
            current[uid] = member
            filled.add(member)
    return current


def _ended_or_created_at(pod: objects.Pod) -> float:
    ends = [status.state.terminated.finished_at for status in pod.statuses if pod.finished and status.state.terminated]
    return max((time.timestamp() for time in (pod.metadata.creation_timestamp, *ends) if time), default=0.0)


def _display_order(rank: ranks.Rank) -> tuple[object, ...]:
    """Sorts by pod, then by rank number, then by device. Within a pod, Slurm's ranks go by device alone."""
    number = rank.number if rank.node_rank is not None or rank.from_environment.slurm_job is None else None
    device = natural((rank.gpu and rank.gpu.device) or "")
    return rank.node_rank or 0, natural(rank.pod_name or ""), number is None, number or 0, device
