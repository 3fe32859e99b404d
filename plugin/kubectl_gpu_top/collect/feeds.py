"""Gives one snapshot after another, for `tui` and `top --watch`. A cluster's probes are in `streaming`."""

import contextlib
import dataclasses
import itertools
import threading
import time
from collections.abc import Callable

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.collect import local
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts.snapshot import Probe, Snapshot
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.kube import background
from kubectl_gpu_top.probing import local_probe

# How long one streaming probe lives, and so may run on after its client has gone. A long interval lengthens it.
LIFE_SECONDS = 180.0


class Feed:
    """A source of snapshots for a live view."""

    _bug: BaseException | None = None

    def latest(self) -> Snapshot:
        """Returns the newest snapshot. Raises `GpuTopError` while there is none, and may succeed again later."""
        raise NotImplementedError

    @property
    def least_interval_seconds(self) -> float:
        """Returns the shortest time in which something new can arrive."""
        return 0

    @property
    def settled(self) -> bool:
        """Tells whether every node has reported or failed at least once."""
        return True

    def close(self, slow: Callable[[errors.Problem], None] = lambda _: None) -> list[errors.Problem]:
        """Stops and removes the probes, and tells `slow` if that takes a while. Returns the `leftovers`."""
        return []

    def leftovers(self) -> list[errors.Problem]:
        """Returns what `close` didn't remove, also if it was cut short."""
        return []

    def _crashed(self, bug: BaseException) -> None:
        """Keeps an exception on one of the feed's threads for the caller, who would else see only readings that age."""
        self._bug = self._bug or bug

    def _raise_any_bug(self) -> None:
        bug, self._bug = self._bug, None
        if bug:
            raise bug


class Polled(Feed):
    """Takes a new snapshot whenever it is asked for one."""

    def __init__(self, take: Callable[[], Snapshot], stop: Callable[[], None] = lambda: None) -> None:
        self._take, self._stop = take, stop

    def latest(self) -> Snapshot:
        return self._take()

    def close(self, slow: Callable[[errors.Problem], None] = lambda _: None) -> list[errors.Problem]:
        self._stop()
        return []


class Replay(Feed):
    """Goes round and round a saved window's samples."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot.with_both_looks()
        self._steps = itertools.count()

    def latest(self) -> Snapshot:
        step, probes = next(self._steps), dict(self._snapshot.probes)
        for name, probe in probes.items():
            if probe.report:
                samples = [probe.report.sample, *probe.earlier]
                report = dataclasses.replace(probe.report, sample=samples[step % len(samples)])
                probes[name] = msgspec.structs.replace(probe, report=report, earlier=[])
        return msgspec.structs.replace(self._snapshot, probes=probes)


@dataclasses.dataclass
class NodeState:
    """The latest report from one node, or the reason why there is none."""

    report: wire.Report | None = None
    report_at: float = 0.0
    problem: errors.Problem | None = None

    def probe(self, now: float, interval_seconds: float) -> Probe:
        """Returns this state as a snapshot holds it. An old report is withheld, so a dead node never looks live."""
        silence = now - self.report_at
        if self.report and silence <= 3 * interval_seconds + 5:
            return Probe(self.report)
        if self.problem:
            return Probe(problem=self.problem)
        if not self.report:
            return Probe(problem=errors.Problem("its probe is starting", code="starting"), skipped=True)
        reason = f"stale: no report for {silence:.0f}s"
        return Probe(problem=errors.Problem(reason, "Check the node and the connection.", code="stale"))


class Local(Feed):
    """Streams this machine's GPUs from a probe that runs as a child process."""

    def __init__(self, options: settings.Options, interval_seconds: float) -> None:
        self._options = options
        self._window = settings.Window(LIFE_SECONDS, interval_seconds, stream=True)
        self._closed = threading.Event()
        self._reports = local_probe.reports(options, self._window)
        self._state = NodeState(next(self._reports), time.time())  # A machine without GPUs fails here.
        background.start(self._listen, self._crashed)

    def _listen(self) -> None:
        """Keeps the newest report, and starts another probe when one ends. A probe ends once its pipe is closed."""
        while not self._closed.is_set():
            try:
                with contextlib.closing(self._reports):
                    for report in itertools.takewhile(lambda _: not self._closed.is_set(), self._reports):
                        self._state = NodeState(report, time.time())
            except errors.GpuTopError as error:
                self._state = NodeState(problem=error.problem)
                self._closed.wait(self._window.interval_seconds)
            self._reports = local_probe.reports(self._options, self._window)

    def latest(self) -> Snapshot:
        self._raise_any_bug()
        return local.snapshot_of(self._state.probe(time.time(), self._window.interval_seconds))

    def close(self, slow: Callable[[errors.Problem], None] = lambda _: None) -> list[errors.Problem]:
        self._closed.set()
        return []
