"""Held GPUs that do no work, and what they cost."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import msgspec

from kubectl_gpu_top.core.answers import grant_usage, prices, summaries
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.jobs import verdicts
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model, usage
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster

Reason = Literal["idle", "compute-idle", "spinning", "not-running", "unmeasured"]
GROUPINGS = ("namespace", "workload", "node", "model")
NO_VALUE = "<none>"
ONE_READING = "one reading can't tell"


@dataclass(frozen=True)
class Rules:
    util_threshold: float = 5.0
    mem_threshold: float = 10.0


class Row(msgspec.Struct, kw_only=True, gc=False):
    node: str
    uuid: str | None
    namespace: str
    pod: str
    reason: Reason
    mean_utilization_percent: float | None
    peak_utilization_percent: float | None
    hourly_cost: float | None  # None for an unknown price, and for what is unmeasured
    monthly_cost: float | None
    detail: str | None
    pod_uid: str | None
    workload: str | None
    device: str | None
    model: str | None  # of the card, also for a slice
    profile: str | None
    card_fraction: float | None
    mean_video_percent: float | None
    mean_memory_used_bytes: int | None
    mean_memory_percent: float | None
    window_seconds: float | None
    pod_age_seconds: float | None
    price_source: str | None


class Total(msgspec.Struct, kw_only=True):
    """Of wasted holdings. The cost leaves out the `unpriced` ones, and is unknown if no row has one."""

    name: str
    holdings: int
    pods: int
    cards: float
    hourly_cost: float | None
    monthly_cost: float | None
    unpriced: int
    unmeasured: int  # not counted in any other field


Judged = tuple[grant_usage.GrantUsage, model.Gpu, Row | None]  # a holding, its card, and its row unless it works


class _InJob(NamedTuple):
    """What `jobs` knows of a holding that its device's load doesn't tell."""

    spinning: verdicts.Judgement | None = None  # the verdict on the job, if the device spins
    why_starting: str | None = None


class OfPod(Protocol):
    namespace: str
    pod: str
    workload: str | None


def find(cluster: Cluster, view: model.View, selection: Selection, rules: Rules, table: prices.Table) -> list[Row]:
    """`view` is not narrowed: a share depends on all holders."""
    rows = (row for _, _, row in judge_all(cluster, view, rules, table) if row)
    return dearest_first([row for row in rows if selection.wants_pod(cluster, row.namespace, row.pod_uid)])


def judge_all(cluster: Cluster, view: model.View, rules: Rules, table: prices.Table) -> Iterator[Judged]:
    on_node = defaultdict(list)
    for gpu in view.gpus:
        on_node[gpu.node].append(gpu)
    in_jobs = _in_jobs(cluster, view)
    for name, gpus in on_node.items():
        by_id = {gpu.id: gpu for gpu in gpus if gpu.id}
        for held in grant_usage.on_node(cluster, name, gpus):
            card = by_id.get(held.gpu.parent_id or "", held.gpu)
            in_job = in_jobs.get((name, held.gpu.id, held.grants[0].holder), _InJob())
            yield held, card, _judge(cluster, held, card, rules, table, in_job)


def _in_jobs(cluster: Cluster, view: model.View) -> dict[tuple[str | None, str | None, str], _InJob]:
    """By node, device and holder."""
    if not any(probe.earlier for probe in cluster.snapshot.probes.values()):
        return {}
    in_jobs = {}
    for job in job_rows.judge(cluster, view):
        for team, judgement in zip(job.group.teams, job.judgements, strict=True):
            starting = job_rows.starting_ranks(cluster, team, judgement)
            for rank in team.members:
                if rank.gpu:
                    in_job = _InJob(judgement if rank.activity == "spinning" else None, starting.get(rank))
                    in_jobs[rank.node, rank.gpu.id, f"{rank.namespace}/{rank.pod_name}"] = in_job
    return in_jobs


def dearest_first(rows: list[Row]) -> list[Row]:
    """What couldn't be measured comes last."""
    return sorted(rows, key=lambda row: (row.reason == "unmeasured", -(row.hourly_cost or 0), row.namespace, row.pod))


def verdict(
    rules: Rules, utilization: float | None, video: float | None, memory_percent: float | None
) -> Reason | None:
    """None for a device that works. `idle` says that memory is unused too, so it needs a memory reading."""
    if max(utilization or 0, video or 0) >= rules.util_threshold and (utilization, video) != (None, None):
        return None
    if utilization is None:
        return "unmeasured"
    return "idle" if memory_percent is not None and memory_percent < rules.mem_threshold else "compute-idle"


def _judge(
    cluster: Cluster,
    held: grant_usage.GrantUsage,
    card: model.Gpu,
    rules: Rules,
    table: prices.Table,
    in_job: _InJob,
) -> Row | None:
    gpu, grant, points = held.gpu, held.grants[0], held.points
    utilization = grant_usage.mean(points, (each.utilization_percent for each in points))
    video = grant_usage.mean(points, (each.video_percent for each in points))
    memory = grant_usage.mean(points, (each.memory_used_bytes for each in points))
    memory_percent = 100 * memory / gpu.memory_total_bytes if memory is not None and gpu.memory_total_bytes else None
    if gpu.id is None and memory == 0:  # whichever card it holds, it has no process there
        memory_percent = 0
    reason = verdict(rules, utilization, video, memory_percent)
    if reason is None and not in_job.spinning:
        return None
    if cluster.snapshot.source == "exec" and _may_have_worked(rules, points):
        reason, utilization = "unmeasured", None
    pod = cluster.pods_by_uid.get(grant.pod_uid or "")
    reason, detail = _settle(cluster, held, pod, reason, in_job)
    fraction = usage.total(each.card_fraction for each in held.grants)
    price = table.find(card.model, card.memory_total_bytes) if reason != "unmeasured" else None
    hourly = price.hourly * fraction if price and fraction is not None else None
    return Row(
        node=gpu.node,
        uuid=gpu.uuid,
        namespace=grant.namespace,
        pod=grant.pod,
        reason=reason,
        mean_utilization_percent=rounded(utilization, 2),
        peak_utilization_percent=max((p.peak_percent for p in points if p.peak_percent is not None), default=None),
        hourly_cost=rounded(hourly, 6),
        monthly_cost=rounded(hourly and hourly * prices.HOURS_PER_MONTH, 4),
        detail=detail or None,
        pod_uid=grant.pod_uid,
        workload=grant.workload,
        device=gpu.device,
        model=card.model,
        profile=gpu.profile,
        card_fraction=fraction,
        mean_video_percent=rounded(video, 2),
        mean_memory_used_bytes=None if memory is None else round(memory),
        mean_memory_percent=rounded(memory_percent, 2),
        window_seconds=round(sum(each.seconds for each in points), 1) if points else None,
        pod_age_seconds=summaries.age_seconds(pod, cluster.snapshot.taken_at),
        price_source=price.source if price and hourly is not None else None,
    )


def _settle(
    cluster: Cluster,
    held: grant_usage.GrantUsage,
    pod: objects.Pod | None,
    by_load: Reason | None,
    in_job: _InJob,
) -> tuple[Reason, str | None]:
    """The reason and its detail. A low load is waste only over a window, in a pod that has had time to start."""
    grant = held.grants[0]
    if why := pod and pod.why_not_running({each.container for each in held.grants}):
        is_starting = verdicts.is_coming_up(why, summaries.age_seconds(pod, cluster.snapshot.taken_at))
        return ("unmeasured", f"starting: {why}") if is_starting else ("not-running", why)
    if job := in_job.spinning:  # That is waste only in a stalled job, since it may be waiting for a checkpoint.
        return "spinning" if job.verdict == "stalled" else "unmeasured", job.evidence
    if by_load is None or by_load == "unmeasured":
        return "unmeasured", _why_unmeasured(cluster, held)
    if not held.was_watched:
        return "unmeasured", ONE_READING
    if in_job.why_starting:
        return "unmeasured", f"starting: {in_job.why_starting}"
    may_be_shared = (
        cluster.snapshot.source == "exec" and grant.resource not in cluster.nodes[held.gpu.node].status.capacity
    )
    return by_load, "priced as if not shared" if may_be_shared and grant.card_fraction else None


def _may_have_worked(rules: Rules, points: list[grant_usage.Point]) -> bool:
    """From inside a pod, it is just the busy moments whose load may be another's. A mean of the rest would be 0."""
    doubted = (None in (each.utilization_percent, each.video_percent) for each in points)
    most = (p.device_percent if doubt else p.utilization_percent for p, doubt in zip(points, doubted, strict=True))
    return (grant_usage.mean(points, most) or 0) >= rules.util_threshold


def _why_unmeasured(cluster: Cluster, held: grant_usage.GrantUsage) -> str:
    gpu = held.gpu
    if cluster.snapshot.source == "exec" and gpu.id is None:
        return gpu.notes[0]
    if cluster.snapshot.source == "exec" and any(each.device_percent for each in held.points):
        return f"its device works, and {'is' if gpu.shared else 'may be'} shared"
    if gpu.id is None:
        probe = cluster.snapshot.probes.get(gpu.node)
        return "its device is unknown" if probe and probe.report and probe.report.devices else "not probed"
    if gpu.state == "lost":
        return "the GPU is lost"
    if not held.points:
        return "granted too recently"
    if held.grants[0].vm:
        return "inside a VM"
    return "no utilisation per holder" if gpu.utilization_percent is not None else "no utilisation reading"


def total(name: str, rows: list[Row]) -> Total:
    wasted = [row for row in rows if row.reason != "unmeasured"]
    costs = [row.hourly_cost for row in wasted if row.hourly_cost is not None]
    hourly = sum(costs) if costs or not rows else None
    return Total(
        name=name,
        holdings=len(wasted),
        pods=len({(row.namespace, row.pod) for row in wasted}),
        cards=round(sum(row.card_fraction or 0 for row in wasted), 4),
        hourly_cost=rounded(hourly, 6),
        monthly_cost=rounded(hourly and hourly * prices.HOURS_PER_MONTH, 4),
        unpriced=len(wasted) - len(costs),
        unmeasured=len(rows) - len(wasted),
    )


def grouped(cluster: Cluster, rows: list[Row], by: str) -> list[Total]:
    def labels(row: Row) -> Mapping[str, str]:
        pod = cluster.pods_by_uid.get(row.pod_uid or "")
        return pod.metadata.labels if pod else {}

    return totals(rows, by, labels)


def totals(rows: list[Row], by: str, labels: Callable[[Row], Mapping[str, str]]) -> list[Total]:
    groups = defaultdict(list)
    for row in rows:
        groups[group_name(by, row, labels(row))].append(row)
    found = (total(name, members) for name, members in groups.items())
    return sorted(found, key=lambda each: (-(each.hourly_cost or 0), -each.cards, each.name))


def group_name(by: str, each: OfPod, labels: Mapping[str, str]) -> str:
    """`by` is one of `GROUPINGS`, or `label:KEY` for a label of the pod."""
    if by.startswith("label:"):
        return labels.get(by.removeprefix("label:")) or NO_VALUE
    return f"{each.namespace}/{workload_name(each)}" if by == "workload" else getattr(each, by) or NO_VALUE


def workload_name(each: OfPod) -> str:
    return each.workload or f"Pod/{each.pod}"


def rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
