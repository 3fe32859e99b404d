"""The live view's tabs. Each shows a command's listing, and picks some of that command's columns."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kubectl_gpu_top.core.answers import audit, prices, stalls, summaries
from kubectl_gpu_top.core.answers.jobs import lasting, ranks, rows
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.render import audit as audit_table
from kubectl_gpu_top.render import common_columns, jobs, listing, nodes, pods, procs, top
from kubectl_gpu_top.render.listing import Column

UTIL, MEMORY, TREND = common_columns.UTIL.key, common_columns.MEM_USED.key, "trend"
# Gauges and trends take room, so the live view abbreviates some headers. It never leaves the memory gauge out.
_CHANGES: dict[str, dict[str, Any]] = {
    "device": {"header": "DEV"},
    "card_fraction": {"header": "CARDS"},
    MEMORY: {"header": "MEM", "priority": "always"},
}
_MOST_NODES_FOR_STALLS = 100  # Above this, judging every job for each frame would slow the first tab down.


@dataclass(frozen=True)
class Scene:
    """One snapshot, joined. Every tab's listing is made from this."""

    cluster: Cluster
    selection: Selection
    joined: model.View  # This has every device, whatever the selection.
    selected: model.View  # This has the devices of the selected pods.
    whole_nodes: model.View  # This has all devices of the selected pods' nodes.
    unlisted: list[model.Gpu]  # The processes of these devices could not be listed.
    windows: ranks.Windows  # These are each node's samples of the last two minutes.
    audited: audit.Audit | None  # This is there if the join was made as part of an audit.

    @functools.cached_property
    def judged_jobs(self) -> list[rows.Judged]:
        recent = {name: lasting.stretch(samples) for name, samples in self.windows.items()}
        return lasting.settle(rows.judge(self.cluster, self.joined, recent), self.cluster.snapshot, self.windows)


@dataclass(frozen=True, eq=False)
class Tab:
    title: str
    build: Callable[[Scene], listing.Listing]
    columns: tuple[Column, ...]
    sorts: tuple[str, ...]  # The s key goes through these column keys.
    identity: tuple[str, ...]  # These keys tell one row from another, from frame to frame.
    gap: int = 1  # Columns are at least this far apart. Phrases side by side need more than figures do.

    @property
    def has_trend(self) -> bool:
        return any(column.key == TREND for column in self.columns)


def _pick(table: Sequence[Column], keys: str) -> tuple[Column, ...]:
    """Returns the table's columns that have these keys, which are separated by spaces, in that order."""
    by_key = {column.key: column for column in table} | {TREND: Column("TREND", TREND)}
    return tuple(dataclasses.replace(by_key[key], **_CHANGES.get(key, {})) for key in keys.split())


def _gpus(scene: Scene) -> listing.Listing:
    is_small = len(scene.cluster.nodes) <= _MOST_NODES_FOR_STALLS
    return top.build(stalls.mark(scene.selected, scene.judged_jobs) if is_small else scene.selected)


def _nodes(scene: Scene) -> listing.Listing:
    if scene.cluster.snapshot.read_by_exec:
        return dataclasses.replace(nodes.build([]), empty="A node's totals can't be seen with --exec.")
    return nodes.build(summaries.nodes(scene.cluster, scene.whole_nodes))


def _jobs(scene: Scene) -> listing.Listing:
    judged = rows.select(scene.cluster, scene.judged_jobs, scene.selection)
    table = prices.Table()
    return jobs.build([rows.job(job, table) for job in judged], table.currency)


_LOAD = f"{UTIL} {TREND} {MEMORY}"
GPUS = Tab(
    "GPUs",
    _gpus,
    _pick(top.COLUMNS, f"node device namespace pod model {_LOAD} temperature_celsius power_watts notes"),
    sorts=(UTIL, MEMORY, "temperature_celsius", "power_watts", "pod"),
    identity=("node", "device", "row", "namespace", "pod", "container"),
)
PODS = Tab(
    "Pods",
    lambda scene: pods.build(summaries.pods(scene.cluster, scene.selected)),
    _pick(pods.COLUMNS, f"namespace pod workload node models card_fraction {_LOAD} notes"),
    sorts=(UTIL, MEMORY, "card_fraction", "node"),
    identity=("namespace", "pod", "pod_uid"),
)
PROCESSES = Tab(
    "Processes",
    lambda scene: procs.build(summaries.processes(scene.selected), scene.unlisted),
    _pick(procs.COLUMNS, f"node device pid name namespace pod {_LOAD} granted"),
    sorts=(UTIL, MEMORY, "name", "pod"),
    identity=("node", "device", "pid"),
)
NODES = Tab(
    "Nodes",
    _nodes,
    _pick(nodes.COLUMNS, f"name status models gpus free {_LOAD} power_watts notes"),
    sorts=(UTIL, MEMORY, "free", "status"),
    identity=("name",),
)
FINDINGS = Tab(
    "Findings",
    lambda scene: audit_table.rows(scene.audited or audit.run(scene.cluster, scene.selection)),
    _pick(audit_table.COLUMNS, "severity code node device message"),
    sorts=("code", "node"),
    identity=("code", "node", "device", "subject"),
    gap=2,
)
JOBS = Tab(
    "Jobs",
    _jobs,
    _pick(jobs.columns(None), f"namespace name kind gpus {UTIL} power_percent verdict window_seconds suspect evidence"),
    sorts=("gpus", UTIL, "power_percent", "name"),
    identity=("namespace", "kind", "name"),
    gap=2,
)
TABS = (GPUS, PODS, PROCESSES, NODES, FINDINGS, JOBS)
