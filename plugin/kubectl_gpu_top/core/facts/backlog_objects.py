"""Defines the API objects from which a `Backlog` is made, with only the fields in use."""

# ruff: noqa: RUF012 (msgspec copies an empty default, and ruff can't see that these are its structs)

from typing import NamedTuple

from msgspec import field

from kubectl_gpu_top.core.facts import objects


class _ControllerSpec(objects.Raw):
    replicas: int | None = None
    parallelism: int | None = None
    completions: int | None = None
    suspend: bool | None = None
    template: objects.Pod = field(default_factory=objects.Pod)


class _ControllerStatus(objects.Raw):
    replicas: int = 0
    active: int = 0
    succeeded: int = 0
    conditions: list[objects.Condition] = []


class Controller(objects.Object):
    spec: _ControllerSpec = field(default_factory=_ControllerSpec)
    status: _ControllerStatus = field(default_factory=_ControllerStatus)


class _QuotaSpec(objects.Raw):
    scopes: list[str] = []
    scope_selector: objects.Raw | None = None


class _QuotaStatus(objects.Raw):
    hard: objects.Quantities = {}
    used: objects.Quantities = {}


class ResourceQuota(objects.Object):
    spec: _QuotaSpec = field(default_factory=_QuotaSpec)
    status: _QuotaStatus = field(default_factory=_QuotaStatus)


class _Source(objects.Raw):
    component: str = ""


class _Series(objects.Raw):
    last_observed_time: objects.Time | None = None


class _InvolvedObject(objects.OwnerReference):
    api_version: str = ""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class Event(objects.Object):
    involved_object: _InvolvedObject = field(default_factory=_InvolvedObject)
    reason: str = ""
    message: str = ""
    source: _Source = field(default_factory=_Source)
    reporting_component: str = ""
    last_timestamp: objects.Time | None = None
    event_time: objects.Time | None = None
    series: _Series | None = None

    @property
    def time(self) -> objects.Time | None:
        """Returns when the event last happened."""
        times = (self.series.last_observed_time if self.series else None, self.last_timestamp, self.event_time)
        return next(filter(None, times), self.metadata.creation_timestamp)


class _PodSet(objects.Raw):
    count: int = 1
    template: objects.Pod = field(default_factory=objects.Pod)


class _WorkloadSpec(objects.Raw):
    queue_name: str | None = None
    active: bool | None = None
    pod_sets: list[_PodSet] = []


class _Check(objects.Raw):
    name: str = ""
    state: str = ""
    message: str = ""


class _ClusterQueueName(objects.Raw):
    cluster_queue: str = ""


class _WorkloadStatus(objects.Raw):
    admission: _ClusterQueueName | None = None
    conditions: list[objects.Condition] = []
    admission_checks: list[_Check] = []


class Workload(objects.Object):
    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)
    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)


class LocalQueue(objects.Object):
    spec: _ClusterQueueName = field(default_factory=_ClusterQueueName)


def true_conditions(item: Controller | Workload) -> dict[str, str]:
    """Returns the message of each condition that holds, or else its reason, by the condition's type."""
    holding = (condition for condition in item.status.conditions if condition.status == "True")
    return {condition.type: condition.message or condition.reason for condition in holding}


class _GroupSpec(objects.Raw):
    min_member: int = 1
    queue: str | None = None
    min_resources: objects.Quantities = {}


class _SchedulingCondition(objects.Raw):
    reasons: list[objects.Condition] = []


class _GroupStatus(objects.Raw):
    phase: str = ""
    conditions: list[objects.Condition] = []
    scheduling_conditions: list[_SchedulingCondition] = []  # KAI's


class PodGroup(objects.Object):
    spec: _GroupSpec = field(default_factory=_GroupSpec)
    status: _GroupStatus = field(default_factory=_GroupStatus)


class Kind(NamedTuple):
    group: str
    name: str
    type: type[objects.Object]
    cost: str  # This says what the user loses if the kind can't be listed.

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"

    @property
    def title(self) -> str:
        """Returns the kind's name as kubectl takes it."""
        return f"{self.plural}.{self.group}" if "." in self.group else self.plural


KUEUE, VOLCANO, KAI = "kueue.x-k8s.io", "scheduling.volcano.sh", "scheduling.run.ai"
KUEUE_QUEUE_LABEL = f"{KUEUE}/queue-name"
VOLCANO_JOB = "batch.volcano.sh", "Job"  # This is its API group and its kind.
_NO_POD, _NO_QUEUE = "work that has no pod yet may be missing", "work in a queue may be missing or unexplained"
KINDS = (
    Kind("apps", "ReplicaSet", Controller, _NO_POD),
    Kind("apps", "StatefulSet", Controller, _NO_POD),
    Kind("batch", "Job", Controller, _NO_POD),
    Kind("", "ResourceQuota", ResourceQuota, "work that a quota refuses may be missing"),
    Kind("", "Event", Event, "a refusal to create a pod, or an autoscaler's answer, may be missing"),
    Kind(KUEUE, "Workload", Workload, _NO_QUEUE),
    Kind(KUEUE, "LocalQueue", LocalQueue, _NO_QUEUE),
    Kind(VOLCANO, "PodGroup", PodGroup, _NO_QUEUE),
    Kind(KAI, "PodGroup", PodGroup, _NO_QUEUE),
)
# Deployments are read only from a dump. In a cluster, their ReplicaSets say the same.
DEPLOYMENT = Kind("apps", "Deployment", Controller, _NO_POD)
