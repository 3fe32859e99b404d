"""Cuts controllers, quotas, queue entries and events down to a `Backlog`, one object at a time."""

from collections import Counter
from collections.abc import Collection

from kubectl_gpu_top.core.attribution import event_trimming, queue_trimming, trimming
from kubectl_gpu_top.core.attribution.event_trimming import ObjectKey
from kubectl_gpu_top.core.facts import admission, backlog, needs, objects
from kubectl_gpu_top.core.facts import backlog_objects as raw
from kubectl_gpu_top.core.facts.snapshot import Snapshot

_JOB_ENDINGS = {"Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"}


class Gatherer:
    """Collects objects as they are read. Each kind may be added from its own thread, and the later of two counts."""

    def __init__(self) -> None:
        self._owners: dict[ObjectKey, objects.Object] = {}
        self._controllers: dict[ObjectKey, backlog.Controller | None] = {}
        self._wanted_pods: dict[str, int] = {}  # The key is a controller's UID.
        self._quotas: dict[ObjectKey, backlog.Quota] = {}
        self._queues = queue_trimming.Gatherer()
        self._events = event_trimming.Gatherer()

    def add(self, kind: raw.Kind, item: objects.Object) -> None:
        key = ObjectKey(kind.name, *item.metadata.key)
        if isinstance(item, raw.Controller):
            self._owners[key] = trimming.trim(objects.Object(item.metadata))
            self._controllers[key] = _trim_controller(kind.name, item)
            self._wanted_pods[item.metadata.uid] = _wanted_pods(kind.name, item)
        elif isinstance(item, raw.ResourceQuota):
            is_scoped = bool(item.spec.scopes or item.spec.scope_selector)
            self._quotas[key] = backlog.Quota(*item.metadata.key, item.status.hard, item.status.used, is_scoped)
        elif isinstance(item, raw.Workload | raw.PodGroup | raw.LocalQueue):
            self._queues.add(kind.group, item)
        elif isinstance(item, raw.Event):
            self._events.add(item)

    def finish(self, snapshot: Snapshot, listed_kinds: Collection[str] = ()) -> None:
        """Gives the snapshot its backlog and the owners of its GPU pods. The snapshot must have its pods already."""
        controllers = self._controllers_lacking_pods()
        pods = [*filter(trimming.keeps_placement, snapshot.pods), *(controller.pod for controller in controllers)]
        owner_uids = {owner.uid for pod in pods if (owner := pod.metadata.controller)}
        snapshot.owners = [owner for _, owner in sorted(self._owners.items()) if owner.metadata.uid in owner_uids]
        waiting = [pod for pod in pods if not pod.spec.node_name]
        entries, admitted = self._queues.finish(waiting)
        self._events.mark_gpu_work(snapshot.pods, self._queues.gpu_owner_uids())
        events = self._events.finish(snapshot, listed_kinds, self._owners, waiting, controllers, entries)
        quotas = self._relevant_quotas(waiting, events)
        snapshot.backlog = backlog.Backlog(controllers, quotas, entries, events, admitted=admitted)
        snapshot.backlog.retrying = self._retrying_controllers(snapshot.pods)

    def _retrying_controllers(self, pods: list[objects.Pod]) -> list[str]:
        """Counts the live pods itself, because a controller's status still counts a pod that has just been refused."""
        refused = {_controller_uid(pod) for pod in pods if pod.status.reason == admission.REASON}
        live = Counter(_controller_uid(pod) for pod in pods if pod.active) if refused else Counter()
        return sorted(uid for uid in refused if live[uid] < self._wanted_pods.get(uid, 0))

    def _controllers_lacking_pods(self) -> list[backlog.Controller]:
        """Leaves out a Deployment that has a ReplicaSet, since that lacks the same pods."""
        parent_uids = {owner.metadata.controller.uid for owner in self._owners.values() if owner.metadata.controller}
        return [
            controller
            for key, controller in sorted(self._controllers.items())
            if controller and (key.kind != "Deployment" or self._owners[key].metadata.uid not in parent_uids)
        ]

    def _relevant_quotas(self, waiting: list[objects.Pod], events: list[backlog.Event]) -> list[backlog.Quota]:
        namespaces = {pod.metadata.namespace for pod in waiting} | {event.namespace for event in events}
        return [quota for _, quota in sorted(self._quotas.items()) if quota.namespace in namespaces]


def _trim_controller(kind: str, controller: raw.Controller) -> backlog.Controller | None:
    """Returns the controller in short, or None unless it lacks pods that may want a GPU."""
    metadata, template = controller.metadata, controller.spec.template
    missing = _wanted_pods(kind, controller) - _counted_pods(kind, controller)
    if missing <= 0:
        return None
    limits = needs.limits(template.spec)  # They must be read first, as trimming drops them.
    if not trimming.keeps_placement(trimming.trim(template)):
        return None
    template.metadata = objects.Metadata(
        namespace=metadata.namespace,
        labels=template.metadata.labels,
        annotations=template.metadata.annotations,
        owner_references=[objects.OwnerReference(kind, metadata.name, metadata.uid, controller=True)],
        creation_timestamp=metadata.creation_timestamp,
    )
    failure = raw.true_conditions(controller).get("ReplicaFailure")
    refusal = None if failure is None else event_trimming.parse_refusal(failure)
    queue = (template.metadata.labels | metadata.labels).get(raw.KUEUE_QUEUE_LABEL)
    return backlog.Controller(template, missing, bool(controller.spec.suspend), queue, refusal, limits)


def _wanted_pods(kind: str, controller: raw.Controller) -> int:
    """Returns how many pods the controller should have now. A suspended Job counts as if it ran."""
    spec, status = controller.spec, controller.status
    if controller.metadata.deletion_timestamp:
        return 0
    if kind != "Job":
        return 1 if spec.replicas is None else spec.replicas
    # A Job without `completions` starts no more pods once one has succeeded.
    if _JOB_ENDINGS & raw.true_conditions(controller).keys() or (spec.completions is None and status.succeeded):
        return 0
    wanted = 1 if spec.parallelism is None else spec.parallelism
    return wanted if spec.completions is None else min(wanted, spec.completions - status.succeeded)


def _counted_pods(kind: str, controller: raw.Controller) -> int:
    if kind != "Job":
        return controller.status.replicas
    return 0 if controller.spec.suspend else controller.status.active


def _controller_uid(pod: objects.Pod) -> str:
    return owner.uid if (owner := pod.metadata.controller) else ""
