"""Finds held GPUs that do no work, and says what they cost. A holding is one pod's hold on one device."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import msgspec

from kubectl_gpu_top.core.answers import grant_usage, prices, server_claims, stalls, summaries
from kubectl_gpu_top.core.answers.arithmetic import known, rounded
from kubectl_gpu_top.core.answers.jobs import departures, lasting, verdicts
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import faults, model
from kubectl_gpu_top.core.attribution.checks import device_access
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster

Reason = Literal["idle", "compute-idle", "spinning", "not-running", "unmeasured"]
GROUPINGS = ("namespace", "workload", "node", "model")
NO_VALUE = "<none>"
ONE_READING = "one reading can't show waste"
BROKEN_NODE = "its node is broken: see audit"
CUT_OFF = "the node has cut it off from its GPU: see audit"


@dataclass(frozen=True)
class Rules:
    """Holds the percentages of utilisation and of memory below which a device counts as unused."""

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
    hourly_cost: float | None  # It is None for an unknown price, and for what is unmeasured.
    monthly_cost: float | None
    detail: str | None
    pod_uid: str | None
    workload: str | None
    device: str | None
    model: str | None  # For a slice, this is its card's model.
    profile: str | None
    card_fraction: float | None
    mean_video_percent: float | None
    mean_memory_used_bytes: int | None
    mean_memory_percent: float | None
    window_seconds: float | None
    pod_age_seconds: float | None
    price_source: str | None
    has_served: bool = False  # It is a server that has had requests, and so it may only be between two of them.
    never_served: bool = False  # It is a server that has had no request since it started.
    stalled_job: str | None = None  # This names the job that the pod is part of, if that is stalled.

    @property
    def may_be_ended(self) -> bool:
        """Tells whether the row warrants an alert, or advice to end its pod."""
        return self.reason != "unmeasured" and not self.has_served


class Total(msgspec.Struct, kw_only=True):
    """Sums up wasted holdings. The cost leaves out the `unpriced` ones, and is unknown if no row has one."""

    name: str
    holdings: int
    pods: int
    cards: float
    hourly_cost: float | None
    monthly_cost: float | None
    unpriced: int
    unmeasured: int  # These are counted in no other field.
    have_served: int = 0  # This many of the holdings belong to servers that have had requests.


@dataclass(kw_only=True)
class Subject:
    """Says which pod and which device a row is about."""

    node: str
    uuid: str | None
    device: str | None
    model: str | None
    profile: str | None
    card_fraction: float | None
    namespace: str
    pod: str
    pod_uid: str | None
    workload: str | None
    pod_age_seconds: float | None


@dataclass(kw_only=True)
class Load:
    """Holds what a pod made of a device over a window. The figures are means, except for the peak."""

    seconds: float | None = None
    utilization_percent: float | None = None
    peak_percent: float | None = None
    video_percent: float | None = None
    memory_bytes: float | None = None
    memory_percent: float | None = None


class Judged(NamedTuple):
    held: grant_usage.GrantUsage
    card: model.Gpu  # For a slice, this is the card that it is part of.
    row: Row | None  # A holding that works has no row.


class _InJob(NamedTuple):
    """Holds what `jobs` knows about a holding that its device's load doesn't tell."""

    spinning: verdicts.Judgement | None = None  # If the device spins, this is the judgement of its job.
    why_starting: str | None = None
    stalled_job: str | None = None


class NamesPod(Protocol):
    namespace: str
    pod: str
    workload: str | None


def find(cluster: Cluster, view: model.View, selection: Selection, rules: Rules, table: prices.Table) -> list[Row]:
    """Returns the selected pods' rows. The view must not be narrowed, since a pod's share depends on all holders."""
    return selected_rows(cluster, judge_all(cluster, view, rules, table), selection)


def selected_rows(cluster: Cluster, holdings: Iterable[Judged], selection: Selection) -> list[Row]:
    rows = (judged.row for judged in holdings if judged.row)
    return dearest_first([row for row in rows if selection.wants_pod(cluster, row.namespace, row.pod_uid, row.pod)])


def judge_all(
    cluster: Cluster, view: model.View, rules: Rules, table: prices.Table, jobs: list[job_rows.Judged] | None = None
) -> Iterator[Judged]:
    """Judges every holding, including those that work. A caller that has the `watched_jobs` passes them on."""
    in_jobs = _in_jobs(watched_jobs(cluster, view) if jobs is None else jobs)
    claims = server_claims.Claims(cluster)
    for node in view.by_node.values():
        cut_off = device_access.cut_off_pods(node)
        for held in grant_usage.on_node(cluster, node):
            card = node.card_of(held.gpu)
            in_job = in_jobs.get((node.name, held.gpu.id, held.grants[0].holder), _InJob())
            is_cut_off = held.grants[0].holder in cut_off
            claim = None if in_job.why_starting or in_job.stalled_job else claims.about(held)
            yield Judged(held, card, _judge(cluster, held, card, rules, table, in_job, claim, is_cut_off))


def watched_jobs(cluster: Cluster, view: model.View) -> list[job_rows.Judged]:
    """Judges every job, or none if there is no window."""
    return lasting.judge(cluster, view) if any(probe.earlier for probe in cluster.snapshot.probes.values()) else []


def _in_jobs(jobs: list[job_rows.Judged]) -> dict[tuple[str | None, str | None, str], _InJob]:
    """Returns what `jobs` knows about each holding, by node, device and holder."""
    in_jobs = {}
    for job in jobs:
        for peers, judgement in zip(job.group.rank_groups, job.judgements, strict=True):
            starting = job_rows.starting_ranks(peers, judgement)
            stalled_job = job.group.name if judgement.verdict == "stalled" else None
            for rank in peers.members:
                if rank.gpu:
                    spinning = judgement if rank.activity == "spinning" else None
                    in_job = _InJob(spinning, starting.get(rank), stalled_job)
                    in_jobs[rank.node, rank.gpu.id, f"{rank.namespace}/{rank.pod_name}"] = in_job
    return in_jobs


def dearest_first(rows: list[Row]) -> list[Row]:
    """Sorts rows by falling cost. What couldn't be measured comes last."""
    return sorted(rows, key=lambda row: (row.reason == "unmeasured", -(row.hourly_cost or 0), row.namespace, row.pod))


def verdict(
    rules: Rules, utilization: float | None, video: float | None = None, memory_percent: float | None = None
) -> Reason | None:
    """Returns why a load is waste, or None if the device works. `idle` needs a reading of memory that is low too."""
    if max(utilization or 0, video or 0) >= rules.util_threshold and (utilization, video) != (None, None):
        return None
    if utilization is None:
        return "unmeasured"
    return "idle" if memory_percent is not None and memory_percent < rules.mem_threshold else "compute-idle"


def make_row(subject: Subject, load: Load, reason: Reason, detail: str | None, price: prices.Price | None) -> Row:
    """Makes the row of a holding, whether probes or Prometheus measured it. What is unmeasured gets no cost."""
    cost = None if reason == "unmeasured" else prices.cost(price, subject.card_fraction)
    hourly_cost, monthly_cost = prices.hourly_and_monthly(cost)
    return Row(
        **vars(subject),
        reason=reason,
        detail=detail or None,
        window_seconds=rounded(load.seconds, 1),
        mean_utilization_percent=rounded(load.utilization_percent, 2),
        peak_utilization_percent=load.peak_percent,
        mean_video_percent=rounded(load.video_percent, 2),
        mean_memory_used_bytes=None if load.memory_bytes is None else round(load.memory_bytes),
        mean_memory_percent=rounded(load.memory_percent, 2),
        hourly_cost=hourly_cost,
        monthly_cost=monthly_cost,
        price_source=price.source if price and cost is not None else None,
    )


def _judge(
    cluster: Cluster,
    held: grant_usage.GrantUsage,
    card: model.Gpu,
    rules: Rules,
    table: prices.Table,
    in_job: _InJob,
    claim: server_claims.Claim | None,
    is_cut_off: bool,
) -> Row | None:
    """Returns the holding's row, or None if it works. A pod that is cut off from its card wastes nothing itself."""
    gpu, grant, load = held.gpu, held.grants[0], _load(held)
    by_load = verdict(rules, load.utilization_percent, load.video_percent, load.memory_percent)
    if by_load is None and not in_job.spinning and not (claim and claim.is_idle):
        return None
    if cluster.snapshot.read_by_exec and _may_have_worked(rules, held):
        by_load, load.utilization_percent = "unmeasured", None
    pod = cluster.pods_by_uid.get(grant.pod_uid or "")
    subject = Subject(
        node=gpu.node,
        uuid=gpu.uuid,
        device=gpu.device,
        model=card.model,
        profile=gpu.profile,
        card_fraction=held.card_fraction,
        namespace=grant.namespace,
        pod=grant.pod,
        pod_uid=grant.pod_uid,
        workload=grant.workload,
        pod_age_seconds=summaries.age_seconds(pod, cluster.snapshot.taken_at),
    )
    reason, detail = _reason_and_detail(cluster, held, pod, by_load, in_job)
    if claim and reason != "not-running":
        reason, detail = _with_claim(reason, detail, claim)
    if is_cut_off:
        reason, detail = "unmeasured", CUT_OFF
    elif reason != "unmeasured" and faults.may_hold_up_pod(gpu, is_running=reason != "not-running"):
        reason, detail = "unmeasured", BROKEN_NODE
    row = make_row(subject, load, reason, detail, table.find(card.model, card.memory_total_bytes))
    row.stalled_job = in_job.stalled_job
    if claim and reason not in ("unmeasured", "not-running"):
        row.has_served, row.never_served = claim.has_served, not claim.has_served
    return row


def _with_claim(reason: Reason, detail: str | None, claim: server_claims.Claim) -> tuple[Reason, str | None]:
    """Adds what a server says of its requests. A tenant writes that, so it can add waste and never remove any."""
    if not claim.has_served:
        return "idle", claim.evidence
    if reason != "unmeasured":
        return reason, claim.evidence
    return ("idle", claim.evidence) if claim.is_idle else (reason, detail)


def _load(held: grant_usage.GrantUsage) -> Load:
    memory, total_memory = held.mean(lambda point: point.memory_used_bytes), held.gpu.memory_total_bytes
    memory_percent = 100 * memory / total_memory if memory is not None and total_memory else None
    if held.gpu.id is None and memory == 0:  # Whichever card the pod holds, it has no process there.
        memory_percent = 0
    return Load(
        seconds=held.seconds if held.points else None,
        utilization_percent=held.mean(lambda point: point.utilization_percent),
        peak_percent=max(known(point.peak_percent for point in held.points), default=None),
        video_percent=held.mean(lambda point: point.video_percent),
        memory_bytes=memory,
        memory_percent=memory_percent,
    )


def _reason_and_detail(
    cluster: Cluster, held: grant_usage.GrantUsage, pod: objects.Pod | None, by_load: Reason | None, in_job: _InJob
) -> tuple[Reason, str | None]:
    """Settles the reason. A low load is waste only over a window, and in a pod that has had time to start."""
    if why := pod and pod.why_not_running({grant.container for grant in held.grants}):
        is_starting = departures.is_coming_up(why, summaries.age_seconds(pod, cluster.snapshot.taken_at))
        return ("unmeasured", f"starting: {why}") if is_starting else ("not-running", why)
    if job := in_job.spinning:  # That is waste in a stalled job or an idle server. Others may await a checkpoint.
        return "spinning" if job.verdict in ("stalled", "idle") else "unmeasured", job.evidence
    if by_load is None or by_load == "unmeasured":
        return "unmeasured", _why_unmeasured(cluster, held)
    if not held.was_watched:
        return "unmeasured", ONE_READING
    if in_job.why_starting:
        return "unmeasured", f"starting: {in_job.why_starting}"
    if in_job.stalled_job:
        return by_load, stalls.STALLED
    return by_load, "priced as if not shared" if _may_be_shared_unseen(cluster, held) else None


def _may_be_shared_unseen(cluster: Cluster, held: grant_usage.GrantUsage) -> bool:
    """Tells whether a priced device could be shared without our knowing, as with --exec on a node that wasn't read."""
    grant = held.grants[0]
    if not cluster.snapshot.read_by_exec or not grant.card_fraction:
        return False
    return grant.resource not in cluster.nodes[held.gpu.node].status.capacity


def _may_have_worked(rules: Rules, held: grant_usage.GrantUsage) -> bool:
    """Tells whether the pod works if all load of unknown origin is its own.

    With --exec, busy samples can't be attributed. They must count as work, or the pod would look idle.
    """

    def highest_load(point: grant_usage.Point) -> float | None:
        is_attributed = None not in (point.utilization_percent, point.video_percent)
        return point.utilization_percent if is_attributed else point.device_percent

    return (held.mean(highest_load) or 0) >= rules.util_threshold


def _why_unmeasured(cluster: Cluster, held: grant_usage.GrantUsage) -> str:
    gpu = held.gpu
    if cluster.snapshot.read_by_exec:
        if gpu.id is None:
            return gpu.notes[0]
        if gpu.serious_faults:
            return f"its device is faulty: {gpu.serious_faults[0].cause}"
        if any(point.device_percent for point in held.points):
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
    return "utilisation is not known for each pod" if gpu.utilization_percent is not None else "no utilisation reading"


def total(name: str, rows: list[Row]) -> Total:
    wasted = [row for row in rows if row.reason != "unmeasured"]
    costs = known(row.hourly_cost for row in wasted)
    hourly_cost, monthly_cost = prices.hourly_and_monthly(sum(costs) if costs or not rows else None)
    return Total(
        name=name,
        holdings=len(wasted),
        pods=len({(row.namespace, row.pod) for row in wasted}),
        cards=round(sum(row.card_fraction or 0 for row in wasted), 4),
        hourly_cost=hourly_cost,
        monthly_cost=monthly_cost,
        unpriced=len(wasted) - len(costs),
        unmeasured=len(rows) - len(wasted),
        have_served=sum(row.has_served for row in wasted),
    )


def grouped(cluster: Cluster, rows: list[Row], by: str) -> list[Total]:
    """Returns a total for each group of `--group-by`, with the labels that the cluster's pods have now."""

    def labels(row: Row) -> Mapping[str, str]:
        pod = cluster.pods_by_uid.get(row.pod_uid or "")
        return pod.metadata.labels if pod else {}

    return totals(rows, by, labels)


def totals(rows: list[Row], by: str, labels: Callable[[Row], Mapping[str, str]]) -> list[Total]:
    """Returns a total for each group of `--group-by`, dearest first. `labels` gives the labels of a row's pod."""
    groups = defaultdict(list)
    for row in rows:
        groups[group_name(by, row, labels(row))].append(row)
    unsorted = (total(name, members) for name, members in groups.items())
    return sorted(unsorted, key=lambda group: (-(group.hourly_cost or 0), -group.cards, group.name))


def group_name(by: str, entry: NamesPod, labels: Mapping[str, str]) -> str:
    """Returns the group that an entry falls into. `by` is one of `GROUPINGS`, or `label:KEY` for a label of the pod."""
    if by.startswith("label:"):
        return labels.get(by.removeprefix("label:")) or NO_VALUE
    return f"{entry.namespace}/{workload_name(entry)}" if by == "workload" else getattr(entry, by) or NO_VALUE


def workload_name(entry: NamesPod) -> str:
    """Returns `Kind/name`. A pod without an owner is its own workload."""
    return entry.workload or f"Pod/{entry.pod}"
