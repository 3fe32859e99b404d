"""Keeps one streaming probe on every GPU node, for as long as someone watches.

A probe has a short life, and its successor is launched while it still reports. Times are by the wall clock, which
unlike the monotonic one also runs while a laptop sleeps.
"""

import dataclasses
import math
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent import futures
from datetime import datetime, timezone
from typing import NamedTuple

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.collect import feeds, once
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import stale_pods
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Gap, Probe, Snapshot
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.kube import api, background, open_files
from kubectl_gpu_top.probing import driver_watch, interrupts, preflight, probe_run, thread_pools

_TICK_SECONDS = 0.5
_RELIST_SECONDS = 15.0
_CATCH_UP_SECONDS = 3.0
_RETRY_SECONDS = 30.0
_CLOSE_SECONDS = 60.0
_POLLS_PER_SECOND = 50  # This leaves room for a renewal, when two probes of each node are polled.
_CATCH_UP_TRIES = 3  # The API may lag behind a node, but not for long.


class _Generation(probe_run.Listener):
    """Hears the reports of one launch, and decides when each of its nodes is due for the next probe."""

    def __init__(self, feed: "Streaming", names: list[str], life_seconds: float) -> None:
        self._feed = feed
        self._life_seconds = life_seconds
        self.launched_at = feed.clock.now()
        self._silent = set(names)

    def report(self, node: str, report: wire.Report) -> None:
        now = self._feed.clock.now()
        self._feed.states[node] = feeds.NodeState(report, now)
        if node in self._silent:
            self._silent.discard(node)
            # The successor gets twice as long to start as this one took.
            lead = min(self._life_seconds / 2, 2 * (now - self.launched_at) + 10)
            self._feed.due_at[node] = now + self._life_seconds - lead
        if report.final and not report.sample.span_seconds:  # The probe gave up before its window began.
            self._feed.due_at[node] = now + _RETRY_SECONDS

    def problem(self, node: str, problem: errors.Problem) -> None:
        feed = self._feed
        if node in self._silent:  # This probe failed to start, so the readings of the one before it go on for now.
            feed.states[node] = dataclasses.replace(feed.states[node], problem=problem)
            feed.due_at[node] = feed.clock.now() + _RETRY_SECONDS
        else:
            feed.states[node] = feeds.NodeState(problem=problem)
            if feed.due_at[node] != math.inf:  # Else its successor is on the way already.
                feed.due_at[node] = feed.clock.now() + _CATCH_UP_SECONDS

    def paused(self, node: str, problem: errors.Problem) -> None:
        self._feed.states[node], self._feed.due_at[node] = feeds.NodeState(), 0.0

    def removing(self, problem: errors.Problem) -> None:
        self._feed.tell_of_delay(problem)


class _Launch(NamedTuple):
    run: probe_run.ProbeRun
    ended: "futures.Future[None]"
    launched_at: float


class Streaming(feeds.Feed):
    def __init__(
        self,
        client: api.Api,
        selection: Selection,
        options: settings.Options,
        interval_seconds: float,
        life_seconds: float = feeds.LIFE_SECONDS,
    ) -> None:
        """Raises if the cluster can't be read, or refuses probes."""
        self.states: dict[str, feeds.NodeState] = defaultdict(feeds.NodeState)
        self.due_at: dict[str, float] = defaultdict(float)
        self._asked = settings.Window(life_seconds, interval_seconds, stream=True)
        self.clock = client.clock
        self._client = client
        self._selection = selection
        self._pollers = thread_pools.for_live_view(self._crashed)
        # Each node has the pods that its probe saw, and the number of lists that did not explain them.
        self._unexplained: dict[str, tuple[object, int]] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._launches: list[_Launch] = []
        self._api_problem: errors.Problem | None = None
        self._relist_at = 0.0
        self.tell_of_delay: Callable[[errors.Problem], None] = lambda _: None
        self._relist()
        # This is decided once, so that probes never move unannounced.
        self._options = preflight.settled(client, options)
        run = self._collector.plan(msgspec.structs.replace(self._snapshot, probes={}), self._options, self._window)
        self.first_run = run or preflight.prepare(client, (), self._options, self._window)  # Nodes may come later.
        self._drivers = driver_watch.DriverWatch(client, self._snapshot.nodes)
        self._drivers.start(self._crashed)
        background.start(self._keep_running, self._crashed)

    @property
    def _follows(self) -> bool:
        """Tells whether logs are followed, and not polled. At a renewal, a followed node takes two connections."""
        return len(self._snapshot.nodes) <= min(thread_pools.MAX_FOLLOWED, open_files.for_streams() // 2)

    @property
    def least_interval_seconds(self) -> float:
        return 0 if self._follows else math.ceil(len(self._snapshot.nodes) / _POLLS_PER_SECOND)

    @property
    def _window(self) -> settings.Window:
        """Returns the life and interval of a probe, which grow when there are too many nodes to poll as asked."""
        interval = max(self._asked.interval_seconds, self.least_interval_seconds)
        return settings.Window(max(self._asked.duration_seconds, 4 * interval), interval, stream=True)

    @property
    def settled(self) -> bool:
        states = (self.states[name] for name in self._wanted())
        return self._bug is not None or all(state.report or state.problem for state in states)

    def latest(self) -> Snapshot:
        self._raise_any_bug()
        return self._current_snapshot()

    def _current_snapshot(self) -> Snapshot:
        snapshot, now, probes, interval = self._snapshot, self.clock.now(), {}, self._window.interval_seconds
        for name, problem in self._obstacles(snapshot).items():
            probe = self.states[name].probe(now, interval)
            if problem and (not probe.report or name in self._drivers.at_work):
                probe = Probe(problem=problem, skipped=True)
            probes[name] = probe
        gaps = [Gap("pods", self._api_problem)] if self._api_problem else []
        return msgspec.structs.replace(
            snapshot,
            source="probes",
            taken_at=datetime.fromtimestamp(int(now), timezone.utc),
            probes=probes,
            gaps=gaps + snapshot.gaps,
            slowed_to_seconds=interval if interval > self._asked.interval_seconds else None,
        )

    def close(self, slow: Callable[[errors.Problem], None] = lambda _: None) -> list[errors.Problem]:
        self.tell_of_delay = slow
        interrupts.finish(self._stop_launches)
        self._raise_any_bug()
        return self.leftovers()

    def leftovers(self) -> list[errors.Problem]:
        return [problem for launch in self._launches if (problem := launch.run.leftovers())]

    def _stop_launches(self) -> None:
        with self._lock:
            self._closed.set()
        self._drivers.stop()
        for launch in self._launches:
            launch.run.stop()
        futures.wait([launch.ended for launch in self._launches], _CLOSE_SECONDS)

    def _wanted(self) -> list[str]:
        """Returns the nodes that should have a probe now."""
        return [name for name, problem in self._obstacles(self._snapshot).items() if problem is None]

    def _obstacles(self, snapshot: Snapshot) -> dict[str, errors.Problem | None]:
        """Returns why each node gets no probe, or None for one that does."""
        unfit = {node.metadata.name: once.why_unfit(node) for node in snapshot.nodes}
        return unfit | {name: problem for name, problem in self._drivers.at_work.items() if name in unfit}

    def _keep_running(self) -> None:
        """Launches the probes that are due and refreshes the API's lists, until the feed is closed."""
        next_catch_up = 0.0
        while not self._closed.is_set():
            try:
                self._launch_due()
                if self.clock.now() >= self._relist_at:
                    self._relist()
                elif self.clock.now() >= next_catch_up and not self._api_problem:
                    started = self.clock.now()
                    self._catch_up()
                    next_catch_up = self._next_read_at(started, _CATCH_UP_SECONDS)
            except errors.GpuTopError as error:
                self._api_problem, self._relist_at = error.problem, self.clock.now() + _CATCH_UP_SECONDS
            self.clock.wait(self._closed, _TICK_SECONDS)

    def _relist(self) -> None:
        started = self.clock.now()
        self._collector = once.Collector(self._client, self._selection)
        self._snapshot, self._api_problem = self._collector.from_api(), None
        self._relist_at = self._next_read_at(started, _RELIST_SECONDS)
        for gone in set(self.states) - {node.metadata.name for node in self._snapshot.nodes}:
            self.states.pop(gone, None)
            self.due_at.pop(gone, None)

    def _next_read_at(self, started: float, least_seconds: float) -> float:
        """Returns when to read again: after ten times as long as this read took, to spare the API server."""
        return self.clock.now() + max(least_seconds, 10 * (self.clock.now() - started))

    def _catch_up(self) -> None:
        """Lists pods again where a probe sees some that the list lacks.

        No list explains a process whose pod is gone. After a few tries, its node is left alone until its pods change.
        """
        snapshot = self._current_snapshot()
        present = {
            name: stale_pods.occupants(probe.report.sample) for name, probe in snapshot.probes.items() if probe.report
        }
        tries = {name: count for name, (who, count) in self._unexplained.items() if present.get(name, who) == who}
        snapshot.probes = {
            name: probe for name, probe in snapshot.probes.items() if tries.get(name, 0) < _CATCH_UP_TRIES
        }
        snapshot.owners, listed = list(snapshot.owners), snapshot.pods
        self._collector.catch_up(snapshot)
        self._unexplained = {name: attempts for name, attempts in self._unexplained.items() if name in tries}
        if snapshot.pods is not listed:
            for name in stale_pods.nodes_out_of_step(Cluster(snapshot)):
                self._unexplained[name] = present[name], tries.get(name, 0) + 1
        self._snapshot = msgspec.structs.replace(
            self._snapshot,
            pods=snapshot.pods,
            owners=snapshot.owners,
            claims=snapshot.claims,
            unreadable=snapshot.unreadable,
        )

    def _launch_due(self) -> None:
        """Launches probes on the nodes that have none, or whose probe is near its end."""
        now, wanted, window = self.clock.now(), self._wanted(), self._window
        if not any(self.due_at[name] <= now for name in wanted):
            return
        # Nodes that are nearly due join this launch, which keeps launches few.
        names = [name for name in wanted if self.due_at[name] <= now + window.duration_seconds / 10]
        generation = _Generation(self, names, window.duration_seconds)
        try:
            run = preflight.check(self._client, preflight.prepare(self._client, names, self._options, window))
        except errors.GpuTopError as error:
            for name in names:
                generation.problem(name, error.problem)
            return
        self.due_at.update(dict.fromkeys(names, math.inf))  # A node is not due until its probe reports or fails.
        running = probe_run.ProbeRun(
            self._client, run, generation, self._drivers, threads=None if self._follows else self._pollers
        )
        with self._lock:
            if not self._closed.is_set():
                expired = now - 2 * run.deadline_seconds  # The cluster has removed whatever an older run left.
                live = [
                    launch
                    for launch in self._launches
                    if not launch.ended.done() or (launch.launched_at > expired and launch.run.leftovers())
                ]
                ended = background.start(running.run, self._crashed)
                self._launches = [*live, _Launch(running, ended, generation.launched_at)]
