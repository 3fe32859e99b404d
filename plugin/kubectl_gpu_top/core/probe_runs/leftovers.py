"""Tells an abandoned run from one whose client is still at work. In doubt, a run is live."""

from dataclasses import dataclass, field

import msgspec

from kubectl_gpu_top.core.facts import objects

# A client that samples a window notes on its first Job when it was last there.
HEARTBEAT = "gpu-top/client-seen"
HEARTBEAT_SECONDS = 10
_SILENT_SECONDS = 45
# A client deletes a probe within moments of its end, or of its failure to start.
_UNATTENDED_SECONDS = 15


@dataclass
class Run:
    """The objects that one run has in the cluster."""

    namespace: str
    id: str
    jobs: list[objects.Job] = field(default_factory=list)
    pods: list[objects.Pod] = field(default_factory=list)
    config_maps: list[objects.Object] = field(default_factory=list)

    @property
    def everything(self) -> list[objects.Object]:
        return [*self.jobs, *self.pods, *self.config_maps]


class Outcome(msgspec.Struct, kw_only=True):
    """What `cleanup` did with one run, and why."""

    namespace: str
    run: str
    age_seconds: float
    objects: int
    action: str  # removed, would remove, spared or not removed
    reason: str


def age_seconds(run: Run, now: float) -> float:
    created = (member.metadata.creation_timestamp for member in run.everything)
    return max(0.0, now - min((moment.timestamp() for moment in created if moment), default=now))


def why_abandoned(run: Run, now: float) -> str | None:
    """Returns why the run counts as abandoned, or None if it may be live. `now` is by the API server's clock."""
    age = age_seconds(run, now)
    if not run.jobs:
        return "its Job is gone"
    if age > max(job.spec.active_deadline_seconds or 0 for job in run.jobs):
        return "it is past its deadline"
    beats = [int(text) for job in run.jobs if (text := job.metadata.annotations.get(HEARTBEAT, "")).isdecimal()]
    if beats:
        return "its client has gone silent" if now - max(beats) > _SILENT_SECONDS else None
    ends = [_over_since(pod) for pod in run.pods]
    patience = _UNATTENDED_SECONDS + len(run.everything) / 10
    if len(ends) >= len(run.jobs) and all(end is not None and now - end > patience for end in ends):
        return "its probes have ended and nobody collected them"
    return None


def _over_since(pod: objects.Pod) -> float | None:
    """Returns when a probe ended or got stuck, by the API server's clock. The node's only tells how long it lasted."""
    state = pod.status.container_statuses[0].state if pod.status.container_statuses else objects.ContainerState()
    created, started = pod.metadata.creation_timestamp, pod.status.start_time
    finished = state.terminated.finished_at if state.terminated else None
    if created is None or not (finished or pod.finished or (state.waiting and "Image" in state.waiting.reason)):
        return None
    lasted = (finished - (started or created)).total_seconds() if finished else 0.0
    return created.timestamp() + max(0.0, lasted)
