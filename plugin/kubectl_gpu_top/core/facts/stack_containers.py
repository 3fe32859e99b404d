"""Says how each container of a node's GPU stack is doing, from its pod's status alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from kubectl_gpu_top.core.facts import objects, stacks

_MANY_RESTARTS = 3
_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")
_SHORT_RUN = timedelta(minutes=20)  # A driver's build can take this long to fail.


@dataclass(frozen=True)
class Container:
    pod: objects.Pod
    status: objects.ContainerStatus
    vendor: str
    part: str
    is_init: bool = False  # It has to end before the rest of its pod can start.

    @property
    def last_end(self) -> objects.StateDetail | None:
        """Returns how it last ended, if it ever has."""
        last_state = self.status.last_state
        return self.status.state.terminated or (last_state.terminated if last_state else None)

    @property
    def pod_started_at(self) -> datetime | None:
        return self.pod.status.start_time or self.pod.metadata.creation_timestamp

    @property
    def started_at(self) -> datetime | None:
        """Returns when its present run began, or else its pod."""
        running = self.status.state.running
        return (running and running.started_at) or self.pod_started_at

    @property
    def is_up(self) -> bool:
        return bool(self.status.state.running) and not self.is_init and self.status.ready is not False

    @property
    def has_error(self) -> bool:
        """Tells whether the kubelet reports that it has ended, or that it can't start."""
        state = self.status.state
        return bool(state.terminated or (state.waiting and state.waiting.reason not in _ORDINARY_WAITS))

    @property
    def keeps_crashing(self) -> bool:
        """Tells whether it restarts often. Reboots add restarts too, but after a long run or a completed one."""
        if self.is_init and self.last_end and self.last_end.exit_code == 0:
            return False
        return self.status.restart_count >= _MANY_RESTARTS and self._last_run < _SHORT_RUN

    def is_between_crashes(self, now: datetime) -> bool:
        """Tells whether it runs only for the moment: it keeps crashing, and has not yet far outlasted its last run."""
        running = self.status.state.running
        if not (running and running.started_at and self.keeps_crashing):
            return False
        return now - running.started_at <= 2 * self._last_run + timedelta(minutes=1)

    @property
    def _last_run(self) -> timedelta:
        last = self.last_end
        if not (last and last.started_at and last.finished_at):
            return timedelta()
        # A container that the runtime could not even start has the year 1970 as its start.
        return timedelta() if last.reason == "StartError" else last.finished_at - last.started_at


def in_order(pods: Iterable[objects.Pod]) -> list[Container]:
    """Lists the containers that should be running, each after those that it needs."""
    members = [pod for pod in pods if pod.stack and not (pod.gone or pod.metadata.deletion_timestamp)]
    containers = [container for pod in members if pod.status.phase != "Succeeded" for container in _of_pod(pod)]
    # A failed pod stays behind after a shutdown or an eviction, and counts only until another takes its place.
    served = [pod.stack for pod in members if pod.status.phase != "Failed"]
    current = [container for container in containers if container.pod.active or container.pod.stack not in served]
    return sorted(current, key=lambda container: stacks.ORDER.index(container.part))


def _of_pod(pod: objects.Pod) -> Iterator[Container]:
    """Yields the init container that holds the pod up, or else the pod's main containers."""
    if (place := pod.stack) is None:
        return
    sidecars = {init.name for init in pod.spec.init_containers if init.restart_policy == "Always"}
    unfinished = [status for status in pod.status.init_container_statuses if not _lets_pod_go_on(status, sidecars)]
    statuses = unfinished[:1] or pod.status.container_statuses
    for status in statuses or [objects.ContainerStatus(container.name) for container in pod.spec.containers[:1]]:
        part = place.container_parts.get(status.name, place.part)
        if part in stacks.ORDER:  # A later release may have saved a part that this one doesn't know.
            yield Container(pod, status, place.vendor, part, is_init=bool(unfinished))


def _lets_pod_go_on(init: objects.ContainerStatus, sidecars: set[str]) -> bool:
    if init.name in sidecars:
        return init.state.running is not None
    return init.state.terminated is not None and not init.state.terminated.exit_code
