"""Samples each container on a schedule of its own, so that one that hangs or floods takes no samples from others."""

import math
import queue
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field

from gpu_probe import wire
from kubectl_gpu_top.collect import asking
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.kube import clocks, exec, open_files

# So many commands start at once. One that is slow to answer soon gives up its turn, and keeps only its connection.
_AT_ONCE, _TURN_SECONDS, _MOST_CONNECTIONS = 16, 0.2, 256
_OVERTIME_SECONDS = 2.0  # A container that has fallen behind may take its last samples this much later.
_NO_ANSWER = errors.Problem(
    "it has not answered yet", "If that lasts, raise --timeout or choose fewer pods with -l.", code="too-slow"
)
_TOO_SLOW = errors.Problem(
    "it could not be asked as often as --interval says",
    "Raise --interval, or choose fewer pods with -l.",
    code="too-slow",
)

Key = tuple[str, str]  # A container is known by its pod's UID and its name.


@dataclass
class Series:
    """One container's samples. Each reading stands for one step of the window, however long it took to get."""

    pod: objects.Pod
    container: str
    wanted: int
    due_at: float
    ends_at: float = math.inf  # Its window starts when it is first asked.
    answered: int = 0
    devices: list[wire.Device] = field(default_factory=list)
    readings: list[list[wire.Reading]] = field(default_factory=list)
    failure: errors.Problem | None = None

    def add(self, answer: asking.Answer) -> None:
        self.answered += 1
        if isinstance(answer, errors.Problem):
            self.failure = answer
        else:
            self.devices = [device for device, _ in answer]
            self.readings.append([reading for _, reading in answer])

    @property
    def is_measured(self) -> bool:
        """Tells whether at least half of the samples arrived. Fewer say too little of the window."""
        return 2 * len(self.readings) >= max(1, self.wanted)

    @property
    def problem(self) -> errors.Problem | None:
        """Returns why samples are missing, if any are."""
        if not self.readings:
            return self.failure or _NO_ANSWER
        if (missing := self.wanted - len(self.readings)) <= 0:
            return None
        cause = self.failure or _TOO_SLOW
        return errors.Problem(
            f"{cause.reason} ({missing} of {self.wanted} samples are missing)", cause.remedy, code=cause.code
        )


class Schedule:
    def __init__(self, asker: asking.SmiRunner, limits: exec.Limits, clock: clocks.Clock) -> None:
        self._asker, self._limits, self._clock = asker, limits, clock
        self._connections = min(_MOST_CONNECTIONS, open_files.for_streams())
        self._pool = futures.ThreadPoolExecutor(self._connections)
        self._running: dict[Key, tuple[float, futures.Future[asking.Answer]]] = {}
        self._ended: queue.SimpleQueue[Key] = queue.SimpleQueue()
        self.begin(settings.Window(), 0)

    def begin(self, window: settings.Window, timeout: float) -> None:
        """Forgets all samples. No command starts later than `timeout` after this window."""
        steps = math.ceil(round(window.duration_seconds / window.interval_seconds, 6))
        self.step_seconds = window.duration_seconds / steps if steps else window.interval_seconds
        self._started_at, self._steps = self._clock.monotonic(), steps
        self._gives_up_at = self._started_at + window.duration_seconds + timeout + _OVERTIME_SECONDS
        self._followed: list[Key] = []
        self.series: dict[Key, Series] = {}

    def follow(self, listed: Snapshot) -> None:
        """Samples these containers from now on. A new one is sampled for the rest of the window, or once."""
        now, pods = self._clock.monotonic(), {pod.metadata.uid: pod for pod in listed.pods}
        passed = int((now - self._started_at) / self.step_seconds) if self.series else 0
        self._followed = [(held.pod_uid, held.container) for held in listed.execs if not held.problem]
        for uid, container in self._followed:
            new = Series(pods[uid], container, 1 + max(0, self._steps - passed), now)
            self.series.setdefault((uid, container), new).pod = pods[uid]

    def run(self, after_answers: Callable[[], None] = lambda: None, patience: float = math.inf) -> None:
        """Returns once each container has given its samples or run out of time, or when it is clear that none can.

        A command that takes longer than `patience` is not waited for. Its answer counts in a later run.
        """
        while (waiting := self._waiting()) or self._started_within(patience) or not self._ended.empty():
            key = self._clock.take(self._ended, self._start_due(waiting))
            if key is None:
                continue
            for ended in [key, *(self._ended.get() for _ in range(self._ended.qsize()))]:
                answer = self._running.pop(ended)[1].result()
                if ended in self.series:
                    self.series[ended].add(answer)
            after_answers()

    def stop(self) -> None:
        """Interrupts the commands that still run. Samples that were not yet taken are no longer wanted."""
        self._limits.stop.set()
        futures.wait([future for _, future in list(self._running.values())], exec.SECONDS_TO_END)
        now = self._clock.monotonic()
        for series in self.series.values():
            overdue = max(0, int((now - series.due_at - _OVERTIME_SECONDS) / self.step_seconds))
            series.wanted = min(series.wanted, series.answered + overdue)

    def _started_within(self, seconds: float) -> int:
        """Counts the running commands that were started in the last `seconds`."""
        now = self._clock.monotonic()
        return sum(now - asked_at < seconds for asked_at, _ in self._running.values())

    def _waiting(self) -> list[Key]:
        """Returns the containers that have samples left to give and are not being asked, the longest due first."""
        now = self._clock.monotonic()
        if now > self._gives_up_at or all(series.answered and not series.readings for series in self.series.values()):
            return []
        waiting = [
            key
            for key in self._followed
            if key not in self._running
            and (series := self.series[key]).answered < series.wanted
            and now < series.ends_at
        ]
        return sorted(waiting, key=lambda key: self.series[key].due_at)

    def _start_due(self, waiting: list[Key]) -> float:
        """Starts the commands that are due. Returns how long to wait, unless an answer comes sooner."""
        now = self._clock.monotonic()
        in_turn = self._started_within(_TURN_SECONDS)
        for key in waiting[: max(0, min(_AT_ONCE - in_turn, self._connections - len(self._running)))]:
            if (seconds := self.series[key].due_at - now) > 0:
                return min(seconds, 1.0)
            self._start(key, now)
        return _TURN_SECONDS / 4 if waiting else 1.0

    def _start(self, key: Key, now: float) -> None:
        series = self.series[key]
        if not series.answered:
            series.due_at, series.ends_at = now, now + (series.wanted - 1) * self.step_seconds + _OVERTIME_SECONDS
        # A late sample is not made up for by two at one moment.
        series.due_at = max(series.due_at + self.step_seconds, now + 0.9 * self.step_seconds)
        future = self._pool.submit(self._asker.ask, series.pod, series.container, self._limits)
        self._running[key] = now, future
        future.add_done_callback(lambda _: self._ended.put(key))
