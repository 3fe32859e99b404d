"""Follows one run of probes, from launch to clean-up.

Threads do the waiting, and hand each result to one loop that owns all state. Every node ends with its final report or
with a problem, by the deadline at the latest. An exception on any thread is a bug: it ends the run, which still
cleans up, and is raised as itself.
"""

import functools
import math
import queue
import threading
from collections.abc import Callable, Iterable
from concurrent import futures
from dataclasses import dataclass, field

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.probe_runs import report_reader, short_windows
from kubectl_gpu_top.kube import api, background, paging
from kubectl_gpu_top.probing import (
    diagnosis,
    driver_watch,
    interrupts,
    launcher,
    probe_output,
    probe_spec,
    thread_pools,
)

_TICK_SECONDS = 0.1
# Work on a driver is not announced in the inbox, and on Windows a wait can't be interrupted, so no wait is longer.
_IDLE_SECONDS = 0.5
_EVENTS_EVERY_SECONDS = 2.0
# A live kubelet takes up a pod within a second or two. Its node stays Ready for most of a minute after it has died.
_KUBELET_SECONDS = 15.0
_LOG_ERROR_SECONDS = 10.0
_LAST_READ_SECONDS = 20.0
_FLUSH_SECONDS = 0.2
_REREAD_SECONDS = 3.0  # As a rule, the pod's end comes first, and prompts the read.
_OVERLAP_SECONDS = 2  # Two polls overlap, so that a report that the first one cut is whole in the second.


class Listener:
    """Hears how a run goes, on the thread that runs it."""

    def report(self, node: str, report: wire.Report) -> None: ...

    def problem(self, node: str, problem: errors.Problem) -> None: ...

    def paused(self, node: str, problem: errors.Problem) -> None:
        """Hears that a probe was ended for work on the driver. In a window, reports may follow when that is over."""

    def progress(self, done: int, running: int, waiting_for: str | None) -> None: ...

    def removing(self, problem: errors.Problem) -> None:
        """Hears that a clean-up, which the user is waiting for, is slow."""

    def leftovers(self, problem: errors.Problem) -> None:
        """Hears what the clean-up left behind."""


@dataclass
class _Node:
    """How far one node's probe has got. Times are by the monotonic clock."""

    number: int
    name: str
    pod: objects.Pod | None = None
    pod_seen_at: float = 0.0
    read_at: float | None = None  # The log is next read at this time, which is None until the container has started.
    asked_to_wait_until: float = 0.0  # The server's Retry-After sets this.
    reading: bool = False
    polled_at: float | None = None  # The last read that brought news began at this time.
    failing_since: float | None = None
    unreachable_since: float | None = None
    waiting_for: str = "the Job controller to create the pod"
    evicted: bool = False
    last_sequence: int = -1  # A log is read again from its start, so a report can arrive twice.
    backoff: api.Backoff = field(default_factory=api.Backoff)


class ProbeRun:
    def __init__(
        self,
        client: api.Api,
        run: probe_spec.Run,
        listener: Listener,
        drivers: driver_watch.DriverWatch,
        paused: Iterable[str] = (),
        threads: thread_pools.ThreadPools | None = None,
    ) -> None:
        """The `paused` nodes are not among the run's, and join its window when the work on their driver is over."""
        self._client = client
        self._clock = client.clock
        self._run = run
        self._listener = listener
        self._drivers = drivers
        self._nodes = [_Node(number, name) for number, name in enumerate(run.nodes)]
        self._unfinished = {node.name: node for node in self._nodes}
        self._may_hold_driver = dict(self._unfinished)  # A probe that we gave up on may still run.
        self._paused = set(paused)
        self._streams, self._pod_watch = api.Streams(), api.Streams()
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._bugs: list[BaseException] = []
        self._shares_pools = threads is not None
        self._pools = threads or thread_pools.for_run(len(run.nodes), self.crashed)
        self._background = background.Pool(2, self.crashed)
        self._events: futures.Future[None] | None = None
        self._launcher = launcher.Launcher(
            client, run, self._pools, lambda number, why: self._post(self._fail, self._nodes[number], why), self.crashed
        )
        self._remover = self._launcher.remover
        self._window_ends_at = self._clock.monotonic() + run.window.duration_seconds
        # With too many logs to follow, a window's are read once it is over.
        is_read_late = run.window.duration_seconds and not (self._pools.follows or run.window.stream)
        self._unread_seconds = run.window.duration_seconds + _REREAD_SECONDS if is_read_late else 0.0
        # A live view launches its own successors, and less than one interval is not worth a probe.
        self._resumes_until = -1.0 if run.window.stream else self._window_ends_at - run.window.interval_seconds

    def run(self) -> None:
        """Launches, follows and removes the probes. An interruption waits in the inbox, so no step is half done."""
        try:
            with interrupts.deferred(functools.partial(self._post, self._raise)):
                self._follow()
        finally:
            self._pod_watch.close()  # Any sooner, a deletion would take its closed connection and have to reopen it.
            self._background.shutdown(wait=False)
            if not self._shares_pools:
                self._pools.shut_down()
        if self._bugs:  # The bug came too late for the loop.
            raise self._bugs[0]

    def _follow(self) -> None:
        user_waits = False
        try:
            self._background.submit(self._watch)
            self._launcher.start()
            self._loop(self._run.timeout_seconds + self._run.window.duration_seconds)
            user_waits = self._stop.is_set()
            if not user_waits:
                self._time_out()
        except KeyboardInterrupt:
            user_waits = True
            if self._unread_seconds:
                self._read_unread_logs()
            raise
        finally:
            try:
                self.stop()
                self._launcher.close(self._listener.removing if user_waits else lambda _: None)
            finally:  # This also runs after a second Ctrl-C.
                if problem := self.leftovers():
                    self._listener.leftovers(problem)

    def _time_out(self) -> None:
        remedy = "Raise --timeout if the node is only slow; else see kubectl describe node."
        for node in list(self._unfinished.values()):
            self._fail(node, errors.Problem(f"timed out waiting for {node.waiting_for}", remedy, code="timed-out"))

    def stop(self) -> None:
        """Makes `run` clean up and return, from any thread. Logs are closed, as deletions may need their sockets."""
        self._stop.set()
        self._post(lambda: None)  # This wakes the loop.
        self._streams.close()

    def leftovers(self) -> errors.Problem | None:
        return self._remover.leftovers()

    def _post(self, handler: Callable[..., None], *arguments: object) -> None:
        """Queues a call for the loop, from any thread."""
        self._inbox.put(functools.partial(handler, *arguments))

    def crashed(self, bug: BaseException) -> None:
        """Ends the run with a bug from another thread."""
        self._bugs.append(bug)
        self._post(self._raise, bug)

    def _raise(self, error: BaseException) -> None:
        raise error

    def _watch(self, after_seconds: float = 0.0) -> None:
        if after_seconds:
            self._clock.wait(self._stop, after_seconds)
        query, changed = {"labelSelector": self._run.selector}, functools.partial(self._post, self._pod_changed)
        try:
            paging.watch(self._client, self._run.pods_path, objects.Pod, query, changed, self._stop, self._pod_watch)
        except errors.GpuTopError as error:
            self._post(self._watch_failed, error.problem)

    def _watch_failed(self, problem: errors.Problem) -> None:
        """Watches again while a window lasts, and else fails every node. The server is gone, or refuses us."""
        if self._clock.monotonic() < self._window_ends_at:
            self._background.submit(self._watch, _EVENTS_EVERY_SECONDS)
            return
        for node in list(self._unfinished.values()):
            self._fail(node, problem)

    def _loop(self, seconds: float) -> None:
        """Handles the inbox and the timed work, until every node is finished or `seconds` have passed."""
        now = self._clock.monotonic()
        deadline, next_tick, next_flush, next_events = now + seconds, now, now, now + _EVENTS_EVERY_SECONDS
        earliest_tick = now
        while (now := self._clock.monotonic()) < deadline and not self._stop.is_set():
            if not (self._unfinished or (self._paused and now < self._resumes_until)):
                return
            if now >= next_tick:
                self._tick(now)
                # A tick looks at every node, so large runs tick less often.
                earliest_tick = now + _TICK_SECONDS * (1 + len(self._unfinished) // 500)
                next_tick = max(earliest_tick, min([now + _IDLE_SECONDS, *self._planned_reads()]))
            if now >= next_flush:
                self._remover.flush()
                next_flush = now + _FLUSH_SECONDS
            if now >= next_events and (self._events is None or self._events.done()):
                if any(node.read_at is None for node in self._unfinished.values()):
                    self._events = self._background.submit(self._list_warnings)
                next_events = now + _EVENTS_EVERY_SECONDS
            if self._handle_next(min(next_tick, deadline) - now):
                next_tick = earliest_tick

    def _planned_reads(self) -> list[float]:
        return [node.read_at for node in self._unfinished.values() if node.read_at is not None and not node.reading]

    def _handle_next(self, within_seconds: float) -> bool:
        """Handles the next call in the inbox. Returns whether one came in time."""
        if handler := self._clock.take(self._inbox, min(within_seconds, _IDLE_SECONDS)):
            handler()
        return handler is not None

    def _tick(self, now: float) -> None:
        """Looks at every unfinished node, starts what is due for it, and reports the progress."""
        self._pause_or_resume(now)
        patience = _KUBELET_SECONDS + len(self._run.nodes) / 20
        for node in list(self._unfinished.values()):
            if node.pod and node.pod.status.start_time is None and now - node.pod_seen_at > patience:
                node.pod_seen_at = now
                self._pools.readers.submit(self._blame_a_silent_kubelet, node, node.pod.metadata.name, patience)
            else:
                self._read_if_due(node, now)
        waiting = [node for node in self._unfinished.values() if node.read_at is None]
        done = max(0, len(self._run.nodes) - len(self._unfinished))
        self._listener.progress(done, len(self._unfinished) - len(waiting), waiting[0].waiting_for if waiting else None)

    def _blame_a_silent_kubelet(self, node: _Node, pod_name: str, patience: float) -> None:
        """Fails the node if its pod has still not started. It reads the pod afresh, as the watch can miss changes."""
        try:
            pod = self._client.get(f"{self._run.pods_path}/{pod_name}", objects.Pod)
        except errors.GpuTopError:
            return  # The watch reports an outage or a deletion, and the next tick tries again.
        if pod.status.start_time is None:
            reason = f"the node's kubelet did not take up the probe within {patience:.0f}s"
            remedy = "Check that the node still exists and its kubelet runs."
            self._post(self._fail, node, errors.Problem(reason, remedy, code="timed-out"))

    def _pause_or_resume(self, now: float) -> None:
        """Ends the probes on nodes whose driver is being worked on, and resumes those where that is over."""
        at_work = self._drivers.at_work
        for name in at_work.keys() & self._may_hold_driver.keys():
            node = self._may_hold_driver.pop(name)
            if node.pod and diagnosis.state(node.pod).terminated:  # Only its log is left to read.
                continue
            node.evicted = True
            self._remover.evict(node.number, node.pod.metadata.name if node.pod else None)
            if self._unfinished.pop(name, None):
                self._paused.add(name)
                self._listener.paused(name, at_work[name])
        if now < self._resumes_until:
            self._resume(self._paused - at_work.keys(), now)

    def _resume(self, names: set[str], now: float) -> None:
        """Launches a new probe on each of these paused nodes, for the rest of the window."""
        for name in names:
            self._paused.remove(name)
            node = self._unfinished[name] = self._may_hold_driver[name] = _Node(len(self._nodes), name)
            self._nodes.append(node)
            self._launcher.add(node.number, name, round(self._window_ends_at - now, 1))

    def _node_named_in(self, object_name: str) -> _Node | None:
        """Returns the node whose number is in the name of one of this run's Jobs or pods."""
        before, _, rest = object_name.partition(f"{self._run.prefix}-")
        number = rest.partition("-")[0]
        is_ours = not before and number.isdecimal() and int(number) < len(self._nodes)
        return self._nodes[int(number)] if is_ours else None

    def _is_unfinished(self, node: _Node) -> bool:
        return self._unfinished.get(node.name) is node

    def _pod_changed(self, pod: objects.Pod, deleted: bool) -> None:
        node = self._node_named_in(pod.metadata.name)
        if node is None or node.name != pod.spec.node_name:
            return
        if self._is_unfinished(node):
            self._follow_pod(node, pod, deleted)
            return
        is_new = not (node.pod and node.pod.metadata.uid == pod.metadata.uid)
        if node.evicted and is_new and not deleted:
            self._remover.evict(node.number, pod.metadata.name)  # Its Job was quicker than we were.
        node.pod = pod

    def _follow_pod(self, node: _Node, pod: objects.Pod, deleted: bool) -> None:
        """Fails a node whose pod can't run, and reads the log of one whose container has started."""
        now = self._clock.monotonic()
        if node.pod is None:
            node.pod_seen_at, node.waiting_for = now, "the kubelet to take up the pod"
        if pod.status.start_time and not (node.pod and node.pod.status.start_time):
            node.waiting_for = "the container to start (its image may be downloading)"
        node.pod = pod
        state = diagnosis.state(pod)
        if problem := diagnosis.cannot_start(pod, self._run):
            self._fail(node, problem)
        elif deleted or pod.metadata.deletion_timestamp:
            reason = "the probe's pod was deleted before it had finished"
            remedy = "Something drained or removed the node, or deleted the pod. Try again."
            self._fail(node, errors.Problem(reason, remedy, code="ended-early"))
        elif state.running or state.terminated:  # The pod's phase lags a second behind.
            if node.read_at is None or state.terminated:
                node.read_at = max(now + (self._unread_seconds if state.running else 0), node.asked_to_wait_until)
                node.waiting_for = "the probe's report"
            self._read_if_due(node, now)

    def _read_if_due(self, node: _Node, now: float) -> None:
        if node.pod and not node.reading and node.read_at is not None and node.read_at <= now:
            node.reading = True
            self._pools.readers.submit(self._read, node)

    def _read(self, node: _Node) -> None:
        """Reads a log on a reader's thread. If the pod had ended before the read, the log that it gets is whole."""
        pod = node.pod
        assert pod
        follow, now = self._pools.follows and not diagnosis.state(pod).terminated, self._clock.monotonic()
        is_poll = self._run.window.stream and not self._pools.follows and not node.failing_since
        since = math.ceil(now - node.polled_at) + _OVERLAP_SECONDS if is_poll and node.polled_at else None
        name, reader, failure = pod.metadata.name, report_reader.Reader(lossy=True), None
        try:
            if not self._stop.is_set():
                for report in probe_output.reports(self._client, self._run, name, reader, follow, self._streams, since):
                    self._post(self._reported, node, report)
                    node.polled_at = now
        except errors.GpuTopError as error:
            failure = error
            if isinstance(error, api.UnreachableError) and reader.has_input and diagnosis.state(pod).terminated:
                failure = api.ApiError(502, "it keeps breaking off")  # The server answers, so this is no outage.
        self._post(self._read_ended, node, pod, reader, failure)

    def _reported(self, node: _Node, report: wire.Report) -> None:
        sequence = report.sequence or 0
        if self._is_unfinished(node) and sequence > node.last_sequence:
            node.last_sequence = sequence
            node.failing_since = node.unreachable_since = None
            self._listener.report(node.name, report)
            if report.final:
                self._may_hold_driver.pop(node.name, None)
                self._finish(node)

    def _read_ended(
        self, node: _Node, pod: objects.Pod, log: report_reader.Reader, failure: errors.GpuTopError | None
    ) -> None:
        """Plans the next read of a log that gave no final report, or gives up on the node."""
        if not self._is_unfinished(node) or self._stop.is_set():
            return
        now = self._clock.monotonic()
        node.reading, node.read_at = False, now + self._seconds_to_next_read(node, failure)
        node.asked_to_wait_until = now + (failure.retry_after_seconds if isinstance(failure, api.ApiError) else 0)
        if failure:
            self._read_failed(node, failure, now)
        elif ended := diagnosis.state(pod).terminated:
            # A stream that the kubelet cut short looks complete, so it takes two such reads to blame the probe.
            if node.failing_since:
                rotated = ended.exit_code == 0 and log.looks_rotated
                self._fail(node, short_windows.ROTATED if rotated else diagnosis.ended_early(pod, log))
            node.failing_since = now

    def _seconds_to_next_read(self, node: _Node, failure: errors.GpuTopError | None) -> float:
        backoff_seconds = node.backoff.next_pause_seconds(failure)
        if failure or self._pools.follows or (node.pod and diagnosis.state(node.pod).terminated):
            return backoff_seconds
        return self._run.window.interval_seconds if self._run.window.stream and node.polled_at else _REREAD_SECONDS

    def _read_failed(self, node: _Node, failure: errors.GpuTopError, now: float) -> None:
        """Gives up on the node once the failure has lasted longer than one of its kind may."""
        if isinstance(failure, api.UnreachableError):
            node.waiting_for, node.failing_since = f"the probe's log: {failure}", None
            node.unreachable_since = node.unreachable_since or now
            if now - max(node.unreachable_since, self._window_ends_at) > self._client.timeout_seconds:
                self._fail(node, diagnosis.unreadable_log(failure))
        elif isinstance(failure, api.ApiError) and failure.status == 429:
            return  # The server only asks us to slow down.
        elif isinstance(failure, api.ApiError | api.OutOfFilesError):
            node.failing_since = node.failing_since or now
            if now - node.failing_since > _LOG_ERROR_SECONDS:
                self._fail(node, diagnosis.unreadable_log(failure))
        else:
            self._fail(node, failure.problem)

    def _list_warnings(self) -> None:
        for name, event in probe_output.warnings(self._client, self._run.namespace):
            if node := self._node_named_in(name):
                self._post(self._warned, node, event)

    def _warned(self, node: _Node, event: probe_output.Event) -> None:
        """Fails a node whose pod can't be created or run, and else notes the warning as what it waits for."""
        if node.read_at is not None:
            return
        if event.reason == "FailedCreate" and node.pod is None and diagnosis.is_final(event.message):
            self._fail(node, diagnosis.refusal(event.message, self._run.namespace))
        elif problem := diagnosis.missing_runtime(event.message):
            self._fail(node, problem)
        else:
            node.waiting_for = f"the container to start ({event.reason}: {event.message})"

    def _fail(self, node: _Node, problem: errors.Problem) -> None:
        if self._is_unfinished(node):
            self._listener.problem(node.name, problem)
            self._finish(node)

    def _finish(self, node: _Node) -> None:
        self._remover.release(self._unfinished.pop(node.name).number)

    def _read_unread_logs(self) -> None:
        """Fetches, after an interruption, what the probes whose logs were not being followed have so far."""
        self._unfinished = {name: node for name, node in self._unfinished.items() if node.read_at is not None}
        deadline = self._clock.monotonic() + _LAST_READ_SECONDS + len(self._unfinished) / 20
        for node in self._unfinished.values():  # One that is being read already has reached the end of its window.
            self._read_if_due(node, float("inf"))
        while any(node.reading for node in self._unfinished.values()) and self._clock.monotonic() < deadline:
            self._handle_next(_IDLE_SECONDS)
