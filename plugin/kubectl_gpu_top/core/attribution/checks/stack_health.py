"""Judges one vendor's stack on one node: which container fails first, and how much that matters."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts import driver_work, lifecycle, objects, resources, stacks
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.stack_containers import Container

_SETTLING = timedelta(minutes=10)  # For so long after a start, parts crash while they wait for each other.
_STUCK = timedelta(minutes=20)  # No driver takes longer than this to build and load.
_OPTIONAL_PARTS = (stacks.MIG_MANAGER, stacks.HELPER)
_ALLOCATORS = (stacks.DEVICE_PLUGIN, stacks.DRA_DRIVER)


@dataclass
class Stack:
    cluster: Cluster
    node: objects.Node
    vendor: str
    containers: list[Container]  # Each comes after those that it needs.

    def first_failing(self) -> Container | None:
        return next(filter(self._fails, self.containers), None)

    def severity(self, failing: Container) -> model.Severity:
        if self.may_pass(failing):
            return "info"
        if not self.offers_gpus():
            return "warning" if failing.part in _OPTIONAL_PARTS else "critical"
        if failing.part in _OPTIONAL_PARTS or self._has_stand_in(failing) or self._gpu_pod_started_since(failing):
            return "info"
        # A ResourceSlice outlives its driver, without which the kubelet can prepare no claim.
        return "critical" if failing.part == stacks.DRA_DRIVER and not self._has_allocatable() else "warning"

    def offers_gpus(self) -> bool:
        return self._has_allocatable() or self.vendor in self.cluster.claims.vendors_on(self.node.metadata.name)

    def may_pass(self, failing: Container) -> bool:
        """Tells whether the failure may be no more than a step of a start, a reboot or an upgrade."""
        if failing.status.state.terminated and not failing.keeps_crashing and failing.pod.active:
            return True  # The kubelet is about to start it again.
        is_new_pod = self._is_recent(failing.pod_started_at)
        if is_new_pod and not failing.keeps_crashing:
            return True
        is_planned = lifecycle.planned_change(self.node, self._now) is not None
        if failing.part != stacks.DRIVER:
            return is_planned or self._waits_for_earlier_part(failing)
        # The driver has nothing to wait for, and an upgrade whose new driver fails never ends.
        if driver_work.reason_to_pause(self.node.metadata.labels):
            return is_new_pod
        return is_planned and not failing.keeps_crashing

    def _fails(self, container: Container) -> bool:
        if container.has_error:
            return True
        if container.is_between_crashes(self._now):
            return not (container.is_up and self.offers_gpus())
        if container.is_up:
            return False
        return not self._is_recent(container.started_at, _STUCK) and not self._waits_for_earlier_part(container)

    @property
    def _now(self) -> datetime:
        return self.cluster.snapshot.taken_at

    @property
    def _pods(self) -> list[objects.Pod]:
        return self.cluster.pods_on.get(self.node.metadata.name, [])

    def _is_recent(self, moment: datetime | None, span: timedelta = _SETTLING) -> bool:
        return moment is not None and self._now - moment < span

    def _waits_for_earlier_part(self, container: Container) -> bool:
        """Tells whether a part that it needs is still starting, or has only just come up."""
        rank = stacks.ORDER.index(container.part)
        earlier = (other for other in self.containers if stacks.ORDER.index(other.part) < rank)
        return any(self._is_recent(other.started_at, _SETTLING if other.is_up else _STUCK) for other in earlier)

    def _has_allocatable(self) -> bool:
        counts = resources.counts(self.node.status.allocatable)
        return any(count and resources.vendor(name) == self.vendor for name, count in counts.items())

    def _has_stand_in(self, failing: Container) -> bool:
        """Tells whether another pod does its job, as where a cloud's own device plugin runs beside the operator's."""
        parts = _ALLOCATORS if failing.part in _ALLOCATORS else (failing.part,)
        others = (other for other in self.containers if other.pod is not failing.pod and other.part in parts)
        return any(other.is_up for other in others)

    def _gpu_pod_started_since(self, failing: Container) -> bool:
        """Tells whether a pod has got a GPU during the failure and runs without a restart, so that the cards work."""
        has_never_been_up = failing.pod.status.phase == "Pending"
        since = failing.pod_started_at if has_never_been_up else failing.last_end and failing.last_end.finished_at
        for pod in self._pods:
            if self.vendor in map(resources.vendor, resources.pod_request(pod)):
                for status in pod.status.container_statuses:
                    started_at = status.state.running and status.state.running.started_at
                    if since and started_at and started_at > since and not status.restart_count:
                        return True
        return False
