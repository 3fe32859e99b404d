"""A row for each job and each of its ranks. Field names are those of `-o json`."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from kubectl_gpu_top.core.answers import prices, summaries
from kubectl_gpu_top.core.answers.jobs import activity, grouping, ranks, verdicts
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import join, model, usage
from kubectl_gpu_top.core.facts.cluster import Cluster, natural


class Suspect(msgspec.Struct, kw_only=True, gc=False):
    node: str | None
    uuid: str | None
    pod: str | None
    rank: int | None
    evidence: str
    device: str | None = None
    node_rank: int | None = None  # its pod's place in the job


class Job(msgspec.Struct, kw_only=True, gc=False):
    namespace: str | None
    name: str
    kind: str
    pods: int
    gpus: int
    verdict: verdicts.Verdict
    window_seconds: float | None
    suspects: list[Suspect]
    evidence: str
    remedy: str | None
    nodes: list[str]
    utilization_percent: float | None
    power_percent: float | None  # of the limit
    spread_percent: float | None  # from the lowest rank to the highest, in whichever of the two above differs more
    hourly_cost: float | None


class RankRow(msgspec.Struct, kw_only=True, gc=False):
    namespace: str | None
    job: str
    rank: int | None
    node_rank: int | None
    pod: str | None
    node: str | None
    device: str | None
    uuid: str | None
    pid: int | None
    activity: activity.Activity | None
    utilization_percent: float | None
    power_percent: float | None
    memory_utilization_percent: float | None
    tensor_percent: float | None
    sm_clock_mhz: float | None
    clock_reasons: list[str]
    link_bytes_per_second: float | None
    process_state: str | None
    progress: list[str] | None  # reading, writing, computing
    suspect: bool
    note: str | None


@dataclass
class Judged:
    group: grouping.Group
    judgements: list[verdicts.Judgement]  # one for each of the group's teams


def judge(cluster: Cluster, view: model.View, windows: ranks.Windows | None = None) -> list[Judged]:
    """`view` is not narrowed. Nodes that a filter has cut from a saved file still count, as ranks may be there."""
    if len(cluster.unnarrowed.nodes) > len(cluster.snapshot.nodes):
        cluster = Cluster(cluster.unnarrowed)
        view, windows = join.view(cluster), None
    found = ranks.on_devices(cluster, view, ranks.windows(cluster) if windows is None else windows)
    return [
        Judged(group, verdicts.judge_together(group, [_pod_age(cluster, team) for team in group.teams]))
        for group in grouping.groups(cluster, view, found)
    ]


def _pod_age(cluster: Cluster, team: grouping.RankGroup) -> float | None:
    ages = (summaries.age_seconds(rank.pod, cluster.snapshot.taken_at) for rank in team.members)
    return max((each for each in ages if each is not None), default=None)


def starting_ranks(cluster: Cluster, team: grouping.RankGroup, verdict: verdicts.Judgement) -> dict[ranks.Rank, str]:
    """The ranks that have not begun to work, with the evidence. They are found also where the job as a whole has
    another verdict, because some of its cards work already or some of its nodes were not read.
    """
    if verdict.verdict == "starting":
        return dict.fromkeys(team.members, verdict.evidence)
    resting = [rank for rank in team.members if rank.activity not in ("working", "spinning")]
    evidence = verdicts.why_starting([rank.host for rank in resting], verdicts.team_age(team, _pod_age(cluster, team)))
    return dict.fromkeys(resting, evidence) if evidence else {}


def chosen_ones(cluster: Cluster, judged: list[Judged], selection: Selection) -> list[Judged]:
    """A job is chosen whole, by any of its pods. The worst come first, and of those the largest."""

    def is_chosen(rank: ranks.Rank) -> bool:
        labels = rank.pod.metadata.labels if rank.pod else {}
        return rank.node in cluster.nodes and selection.wants_labels(rank.namespace or "", labels)

    def order(each: Judged) -> tuple[object, ...]:
        group = each.group
        return _place(_worst(each)), -len(group.members), group.namespace or "", natural(group.name)

    named = (each for each in judged if selection.wants_job(each.group.namespace, each.group.kind, each.group.name))
    return sorted((each for each in named if any(map(is_chosen, each.group.members))), key=order)


def _place(judgement: verdicts.Judgement) -> int:
    return verdicts.WORST_FIRST.index(judgement.verdict)


def _worst(judged: Judged) -> verdicts.Judgement:
    """Idle replicas beside working ones are a service's reserve, and `waste`'s matter."""
    works = any(each.verdict == "working" for each in judged.judgements)
    return min((j for j in judged.judgements if not (works and j.verdict in ("idle", "starting"))), key=_place)


def job(judged: Judged, table: prices.Table) -> Job:
    group, worst = judged.group, _worst(judged)
    alike = [each for each in judged.judgements if each.verdict == worst.verdict]
    holding = [rank for rank in group.members if rank.gpus]
    busy = [rank.card.utilization_percent if rank.card else None for rank in holding]
    power = [rank.power_percent for rank in holding]
    spreads = [_spread(each) for each in (busy, power)] if len(group.teams) == 1 and len(holding) > 1 else []
    suspects = [_suspect(rank, why) for each in alike for rank, why in each.suspects.items()]
    suspects += [Suspect(node=None, uuid=None, pod=None, rank=n, evidence="it has no process") for n in worst.missing]
    replicas = (
        f"{len(alike)} of {len(group.teams)} {'processes' if group.kind == 'Process' else 'pods'}: "
        if len(group.teams) > 1
        else ""
    )
    return Job(
        namespace=group.namespace,
        name=group.name,
        kind=group.kind,
        pods=len({rank.pod_name for rank in group.members} - {None}),
        gpus=sum(rank.gpus for rank in holding),
        verdict=worst.verdict,
        window_seconds=_round(min((rank.card.seconds for rank in holding if rank.card), default=None)),
        suspects=suspects,
        evidence=replicas + worst.evidence,
        remedy=worst.remedy,
        nodes=sorted({rank.node for rank in group.members if rank.node}, key=natural),
        utilization_percent=_mean(busy),
        power_percent=_mean(power),
        spread_percent=_round(max((each for each in spreads if each is not None), default=None)),
        hourly_cost=_round(usage.total(_cost(rank, table) for rank in holding), 6),
    )


def _suspect(rank: ranks.Rank, evidence: str) -> Suspect:
    uuid, device = (rank.gpu.uuid, rank.gpu.device) if rank.gpu else (None, None)
    where = {"node": rank.node, "uuid": uuid, "pod": rank.pod_name, "device": device}
    return Suspect(**where, rank=rank.number, node_rank=rank.node_rank, evidence=evidence)


def _cost(rank: ranks.Rank, table: prices.Table) -> float | None:
    memory = rank.gpu.memory_total_bytes if rank.gpu and rank.gpu.kind == "card" else None
    price = table.find(rank.card_model, memory)
    return price.hourly * rank.card_fraction if price and rank.card_fraction is not None else None


def of_ranks(judged: Judged) -> Iterable[RankRow]:
    suspects = {rank: why for each in judged.judgements for rank, why in each.suspects.items()}
    for rank in judged.group.members:
        card, gpu = rank.card, rank.gpu
        yield RankRow(
            namespace=rank.namespace,
            job=judged.group.name,
            rank=rank.number,
            node_rank=rank.node_rank,
            pod=rank.pod_name,
            node=rank.node,
            device=gpu.device if gpu else None,
            uuid=gpu.uuid if gpu else None,
            pid=rank.process.pid if rank.process else None,
            activity=rank.activity,
            utilization_percent=_round(card.utilization_percent if card else None),
            power_percent=_round(rank.power_percent),
            memory_utilization_percent=_round(card.memory_percent if card else None),
            tensor_percent=_round(card.tensor_percent if card else None),
            sm_clock_mhz=_round(card.sm_clock_mhz if card else None),
            clock_reasons=card.clock_reasons if card else [],
            link_bytes_per_second=_round(card.link_bytes_per_second if card else None),
            process_state=rank.host.state,
            progress=rank.host.signs if rank.host.is_known else None,
            suspect=rank in suspects,
            note=suspects.get(rank) or rank.why_absent or (card.doubt if card else None),
        )


def _mean(values: list[float | None]) -> float | None:
    total = usage.total(values)
    return _round(total / len(values)) if values and total is not None else None


def _spread(values: list[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return max(known) - min(known) if len(known) == len(values) else None


def _round(value: float | None, digits: int = 1) -> float | None:
    return None if value is None else round(value, digits)
