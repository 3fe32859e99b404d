"""Says whether a pod as a whole works, from `waste`'s verdicts on each of its devices."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple, get_args

from gpu_probe import wire
from kubectl_gpu_top.core.answers import prices, waste
from kubectl_gpu_top.core.answers.arithmetic import rounded
from kubectl_gpu_top.core.answers.jobs import activity, ranks, verdicts
from kubectl_gpu_top.core.attribution import model, usage
from kubectl_gpu_top.core.facts.cluster import Cluster

# A pod gets the first of these that any of its devices has.
# `unknown` has no reading, and `unmeasured` has a low one that proves nothing.
# `quiet` is a server that wastes its cards now, and has had requests.
Activity = Literal["busy", "unknown", "unmeasured", "quiet", "spinning", "idle", "not-running"]
_ACTIVITIES: dict[waste.Reason | None, Activity] = {
    None: "busy",
    "unmeasured": "unknown",
    "spinning": "spinning",
    "idle": "idle",
    "compute-idle": "idle",
    "not-running": "not-running",
}


class Use(NamedTuple):
    """Says what a pod does with its GPUs. Only a pod that does no work has a cost and a window."""

    activity: Activity = "unknown"
    hourly_cost: float | None = None
    window_seconds: float | None = None

    @property
    def idle(self) -> bool | None:
        return None if self.activity in ("unknown", "unmeasured") else self.activity not in ("busy", "quiet")


Uses = Mapping[tuple[str, str], Use]  # The key is the pod's namespace and name.


def judge_pods(
    cluster: Cluster,
    view: model.View,
    rules: waste.Rules,
    table: prices.Table,
    only: Collection[tuple[str, str | None]] | None = None,
    holdings: Iterable[waste.Judged] | None = None,
) -> Uses:
    """Returns each pod's use. A pod is idle only if it is so on every device, including any used without a grant.

    `only` limits the answer to some devices, each named by its node and its ID. A caller that has the
    `holdings` from `waste.judge_all` passes them on.
    """

    def is_wanted(gpu: model.Gpu) -> bool:
        return only is None or (gpu.node, gpu.id) in only

    activities: dict[tuple[str, str], set[Activity]] = defaultdict(set)
    wasted: dict[tuple[str, str], list[waste.Row]] = defaultdict(list)
    for held, _, row in waste.judge_all(cluster, view, rules, table) if holdings is None else holdings:
        if is_wanted(held.gpu):
            key = held.grants[0].namespace, held.grants[0].pod
            activities[key].add(_activity_with_grant(row, rules))
            wasted[key] += [row] if row else []
    windows = ranks.windows(cluster)
    for gpu in filter(is_wanted, view.gpus):
        for process in gpu.processes:
            if process.namespace and process.pod and process.relation == "ungranted":
                activities[process.namespace, process.pod].add(_activity_without_grant(process, gpu, windows, rules))
    return {
        key: _with_cost(min(on_devices, key=get_args(Activity).index), wasted[key])
        for key, on_devices in activities.items()
    }


def _activity_with_grant(row: waste.Row | None, rules: waste.Rules) -> Activity:
    if row is None:
        return "busy"
    if row.has_served:
        return "quiet"
    is_low = row.mean_utilization_percent is not None and row.mean_utilization_percent < rules.util_threshold
    return "unmeasured" if row.reason == "unmeasured" and is_low else _ACTIVITIES[row.reason]


def _activity_without_grant(
    process: model.Process, gpu: model.Gpu, windows: ranks.Windows, rules: waste.Rules
) -> Activity:
    """Judges a process that has no grant by the tests of `waste`, which itself follows only holders."""
    latest = _ACTIVITIES[waste.verdict(rules, process.utilization_percent, process.video_percent)]
    if latest != "idle":
        return latest
    window = [(sample.span_seconds, _device_reading(sample, gpu)) for sample in windows[gpu.node][1:]]
    age = float("inf") if process.age_seconds is None else process.age_seconds
    if not window or verdicts.why_starting([activity.host_activity([process.pid], window)], age):
        return "unmeasured"
    return _ACTIVITIES[waste.verdict(rules, activity.process_utilization([process.pid], window))]


def _device_reading(sample: wire.Sample, gpu: model.Gpu) -> wire.Reading:
    return next((reading for reading in sample.readings if reading.device_id == gpu.id), wire.Reading(gpu.id or ""))


def _with_cost(activity: Activity, rows: list[waste.Row]) -> Use:
    """Returns a pod's use, with what its wasted devices cost if the whole pod does no work."""
    if not (rows and Use(activity).idle):
        return Use(activity)
    cost = rounded(usage.total(row.hourly_cost for row in rows), 6)
    return Use(activity, cost, min(row.window_seconds or 0 for row in rows))
