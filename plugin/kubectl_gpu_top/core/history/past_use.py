"""Who held which device over a past window, and what each workload, namespace or team made of it."""

from collections import defaultdict
from dataclasses import dataclass

import msgspec

from kubectl_gpu_top.core.answers import prices, waste
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.history import extent, grids, pod_owners
from kubectl_gpu_top.core.history.holdings import OWN_SHARE, Card, Device, Holding, Steps

GROUPINGS = ("workload", "namespace")


@dataclass
class Holder:
    namespace: str
    pod: str
    workload: str | None


@dataclass
class History:
    source: str
    tenant: str | None
    match: dict[str, str]  # the labels that chose the series
    grid: grids.Grid
    extent: extent.Extent
    holdings: list[Holding]
    owners: pod_owners.Owners
    nodes: list[model.NodeStatus]
    warnings: list[str]
    created: dict[tuple[str, str], float]  # by namespace and pod
    cards: list[Card]

    def holder(self, held: Holding) -> Holder:
        return Holder(held.namespace, held.pod, self.owners.workload(held.namespace, held.pod))

    def labels(self, held: Holding) -> pod_owners.PodLabels:
        return self.owners.labels(held.namespace, held.pod, max(held.slots))

    def workload(self, held: Holding) -> str:
        return waste.workload_name(self.holder(held))

    def selection(self, wanted: Selection) -> list[Holding]:
        return [
            each
            for each in self.holdings
            if wanted.wants_labels(each.namespace, self.labels(each))
            and (not wanted.node or each.device.node in wanted.node)
        ]


class Row(msgspec.Struct, kw_only=True):
    namespace: str | None
    workload: str | None
    workload_source: str | None
    pods: int
    models: list[str]
    mean_utilization_percent: float | None
    peak_utilization_percent: float | None
    gpu_hours_held: float
    gpu_hours_measured: float
    gpu_hours_used: float | None
    cost: float | None  # leaves out `gpu_hours_unpriced`
    wasted_cost: float | None
    gpu_hours_unpriced: float
    utilization_percent: list[float | None]  # by step, oldest first
    name: str  # of the group, as `waste --group-by` has it
    gpu_hours_wasted: float | None


def rows(past: History, holdings: list[Holding], by: str, rules: waste.Rules, table: prices.Table) -> list[Row]:
    """Most wasted cost first."""
    groups = defaultdict(list)
    for each in holdings:
        groups[waste.group_name(by, past.holder(each), past.labels(each))].append(each)
    found = []
    for name, members in sorted(groups.items(), key=lambda group: group[0].split("/", 1)):
        row = total(past.grid, members, rules, table)
        row.name = name
        if by in GROUPINGS:
            row.namespace = members[0].namespace
        if by == "workload":
            known = all(past.owners.knows(each.namespace, each.pod) for each in members)
            row.workload, row.workload_source = past.workload(members[0]), "kube-state-metrics" if known else "pod name"
        found.append(row)
    return sorted(found, key=lambda row: (-(row.wasted_cost or 0), -row.gpu_hours_held))


def total(grid: grids.Grid, holdings: list[Holding], rules: waste.Rules, table: prices.Table) -> Row:
    """A shared device's load counts where these holdings have it among themselves; else only pods' own loads do."""
    together: dict[Device, Steps] = defaultdict(lambda: defaultdict(float))
    for each in holdings:
        for step, share in each.shares.items():
            together[each.device][step] += share
    # A load is a percentage of a whole device, so a sharer's own is over the device's time, which counts once.
    measured, used, device_hours = ([0.0] * grid.steps for _ in range(3))
    counted: dict[tuple[Device, int], float] = defaultdict(float)
    held = unpriced = 0.0
    costs, wasted, wasted_hours, peaks = [], [], [], []
    for each in holdings:
        slot_hours = (each.device.card_fraction or 0) * grid.slot_seconds / 3600
        price = each.price(table) if each.device.card_fraction else None
        hours, idle_hours, among = each.hours(grid), [], together[each.device]
        idle = each.idle_steps(grid, rules.util_threshold)
        for step, slots in each.slots.items():
            if step not in each.utilization:
                continue
            read_slots, load, video = each.measured.get(step, 0), each.utilization[step], each.video(step)
            over_hours = read_hours = each.shares.get(step, 0) * slot_hours * read_slots / slots
            if step in each.device_utilization and among[step] < each.device_shares[step] - 1e-6:
                is_own = video <= load or video < rules.util_threshold  # the encoder's load is never split by pod
                work, used_hours = load, read_slots * slot_hours * load / 100
                more = min(read_slots, grid.step_seconds / grid.slot_seconds - counted[each.device, step]) * is_own
                counted[each.device, step] += more
                over_hours = more * slot_hours
            else:
                is_own, work = among[step] >= OWN_SHARE * slots, max(each.device_utilization.get(step, load), video)
                used_hours = read_hours * work / 100
            if step in idle or is_own:
                idle_hours.append(read_hours if step in idle else 0.0)
            if is_own:
                measured[step] += read_hours
                device_hours[step] += over_hours
                used[step] += used_hours
                peaks.append(max(work, each.peak.get(step, 0)))
        held += hours
        wasted_hours += [sum(idle_hours)] if idle_hours and each.device.card_fraction else []
        if price:
            costs.append(hours * price.hourly)
            wasted += [sum(idle_hours) * price.hourly] if idle_hours else []
        else:
            unpriced += hours
    return Row(
        namespace=None,
        workload=None,
        workload_source=None,
        pods=len({(each.namespace, each.pod) for each in holdings}),
        models=sorted({" ".join(filter(None, (each.device.model, each.device.profile))) for each in holdings} - {""}),
        mean_utilization_percent=_percent(sum(used), sum(device_hours)),
        peak_utilization_percent=round(max(peaks), 2) if peaks else None,
        gpu_hours_held=round(held, 4),
        gpu_hours_measured=round(sum(measured), 4),
        gpu_hours_used=round(sum(used), 4) if any(measured) else None,
        cost=round(sum(costs), 4) if costs else None,
        wasted_cost=round(sum(wasted), 4) if wasted else None,
        gpu_hours_unpriced=round(unpriced, 4),
        utilization_percent=list(map(_percent, used, device_hours)),
        name="total",
        gpu_hours_wasted=round(sum(wasted_hours), 4) if wasted_hours else None,
    )


def used_jointly(rows: list[Row], total: Row) -> float:
    """The GPU-hours of work on cards that several rows shared, where the series don't tell whose work it was."""
    rest = (total.gpu_hours_used or 0) - sum(row.gpu_hours_used or 0 for row in rows)
    return round(rest, 4) if rest > 1e-4 * len(rows) else 0.0  # less comes from rounding the rows


def _percent(part: float, whole: float) -> float | None:
    return min(100.0, round(100 * part / whole, 2)) if whole else None
