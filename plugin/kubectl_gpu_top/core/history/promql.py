"""PromQL for dcgm-exporter's series.

A slot reads exactly its own samples through a range selector, so no burst is missed and lookback stretches nothing
across a gap. Duplicate series are merged, blank values dropped and a device's holders counted slot by slot, on the
server. Every selector has one exact name, since Google's managed Prometheus takes no other.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from kubectl_gpu_top.core.history import clusters, grids

Query = Callable[[str], str]  # takes the offset modifier of its outermost ranges, or ""


@dataclass(frozen=True)
class Metric:
    """dcgm-exporter 4.9.0 changed names and units. A fleet, a window and even a device can have both kinds."""

    scales: dict[str, str]  # by name: what turns a value into percent or MiB
    most: int = 100  # DCGM's blank values start at 0x7ffffff0


def _percent(name: str) -> Metric:
    return Metric({name: "", f"{name}_RATIO": "*100"})


def _mebibytes(name: str) -> Metric:
    return Metric({name: "", f"{name}_BYTES": f"/{2**20}"}, 2**30)


UTIL = _percent("DCGM_FI_DEV_GPU_UTIL")
MEMORY_USED = _mebibytes("DCGM_FI_DEV_FB_USED")
# The only load that a MIG slice reports.
_ENGINE = Metric({"DCGM_FI_PROF_GR_ENGINE_ACTIVE": "*100", "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO": "*100"})
NAMES = (*UTIL.scales, *_ENGINE.scales, *MEMORY_USED.scales)  # any of them shows that a device is there
# The exporter's own `Hostname` comes last: unless it is given the node's name, that is its pod's.
NODE_LABELS = ("kubernetes_node", "node", "node_name", "nodename", "Hostname", "hostname", "instance")

_DEVICE = "UUID,GPU_I_ID,GPU_I_PROFILE"
_EXPORTER = "(.*-)?dcgm-exporter-[a-z0-9]{5}"
STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_STRING_OR_BRACE = re.compile(STRING.pattern + r"|\{")


def quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)


def one_of(values: Iterable[str]) -> str:
    return quoted("|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in values))


def matchers(match: Mapping[str, str]) -> str:
    return ",".join(f"{label}={quoted(value)}" for label, value in sorted(match.items()))


def narrowed(query: str, match: Mapping[str, str]) -> str:
    """The query with these labels demanded by each of its selectors, all of which are written with braces."""
    opening = f"{{{matchers(match)}," if match else "{"
    return _STRING_OR_BRACE.sub(lambda token: opening if token[0] == "{" else token[0], query)


def latest(selector: str, seconds: int) -> Query:
    return lambda offset: f"last_over_time({selector}[{seconds}s]{offset})"


def devices(seconds: int) -> Query:
    labels = f"{_DEVICE},gpu,modelName,job,{','.join(NODE_LABELS + clusters.LABELS)}"
    return lambda offset: f"group by({labels})({_any(seconds, offset)})"


def shares(slot: int) -> Query:
    """Each holder's part of its device."""

    def query(offset: str) -> str:
        present = _by_holder("group", _any(slot, offset), slot, offset)
        return f"{present}/on({_DEVICE})group_left() count by({_DEVICE})({present})"

    return query


def readings(grid: grids.Grid, with_peak_memory: bool) -> dict[str, Query]:
    """By the field of `past_use.Holding` that each fills."""
    slot = grid.slot_seconds

    def read(metric: Metric, function: str = "avg") -> str:
        return _by_holder("max", _values(metric, function, slot), slot)

    def load(function: str) -> str:
        return f"{read(UTIL, function)} or {read(_ENGINE, function)}"

    return {
        "slots": _per_step(grid, "count", _by_holder("group", _any(slot), slot)),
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
    """The slots in which a card, or any slice of it, reports."""
    return _per_step(grid, "count", f"group by(UUID)({_any(grid.slot_seconds)})")


def unheld_load(grid: grids.Grid) -> Query:
    """A device's load, summed over the slots in which it has no holder."""
    slot = grid.slot_seconds
    load = " or ".join(f"max by({_DEVICE})({_values(metric, 'avg', slot)})" for metric in (UTIL, _ENGINE))
    return _per_step(grid, "sum", f"({load}) unless on({_DEVICE}) ({_held(_any(slot), slot)})")


def split_by_pod(grid: grids.Grid, metric: Metric) -> Query:
    """The devices for which one scrape has a series without a pod beside pods' series, whose values are then their own.
    A device that was free a moment ago, or that a second exporter reports without pods, has both in different scrapes.
    """
    slot, merge = grid.slot_seconds, f"max by(job,instance,{_DEVICE})"
    times = " or ".join(f'timestamp({name}{{UUID!=""}})' for name in metric.scales)
    at_once = f"{merge}({_held(times, slot)})=={merge}({_podless(times, slot)})"
    return _per_step(grid, "count", f"group by({_DEVICE})({at_once})")


def of_the_device(grid: grids.Grid, metric: Metric) -> Query:
    """The series without a pod, over each holder's time."""
    slot = grid.slot_seconds
    values = _values(metric, "avg", slot)
    whole = f"max by({_DEVICE})({_podless(values, slot)})"
    return _per_step(grid, "avg", f"{_by_holder('group', values, slot)}*on({_DEVICE})group_left() {whole}")


def _per_step(grid: grids.Grid, function: str, expression: str) -> Query:
    return lambda offset: f"{function}_over_time(({expression})[{grid.step_seconds - 1}s:{grid.slot_seconds}s]{offset})"


def _any(seconds: int, offset: str = "") -> str:
    return " or ".join(f'last_over_time({name}{{UUID!=""}}[{seconds}s]{offset})' for name in NAMES)


def _values(metric: Metric, function: str, slot: int) -> str:
    return " or ".join(
        f'({function}_over_time({name}{{UUID!=""}}[{slot}s]){scale}>=0)<={metric.most}'
        for name, scale in metric.scales.items()
    )


def _by_holder(merge: str, series: str, slot: int, offset: str = "") -> str:
    named = _copy(_held(series, slot, offset), "holder_ns", "namespace", "pod_namespace", "exported_namespace")
    return f"{merge} by({_DEVICE},holder_ns,holder)({named})"


def _held(series: str, slot: int, offset: str = "") -> str:
    """Where the scrape adds the exporter's own `pod`, the holder's becomes `exported_pod`. A free device is then left
    with the exporter's, which is known by being on `up` too, or else by its name. Old exporters write `pod_name`."""

    def nobody(expression: str, holders: str = ".*") -> str:  # VictoriaMetrics tells an empty label from none
        return f'label_replace({expression},"holder","-","holder","{holders}")'

    named = _copy(nobody(_copy(series, "holder", "pod", "pod_name"), f"({_EXPORTER})?"), "holder", "exported_pod")
    targets = _copy(f'last_over_time(up{{pod!=""}}[{slot}s]{offset})', "holder", "pod")
    with_holder = f"{named} unless on(holder) {nobody('vector(1)')}"
    return f"({with_holder}) unless on(job,instance,holder) {targets}"


def _podless(series: str, slot: int) -> str:
    return f"({series}) unless ignoring(holder) ({_held(series, slot)})"


def _copy(series: str, label: str, *sources: str) -> str:
    """The last source that a series has wins."""
    for source in sources:
        series = f'label_replace({series},"{label}","$1","{source}","(.+)")'
    return series
