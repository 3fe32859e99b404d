"""Says who held which device over a past window, and what each workload, namespace or team made of it."""

from collections import defaultdict
from dataclasses import dataclass

import msgspec

from kubectl_gpu_top.core.answers import names, prices, waste
from kubectl_gpu_top.core.answers.arithmetic import known
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.history import extent, grids, pod_owners
from kubectl_gpu_top.core.history.holdings import OWN_SHARE, CardHistory, Device, Holding, Steps

NAMESPACED_GROUPINGS = ("workload", "namespace")  # A row of these groupings is in one namespace.


@dataclass
class Holder:
    namespace: str
    pod: str
    workload: str | None
    node: str
    model: str | None


@dataclass
class History:
    """Holds everything that was read from Prometheus about one window."""

    source: str
    tenant: str | None
    match: dict[str, str]  # These labels chose the series.
    grid: grids.Grid
    extent: extent.Extent
    holdings: list[Holding]
    owners: pod_owners.Owners
    nodes: list[model.NodeStatus]
    warnings: list[str]
    created: dict[tuple[str, str], float]  # The key is the namespace and the pod.
    cards: list[CardHistory]
    misses_its_date: bool = False  # The user named a start date, and the data begin after it.
    cluster_name: str | None = None

    def holder(self, held: Holding) -> Holder:
        workload = self.owners.workload(held.namespace, held.pod)
        return Holder(held.namespace, held.pod, workload, held.device.node, held.device.model)

    def refs(self, held: Holding) -> list[names.ObjectRef]:
        return self.owners.refs(held.namespace, held.pod)

    def labels(self, held: Holding) -> pod_owners.PodLabels:
        """Returns the labels that the pod had when the holding ended."""
        return self.owners.labels(held.namespace, held.pod, max(held.slots))

    def workload(self, held: Holding) -> str:
        return waste.workload_name(self.holder(held))

    def selection(self, wanted: Selection) -> list[Holding]:
        return [
            held
            for held in self.holdings
            if wanted.wants_labels(held.namespace, self.labels(held))
            and (not wanted.node or held.device.node in wanted.node)
            and (not wanted.pods or names.any_match(wanted.pods, self.refs(held)))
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
    cost: float | None  # It leaves out `gpu_hours_unpriced`.
    wasted_cost: float | None
    gpu_hours_unpriced: float
    utilization_percent: list[float | None]  # There is one for each step, oldest first.
    name: str  # This is the group's name, as `waste --group-by` has it.
    gpu_hours_wasted: float | None


def rows(past: History, holdings: list[Holding], by: str, rules: waste.Rules, table: prices.Table) -> list[Row]:
    """Returns a row for each group of `--group-by`, with the most wasted cost first."""
    groups = defaultdict(list)
    for held in holdings:
        groups[waste.group_name(by, past.holder(held), past.labels(held))].append(held)
    group_rows = []
    for name, members in sorted(groups.items(), key=lambda group: group[0].split("/", 1)):
        row = total(past.grid, members, rules, table)
        row.name = name
        if by in NAMESPACED_GROUPINGS:
            row.namespace = members[0].namespace
        if by == "workload":
            has_owners = all(past.owners.knows(held.namespace, held.pod) for held in members)
            row.workload = past.workload(members[0])
            row.workload_source = "kube-state-metrics" if has_owners else "pod name"
        group_rows.append(row)
    return sorted(group_rows, key=lambda row: (-(row.wasted_cost or 0), -row.gpu_hours_held))


def total(grid: grids.Grid, holdings: list[Holding], rules: waste.Rules, table: prices.Table) -> Row:
    """Sums up the holdings in one row."""
    work = _Work(grid, holdings, rules)
    held_hours = unpriced_hours = 0.0
    costs, wasted_costs, wasted_hours = [], [], []
    for held in holdings:
        hours, idle_hours = held.hours(grid), work.add(held)
        if held.device.card_fraction:
            price = held.price(table)
            held_hours += hours
            unpriced_hours += 0 if price else hours
            costs.append(prices.cost(price, hours))
            wasted_costs.append(prices.cost(price, idle_hours))
            wasted_hours.append(idle_hours)
    return Row(
        namespace=None,
        workload=None,
        workload_source=None,
        pods=len({(held.namespace, held.pod) for held in holdings}),
        models=sorted({" ".join(filter(None, (held.device.model, held.device.profile))) for held in holdings} - {""}),
        mean_utilization_percent=_percent(sum(work.used_hours), sum(work.device_hours)),
        peak_utilization_percent=round(max(work.peaks), 2) if work.peaks else None,
        gpu_hours_held=round(held_hours, 4),
        gpu_hours_measured=round(sum(work.measured_hours), 4),
        gpu_hours_used=round(sum(work.used_hours), 4) if any(work.measured_hours) else None,
        cost=_rounded_sum(costs),
        wasted_cost=_rounded_sum(wasted_costs),
        gpu_hours_unpriced=round(unpriced_hours, 4),
        utilization_percent=list(map(_percent, work.used_hours, work.device_hours)),
        name="total",
        gpu_hours_wasted=_rounded_sum(wasted_hours),
    )


class _Work:
    """Adds up, step by step, the GPU-hours of work that are known to be a group's own.

    A shared device's load counts if all its holders are in the group. Otherwise only a load per pod does.
    """

    def __init__(self, grid: grids.Grid, holdings: list[Holding], rules: waste.Rules) -> None:
        self._grid, self._threshold = grid, rules.util_threshold
        self._group_shares: dict[Device, Steps] = defaultdict(lambda: defaultdict(float))
        for held in holdings:
            for step, share in held.shares.items():
                self._group_shares[held.device][step] += share
        self._counted_slots: dict[tuple[Device, int], float] = defaultdict(float)
        self.measured_hours = [0.0] * grid.steps
        self.used_hours = [0.0] * grid.steps
        self.device_hours = [0.0] * grid.steps  # The mean utilisation is the used hours over these.
        self.peaks: list[float] = []

    def add(self, held: Holding) -> float | None:
        """Adds a holding's work. Returns its idle GPU-hours, or None if no step tells whether it was idle."""
        slot_hours = (held.device.card_fraction or 0) * self._grid.slot_seconds / 3600
        idle_steps, idle_hours = held.idle_steps(self._grid, self._threshold), []
        for step, slots in held.slots.items():
            if step not in held.utilization:
                continue
            hours = held.shares.get(step, 0) * slot_hours * held.measured.get(step, 0) / slots
            has_outsiders = self._group_shares[held.device][step] < held.device_shares[step] - 1e-6
            if step in held.device_utilization and has_outsiders:
                is_measured = self._add_pod_load(held, step, slot_hours)
            else:
                is_measured = self._add_device_load(held, step, hours)
            if is_measured:
                self.measured_hours[step] += hours
            if is_measured or step in idle_steps:
                idle_hours.append(hours if step in idle_steps else 0.0)
        return sum(idle_hours) if idle_hours else None

    def _add_pod_load(self, held: Holding, step: int, slot_hours: float) -> bool:
        """Adds the load that the exporter gave to this pod, and tells whether that is all of the pod's work."""
        load, video, slots = held.utilization[step], held.video(step), held.measured.get(step, 0)
        if video > load and video >= self._threshold:  # The load of the video engines is never split by pod.
            return False
        # A load is a percentage of the whole device, whose time counts once however many of the pods share it.
        slots_in_step = self._grid.step_seconds / self._grid.slot_seconds
        new_slots = min(slots, slots_in_step - self._counted_slots[held.device, step])
        self._counted_slots[held.device, step] += new_slots
        self.device_hours[step] += new_slots * slot_hours
        self.used_hours[step] += slots * slot_hours * load / 100
        self.peaks.append(max(load, held.peak.get(step, 0)))
        return True

    def _add_device_load(self, held: Holding, step: int, hours: float) -> bool:
        """Adds the whole device's load if the group had the device to itself, and tells whether it had."""
        if self._group_shares[held.device][step] < OWN_SHARE * held.slots[step]:
            return False
        load = max(held.device_utilization.get(step, held.utilization[step]), held.video(step))
        self.device_hours[step] += hours
        self.used_hours[step] += hours * load / 100
        self.peaks.append(max(load, held.peak.get(step, 0)))
        return True


def _rounded_sum(values: list[float | None]) -> float | None:
    parts = known(values)
    return round(sum(parts), 4) if parts else None


def used_jointly(rows: list[Row], total: Row) -> float:
    """Returns the GPU-hours of work on cards that several rows shared, where the series don't tell whose it was."""
    rest = (total.gpu_hours_used or 0) - sum(row.gpu_hours_used or 0 for row in rows)
    return round(rest, 4) if rest > 1e-4 * len(rows) else 0.0  # Less than that comes from rounding the rows.


def _percent(part: float, total: float) -> float | None:
    return min(100.0, round(100 * part / total, 2)) if total else None
