"""Says what each namespace, workload or team holds now, what it makes of it, and what that costs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from kubectl_gpu_top.core.answers import mig_advice, prices, waste
from kubectl_gpu_top.core.answers.arithmetic import rounded, sum_known
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model, usage
from kubectl_gpu_top.core.facts import resources
from kubectl_gpu_top.core.facts.cluster import Cluster

NOT_READ = "<unknown>"  # Pods whose labels were not read are in this group.


class Group(msgspec.Struct, kw_only=True):
    """Counts in cards. A sum is of what is known, and is unknown if nothing is; the last three say what is left out."""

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
    unsized: int  # This many holdings are an unknown part of a card.


@dataclass
class _Item:
    """Describes one pod on one device, which it holds, or uses without a grant. Amounts are in cards."""

    namespace: str
    pod: str
    pod_uid: str | None
    workload: str | None
    node: str
    model: str | None  # For a slice, this is its card's model.
    held: float | None
    used: float | None
    reason: waste.Reason | None
    price: prices.Price | None

    @property
    def wasted(self) -> float | None:
        if self.reason == "unmeasured":
            return None
        return self.held if self.reason else 0


@dataclass
class Bill:
    groups: list[Group]
    total: Group
    fits: list[mig_advice.Fit]  # They are listed however briefly they were watched.
    window_seconds: float  # It is 0 for a single reading.
    price_sources: list[str]


def bill(
    cluster: Cluster, view: model.View, selection: Selection, by: str, rules: waste.Rules, table: prices.Table
) -> Bill:
    """Sums up the selected pods by group.

    The view must not be narrowed: a share depends on all holders, and a slice must fit all of a workload's pods.
    """
    holdings = list(waste.judge_all(cluster, view, rules, table))
    all_items = [*(_held_item(holding, table) for holding in holdings), *_items_without_grant(cluster, view)]
    items = [item for item in all_items if selection.wants_pod(cluster, item.namespace, item.pod_uid, item.pod)]
    return Bill(
        groups=_groups(cluster, items, by),
        total=_sum_up("total", items),
        fits=mig_advice.find(uses_for_advice(cluster, holdings, selection, table), rules),
        window_seconds=round(max((held.seconds for held, _, _ in holdings if held.was_watched), default=0), 1),
        price_sources=sorted({item.price.source for item in items if item.price and item.held}),
    )


def _groups(cluster: Cluster, items: list[_Item], by: str) -> list[Group]:
    """Returns the groups of `--group-by`, dearest first."""
    by_name = defaultdict(list)
    for item in items:
        pod = cluster.pods_by_uid.get(item.pod_uid or "")
        name = waste.group_name(by, item, pod.metadata.labels if pod else {})
        by_name[NOT_READ if pod is None and by.startswith("label:") else name].append(item)
    groups = (_sum_up(name, members) for name, members in by_name.items())
    return sorted(groups, key=lambda group: (-(group.hourly_cost or 0), -(group.gpus_held or 0), group.name))


def _size_in_cards(gpu: model.Gpu, card: model.Gpu) -> float | None:
    return 1.0 if gpu.kind == "card" else resources.profile_fraction(f"{card.model} {gpu.profile}")


def _cards_used(device_size: float | None, users: Iterable[model.Grant | model.Process]) -> float | None:
    """Turns the users' load into cards. A load is a percentage of the whole device, even if the device is shared."""
    loads = [(user.utilization_percent, user.video_percent or 0) for user in users]
    busy = usage.total(compute for compute, _ in loads)
    if busy is None or device_size is None:
        return None
    return device_size * min(100, max(busy, sum(video for _, video in loads))) / 100


def _held_item(holding: waste.Judged, table: prices.Table) -> _Item:
    """Describes a holding. What is wasted is not used, however busy a spinning card looks."""
    held, card, row = holding
    grant = held.grants[0]
    size = _size_in_cards(held.gpu, card) if grant.shared or held.gpu.kind == "card" else held.card_fraction
    return _Item(
        namespace=grant.namespace,
        pod=grant.pod,
        pod_uid=grant.pod_uid,
        workload=grant.workload,
        node=card.node,
        model=card.model,
        held=held.card_fraction,
        used=0 if row and row.reason != "unmeasured" else _cards_used(size, held.grants),
        reason=row.reason if row else None,
        price=table.find(card.model, card.memory_total_bytes),
    )


def _items_without_grant(cluster: Cluster, view: model.View) -> Iterator[_Item]:
    """Yields an item for each pod that uses a device that it doesn't hold."""
    for node in view.by_node.values():
        for gpu in node.gpus:
            for (namespace, name, uid), processes in _processes_without_grant(gpu).items():
                pod = cluster.pods_by_uid.get(uid or "")
                card = node.card_of(gpu)
                used = _cards_used(_size_in_cards(gpu, card), processes)
                workload = cluster.workload(pod) if pod else None
                yield _Item(
                    namespace, name, uid, workload, card.node, card.model, held=0, used=used, reason=None, price=None
                )


def _processes_without_grant(gpu: model.Gpu) -> dict[tuple[str, str, str | None], list[model.Process]]:
    """Returns the processes of pods that don't hold the device, by the pod's namespace, name and UID."""
    holders, by_pod = {grant.holder for grant in gpu.grants}, defaultdict(list)
    for process in gpu.processes:
        lacks_grant = process.owner not in holders or process.relation == "leftover"
        if process.namespace and process.pod and process.relation != "system" and lacks_grant:
            by_pod[process.namespace, process.pod, process.pod_uid].append(process)
    return by_pod


def _cards_held(items: Iterable[_Item]) -> float:
    return sum(item.held or 0 for item in items)


def _sum_up(name: str, items: list[_Item]) -> Group:
    holdings = [item for item in items if item.held != 0]
    hourly, monthly = prices.hourly_and_monthly(sum_known(prices.cost(item.price, item.held) for item in holdings))
    unmeasured = (item for item in holdings if item.used is None or item.reason == "unmeasured")
    wasted_cards, wasted_cost = _waste(holdings)
    wasted_hourly, wasted_monthly = prices.hourly_and_monthly(wasted_cost)
    return Group(
        name=name,
        pods=len({(item.namespace, item.pod) for item in items}),
        gpus_held=rounded(sum_known(item.held for item in holdings), 4),
        gpus_used=rounded(sum_known(item.used for item in items), 4),
        gpus_wasted=rounded(wasted_cards, 4),
        hourly_cost=hourly,
        monthly_cost=monthly,
        wasted_hourly_cost=wasted_hourly,
        wasted_monthly_cost=wasted_monthly,
        gpus_unmeasured=round(_cards_held(unmeasured), 4),
        gpus_unpriced=round(_cards_held(item for item in holdings if not item.price), 4),
        unsized=sum(item.held is None for item in holdings),
    )


def _waste(holdings: list[_Item]) -> tuple[float | None, float | None]:
    """Returns the wasted cards and their hourly cost."""
    # A card that works wastes nothing, which must not pass for the cost of one that is idle and has no price.
    counted = [item for item in holdings if item.reason not in (None, "unmeasured")] or holdings
    costs = (prices.cost(item.price, item.wasted) for item in counted)
    return sum_known(item.wasted for item in counted), sum_known(costs)


def uses_for_advice(
    cluster: Cluster, holdings: list[waste.Judged], selection: Selection, table: prices.Table
) -> Iterator[mig_advice.Use]:
    """Describes each holding for the advice on MIG slices. Only selected pods count towards a saving."""

    def unit(grant: model.Grant) -> tuple[str, str]:
        return grant.namespace, mig_advice.cooperating_unit(waste.workload_name(grant), grant.pod)

    device_counts = Counter(unit(held.grants[0]) for held, _, _ in holdings)
    for held, card, row in holdings:
        if row and row.detail in (waste.CUT_OFF, waste.BROKEN_NODE):  # Its load says nothing about what it needs.
            continue
        grant, points = held.grants[0], held.points
        is_selected = selection.wants_pod(cluster, grant.namespace, grant.pod_uid, grant.pod)
        yield mig_advice.Use(
            namespace=grant.namespace,
            workload=waste.workload_name(grant),
            model=card.model,
            memory_total_bytes=card.memory_total_bytes,
            is_one_card=held.gpu.kind == "card" and not grant.shared and device_counts[unit(grant)] == 1,
            seconds=held.seconds,
            mean_percent=held.mean(lambda point: point.utilization_percent),
            video_percent=held.mean(lambda point: point.video_percent),
            peak_percent=mig_advice.peak((point.peak_percent for point in points), len(points)),
            peak_memory_bytes=mig_advice.peak((point.memory_used_bytes for point in points), len(points)),
            price=table.find(card.model, card.memory_total_bytes),
            hours=prices.HOURS_PER_MONTH if is_selected else 0,
        )
