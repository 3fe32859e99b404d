"""Gives the answer of `servers`: a row for each workload, with its replicas. Field names are those of `-o json`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

import msgspec

from kubectl_gpu_top.core.answers import grant_usage, names, prices
from kubectl_gpu_top.core.answers.arithmetic import known, rounded
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.answers.servers import grouping, scaling, sizing, verdicts
from kubectl_gpu_top.core.attribution import model, trimming, usage
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster, natural

_MILLION = 1_000_000


class Figures(msgspec.Struct, kw_only=True):
    """Holds what a workload and a replica both have. Requests, cache and utilisation are means over the window."""

    engine: str
    models: list[str]
    gpus: float | None  # A share of a card counts as that share.
    verdict: verdicts.Verdict
    requests_running: float | None
    requests_waiting: float | None
    kv_cache_percent: float | None
    generated_tokens_per_second: float | None
    utilization_percent: float | None
    hourly_cost: float | None
    cost_per_million_tokens: float | None
    window_seconds: float | None
    evidence: str
    remedy: str | None


class Replica(Figures, kw_only=True):
    namespace: str
    pod: str
    node: str | None
    workers: list[str]  # These pods lend it their GPUs.
    role: Literal["prefill", "decode"] | None
    mark: verdicts.Mark | None


class Server(Figures, kw_only=True):
    namespace: str
    name: str
    kind: str
    replicas: int
    replicas_unread: int
    replicas_needed: int | None = None
    monthly_saving: float | None = None
    autoscaler: str | None = None  # This is Kind/name of what owns the count of replicas.
    command: str | None = None  # The remedy ends with it. It is never run.
    pods: list[Replica]


class _Holding(NamedTuple):
    """Holds one pod's share of one device."""

    cards: float | None
    utilization_percent: float | None
    hourly_cost: float | None


_Holdings = dict[str | None, list[_Holding]]  # The key is the pod's UID.


def find(cluster: Cluster, view: model.View, selection: Selection, table: prices.Table) -> list[Server]:
    """Returns each workload that has a selected pod, worst first. The view must not be narrowed."""
    usages = (held for node in view.by_node.values() for held in grant_usage.on_node(cluster, node))
    return from_usages(cluster, view, selection, table, usages)


def from_usages(
    cluster: Cluster,
    view: model.View,
    selection: Selection,
    table: prices.Table,
    usages: Iterable[grant_usage.GrantUsage],
) -> list[Server]:
    """Does the work of `find`, for a caller that has the use of every held device already."""
    holdings = _holdings(view, usages, table)
    owners, rows = scaling.Owners(cluster.snapshot), []
    for workload in grouping.workloads(cluster):
        if _is_selected(cluster, selection, workload):
            row = _server(workload, holdings)
            if _is_all_there(cluster, selection, workload):
                _add_advice(row, workload, table.currency, owners)
            rows.append(row)
    return sorted(rows, key=_worst_first)


def _is_all_there(cluster: Cluster, selection: Selection, workload: grouping.Workload) -> bool:
    """Tells whether all replicas were looked for. Choosing nodes, or naming a pod, may leave some out."""
    ref = names.ObjectRef(workload.namespace, workload.kind, workload.name)
    return (not selection.job or names.any_match(selection.job, [ref])) and not cluster.snapshot.node_scope


def _add_advice(row: Server, workload: grouping.Workload, currency: str | None, owners: scaling.Owners) -> None:
    if row.verdict == "light" and not any(replica.mark for replica in row.pods):
        advice = sizing.for_light(workload, [replica.hourly_cost for replica in row.pods], currency, owners)
    elif row.verdict == "idle":
        advice = sizing.for_idle(workload, owners)
    else:
        return
    row.evidence = "; ".join(filter(None, [row.evidence, advice.evidence]))
    row.replicas_needed, row.monthly_saving = advice.replicas_needed, advice.monthly_saving
    row.remedy, row.autoscaler, row.command = advice.remedy, advice.autoscaler, advice.command


def _is_selected(cluster: Cluster, selection: Selection, workload: grouping.Workload) -> bool:
    pods = [pod.metadata for group in workload.groups for pod in group.pods]
    is_named = selection.wants_job(workload.namespace, workload.kind, workload.name, (pod.name for pod in pods))
    return is_named and any(selection.wants_pod(cluster, pod.namespace, pod.uid) for pod in pods)


def _worst_first(row: Server) -> tuple[object, ...]:
    return get_args(verdicts.Verdict).index(row.verdict), -(row.hourly_cost or 0), row.namespace, natural(row.name)


def _holdings(view: model.View, usages: Iterable[grant_usage.GrantUsage], table: prices.Table) -> _Holdings:
    holdings: _Holdings = defaultdict(list)
    for held in usages:
        card = view.by_node[held.gpu.node].card_of(held.gpu)
        cost = prices.cost(table.find(card.model, card.memory_total_bytes), held.card_fraction)
        utilization = held.mean(lambda point: point.utilization_percent)
        holdings[held.grants[0].pod_uid].append(_Holding(held.card_fraction, utilization, cost))
    return holdings


def _server(workload: grouping.Workload, holdings: _Holdings) -> Server:
    judged = verdicts.judge_replicas(workload.groups)
    judgement = verdicts.judge_workload(judged)
    figures = _figures(workload.groups, holdings, judgement)
    return Server(
        **msgspec.structs.asdict(figures),
        namespace=workload.namespace,
        name=workload.name,
        kind=workload.kind,
        replicas=len(workload.groups),
        replicas_unread=sum(not group.load.is_current for group in workload.groups),
        pods=[_replica(workload, group, holdings, own) for group, own in judged],
    )


def _replica(
    workload: grouping.Workload, group: grouping.Group, holdings: _Holdings, judgement: verdicts.Judgement
) -> Replica:
    return Replica(
        **msgspec.structs.asdict(_figures([group], holdings, judgement)),
        namespace=group.leader.metadata.namespace,
        pod=group.name,
        node=group.leader.spec.node_name,
        workers=[pod.metadata.name for pod in group.workers],
        role="prefill" if group.is_prefill else "decode" if workload.is_disaggregated else None,
        mark=judgement.mark,
    )


def _figures(groups: list[grouping.Group], holdings: _Holdings, judgement: verdicts.Judgement) -> Figures:
    """Sums up replicas. Tokens are those of the replicas that decode, and the cost is that of all."""
    loads = [group.load for group in groups]
    decoding = [group.load for group in groups if not group.is_prefill]
    held = [holding for group in groups for pod in group.pods for holding in _held_by(pod, holdings)]
    hourly_cost = usage.total(holding.hourly_cost for holding in held) if held else None
    tokens = usage.total(load.generated_tokens_per_second for load in decoding) if decoding else None
    per_million = hourly_cost * _MILLION / (3600 * tokens) if tokens and hourly_cost is not None else None
    return Figures(
        engine=loads[0].engine,
        models=sorted({name for load in loads for name in load.models}),
        gpus=rounded(usage.total(holding.cards for holding in held), 4),
        verdict=judgement.verdict,
        requests_running=rounded(usage.total(load.requests_running for load in loads), 1),
        requests_waiting=rounded(usage.total(load.requests_waiting for load in loads), 1),
        kv_cache_percent=_mean([load.kv_cache_percent for load in loads]),
        generated_tokens_per_second=rounded(tokens, 2),
        utilization_percent=_mean([holding.utilization_percent for holding in held]),
        hourly_cost=rounded(hourly_cost, 6),
        cost_per_million_tokens=rounded(per_million, 4),
        window_seconds=rounded(min((load.seconds for load in loads if load.readings), default=None), 1),
        evidence=judgement.evidence,
        remedy=judgement.remedy,
    )


def _held_by(pod: objects.Pod, holdings: _Holdings) -> list[_Holding]:
    """Returns the pod's holdings. If it asks for GPUs and none was found, their figures are unknown."""
    return holdings.get(pod.metadata.uid) or ([_Holding(None, None, None)] if trimming.wants_gpu(pod) else [])


def _mean(values: list[float | None]) -> float | None:
    """Returns the mean of the values that are known."""
    present = known(values)
    return round(sum(present) / len(present), 1) if present else None
