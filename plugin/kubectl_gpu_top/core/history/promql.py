"""Writes the PromQL for dcgm-exporter's series.

A slot reads exactly its own samples through a range selector, so no burst is missed and lookback stretches nothing
across a gap. Duplicate series are merged, blank values dropped and a device's holders counted slot by slot, on the
server. Every selector has one exact name, since Google's managed Prometheus takes no other.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from kubectl_gpu_top.core.history import clusters, grids

Query = Callable[[str], str]  # It takes the offset modifier of its outermost ranges, or "".


@dataclass(frozen=True)
class Metric:
    """Lists the names of one figure, which changed in dcgm-exporter 4.9.0. Even one device can have both kinds."""

    scales: dict[str, str]  # Each name has the arithmetic that turns its value into percent or MiB.
    most: int = 100  # Higher values are dropped, since DCGM's blank values start at 0x7ffffff0.


def _percent(name: str) -> Metric:
    return Metric({name: "", f"{name}_RATIO": "*100"})


def _mebibytes(name: str) -> Metric:
    return Metric({name: "", f"{name}_BYTES": f"/{2**20}"}, 2**30)


UTIL = _percent("DCGM_FI_DEV_GPU_UTIL")
MEMORY_USED = _mebibytes("DCGM_FI_DEV_FB_USED")
# This is the only load that a MIG slice reports.
_ENGINE = Metric({"DCGM_FI_PROF_GR_ENGINE_ACTIVE": "*100", "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO": "*100"})
NAMES = (*UTIL.scales, *_ENGINE.scales, *MEMORY_USED.scales)  # Any of them shows that a device is there.
# The exporter's own `Hostname` comes last: unless it is given the node's name, that is its pod's.
NODE_LABELS = ("kubernetes_node", "node", "node_name", "nodename", "Hostname", "hostname", "instance")

_DEVICE = "UUID,GPU_I_ID,GPU_I_PROFILE"
_EXPORTER = "(.*-)?dcgm-exporter-[a-z0-9]{5}"
STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_STRING_OR_BRACE = re.compile(STRING.pattern + r"|\{")


def quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)


def one_of(values: Iterable[str]) -> str:
    """Returns a quoted regular expression that matches exactly these values."""
    return quoted("|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in values))


def matchers(match: Mapping[str, str]) -> str:
    return ",".join(f"{label}={quoted(value)}" for label, value in sorted(match.items()))


def narrowed(query: str, match: Mapping[str, str]) -> str:
    """Adds these labels to each of the query's selectors, all of which are written with braces."""
    opening = f"{{{matchers(match)}," if match else "{"
    return _STRING_OR_BRACE.sub(lambda token: opening if token[0] == "{" else token[0], query)


def latest(selector: str, seconds: int) -> Query:
    """Asks for the last value of each series within so many seconds."""
    return lambda offset: f"last_over_time({selector}[{seconds}s]{offset})"


def devices(seconds: int) -> Query:
    """Asks which devices reported within so many seconds, with their nodes and clusters."""
    labels = f"{_DEVICE},gpu,modelName,job,{','.join(NODE_LABELS + clusters.LABELS)}"
    return lambda offset: f"group by({labels})({_present(seconds, offset)})"


def shares(slot: int) -> Query:
    """Asks for each holder's part of its device."""

    def query(offset: str) -> str:
        present = _by_holder("group", _present(slot, offset), slot, offset)
        return f"{present}/on({_DEVICE})group_left() count by({_DEVICE})({present})"

    return query


def readings(grid: grids.Grid, with_peak_memory: bool) -> dict[str, Query]:
    """Returns a query for each field of `holdings.Holding` that is read per step."""
    slot = grid.slot_seconds

    def read(metric: Metric, function: str = "avg") -> str:
        return _by_holder("max", _values(metric, function, slot), slot)

    def load(function: str) -> str:
        return f"{read(UTIL, function)} or {read(_ENGINE, function)}"

    return {
        "slots": _per_step(grid, "count", _by_holder("group", _present(slot), slot)),
        "shares": _per_step(grid, "sum", shares(slot)("")),
        "measured": _per_step(grid, "count", load("avg")),
        "utilization": _per_step(grid, "avg", load("avg")),
        "peak": _per_step(grid, "max", load("max")),
        "encoder": _per_step(grid, "avg", read(_percent("DCGM_FI_DEV_ENC_UTIL"))),
        "decoder": _per_step(grid, "avg", read(_percent("DCGM_FI_DEV_DEC_UTIL"))),
        "used_mebibytes": _per_step(grid, "avg", read(MEMORY_USED)),
        **({"peak_used_mebibytes": _per_step(grid, "max", read(MEMORY_USED, "max"))} if with_peak_memory else {}),
        "free_mebibytes": _per_step(grid, "avg", read(_mebibytes("DCGM_FI_DEV_FB_FREE"))),
    }


def cards(grid: grids.Grid) -> Query:
    """Asks for the number of slots in which a card, or any slice of it, reports."""
    return _per_step(grid, "count", f"group by(UUID)({_present(grid.slot_seconds)})")


def unheld_load(grid: grids.Grid) -> Query:
    """Asks for a device's load, summed over the slots in which it has no holder."""
    slot = grid.slot_seconds
    load = " or ".join(f"max by({_DEVICE})({_values(metric, 'avg', slot)})" for metric in (UTIL, _ENGINE))
    return _per_step(grid, "sum", f"({load}) unless on({_DEVICE}) ({_with_holder(_present(slot), slot)})")


def split_by_pod(grid: grids.Grid, metric: Metric) -> Query:
    """Asks on which devices the pods' values are their own: one scrape has them beside a series without a pod.

    A device that was free a moment ago, or that a second exporter reports without pods, has both in different scrapes.
    """
    slot, merge = grid.slot_seconds, f"max by(job,instance,{_DEVICE})"
    times = " or ".join(f'timestamp({name}{{UUID!=""}})' for name in metric.scales)
    at_once = f"{merge}({_with_holder(times, slot)})=={merge}({_without_holder(times, slot)})"
    return _per_step(grid, "count", f"group by({_DEVICE})({at_once})")


def device_wide(grid: grids.Grid, metric: Metric) -> Query:
    """Asks for the whole device's value, from the series without a pod, over each holder's time."""
    slot = grid.slot_seconds
    values = _values(metric, "avg", slot)
    device_value = f"max by({_DEVICE})({_without_holder(values, slot)})"
    return _per_step(grid, "avg", f"{_by_holder('group', values, slot)}*on({_DEVICE})group_left() {device_value}")


def _per_step(grid: grids.Grid, function: str, expression: str) -> Query:
    """Applies a function such as `avg` to the expression's slots in each step."""
    return lambda offset: f"{function}_over_time(({expression})[{grid.step_seconds - 1}s:{grid.slot_seconds}s]{offset})"


def _present(seconds: int, offset: str = "") -> str:
    """Selects every series that shows a device to be there."""
    return " or ".join(f'last_over_time({name}{{UUID!=""}}[{seconds}s]{offset})' for name in NAMES)


def _values(metric: Metric, function: str, slot: int) -> str:
    """Selects a metric's valid values in each slot, in percent or MiB."""
    return " or ".join(
        f'({function}_over_time({name}{{UUID!=""}}[{slot}s]){scale}>=0)<={metric.most}'
        for name, scale in metric.scales.items()
    )


def _by_holder(merge: str, series: str, slot: int, offset: str = "") -> str:
    """Merges the series of each device and holder with an aggregation such as `max`."""
    held = _with_holder(series, slot, offset)
    named = _copy_label(held, "holder_ns", "namespace", "pod_namespace", "exported_namespace")
    return f"{merge} by({_DEVICE},holder_ns,holder)({named})"


def _with_holder(series: str, slot: int, offset: str = "") -> str:
    """Keeps the series that have a holder, and puts its name into the label `holder`.

    Where the scrape adds the exporter's own `pod`, the holder's becomes `exported_pod`. A free device is then left
    with the exporter's, which is known by being on `up` too, or else by its name. Old exporters write `pod_name`.
    """

    def nobody(expression: str, holders: str = ".*") -> str:  # VictoriaMetrics tells empty labels from none.
        return f'label_replace({expression},"holder","-","holder","{holders}")'

    without_exporter = nobody(_copy_label(series, "holder", "pod", "pod_name"), f"({_EXPORTER})?")
    named = _copy_label(without_exporter, "holder", "exported_pod")
    targets = _copy_label(f'last_over_time(up{{pod!=""}}[{slot}s]{offset})', "holder", "pod")
    with_holder = f"{named} unless on(holder) {nobody('vector(1)')}"
    return f"({with_holder}) unless on(job,instance,holder) {targets}"


def _without_holder(series: str, slot: int) -> str:
    return f"({series}) unless ignoring(holder) ({_with_holder(series, slot)})"


def _copy_label(series: str, label: str, *sources: str) -> str:
    """Sets a label from the last of the source labels that a series has."""
    for source in sources:
        series = f'label_replace({series},"{label}","$1","{source}","(.+)")'
    return series
