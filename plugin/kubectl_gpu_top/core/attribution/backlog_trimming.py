"""Cuts controllers, quotas, queue entries and events down to a `Backlog`, one object at a time."""

from collections import Counter
from collections.abc import Collection, Mapping

from kubectl_gpu_top.core.attribution import event_trimming, trimming
from kubectl_gpu_top.core.attribution.event_trimming import ObjectKey
from kubectl_gpu_top.core.facts import backlog, clauses, gangs, needs, objects, resources, valid_names
from kubectl_gpu_top.core.facts import backlog_objects as raw
from kubectl_gpu_top.core.facts.snapshot import Snapshot

_KAI_QUEUE_REASONS = ("NonPreemptibleOverQuota", "OverLimit", "QueueDoesNotExist", "PreemptionDelayNotElapsed")
_JOB_ENDINGS = {"Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"}
_MAX_MESSAGE = 1024  # This is the API's limit for an event's note.


class Gatherer:
    """Collects objects as they are read. Each kind may be added from its own thread, and the later of two counts."""

    def __init__(self) -> None:
        self._owners: dict[ObjectKey, objects.Object] = {}
        self._controllers: dict[ObjectKey, backlog.Controller | None] = {}
        self._quotas: dict[ObjectKey, backlog.Quota] = {}
        self._queue_entries: dict[ObjectKey, backlog.QueueEntry | None] = {}
        self._events = event_trimming.Gatherer()

    def add(self, kind: raw.Kind, item: objects.Object) -> None:
        key = ObjectKey(kind.name, *item.metadata.key)
        if isinstance(item, raw.Controller):
            self._owners[key] = trimming.trim(objects.Object(item.metadata))
            self._controllers[key] = _trim_controller(kind.name, item)
        elif isinstance(item, raw.ResourceQuota):
            is_scoped = bool(item.spec.scopes or item.spec.scope_selector)
            self._quotas[key] = backlog.Quota(*item.metadata.key, item.status.hard, item.status.used, is_scoped)
        elif isinstance(item, raw.Workload):
            self._queue_entries[key] = _trim_kueue_workload(item)
        elif isinstance(item, raw.PodGroup):  # Two schedulers have a kind of this name, so the group tells them apart.
            self._queue_entries[key._replace(kind=kind.group)] = _trim_pod_group(item, kind.group == raw.KAI)
        elif isinstance(item, raw.Event):
            self._events.add(item)

    def finish(self, snapshot: Snapshot, listed_kinds: Collection[str] = ()) -> None:
        """Gives the snapshot its backlog and the owners of its GPU pods. The snapshot must have its pods already."""
        controllers = self._controllers_lacking_pods()
        pods = [*filter(trimming.keeps_placement, snapshot.pods), *(controller.pod for controller in controllers)]
        owner_uids = {owner.uid for pod in pods if (owner := pod.metadata.controller)}
        snapshot.owners = [owner for _, owner in sorted(self._owners.items()) if owner.metadata.uid in owner_uids]
        waiting = [pod for pod in pods if not pod.spec.node_name]
        entries = self._relevant_queue_entries(waiting)
        events = self._events.finish(snapshot, listed_kinds, self._owners, waiting, controllers, entries)
        snapshot.backlog = backlog.Backlog(controllers, self._relevant_quotas(waiting, events), entries, events)

    def _controllers_lacking_pods(self) -> list[backlog.Controller]:
        """Leaves out a Deployment that has a ReplicaSet, since that lacks the same pods."""
        parent_uids = {owner.metadata.controller.uid for owner in self._owners.values() if owner.metadata.controller}
        return [
            controller
            for key, controller in sorted(self._controllers.items())
            if controller and (key.kind != "Deployment" or self._owners[key].metadata.uid not in parent_uids)
        ]

    def _relevant_queue_entries(self, waiting: list[objects.Pod]) -> list[backlog.QueueEntry]:
        """Keeps the PodGroups of waiting pods, and held entries, whose pods may not exist yet. KAI's always do."""
        groups = {(pod.metadata.namespace, gangs.pod_group(pod)) for pod in waiting}
        return [
            entry
            for _, entry in sorted(self._queue_entries.items())
            if entry and ((entry.namespace, entry.name) in groups or (entry.held and entry.system != "KAI"))
        ]

    def _relevant_quotas(self, waiting: list[objects.Pod], events: list[backlog.Event]) -> list[backlog.Quota]:
        namespaces = {pod.metadata.namespace for pod in waiting} | {event.namespace for event in events}
        return [quota for _, quota in sorted(self._quotas.items()) if quota.namespace in namespaces]


def _trim_controller(kind: str, controller: raw.Controller) -> backlog.Controller | None:
    """Returns the controller in short, or None unless it lacks pods that may want a GPU."""
    metadata, template = controller.metadata, controller.spec.template
    missing = _missing_job_pods(controller) if kind == "Job" else _missing_replicas(controller)
    if missing <= 0 or metadata.deletion_timestamp:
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
    failure = _true_conditions(controller).get("ReplicaFailure")
    refusal = None if failure is None else event_trimming.parse_refusal(failure)
    queue = metadata.labels.get(f"{raw.KUEUE}/queue-name")
    return backlog.Controller(template, missing, bool(controller.spec.suspend), queue, refusal, limits)


def _missing_replicas(controller: raw.Controller) -> int:
    wanted = 1 if controller.spec.replicas is None else controller.spec.replicas
    return wanted - controller.status.replicas


def _missing_job_pods(job: raw.Controller) -> int:
    spec, status = job.spec, job.status
    # A Job without `completions` starts no more pods once one has succeeded.
    if _JOB_ENDINGS & _true_conditions(job).keys() or (spec.completions is None and status.succeeded):
        return 0
    wanted = 1 if spec.parallelism is None else spec.parallelism
    if spec.completions is not None:
        wanted = min(wanted, spec.completions - status.succeeded)
    return wanted if spec.suspend else wanted - status.active


def _true_conditions(item: raw.Controller | raw.Workload) -> dict[str, str]:
    """Returns the message of each condition that holds, or else its reason, by the condition's type."""
    holding = (condition for condition in item.status.conditions if condition.status == "True")
    return {condition.type: condition.message or condition.reason for condition in holding}


def _new_queue_entry(
    system: backlog.System, item: objects.Object, queue: str | None, pods: int, requests: Mapping[str, int]
) -> backlog.QueueEntry:
    metadata = item.metadata
    # The API server checks the names of resources in a pod, but not in a queue's object.
    valid_requests = {valid_names.resource(name): amount for name, amount in requests.items()}
    return backlog.QueueEntry(
        system=system,
        namespace=metadata.namespace,
        name=metadata.name,
        owners=metadata.owner_references,
        created=metadata.creation_timestamp,
        queue=queue,
        pods=pods,
        requests=valid_requests,
    )


def _trim_kueue_workload(workload: raw.Workload) -> backlog.QueueEntry | None:
    """Returns the Workload in short, or None unless it waits and may want a GPU."""
    conditions = _true_conditions(workload)
    is_past_the_queue = "Finished" in conditions or ("Admitted" in conditions and "Evicted" not in conditions)
    if is_past_the_queue or workload.metadata.deletion_timestamp:
        return None
    pod_sets = [(trimming.trim(pod_set.template), pod_set.count) for pod_set in workload.spec.pod_sets]
    if not any(trimming.keeps_placement(template) for template, _ in pod_sets):
        return None
    requests: Counter[str] = Counter()
    for template, count in pod_sets:
        requests.update({name: count * amount for name, amount in resources.pod_request(template).items()})
    entry = _new_queue_entry("Kueue", workload, workload.spec.queue_name, sum(count for _, count in pod_sets), requests)
    entry.held, entry.active = True, workload.spec.active is not False
    entry.message = clauses.shorten("; ".join(_kueue_messages(workload)), _MAX_MESSAGE)
    return entry


def _kueue_messages(workload: raw.Workload) -> list[str]:
    """Returns what Kueue says about why it has not admitted a Workload."""
    conditions = _true_conditions(workload)
    messages = [f"evicted: {conditions['Evicted']}"] if "Evicted" in conditions else []
    if "QuotaReserved" in conditions:
        for check in workload.status.admission_checks:
            if check.state != "Ready":
                detail = f": {check.message}" if check.message else ""
                messages.append(f"admission check {check.name} is {check.state}{detail}")
        return messages
    refusals = [condition for condition in workload.status.conditions if condition.type == "QuotaReserved"]
    return messages + [refusal.message or refusal.reason for refusal in refusals[-1:]]


def _trim_pod_group(group: raw.PodGroup, is_from_kai: bool) -> backlog.QueueEntry | None:
    if group.metadata.deletion_timestamp:
        return None
    spec, status = group.spec, group.status
    requests = resources.container_request(objects.Container(resources=objects.Resources(spec.min_resources)))
    entry = _new_queue_entry("KAI" if is_from_kai else "Volcano", group, spec.queue, spec.min_member, requests)
    if is_from_kai:
        reasons = (reason for condition in status.scheduling_conditions for reason in condition.reasons)
        messages = [reason.message or reason.reason for reason in reasons if reason.reason in _KAI_QUEUE_REASONS]
        entry.held = bool(messages)
    else:
        unschedulable = (condition for condition in status.conditions if condition.type == "Unschedulable")
        messages = [condition.message for condition in unschedulable if condition.status == "True"]
        entry.held = status.phase == "Pending"
    entry.message = clauses.shorten(messages[-1], _MAX_MESSAGE) if messages else ""
    return entry
