"""Defines what holds work back before a scheduler sees it: controllers, quotas and queues. Only `why` reads these."""

from typing import Literal

import msgspec

from gpu_probe.text_kinds import Message, Namespace, NodeName, ResourceName, Uid, WorkloadName
from kubectl_gpu_top.core.facts import objects, resources, valid_names

System = Literal["Kueue", "Volcano", "KAI"]
QueueKey = tuple[System, str | None, str | None]  # It has a namespace, unless the queue serves several, and a name.
QueueObstacle = Literal[
    "missing-queue", "inactive-queue", "namespace", "uncovered-resource", "invalid-request", "over-maximum", "no-flavor"
]


class Refusal(msgspec.Struct, omit_defaults=True):
    """Says why a controller couldn't create a pod, or a pod's claim."""

    message: Message
    quota: str | None = None
    requested: objects.Quantities = {}  # what the quota had no room for, by its own keys
    is_of_gpu_work: bool = False  # other objects show that GPUs wait for the pod, whatever it was refused for

    @property
    def concerns_gpus(self) -> bool:
        names = (key.removeprefix("requests.") for key in self.requested)
        return self.is_of_gpu_work or any(resources.classify(name) or "gpu" in name.lower() for name in names)


class Controller(msgspec.Struct, omit_defaults=True):
    """Stands for a controller that has fewer pods than it should."""

    pod: objects.Pod  # its template, as a pod of its own that has no name
    missing: int
    suspended: bool = False
    queue: str | None = None  # the name of its queue in Kueue
    refusal: Refusal | None = None
    limits: dict[str, int] = {}  # of one pod: CPU in thousandths of a core, the rest in bytes


class Quota(msgspec.Struct, omit_defaults=True):
    namespace: Namespace
    name: str
    hard: objects.Quantities
    used: objects.Quantities
    scoped: bool = False  # it applies to some pods only


class QueueEntry(msgspec.Struct, omit_defaults=True):
    """Stands for work in a queue, which is a Workload of Kueue or a PodGroup."""

    system: System
    namespace: Namespace
    name: WorkloadName
    owners: list[objects.OwnerReference] = []
    created: objects.Time | None = None
    queue: str | None = None
    held: bool = False  # the queue has not let it through
    active: bool = True
    message: Message = ""  # the queue's own words
    pods: int = 0  # for a PodGroup, how many must start together
    requests: dict[str, int] = {}  # extended resources, of all its pods
    largest_pod: dict[ResourceName, int] = {}  # the most that any one of its pods wants of each, if Kueue holds it
    has_claims: bool = False  # its pods claim devices through DRA
    cluster_queue: str | None = None  # the ClusterQueue behind a queue of Kueue
    obstacle: QueueObstacle | None = None  # what would keep it out of an empty queue
    shortfall: dict[ResourceName, int] = {}  # how much more unused quota it needs
    awaits_checks: bool = False  # it has its quota, and an admission check is not ready

    def __post_init__(self) -> None:
        self.queue = self.queue and valid_names.name(self.queue)
        self.cluster_queue = self.cluster_queue and valid_names.name(self.cluster_queue)

    @property
    def queue_key(self) -> QueueKey:
        """Returns a key that is equal for entries that are known to share a quota."""
        if self.system == "Kueue" and not self.cluster_queue:
            return self.system, self.namespace, self.queue
        return self.system, None, self.cluster_queue or self.queue


class Event(msgspec.Struct, omit_defaults=True):
    """Holds the latest event of its sort about one object."""

    about: objects.OwnerReference
    namespace: Namespace
    refusal: Refusal | None = None
    autoscaler: str | None = None  # the event's reason
    message: Message = ""
    at: objects.Time | None = None  # when the autoscaler last said it
    node: NodeName | None = None  # the existing node that the autoscaler expects the pod to get
    at_limit: bool = False  # a limit keeps the autoscaler from adding a node that may have GPUs
    full_pools: list[str] = []  # Karpenter's pools with GPUs that are at their limits

    def __post_init__(self) -> None:
        self.full_pools = list(map(valid_names.name, self.full_pools))

    @property
    def promises_a_node(self) -> bool:
        return self.autoscaler in ("TriggeredScaleUp", "Nominated")


class Backlog(msgspec.Struct, omit_defaults=True):
    controllers: list[Controller] = []
    quotas: list[Quota] = []
    queue_entries: list[QueueEntry] = msgspec.field(default_factory=list, name="tickets")
    events: list[Event] = msgspec.field(default_factory=list, name="words")
    has_all_quotas: bool = False  # a quota that an event names, and that is not here, has been deleted
    admitted: list[QueueEntry] = []  # what holds the queues in which work waits
    retrying: list[Uid] = []  # the controllers that have yet to replace a pod that a kubelet refused
