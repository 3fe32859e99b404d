"""Cuts the objects of Kueue, Volcano and KAI down to queue entries: those that wait, and those that hold the queue."""

from collections import Counter
from collections.abc import Mapping

from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import backlog, clauses, gangs, kueue_refusals, objects, resources, valid_names
from kubectl_gpu_top.core.facts import backlog_objects as raw

_KAI_QUEUE_REASONS = ("NonPreemptibleOverQuota", "OverLimit", "QueueDoesNotExist", "PreemptionDelayNotElapsed")
_QUOTA_KEY_PREFIXES = ("requests.", "limits.", "count/")
_MAX_MESSAGE = 1024


class Gatherer:
    """Collects queues' objects as they are read. The later of two counts."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str, str], backlog.QueueEntry | None] = {}  # by API group, namespace and name
        self._cluster_queues: dict[tuple[str, str | None], str] = {}  # by a LocalQueue's namespace and name

    def add(self, group: str, item: raw.Workload | raw.PodGroup | raw.LocalQueue) -> None:
        key = group, *item.metadata.key
        if isinstance(item, raw.LocalQueue):
            if item.spec.cluster_queue:
                self._cluster_queues[item.metadata.key] = valid_names.name(item.spec.cluster_queue)
        elif item.metadata.deletion_timestamp:
            self._entries[key] = None
        elif isinstance(item, raw.Workload):
            self._entries[key] = _trim_kueue_workload(item)
        else:
            self._entries[key] = _trim_pod_group(item, group == raw.KAI)

    def gpu_owner_uids(self) -> set[str]:
        """Returns the UIDs of the objects that ask a queue for GPUs, whether it has admitted them or not."""
        entries = (entry for entry in self._entries.values() if entry and any(map(resources.classify, entry.requests)))
        return {owner.uid for entry in entries for owner in entry.owners}

    def finish(self, waiting: list[objects.Pod]) -> tuple[list[backlog.QueueEntry], list[backlog.QueueEntry]]:
        """Returns the entries of the work that waits, and the admitted ones that may bear on it.

        All of Kueue's admitted Workloads are kept, since a job that it runs can be stopped only through its Workload.
        """
        entries = [entry for _, entry in sorted(self._entries.items()) if entry]
        self._add_cluster_queues([entry for entry in entries if entry.system == "Kueue"])
        groups = {(pod.metadata.namespace, gangs.pod_group(pod)) for pod in waiting}
        # A held entry's pods may not exist yet. KAI's always do.
        relevant = [
            entry
            for entry in entries
            if (entry.held and entry.system != "KAI")
            or (entry.system != "Kueue" and (entry.namespace, entry.name) in groups)
        ]
        queues = {entry.queue_key for entry in relevant}
        with_gates = {pod.metadata.namespace for pod in waiting if pod.spec.scheduling_gates}
        admitted = [entry for entry in entries if not entry.held]
        return relevant, [
            entry
            for entry in admitted
            if entry.system == "Kueue" or entry.queue_key in queues or entry.namespace in with_gates
        ]

    def _add_cluster_queues(self, entries: list[backlog.QueueEntry]) -> None:
        """A Workload names its ClusterQueue only once it has quota. Its LocalQueue or a neighbour tells it sooner."""
        known = {(entry.namespace, entry.queue): entry.cluster_queue for entry in entries if entry.cluster_queue}
        known |= self._cluster_queues
        for entry in entries:
            entry.cluster_queue = entry.cluster_queue or known.get((entry.namespace, entry.queue))


def _new_entry(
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
    """Returns the Workload in short, or None unless it waits or is admitted, and may want a GPU."""
    conditions = raw.true_conditions(workload)
    reservations = [condition for condition in workload.status.conditions if condition.type == "QuotaReserved"]
    reservation = reservations[-1] if reservations else objects.Condition()
    if "Finished" in conditions or reservation.reason == "OnHold":  # Work that was scaled to zero is put on hold.
        return None
    pod_sets = [(trimming.trim(pod_set.template), pod_set.count) for pod_set in workload.spec.pod_sets]
    if not any(trimming.keeps_placement(template) for template, _ in pod_sets):
        return None
    requests: Counter[str] = Counter()
    largest: Counter[str] = Counter()
    for template, count in pod_sets:
        request = Counter(resources.pod_request(template) if count else {})
        requests.update({name: count * amount for name, amount in request.items()})
        largest |= request
    entry = _new_entry("Kueue", workload, workload.spec.queue_name, sum(count for _, count in pod_sets), requests)
    entry.has_claims = any(template.spec.resource_claims for template, _ in pod_sets)
    if (admission := workload.status.admission) and admission.cluster_queue:
        entry.cluster_queue = valid_names.name(admission.cluster_queue)
    if "Admitted" not in conditions or "Evicted" in conditions:
        entry.held, entry.active = True, workload.spec.active is not False
        _add_why_held(entry, workload, reservation)
        entry.largest_pod = {valid_names.resource(name): amount for name, amount in largest.items()}
    return entry


def _add_why_held(entry: backlog.QueueEntry, workload: raw.Workload, reservation: objects.Condition) -> None:
    """Records what Kueue says about why it has not admitted a Workload."""
    conditions = raw.true_conditions(workload)
    messages = [f"evicted: {conditions['Evicted']}"] if "Evicted" in conditions else []
    if reservation.status == "True":
        for check in workload.status.admission_checks:
            if check.state != "Ready":
                detail = f": {check.message}" if check.message else ""
                messages.append(f"admission check {check.name} is {check.state}{detail}")
                entry.awaits_checks = True
    elif refusal := reservation.message or reservation.reason:
        messages.append(refusal)
        entry.obstacle, entry.shortfall = kueue_refusals.lasting_obstacle(refusal), kueue_refusals.shortfall(refusal)
    entry.message = clauses.shorten("; ".join(messages), _MAX_MESSAGE)


def _trim_pod_group(group: raw.PodGroup, is_from_kai: bool) -> backlog.QueueEntry | None:
    spec, status = group.spec, group.status
    if status.phase == "Completed":
        return None
    # Volcano lists each resource twice: by its name, and by its key in a quota.
    amounts = {key: amount for key, amount in spec.min_resources.items() if not key.startswith(_QUOTA_KEY_PREFIXES)}
    requests = resources.container_request(objects.Container(resources=objects.Resources(amounts)))
    entry = _new_entry("KAI" if is_from_kai else "Volcano", group, spec.queue, spec.min_member, requests)
    if is_from_kai:
        reasons = [reason for condition in status.scheduling_conditions for reason in condition.reasons]
        messages = [reason.message or reason.reason for reason in reasons if reason.reason in _KAI_QUEUE_REASONS]
        entry.held = bool(messages)
        if any(reason.reason == "QueueDoesNotExist" for reason in reasons):
            entry.obstacle = "missing-queue"
    else:
        unschedulable = (condition for condition in status.conditions if condition.type == "Unschedulable")
        messages = [condition.message for condition in unschedulable if condition.status == "True"]
        entry.held = status.phase == "Pending"
    entry.message = clauses.shorten(messages[-1], _MAX_MESSAGE) if messages else ""
    return entry
