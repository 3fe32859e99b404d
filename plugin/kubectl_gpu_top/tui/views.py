"""The views: which columns each has, and which give way on a narrow terminal."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from kubectl_gpu_top.core.answers import audit, prices, summaries, unread
from kubectl_gpu_top.core.answers.jobs import ranks, rows
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.render import audit as audit_rows
from kubectl_gpu_top.render import jobs as job_rows
from kubectl_gpu_top.render import listing, top
from kubectl_gpu_top.render import nodes as node_rows
from kubectl_gpu_top.render import pods as pod_rows
from kubectl_gpu_top.render import procs as process_rows

TREND = "trend"


@dataclass(frozen=True)
class Seen:
    cluster: Cluster
    result: audit.Audit
    selection: Selection
    windows: ranks.Windows  # the last few samples


@dataclass(frozen=True)
class Field:
    key: str
    header: str
    keep: listing.Keep = "always"


@dataclass(frozen=True)
class View:
    title: str
    build: Callable[[Seen], listing.Listing]
    fields: tuple[Field, ...]
    sorts: tuple[str, ...]
    identity: tuple[str, ...]  # the keys that tell one row from another from frame to frame
    gap: int = 1  # between columns, at least; phrases side by side need more than figures do


_NODE, _NAMESPACE, _POD = Field("node", "NODE"), Field("namespace", "NAMESPACE"), Field("pod", "POD")
_DEVICE, _MODELS = Field("device", "DEV"), Field("models", "GPU", "useful")
_UTIL, _TREND = Field("utilization_percent", "UTIL"), Field(TREND, "TREND", "useful")
_MEMORY, _POWER = Field("memory_used_bytes", "MEM"), Field("power_watts", "POWER", "spare")
_NOTE = Field("notes", "NOTE")
_LOAD = ("utilization_percent", "memory_used_bytes")


def _nodes(seen: Seen) -> listing.Listing:
    if seen.cluster.snapshot.source == "exec":
        return dataclasses.replace(node_rows.build([]), empty="A node's totals can't be seen with --exec.")
    return node_rows.build(summaries.nodes(seen.cluster, seen.result.whole_nodes))


def _jobs(seen: Seen) -> listing.Listing:
    judged = rows.chosen_ones(seen.cluster, rows.judge(seen.cluster, seen.result.joined, seen.windows), seen.selection)
    table = prices.Table()
    return job_rows.build([rows.job(each, table) for each in judged], table.currency)


VIEWS = (
    View(
        "GPUs",
        lambda seen: top.build(seen.result.view),
        (
            _NODE,
            _DEVICE,
            _NAMESPACE,
            _POD,
            Field("model", "GPU", "useful"),
            _UTIL,
            _TREND,
            _MEMORY,
            Field("temperature_celsius", "TEMP", "spare"),
            _POWER,
            _NOTE,
        ),
        (*_LOAD, "temperature_celsius", "power_watts", "pod"),
        ("node", "device", "row", "namespace", "pod", "container"),
    ),
    View(
        "Pods",
        lambda seen: pod_rows.build(summaries.pods(seen.cluster, seen.result.view)),
        (
            _NAMESPACE,
            _POD,
            Field("workload", "WORKLOAD", "spare"),
            Field("node", "NODE", "useful"),
            _MODELS,
            Field("card_fraction", "CARDS"),
            _UTIL,
            _TREND,
            _MEMORY,
            _NOTE,
        ),
        (*_LOAD, "card_fraction", "node"),
        ("namespace", "pod", "pod_uid"),
    ),
    View(
        "Processes",
        lambda seen: process_rows.build(
            summaries.processes(seen.result.view), unread.process_lists(seen.cluster, seen.result.whole_nodes)
        ),
        (
            _NODE,
            _DEVICE,
            Field("pid", "PID"),
            Field("name", "NAME"),
            _NAMESPACE,
            _POD,
            _UTIL,
            _TREND,
            _MEMORY,
            Field("granted", "GRANTED"),
        ),
        (*_LOAD, "name", "pod"),
        ("node", "device", "pid"),
    ),
    View(
        "Nodes",
        _nodes,
        (
            Field("name", "NODE"),
            Field("status", "STATUS"),
            _MODELS,
            Field("gpus", "GPUS"),
            Field("free", "FREE"),
            _UTIL,
            _TREND,
            _MEMORY,
            _POWER,
            _NOTE,
        ),
        (*_LOAD, "free", "status"),
        ("name",),
    ),
    View(
        "Findings",
        lambda seen: audit_rows.rows(seen.result),
        (
            Field("severity", "SEVERITY"),
            Field("code", "CODE"),
            _NODE,
            _DEVICE,
            Field("message", "FINDING"),
        ),
        ("code", "node"),
        ("code", "node", "device", "subject"),
        gap=2,
    ),
    View(
        "Jobs",
        _jobs,
        (
            _NAMESPACE,
            Field("name", "JOB"),
            Field("kind", "KIND", "spare"),
            Field("gpus", "GPUS"),
            _UTIL,
            Field("power_percent", "POWER", "useful"),
            Field("verdict", "VERDICT"),
            Field("window_seconds", "WINDOW"),
            Field("suspect", "SUSPECT"),
            Field("evidence", "NOTE"),
        ),
        ("gpus", "utilization_percent", "power_percent", "name"),
        ("namespace", "kind", "name"),
        gap=2,
    ),
)
