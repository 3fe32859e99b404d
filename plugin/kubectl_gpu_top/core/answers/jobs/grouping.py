"""Sorts ranks into jobs, numbers them, and adds those that should be there and are not."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from kubectl_gpu_top.core.answers.jobs import ranks
from kubectl_gpu_top.core.attribution import model, node_status, trimming
from kubectl_gpu_top.core.facts import gangs, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster, natural

_SLURM = "SlurmJob"
_OF_REPLICAS = ("Deployment", "ReplicaSet", "Rollout")


@dataclass
class RankGroup:
    """Ranks that wait for each other, and so can be compared."""

    members: list[ranks.Rank]
    missing: list[int] = field(default_factory=list)  # by the launcher's own count
    doubt: str | None = None  # why it may have ranks that were not seen
    has_spare_cards: bool = False  # a device without a process is no rank
    is_whole: bool = False  # every rank that the launcher counted is here


@dataclass
class Group:
    namespace: str | None
    kind: str
    name: str
    is_gang: bool
    has_spare_cards: bool = False
    members: list[ranks.Rank] = field(default_factory=list)
    onlookers: list[gangs.Member] = field(default_factory=list)  # a master that has a rank and no GPU
    teams: list[RankGroup] = field(default_factory=list)  # a gang is one; else each pod is

    @property
    def has_replicas(self) -> bool:
        """Then its pods are known to be independent."""
        return self.kind in _OF_REPLICAS


def groups(cluster: Cluster, view: model.View, found: Iterable[ranks.Rank]) -> list[Group]:
    by_key: dict[Hashable, Group] = {}
    homes: dict[Hashable, Group] = {}
    members = {uid: gangs.member(pod) for uid, pod in cluster.pods_by_uid.items()}
    slurm_jobs: dict[str | None, set[int | None]] = defaultdict(set)
    for rank in sorted(found, key=lambda each: each.absence == "lost"):
        uid, slurm_job = rank.pod.metadata.uid if rank.pod else None, rank.said.slurm_job
        if rank.process:
            slurm_jobs[uid].add(slurm_job)
        elif rank.absence == "lost" and len(slurm_jobs[uid]) == 1:  # it can no longer tell whose it was
            [slurm_job] = slurm_jobs[uid]
        home = uid, slurm_job
        if uid is None or home not in homes:
            key, group = _group_of(cluster, rank, members.get(uid or ""))
            homes[home] = by_key.setdefault(key, group)
        homes[home].members.append(rank)
    seen = {rank.pod.metadata.uid for group in by_key.values() for rank in group.members if rank.pod}
    for pod in (*cluster.snapshot.pods, *(cluster.snapshot.distant_pods or ())):
        member = members.get(pod.metadata.uid) or gangs.member(pod)
        if member and member.key in by_key and pod.metadata.uid not in seen and trimming.wants_gpu(pod):
            by_key[member.key].members += _without_device(cluster, pod)
        elif member and member.key in by_key and member.role == "master" and pod.metadata.uid not in seen:
            by_key[member.key].onlookers.append(member)
    all_read = not cluster.snapshot.node_scope and all(map(node_status.is_complete, view.nodes))
    for group in by_key.values():
        _form_teams(cluster, group, all_read)
    return list(by_key.values())


def _group_of(cluster: Cluster, rank: ranks.Rank, member: gangs.Member | None) -> tuple[Hashable, Group]:
    if member:
        _, kind, name = member.key
        return member.key, Group(rank.namespace, member.title, name, True, kind.has_spare_cards)
    if rank.pod:
        group = Group(rank.namespace, *cluster.job(rank.pod), is_gang=False)
    elif rank.pod_name:
        group = Group(rank.namespace, "Pod", rank.pod_name, is_gang=False)
    else:
        assert rank.process
        group = Group(None, "Process", rank.process.name or "unnamed", is_gang=False)
    if rank.said.slurm_job is not None and not group.has_replicas:
        group = Group(rank.namespace, _SLURM, str(rank.said.slurm_job), is_gang=True)
    return (group.namespace, group.kind, group.name), group


def _without_device(cluster: Cluster, pod: objects.Pod) -> list[ranks.Rank]:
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


def _form_teams(cluster: Cluster, group: Group, all_read: bool) -> None:
    if group.is_gang and group.kind != _SLURM:
        _place_pods(group)
    by_pod: dict[object, list[ranks.Rank]] = defaultdict(list)
    for rank in group.members:
        by_pod[rank.pod_name or id(rank)].append(rank)
    sizes = {rank.said.world_size for rank in group.members if rank.process}
    # Any other workload's pods are one job if their launchers say so.
    spans_pods = len(sizes) == 1 and (next(iter(sizes)) or 0) > max(map(len, by_pod.values()))
    if len(by_pod) > 1 and spans_pods and not group.has_replicas:
        group.is_gang = group.is_gang or _are_distinct(group.members)
    elif sizes and group.kind != _SLURM and all(_is_a_world(own) for own in by_pod.values()):
        group.is_gang = False  # as in a sweep over parameters
    group.teams = [RankGroup(each) for each in ([group.members] if group.is_gang else by_pod.values())]
    snapshot = cluster.snapshot
    for team in group.teams:
        team.has_spare_cards = group.has_spare_cards
        size = _number(team)
        team.is_whole = bool(size) and not team.missing
        if team.is_whole or team.has_spare_cards:  # a pod that has no device is then no rank either
            team.has_spare_cards = True
            team.members = [rank for rank in team.members if rank.gpu or rank.absence == "unread"]
        if team.is_whole:
            continue
        if snapshot.source != "local" and not snapshot.knows_pods(group.namespace):
            team.doubt = "its pods can't be listed"
        elif group.kind == _SLURM and not all_read:
            team.doubt = "not every node was read"
        elif group.is_gang and snapshot.node_scope and (snapshot.distant_pods is None or team.missing):
            team.doubt = "only some nodes were read"
        elif size and size > len(team.members) and (snapshot.source == "local" or not group.is_gang):
            team.doubt = f"only {len(team.members)} of its {size} ranks are known to belong to it"
    group.teams = [team for team in group.teams if any(rank.gpus for rank in team.members)]
    group.members = sorted((rank for team in group.teams for rank in team.members), key=_order)


def _is_a_world(members: list[ranks.Rank]) -> bool:
    """Whether a pod's processes say that they are all of a job. One that has none says nothing against it."""
    running = [rank for rank in members if rank.process]
    return not running or (_are_distinct(running) and {rank.said.world_size for rank in running} == {len(running)})


def _place_pods(group: Group) -> None:
    """Also drops a failed pod that has a successor, or that is of an earlier run."""
    pods = {rank.pod.metadata.uid: rank.pod for rank in group.members if rank.pod}
    members = {uid: member for uid, pod in pods.items() if (member := gangs.member(pod))}
    taken = {member for uid, member in members.items() if not pods[uid].finished}
    began = min((_last_seen(pod) for pod in pods.values() if not pod.finished), default=0.0)
    kept = {}
    for uid, member in members.items():
        if not (pods[uid].finished and (member in taken or _last_seen(pods[uid]) < began)):
            kept[uid] = member
            taken.add(member)
    places = dict(zip(kept, gangs.node_ranks([*kept.values(), *group.onlookers]), strict=False))
    group.members = [rank for rank in group.members if rank.gpu or (rank.pod and rank.pod.metadata.uid in kept)]
    group.kind = max(member.title for member in members.values())  # one pod makes a JobSet a TrainJob
    for rank in group.members:
        rank.node_rank = places.get(rank.pod.metadata.uid) if rank.pod else None


def _last_seen(pod: objects.Pod) -> float:
    ends = [each.state.terminated.finished_at for each in pod.statuses if pod.finished and each.state.terminated]
    return max((each.timestamp() for each in (pod.metadata.creation_timestamp, *ends) if each), default=0.0)


def _are_distinct(members: list[ranks.Rank]) -> bool:
    """A rank that repeats is the pod's own, which its processes have inherited."""
    numbers = [rank.said.rank for rank in members if rank.process]
    return bool(numbers) and None not in numbers and len(set(numbers)) == len(numbers)


def _number(team: RankGroup) -> int | None:
    """Gives the job's size, where the processes' own numbers can be trusted."""
    cards: dict[str | None, int] = defaultdict(int)
    for rank in team.members:
        cards[rank.pod_name] += bool(rank.gpu)
    each = max(cards.values())
    if not _are_distinct(team.members):
        for rank in team.members if set(cards.values()) <= {0, each} else ():
            local = 0 if each == 1 else rank.said.local_rank
            if rank.node_rank is not None and local is not None and local < each:
                rank.number = rank.node_rank * each + local
        uses = Counter(rank.number for rank in team.members)
        for rank in team.members:
            rank.number = rank.number if uses[rank.number] == 1 else None
        return None
    for rank in team.members:
        rank.number = rank.said.rank
    sizes = {rank.said.world_size for rank in team.members if rank.process}
    size = sizes.pop() if len(sizes) == 1 else None
    numbers = {rank.number for rank in team.members if rank.number is not None}
    # The size is the tenant's word, and sets the work done here.
    if not size or max(numbers) >= size or size > 64 * len(team.members):
        return None
    team.missing = sorted(set(range(size)) - numbers)
    vacant = [rank for rank in team.members if rank.process is None]
    if len(vacant) == len(team.missing) == 1:
        vacant[0].number = team.missing[0]
    return size


def _order(rank: ranks.Rank) -> tuple[object, ...]:
    pod = natural(rank.pod_name or "")
    place = (rank.node_rank, rank.number) if rank.node_rank is not None or rank.said.slurm_job is None else (None, None)
    return place[0] or 0, pod, place[1] is None, place[1] or 0, natural((rank.gpu and rank.gpu.device) or "")
