"""Turns each snapshot into a frame, which builds a tab's page when that is first asked for."""

from collections.abc import Callable
from dataclasses import dataclass, field

from gpu_probe import wire
from kubectl_gpu_top.core.answers import audit, summaries
from kubectl_gpu_top.core.answers.jobs import lasting
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import join, model, node_status
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import some
from kubectl_gpu_top.render import formats, procs, text, totals
from kubectl_gpu_top.tui import pages, tabs

# Up to this size it costs little to build hidden tabs too, so that their trends have no gaps.
_MOST_NODES_FOR_ALL_TRENDS = 100


@dataclass
class Frame:
    """What the live view shows for one snapshot."""

    build_page: Callable[[tabs.Tab], pages.Page] = pages.waiting
    namespaces: list[str] = field(default_factory=list)
    summary: str = ""
    trouble: str = ""
    taken_at: str = ""
    built: dict[tabs.Tab, pages.Page] = field(default_factory=dict)

    def page(self, tab: tabs.Tab) -> pages.Page:
        """Returns a tab's page. The first call builds it, which is too slow for the thread that answers keys."""
        if tab not in self.built:
            self.built[tab] = self.build_page(tab)
        return self.built[tab]


class Builder:
    """Builds a frame for each snapshot, and keeps what goes on from one to the next."""

    def __init__(self, selection: Selection, unnarrowed: Snapshot | None = None) -> None:
        self._unnarrowed = unnarrowed
        self._selection = selection
        self._trends = {tab: pages.Trends() for tab in tabs.TABS}
        self._frame_number = 0
        self._last_built = tabs.GPUS
        self._scene: tabs.Scene | None = None
        self._windows: dict[str, list[wire.Sample]] = {}

    def build(self, snapshot: Snapshot, selection: Selection | None = None) -> Frame:
        """Returns the next frame. Under --redact, the selection is resolved anew for each snapshot."""
        self._selection = selection or self._selection
        # A replay of a single sample gives the same snapshot again and again, so its join is kept.
        if not self._scene or (self._scene.cluster.snapshot, self._scene.selection) != (snapshot, self._selection):
            self._scene = self._join(snapshot)
        self._frame_number += 1
        scene, number, read_by_exec = self._scene, self._frame_number, snapshot.read_by_exec

        def build_page(tab: tabs.Tab) -> pages.Page:
            self._last_built = tab
            result = tab.build(scene)
            page = pages.Page(tab, result, self._trends[tab], number)
            page.totals = result.totals() if result.totals and result.groups and not read_by_exec else ""
            return page

        summary = f"only the GPU pods of {snapshot.pod_scope}" if read_by_exec else totals.sum_up_cards(scene.selected)
        frame = Frame(
            build_page,
            _namespaces(scene.selected),
            text.inert(summary),
            text.inert("; ".join(_troubles(scene))),
            f"{snapshot.taken_at.astimezone():%X}",
        )
        if len(snapshot.nodes) <= _MOST_NODES_FOR_ALL_TRENDS:
            frame.built = {tab: build_page(tab) for tab in tabs.TABS if tab.has_trend}
        return frame

    def _join(self, snapshot: Snapshot) -> tabs.Scene:
        cluster = Cluster(snapshot, self._unnarrowed)
        # An audit makes its own join, so while the findings are shown, that one serves the whole frame.
        audited = audit.run(cluster, self._selection) if self._last_built is tabs.FINDINGS else None
        joined = audited.joined if audited else join.view(cluster)
        whole_nodes = self._selection.narrow_to_nodes(cluster, joined)
        self._windows = {
            name: _extend_window(self._windows.get(name, []), probe.report.sample)
            for name, probe in snapshot.probes.items()
            if probe.report
        }
        return tabs.Scene(
            cluster,
            self._selection,
            joined,
            selected=self._selection.narrow_view(cluster, joined),
            whole_nodes=whole_nodes,
            unlisted=summaries.devices_with_unknown_processes(whole_nodes),
            windows=self._windows,
            audited=audited,
        )


def _extend_window(window: list[wire.Sample], sample: wire.Sample) -> list[wire.Sample]:
    """Adds a node's latest sample to its recent ones. A feed gives one at a time, and judging a job takes several."""
    if all(earlier.taken_at != sample.taken_at for earlier in window):  # A replay repeats its samples.
        window = [*window, sample]
    while lasting.length_seconds(window[1:]) >= lasting.SECONDS:
        window = window[1:]
    return window


def _namespaces(view: model.View) -> list[str]:
    """Lists the namespaces whose pods hold or use a GPU."""
    holding = {grant.namespace for gpu in view.gpus for grant in gpu.grants}
    using = {process.namespace for gpu in view.gpus for process in gpu.processes if process.relation != "system"}
    return sorted(filter(None, holding | using))


def _troubles(scene: tabs.Scene) -> list[str]:
    """Lists what could not be read."""
    snapshot, nodes = scene.cluster.snapshot, scene.selected.nodes
    troubles = [gap.problem.reason for gap in snapshot.gaps] + [notice.reason for notice in snapshot.notices]
    if incomplete := [node for node in nodes if not node_status.is_complete(node)]:
        troubles.append(f"{some([node.name for node in incomplete])}: {incomplete[0].reason}")
    return troubles + procs.warnings(scene.unlisted) + formats.node_warnings(nodes)
