"""What each namespace, workload or team holds now, what it makes of it, and what that costs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from kubectl_gpu_top.core.answers import grant_usage, mig_advice, prices, waste
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model, usage
from kubectl_gpu_top.core.facts import resources
from kubectl_gpu_top.core.facts.cluster import Cluster

GROUPINGS = ("namespace", "workload")
NOT_READ = "<unknown>"  # the group of pods whose labels we didn't get


class Group(msgspec.Struct, kw_only=True):
    """In cards. A sum is of what is known, and is unknown if nothing is; the last three say what it leaves out."""

    name: str
    pods: int
    gpus_held: float | None
    gpus_used: float | None
    gpus_wasted: float | None
    hourly_cost: float | None
    monthly_cost: float | None
    wasted_hourly_cost: float | None
    wasted_monthly_cost: float | None
    gpus_unmeasured: float
    gpus_unpriced: float
    unsized: int  # holdings that are an unknown part of a card


@dataclass
class Item:
    """One pod on one device, which it holds, or uses without a grant."""

    namespace: str
    pod: str
    pod_uid: str | None
    workload: str | None
    held: float | None
    used: float | None
    reason: waste.Reason | None
    price: prices.Price | None


@dataclass
class Bill:
    groups: list[Group]
    total: Group
    fits: list[mig_advice.Fit]  # however briefly they were watched
    gpus_spinning: float
    window_seconds: float  # 0 for a single reading
    price_sources: list[str]


def bill(
    cluster: Cluster,
    view: model.View,
    selection: Selection,
    by: str,
    rules: waste.Rules,
    table: prices.Table,
) -> Bill:
    """`view` is not narrowed: a share depends on all holders, and a slice must fit all of a workload's pods."""
    judged = list(waste.judge_all(cluster, view, rules, table))
    everything = [*(_held(*each, table) for each in judged), *_not_held(cluster, view)]
    items = [each for each in everything if selection.wants_pod(cluster, each.namespace, each.pod_uid)]
    members = defaultdict(list)
    for each in items:
        pod = cluster.pods_by_uid.get(each.pod_uid or "")
        name = waste.group_name(by, each, pod.metadata.labels if pod else {})
        members[NOT_READ if pod is None and by.startswith("label:") else name].append(each)
    groups = (_group(name, some) for name, some in members.items())
    return Bill(
        sorted(groups, key=lambda group: (-(group.hourly_cost or 0), -(group.gpus_held or 0), group.name)),
        _group("total", items),
        mig_advice.find(_uses(cluster, judged, selection, table), rules),
        sum(each.held or 0 for each in items if each.reason == "spinning"),
        round(
            max((sum(point.seconds for point in held.points) for held, _, _ in judged if held.was_watched), default=0),
            1,
        ),
        sorted({each.price.source for each in items if each.price and each.held}),
    )


def _size(gpu: model.Gpu, card: model.Gpu) -> float | None:
    return 1.0 if gpu.kind == "card" else resources.profile_fraction(f"{card.model} {gpu.profile}")


def _used(size: float | None, users: Iterable[model.Grant | model.Process]) -> float | None:
    """A load is a percentage of the whole device, also a sharer's own."""
    loads = [(each.utilization_percent, each.video_percent or 0) for each in users]
    busy = usage.total(compute for compute, _ in loads)
    if busy is None or size is None:
        return None
    return size * min(100, max(busy, sum(video for _, video in loads))) / 100


def _held(held: grant_usage.GrantUsage, card: model.Gpu, row: waste.Row | None, table: prices.Table) -> Item:
    grant, fraction = held.grants[0], usage.total(each.card_fraction for each in held.grants)
    size = _size(held.gpu, card) if grant.shared or held.gpu.kind == "card" else fraction
    price = table.find(card.model, card.memory_total_bytes)
    used = _used(size, held.grants)
    return Item(
        grant.namespace, grant.pod, grant.pod_uid, grant.workload, fraction, used, row.reason if row else None, price
    )


def _not_held(cluster: Cluster, view: model.View) -> Iterator[Item]:
    cards = {(gpu.node, gpu.id): gpu for gpu in view.gpus if gpu.kind == "card"}
    for gpu in view.gpus:
        holders, by_pod = {grant.holder for grant in gpu.grants}, defaultdict(list)
        for each in gpu.processes:
            is_outside = each.owner not in holders or each.relation == "leftover"
            if each.namespace and each.pod and each.relation != "system" and is_outside:
                by_pod[each.namespace, each.pod, each.pod_uid].append(each)
        for (namespace, name, uid), processes in by_pod.items():
            pod, size = cluster.pods_by_uid.get(uid or ""), _size(gpu, cards.get((gpu.node, gpu.parent_id), gpu))
            yield Item(
                namespace, name, uid, cluster.workload(pod) if pod else None, 0, _used(size, processes), None, None
            )


def _known(values: Iterable[float | None]) -> float | None:
    parts = list(values)
    known = [value for value in parts if value is not None]
    return sum(known) if known or not parts else None


def _group(name: str, items: list[Item]) -> Group:
    def cost(each: Item, cards: float | None) -> float | None:
        return cards * each.price.hourly if each.price and cards is not None else None

    def wasted(each: Item) -> float | None:
        return None if each.reason == "unmeasured" else each.held if each.reason else 0

    holdings = [each for each in items if each.held != 0]
    hourly = _known(cost(each, each.held) for each in holdings)
    # A card that works wastes nothing, which must not pass for the cost of one that is idle and has no price.
    idle = [each for each in holdings if each.reason not in (None, "unmeasured")] or holdings
    wasted_hourly = _known(cost(each, wasted(each)) for each in idle)
    unmeasured = (each for each in holdings if each.used is None or each.reason == "unmeasured")
    return Group(
        name=name,
        pods=len({(each.namespace, each.pod) for each in items}),
        gpus_held=waste.rounded(_known(each.held for each in holdings), 4),
        gpus_used=waste.rounded(_known(each.used for each in items), 4),
        gpus_wasted=waste.rounded(_known(map(wasted, idle)), 4),
        hourly_cost=waste.rounded(hourly, 6),
        monthly_cost=waste.rounded(hourly and hourly * prices.HOURS_PER_MONTH, 4),
        wasted_hourly_cost=waste.rounded(wasted_hourly, 6),
        wasted_monthly_cost=waste.rounded(wasted_hourly and wasted_hourly * prices.HOURS_PER_MONTH, 4),
        gpus_unmeasured=round(sum(each.held or 0 for each in unmeasured), 4),
        gpus_unpriced=round(sum(each.held or 0 for each in holdings if not each.price), 4),
        unsized=sum(each.held is None for each in holdings),
    )


def _uses(
    cluster: Cluster, judged: list[waste.Judged], selection: Selection, table: prices.Table
) -> Iterator[mig_advice.Use]:
    def team(grant: model.Grant) -> tuple[str, str]:
        return grant.namespace, mig_advice.team(waste.workload_name(grant), grant.pod)

    devices = Counter(team(held.grants[0]) for held, _, _ in judged)
    for held, card, _ in judged:
        grant, points, price = held.grants[0], held.points, table.find(card.model, card.memory_total_bytes)
        peak, memory = [each.peak_percent for each in points], [each.memory_used_bytes for each in points]
        yield mig_advice.Use(
            namespace=grant.namespace,
            workload=waste.workload_name(grant),
            model=card.model,
            memory_total_bytes=card.memory_total_bytes,
            is_one_card=held.gpu.kind == "card" and not grant.shared and devices[team(grant)] == 1,
            seconds=sum(each.seconds for each in points),
            mean_percent=grant_usage.mean(points, (each.utilization_percent for each in points)),
            video_percent=grant_usage.mean(points, (each.video_percent for each in points)),
            peak_percent=mig_advice.peak(peak, len(points)),
            peak_memory_bytes=mig_advice.peak(memory, len(points)),
            hourly=price.hourly if price else None,
            hours=prices.HOURS_PER_MONTH if selection.wants_pod(cluster, grant.namespace, grant.pod_uid) else 0,
        )
