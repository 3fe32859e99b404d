"""Makes a row for each job and each of its ranks. Field names are those of `-o json`."""

from dataclasses import dataclass, replace

import msgspec

from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.arithmetic import known, rounded, sum_known
from kubectl_gpu_top.core.answers.jobs import (
    activity,
    card_faults,
    departures,
    grouping,
    notes,
    ranks,
    stack_evidence,
    stacks,
    verdicts,
)
from kubectl_gpu_top.core.answers.jobs.stacks import StackGroup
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
    node_rank: int | None = None  # This is its pod's position in the job.
    container_pid: int | None = None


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
    power_percent: float | None  # This is a percentage of the power limit.
    spread_percent: float | None  # The lowest and the highest rank differ by this much in utilisation or power.
    hourly_cost: float | None
    silent_seconds: float | None = None  # No rank has written to its log for this long.
    needs_longer_look: bool = False  # It seems stalled without a hard fault, so it may only be pausing.
    stacks: list[StackGroup] | None = None  # They are read only with --stacks.
    fault: str | None = None  # This names a faulty card under the job, whatever its verdict.
    is_server: bool = False  # `servers` shows its requests.


class RankRow(msgspec.Struct, kw_only=True, gc=False):
    namespace: str | None
    job: str
    rank: int | None
    node_rank: int | None
    pod: str | None
    node: str | None
    device: str | None
    uuid: str | None
    pid: int | None  # This is the node's.
    container_pid: int | None
    activity: activity.Activity | None
    utilization_percent: float | None
    power_percent: float | None
    memory_utilization_percent: float | None
    tensor_percent: float | None
    sm_clock_mhz: float | None
    clock_reasons: list[str]
    link_bytes_per_second: float | None  # This is the sum of the next two.
    nvlink_bytes_per_second: float | None
    pcie_bytes_per_second: float | None
    process_state: str | None
    progress: list[str] | None  # It may hold reading, writing, computing and transferring.
    silent_seconds: float | None
    suspect: bool
    note: str | None


@dataclass
class Judged:
    group: grouping.Group
    judgements: list[verdicts.Judgement]  # There is one for each rank group.
    stacks: list[StackGroup] | None = None
    fault: card_faults.CardFault | None = None


def judge(cluster: Cluster, view: model.View, windows: ranks.Windows | None = None) -> list[Judged]:
    """Finds and judges every job in the view, which must not be narrowed to a selection.

    Nodes that a filter has cut from a saved file still count, since ranks may be there.
    """
    if len(cluster.unnarrowed.nodes) > len(cluster.snapshot.nodes):
        cluster = Cluster(cluster.unnarrowed)
        view, windows = join.view(cluster), None
    all_ranks = ranks.find(cluster, view, ranks.windows(cluster) if windows is None else windows)
    finder = departures.Finder(cluster)
    return [_judge_group(view, group, finder) for group in grouping.groups(cluster, view, all_ranks)]


def _judge_group(view: model.View, group: grouping.Group, finder: departures.Finder) -> Judged:
    judgements = verdicts.judge_job(group, finder)
    suspects = {rank for judgement in judgements for rank in judgement.suspects}
    return Judged(group, judgements, fault=card_faults.leading(view, group.members, suspects))


def with_stacks(judged: Judged, found: stacks.ByProcess) -> Judged:
    """Returns the job with its ranks grouped by their stacks, and with its verdicts explained by them."""
    pairs = zip(judged.group.rank_groups, judged.judgements, strict=True)
    explained = [stack_evidence.explain(peers, judgement, found) for peers, judgement in pairs]
    groups = list(map(stacks.row, stacks.places(judged.group.rank_groups, found)))
    return replace(judged, judgements=explained, stacks=groups)


def starting_ranks(peers: grouping.RankGroup, judgement: verdicts.Judgement) -> dict[ranks.Rank, str]:
    """Returns the ranks that have not begun to work, with the evidence.

    The job may have another verdict, because some of its cards work already or some of its nodes were not read.
    """
    if judgement.verdict == "starting":
        return dict.fromkeys(peers.members, judgement.evidence)
    resting = [rank for rank in peers.members if rank.activity not in ("working", "spinning")]
    evidence = verdicts.why_starting([rank.host for rank in resting], peers.age_seconds)
    return dict.fromkeys(resting, evidence) if evidence else {}


def select(cluster: Cluster, jobs: list[Judged], selection: Selection) -> list[Judged]:
    """Returns the jobs of which any pod is selected. The worst come first, and among equals the largest."""

    def is_selected(rank: ranks.Rank) -> bool:
        labels = rank.pod.metadata.labels if rank.pod else {}
        return rank.node in cluster.nodes and selection.wants_labels(rank.namespace or "", labels)

    def order(judged: Judged) -> tuple[object, ...]:
        group = judged.group
        return _worst_first(_worst_judgement(judged)), -len(group.members), group.namespace or "", natural(group.name)

    def is_named(group: grouping.Group) -> bool:
        return selection.wants_job(group.namespace, group.kind, group.name, group.pod_names)

    named = (job for job in jobs if is_named(job.group))
    return sorted((job for job in named if any(map(is_selected, job.group.members))), key=order)


def _worst_first(judgement: verdicts.Judgement) -> int:
    return verdicts.WORST_FIRST.index(judgement.verdict)


def _worst_judgement(judged: Judged) -> verdicts.Judgement:
    """Returns the judgement that stands for the job. Idle replicas beside working ones are left to `waste`."""
    judgements = judged.judgements
    if any(judgement.verdict == "working" for judgement in judgements):
        judgements = [judgement for judgement in judgements if judgement.verdict not in ("idle", "starting")]
    return min(judgements, key=_worst_first)


def job(judged: Judged, table: prices.Table) -> Job:
    group, worst = judged.group, verdicts.with_fault(_worst_judgement(judged), judged.fault)
    as_bad = [judgement for judgement in judged.judgements if judgement.verdict == worst.verdict]
    holders = [rank for rank in group.members if rank.gpus]
    utilizations = [rank.card.utilization_percent if rank.card else None for rank in holders]
    powers = [rank.power_percent for rank in holders]
    said = [notes.Note(worst.evidence, worst.remedy), *notes.find(group, worst, has_stacks=judged.stacks is not None)]
    return Job(
        namespace=group.namespace,
        name=group.name,
        kind=group.kind,
        pods=len({rank.pod_name for rank in group.members} - {None}),
        gpus=sum(rank.gpus for rank in holders),
        verdict=worst.verdict,
        window_seconds=rounded(min((rank.card.seconds for rank in holders if rank.card), default=None), 1),
        suspects=_suspects(as_bad, worst.missing),
        evidence=_how_many_replicas(group, len(as_bad)) + "; ".join(filter(None, (note.evidence for note in said))),
        remedy=" ".join(filter(None, (note.remedy for note in said))) or None,
        nodes=sorted(filter(None, {rank.node for rank in group.members}), key=natural),
        utilization_percent=_average(utilizations),
        power_percent=_average(powers),
        spread_percent=_widest_spread(utilizations, powers) if len(group.rank_groups) == 1 else None,
        hourly_cost=rounded(usage.total(_hourly_cost(rank, table) for rank in holders), 6),
        silent_seconds=notes.silent_seconds(group.members),
        needs_longer_look=all(judgement.needs_longer_look for judgement in as_bad),
        stacks=judged.stacks,
        fault=judged.fault.summary if judged.fault else None,
        is_server=notes.is_server(group),
    )


def _how_many_replicas(group: grouping.Group, count: int) -> str:
    """Returns a prefix such as `in 2 of 3 pods: ` for a job whose pods are judged one by one."""
    if len(group.rank_groups) == 1:
        return ""
    share = "each" if count == len(group.rank_groups) else count
    return f"in {share} of {len(group.rank_groups)} {'processes' if group.kind == 'Process' else 'pods'}: "


def _suspects(judgements: list[verdicts.Judgement], missing: list[int]) -> list[Suspect]:
    present = [
        Suspect(
            node=rank.node,
            uuid=rank.gpu.uuid if rank.gpu else None,
            pod=rank.pod_name,
            rank=rank.number,
            evidence=evidence,
            device=rank.gpu.device if rank.gpu else None,
            node_rank=rank.node_rank,
            container_pid=rank.process.container_pid if rank.process else None,
        )
        for judgement in judgements
        for rank, evidence in judgement.suspects.items()
    ]
    absent = [Suspect(node=None, uuid=None, pod=None, rank=number, evidence="it has no process") for number in missing]
    return present + absent


def _hourly_cost(rank: ranks.Rank, table: prices.Table) -> float | None:
    memory = rank.gpu.memory_total_bytes if rank.gpu and rank.gpu.kind == "card" else None
    return prices.cost(table.find(rank.card_model, memory), rank.card_fraction)


def _average(values: list[float | None]) -> float | None:
    """Returns the average over the ranks, or None if any rank's value is unknown."""
    total = usage.total(values)
    return round(total / len(values), 1) if values and total is not None else None


def _widest_spread(*figures: list[float | None]) -> float | None:
    """Returns the largest distance from the lowest rank to the highest, among the figures that every rank has."""
    complete = [known(values) for values in figures if len(values) > 1 and None not in values]
    return rounded(max((max(values) - min(values) for values in complete), default=None), 1)


def rank_rows(judged: Judged) -> list[RankRow]:
    suspects = {rank: why for judgement in judged.judgements for rank, why in judgement.suspects.items()}
    return [_rank_row(judged.group.name, rank, suspects.get(rank)) for rank in judged.group.members]


def _rank_row(job_name: str, rank: ranks.Rank, why_suspect: str | None) -> RankRow:
    card, gpu = rank.card, rank.gpu
    nvlink, pcie = (card.nvlink_bytes_per_second, card.pcie_bytes_per_second) if card else (None, None)
    return RankRow(
        namespace=rank.namespace,
        job=job_name,
        rank=rank.number,
        node_rank=rank.node_rank,
        pod=rank.pod_name,
        node=rank.node,
        device=gpu.device if gpu else None,
        uuid=gpu.uuid if gpu else None,
        pid=rank.process.pid if rank.process else None,
        container_pid=rank.process.container_pid if rank.process else None,
        activity=rank.activity,
        utilization_percent=rounded(card.utilization_percent if card else None, 1),
        power_percent=rounded(rank.power_percent, 1),
        memory_utilization_percent=rounded(card.memory_percent if card else None, 1),
        tensor_percent=rounded(card.tensor_percent if card else None, 1),
        sm_clock_mhz=rounded(card.sm_clock_mhz if card else None, 1),
        clock_reasons=card.clock_reasons if card else [],
        link_bytes_per_second=rounded(sum_known((nvlink, pcie)), 1),
        nvlink_bytes_per_second=rounded(nvlink, 1),
        pcie_bytes_per_second=rounded(pcie, 1),
        process_state=rank.host.state,
        progress=rank.host.progress if rank.host.is_known else None,
        silent_seconds=rank.process.silent_seconds if rank.process else None,
        suspect=why_suspect is not None,
        note=why_suspect or rank.why_absent or card_faults.describe(rank) or (card.why_unclear if card else None),
    )
