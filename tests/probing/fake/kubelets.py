"""Runs probe pods in name only: it reports their status, and makes up their logs as the lab's simulated fleet does."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from gpu_probe import framing
from tests.lab import fleet_objects, fleet_reports
from tests.probing.fake import store, words

PODS_PER_NODE = 3
_TAKE_UP_SECONDS = 0.2
_START_SECONDS = 0.3
_SAMPLE_SECONDS = 0.3
_STATUS_LAG_SECONDS = 1.2  # from a container's end until its pod says so


@dataclass
class Kubelet:
    """A node, and what is wrong with it."""

    number: int
    stopped: bool = False
    full: bool = False
    lacks_runtime: bool = False
    cannot_pull: str | None = None  # the waiting container's reason
    hung: bool = False  # its probe prints nothing, and never ends

    log_lines: int | None = None  # after so many lines a log is rotated, and only the newest file is served
    sources: list = field(default_factory=list)  # these take the place of healthy ones
    alter: Callable = lambda _: None  # it may change each report before that is printed


@dataclass
class _Container:
    kubelet: Kubelet
    started_at: float
    schedule: list[float]
    killed_at: float = float("inf")


class Kubelets:
    def __init__(self, objects, clock, warn):
        self.by_node = {}
        self.log_delay_seconds = 0.0
        self.log_streams = self.most_log_streams = 0
        self.arrivals = []  # each probe pod that a node was given
        self._objects, self._clock, self._warn = objects, clock, warn
        self._containers = {}
        self._lock = threading.Lock()
        objects.on_creation["pods"].append(self._arrive)

    def kill(self, pod, reason="Error"):
        self._containers[pod["metadata"]["uid"]].killed_at = self._clock.now()
        self._later(_STATUS_LAG_SECONDS, self._end, pod, 137, reason)

    def log(self, pod, follow, since_seconds):
        container = self._containers.get(pod["metadata"]["uid"])
        if container is None:
            name = pod["metadata"]["name"]
            raise store.RefusedError(400, f'container "probe" in pod "{name}" is waiting to start: ContainerCreating')
        if container.kubelet.stopped:
            raise store.RefusedError(500, "dial tcp 10.77.0.3:10250: connect: connection refused")
        return self._pieces(pod, container, follow, self._clock.now() - float(since_seconds or "inf"))

    def _pieces(self, pod, container, follow, since):
        def is_over():
            return container.killed_at <= self._clock.now() or not self._objects.has("pods", pod)

        with self._counted():
            if self.log_delay_seconds:
                self._clock.sleep(self.log_delay_seconds)
            start = self._newest_file(container)
            for step, seconds in enumerate([float("inf")] if container.kubelet.hung else container.schedule):
                wait = container.started_at + seconds - min(self._clock.now(), container.killed_at)
                if wait > 0 and (not follow or self._clock.until(is_over, wait)):
                    return
                lines = list(framing.encode(_report(container, step)))
                yield b"".join(lines[max(0, start) :] if container.started_at + seconds >= since else [])
                start -= len(lines)

    def _newest_file(self, container):
        """The number of its first line."""
        if not (size := container.kubelet.log_lines):
            return 0
        steps = (step for step, at in enumerate(container.schedule) if container.started_at + at <= self._clock.now())
        return sum(len(list(framing.encode(_report(container, step)))) for step in steps) // size * size

    @contextlib.contextmanager
    def _counted(self):
        with self._lock:
            self.log_streams += 1
            self.most_log_streams = max(self.most_log_streams, self.log_streams)
        try:
            yield
        finally:
            with self._lock:
                self.log_streams -= 1

    def _arrive(self, pod):
        if "status" not in pod:  # workloads come with theirs
            self.arrivals.append(pod)
            self._later(_TAKE_UP_SECONDS, self._take_up, pod)

    def _later(self, seconds, step, pod, *arguments):
        def run():
            kubelet = self.by_node[pod["spec"]["nodeName"]]
            if self._objects.has("pods", pod) and not kubelet.stopped:
                step(kubelet, pod, *arguments)

        self._clock.after(seconds, run)

    def _take_up(self, kubelet, pod):
        self._set(pod, startTime=self._objects.timestamp(), phase="Pending")
        if kubelet.full:
            message = "Pod was rejected: Node didn't have enough resource: pods, requested: 1, used: 1, capacity: 1"
            self._set(pod, phase="Failed", reason=words.OUT_OF_PODS, message=message)
            return
        self._set(pod, {"waiting": {"reason": "ContainerCreating"}})
        self._later(_START_SECONDS, self._start, pod)

    def _start(self, kubelet, pod):
        (spec,) = pod["spec"]["containers"]
        if kubelet.lacks_runtime:
            message = "Failed to create pod sandbox: rpc error: code = Unknown desc = failed to get sandbox runtime: "
            self._warn(pod, "FailedCreatePodSandBox", message + words.NO_HANDLER)
        elif kubelet.cannot_pull:
            message = f'failed to pull and unpack image "{spec["image"]}"'
            self._set(pod, {"waiting": {"reason": kubelet.cannot_pull, "message": message}})
        else:
            schedule = fleet_reports.schedule(spec["args"])
            self._containers[pod["metadata"]["uid"]] = _Container(
                kubelet, self._clock.now() + _SAMPLE_SECONDS, schedule
            )
            self._set(pod, {"running": {"startedAt": self._objects.timestamp()}}, phase="Running")
            if not kubelet.hung:
                self._later(_SAMPLE_SECONDS + schedule[-1] + _STATUS_LAG_SECONDS, self._end, pod, 0, "Completed")

    def _end(self, _, pod, exit_code, reason):
        ended = {"exitCode": exit_code, "reason": reason, "finishedAt": self._objects.timestamp()}
        self._set(pod, {"terminated": ended}, phase="Failed" if exit_code else "Succeeded")

    def _set(self, pod, state=None, **status):
        containers = {"containerStatuses": [{"name": "probe", "state": state}]} if state else {}
        self._objects.patch("pods", pod, {"status": status | containers})


def _report(container, step):
    seconds = container.schedule[step]
    span, final = seconds - container.schedule[max(0, step - 1)], step == len(container.schedule) - 1
    report = fleet_reports.report(container.kubelet.number, PODS_PER_NODE, container.started_at + seconds, span, final)
    report.sequence = step
    report.sources = list({each.name: each for each in report.sources + container.kubelet.sources}.values())
    container.kubelet.alter(report)
    return report


def workloads(number):
    return [fleet_objects.pod(number, role) for role in fleet_objects.roles(PODS_PER_NODE)]
