"""Finds the GPU work that each queue has admitted, and tells which of it will give its room back."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from kubectl_gpu_top.core.answers import names
from kubectl_gpu_top.core.answers.names import ObjectRef
from kubectl_gpu_top.core.facts import backlog, gangs, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster

_OTHER_KINDS_THAT_END = ("JobSet", "Workflow", "SparkApplication")  # So does every kind whose name ends in Job.


@dataclass
class Holders:
    """Holds the work that one queue has admitted. Each list names a workload once."""

    unplaced: list[ObjectRef] = field(default_factory=list)  # These can't start, so they don't end either.
    ending: list[ObjectRef] = field(default_factory=list)
    staying: list[ObjectRef] = field(default_factory=list)  # These are of no kind that is known to end.
    coming_free: Counter[str] = field(default_factory=Counter)  # It adds up what the ending work asked for.

    def will_make_room(self, entry: backlog.QueueEntry) -> bool:
        """Tells whether the ending work frees what the entry lacks. Unless the queue says, that may be all of it.

        Only Kueue says when work would not fit even into an empty queue.
        """
        fits_once_they_end = entry.system == "Kueue" and not (self.staying or self.unplaced)
        lacking = entry.shortfall or ({} if fits_once_they_end else entry.requests)
        return all(self.coming_free[name] >= amount for name, amount in lacking.items())


def by_queue(cluster: Cluster, means_a_gpu: Callable[[str], bool]) -> dict[backlog.QueueKey, Holders]:
    """Returns the holders of every queue that was seen to have admitted GPU work."""
    held_back = cluster.snapshot.backlog
    if not (held_back and held_back.admitted):
        return {}
    pods_by_object = _pods_by_object(cluster, held_back)
    queues: dict[backlog.QueueKey, Holders] = defaultdict(Holders)
    for entry in held_back.admitted:
        # Many Workloads may share one owner, so each pod is given only to the first.
        pods = [pod for parent in _parents(entry) for pod in pods_by_object.pop(parent, ())]
        requested = [*entry.requests, *(name for pod in pods for name in resources.pod_request(pod))]
        if entry.has_claims or any(pod.spec.resource_claims for pod in pods) or any(map(means_a_gpu, requested)):
            _add_holder(queues[entry.queue_key], cluster, entry, pods)
    for holders in queues.values():
        for refs in (holders.unplaced, holders.ending, holders.staying):
            refs[:] = dict.fromkeys(refs)
    return dict(queues)


def entry_ref(entry: backlog.QueueEntry) -> ObjectRef:
    return ObjectRef(entry.namespace, "Workload" if entry.system == "Kueue" else "PodGroup", entry.name)


def owner_refs(entry: backlog.QueueEntry) -> list[ObjectRef]:
    """Names an entry's owners. If pods are among them, the others own more entries, as a LeaderWorkerSet does."""
    pods = [owner for owner in entry.owners if owner.kind == "Pod"]
    return [_owner_ref(entry, owner) for owner in pods or entry.owners]


def _owner_ref(entry: backlog.QueueEntry, owner: objects.OwnerReference) -> ObjectRef:
    """Volcano's kind is called Job too, but its PodGroup is named after it."""
    is_volcano_job = (entry.system, owner.kind) == ("Volcano", "Job") and entry.name.startswith(owner.name)
    return ObjectRef(entry.namespace, "VolcanoJob" if is_volcano_job else owner.kind, owner.name)


def _parents(entry: backlog.QueueEntry) -> list[ObjectRef]:
    return owner_refs(entry) if entry.system == "Kueue" else [entry_ref(entry)]


def _pods_by_object(cluster: Cluster, held_back: backlog.Backlog) -> dict[ObjectRef, list[objects.Pod]]:
    """Lists the live pods under each object that they belong to. A template stands for pods that were refused."""
    refused = {event.about.uid for event in held_back.events if event.refusal}
    templates = [
        controller.pod
        for controller in held_back.controllers
        if controller.refusal or any(owner.uid in refused for owner in controller.pod.metadata.owner_references)
    ]
    admitted_names = {parent.name for entry in held_back.admitted for parent in _parents(entry)}
    found = defaultdict(list)
    for pod in (*cluster.snapshot.pods, *templates):
        if pod.active and _may_belong_to(admitted_names, cluster, pod):
            for ref in names.pod_refs(cluster, pod):
                found[ref].append(pod)
            if group := gangs.pod_group(pod):
                found[ObjectRef(pod.metadata.namespace, "PodGroup", group)].append(pod)
    return found


def _may_belong_to(object_names: set[str], cluster: Cluster, pod: objects.Pod) -> bool:
    """Rules out most pods at a glance, since to list all that a pod answers to takes several times as long."""
    if pod.metadata.name in object_names or not gangs.NAME_KEYS.isdisjoint(pod.metadata.labels):
        return True
    return gangs.pod_group(pod) in object_names or any(name in object_names for _, name in cluster.controllers(pod))


def _add_holder(holders: Holders, cluster: Cluster, entry: backlog.QueueEntry, pods: list[objects.Pod]) -> None:
    kinds = [owner.kind for owner in entry.owners]
    ref = (*owner_refs(entry), entry_ref(entry))[0]
    if pods:
        ref = ObjectRef(entry.namespace, *cluster.job(pods[0]))
        kinds += [kind for kind, _ in cluster.controllers(pods[0])]
    if _is_unplaced(entry, pods):
        holders.unplaced.append(ref)
    elif any(kind.endswith("Job") or kind in _OTHER_KINDS_THAT_END for kind in kinds):
        holders.ending.append(ref)
        held_by_pods: Counter[str] = Counter()
        for pod in pods:
            held_by_pods.update(resources.pod_request(pod) if pod.spec.node_name else {})
        holders.coming_free.update(held_by_pods | Counter(entry.requests))  # A PodGroup states only its minimum.
    else:
        holders.staying.append(ref)


def _is_unplaced(entry: backlog.QueueEntry, pods: list[objects.Pod]) -> bool:
    """Tells whether the work can't get on for want of nodes. Pods that are no gang can run one after another."""
    left_out = [pod for pod in pods if not pod.spec.node_name and (pod.status.conditions or not pod.metadata.name)]
    placed = sum(1 for pod in pods if pod.spec.node_name)
    if not left_out:
        return False
    if entry.system != "Kueue":
        return placed < max(1, entry.pods)
    return not placed or gangs.member(left_out[0]) is not None
