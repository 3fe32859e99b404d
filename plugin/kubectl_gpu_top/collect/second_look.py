"""Watches on where a job seems stalled without a hard fault, until it moves or its time is up."""

import dataclasses
from collections.abc import Callable

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.jobs import lasting, ranks, rows
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Probe, Snapshot
from kubectl_gpu_top.core.probe_runs import settings

OnProgress = Callable[[settings.Progress], None]
# This probes the nodes of a snapshot, and fills in its probes as their reports arrive.
Sampler = Callable[[Snapshot, settings.Window, OnProgress], None]

_INTERRUPTED = errors.Problem("sampling was interrupted", code="interrupted")


class _SettledError(Exception):
    """Ends the sampling early, as no job seems stalled any more. The probes are removed on the way out."""


class SecondLook:
    """Finds the selected jobs that need a longer look, and adds that look to the snapshot."""

    def __init__(self, snapshot: Snapshot, selection: Selection) -> None:
        cluster = Cluster(snapshot)
        self.jobs = lasting.doubted(rows.select(cluster, rows.judge(cluster, join.view(cluster)), selection))
        names = lasting.nodes_of(self.jobs)
        self.nodes = [node for node in snapshot.nodes if node.metadata.name in names]
        self._snapshot = snapshot
        self._probes = snapshot.second_look = {node.metadata.name: Probe() for node in self.nodes}
        self._judged_seconds = 0.0

    @property
    def seconds(self) -> int:
        return lasting.seconds_left(self.jobs)

    def take(self, sample: Sampler, first: settings.Window, progress: OnProgress) -> None:
        """Samples the jobs' nodes. A failure or an interruption costs only the verdicts of these jobs."""

        def on_progress(state: settings.Progress) -> None:
            progress(state)
            self._stop_if_settled()

        watched = msgspec.structs.replace(self._snapshot, nodes=self.nodes, probes=self._probes)
        try:
            sample(watched, dataclasses.replace(first, duration_seconds=self.seconds), on_progress)
        except _SettledError:
            for probe in self._probes.values():
                probe.problem = None  # Nobody misses the rest of the window.
        except errors.GpuTopError as error:
            self._blame(error.problem)
        except KeyboardInterrupt:
            self._snapshot.interrupted = True
            self._blame(_INTERRUPTED)

    def _blame(self, problem: errors.Problem) -> None:
        for probe in self._probes.values():
            probe.problem = probe.problem or problem

    def _stop_if_settled(self) -> None:
        """Judges the jobs once for each stretch that all nodes have reported."""
        probes = self._probes.values()
        if any(probe.problem or not probe.earlier or (probe.report and probe.report.final) for probe in probes):
            return
        seconds = min(lasting.length_seconds(probe.samples) for probe in probes)
        if seconds < self._judged_seconds + lasting.STRETCH_SECONDS:
            return
        self._judged_seconds = seconds
        both = self._snapshot.with_both_looks()
        watch = lasting.Watch(self.jobs, both, ranks.windows(Cluster(both)))
        if not any(map(watch.is_open, self.jobs)):
            raise _SettledError
