"""Cuts controllers, quotas, queues and events down to a `Backlog`, one object at a time."""

import re
from collections import Counter
from collections.abc import Mapping

from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import backlog, gangs, needs, objects, quantities, resources, valid_names
from kubectl_gpu_top.core.facts import backlog_objects as raw
from kubectl_gpu_top.core.facts.snapshot import Snapshot

_QUOTA = re.compile(r"(?:exceeded|failed) quota: ([a-z0-9.-]+)")
_REQUESTED = re.compile(r"exceeded quota: \S+ requested: (\S+)")
_REFUSALS = ("FailedCreate", "FailedCreatePod", "FailedResourceClaimCreation")
_OF_AUTOSCALERS = ("TriggeredScaleUp", "NotTriggerScaleUp", "FailedScaleUp", "Nominated")
_OF_KAIS_QUEUES = ("NonPreemptibleOverQuota", "OverLimit", "QueueDoesNotExist", "PreemptionDelayNotElapsed")
_OF_VOLCANOS_QUEUES = re.compile(r"queue resource quota insufficient|overused", re.IGNORECASE)
_MAX_MESSAGE = 1024  # the API's own limit for an event's note
_Key = tuple[str, str, str]  # kind, namespace and name


class Gatherer:
    """Each kind may be added from a thread of its own. Of an object that is given twice, the later counts."""

    def __init__(self) -> None:
        self._owners: dict[_Key, objects.Object] = {}
        self._controllers: dict[_Key, backlog.Controller | None] = {}
        self._quotas: dict[_Key, backlog.Quota] = {}
        self._tickets: dict[_Key, backlog.QueueEntry | None] = {}
        self._words: dict[tuple[_Key, str, bool], tuple[float, backlog.Event]] = {}

    def add(self, kind: raw.Kind, each: objects.Object) -> None:
        key = (kind.name, *each.metadata.key)
        if isinstance(each, raw.Controller):
            self._owners[key] = trimming.trim(objects.Object(each.metadata))
            self._controllers[key] = _controller(kind.name, each)
        elif isinstance(each, raw.ResourceQuota):
            scoped = bool(each.spec.scopes or each.spec.scope_selector)
            self._quotas[key] = backlog.Quota(*each.metadata.key, each.status.hard, each.status.used, scoped)
        elif isinstance(each, raw.Workload):
            self._tickets[key] = _of_kueue(each)
        elif isinstance(each, raw.PodGroup):
            self._tickets[kind.group, key[1], key[2]] = _of_a_group(each, kind.group == raw.KAI)
        elif isinstance(each, raw.Event) and (word := _word(each)):
            sort = (word.about.kind, word.namespace, word.about.name), word.about.uid, word.refusal is None
            if sort not in self._words or self._words[sort][0] <= each.seconds:
                self._words[sort] = each.seconds, word

    def finish(self, snapshot: Snapshot) -> None:
        """Gives the snapshot, which has its pods, a backlog and those pods' owners."""
        above = {(each.metadata.controller or objects.OwnerReference()).uid for each in self._owners.values()}
        controllers = [
            each
            for key, each in sorted(self._controllers.items())
            if each and (key[0] != "Deployment" or self._owners[key].metadata.uid not in above)
        ]
        pods = [*filter(trimming.keeps_placement, snapshot.pods), *(each.pod for each in controllers)]
        owners = {owner.uid for pod in pods if (owner := pod.metadata.controller)}
        snapshot.owners = [each for _, each in sorted(self._owners.items()) if each.metadata.uid in owners]
        waiting = [pod for pod in pods if not pod.spec.node_name]
        groups = {(pod.metadata.namespace, gangs.pod_group(pod)) for pod in waiting}
        tickets = [
            each
            for _, each in sorted(self._tickets.items())
            if each and ((each.namespace, each.name) in groups or (each.held and each.system != "KAI"))
        ]
        self._forget_overcome(snapshot.pods)
        words = self._words_about(waiting, controllers, tickets)
        namespaces = {pod.metadata.namespace for pod in waiting} | {each.namespace for each in words}
        quotas = [each for _, each in sorted(self._quotas.items()) if each.namespace in namespaces]
        snapshot.backlog = backlog.Backlog(controllers, quotas, tickets, words)

    def _forget_overcome(self, pods: list[objects.Pod]) -> None:
        """A refusal is over if its controller has made a pod since. Of a kind that is read, a quota tells better."""
        newest: dict[tuple[_Key, str], float] = {}
        for pod in pods if self._words else ():
            if (owner := pod.metadata.controller) and (made := pod.metadata.creation_timestamp):
                own = (owner.kind, pod.metadata.namespace, owner.name), owner.uid
                newest[own] = max(newest.get(own, 0), made.timestamp())
        for (key, uid, sort), (seconds, word) in list(self._words.items()):
            is_over = word.refusal and not (word.refusal.quota and key in self._owners)
            if is_over and newest.get((key, uid), 0) > seconds:
                del self._words[key, uid, sort]

    def _words_about(
        self, waiting: list[objects.Pod], controllers: list[backlog.Controller], tickets: list[backlog.QueueEntry]
    ) -> list[backlog.Event]:
        """Events outlive their objects, and a successor of the same name is another object."""
        uids = {("Pod", *pod.metadata.key): pod.metadata.uid for pod in waiting}
        for each in controllers:
            if owner := each.pod.metadata.controller:
                uids[owner.kind, each.pod.metadata.namespace, owner.name] = owner.uid
        groups = {("PodGroup", each.namespace, each.name) for each in tickets}
        listed = {"Pod", "PodGroup", *(kind for kind, _, _ in self._owners)}
        return [
            word
            for (key, uid, _), (_, word) in sorted(self._words.items(), key=lambda each: each[0])
            if key in groups
            or (key in uids and uid in ("", uids[key]))
            or (key[0] not in listed and word.refusal and word.refusal.concerns_gpus)
        ]


def _refusal(message: str) -> backlog.Refusal:
    quota, listed = _QUOTA.search(message), _REQUESTED.search(message[:_MAX_MESSAGE])
    pairs = (each.partition("=") for each in (listed[1].split(",") if listed else ()))
    requested: objects.Quantities = {
        valid_names.resource(key): amount for key, _, amount in pairs if quantities.count(amount)
    }
    return backlog.Refusal(message[:_MAX_MESSAGE], valid_names.name(quota[1]) if quota else None, requested)


def _controller(kind: str, each: raw.Controller) -> backlog.Controller | None:
    spec, status, pod = each.spec, each.status, each.spec.template
    conditions = {c.type: c for c in status.conditions if c.status == "True"}
    if kind == "Job":
        missing = 1 if spec.parallelism is None else spec.parallelism
        if spec.completions is not None:
            missing = min(missing, spec.completions - status.succeeded)
        is_over = conditions.keys() & {"Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"}
        is_ending = spec.completions is None and status.succeeded
        missing = 0 if is_over or is_ending else missing - (0 if spec.suspend else status.active)
    else:
        missing = (1 if spec.replicas is None else spec.replicas) - status.replicas
    limits = needs.limits(pod.spec) if missing > 0 else {}  # trimming drops them
    if missing <= 0 or each.metadata.deletion_timestamp or not trimming.keeps_placement(trimming.trim(pod)):
        return None
    own = each.metadata
    pod.metadata = objects.Metadata(
        namespace=own.namespace,
        labels=pod.metadata.labels,
        annotations=pod.metadata.annotations,
        owner_references=[objects.OwnerReference(kind, own.name, own.uid, controller=True)],
        creation_timestamp=own.creation_timestamp,
    )
    failure = conditions.get("ReplicaFailure")
    queue = own.labels.get(f"{raw.KUEUE}/queue-name")
    refusal = _refusal(failure.message) if failure else None
    return backlog.Controller(pod, missing, bool(spec.suspend), queue, refusal, limits)


def _ticket(system: backlog.System, each: objects.Object, queue: str | None) -> backlog.QueueEntry:
    own = each.metadata
    return backlog.QueueEntry(system, own.namespace, own.name, own.owner_references, own.creation_timestamp, queue)


def _with_valid_names(requests: Mapping[str, int]) -> dict[str, int]:
    """The API server checks the names of resources in a pod, but not in a queue's object."""
    return {valid_names.resource(name): amount for name, amount in requests.items()}


def _of_kueue(each: raw.Workload) -> backlog.QueueEntry | None:
    conditions = {c.type: c for c in each.status.conditions}
    true = {name for name, c in conditions.items() if c.status == "True"}
    pods = [(trimming.trim(one.template), one.count) for one in each.spec.pod_sets]
    is_through = "Finished" in true or ("Admitted" in true and "Evicted" not in true)
    if is_through or each.metadata.deletion_timestamp or not any(trimming.keeps_placement(pod) for pod, _ in pods):
        return None
    said = [f"evicted: {conditions['Evicted'].message or conditions['Evicted'].reason}"] if "Evicted" in true else []
    if "QuotaReserved" in true:
        unready = (c for c in each.status.admission_checks if c.state != "Ready")
        said += [f"admission check {c.name} is {c.state}{c.message and ': '}{c.message}" for c in unready]
    elif refused := conditions.get("QuotaReserved"):
        said.append(refused.message or refused.reason)
    requests: Counter[str] = Counter()
    for pod, count in pods:
        requests.update({name: count * amount for name, amount in resources.pod_request(pod).items()})
    found = _ticket("Kueue", each, each.spec.queue_name)
    found.held, found.active, found.message = True, each.spec.active is not False, "; ".join(said)[:_MAX_MESSAGE]
    found.pods, found.requests = sum(count for _, count in pods), _with_valid_names(requests)
    return found


def _of_a_group(each: raw.PodGroup, is_kais: bool) -> backlog.QueueEntry | None:
    found, status = _ticket("KAI" if is_kais else "Volcano", each, each.spec.queue), each.status
    asked = objects.Container(resources=objects.Resources(each.spec.min_resources))
    found.pods, found.requests = each.spec.min_member, _with_valid_names(resources.container_request(asked))
    if is_kais:
        reasons = [one for c in status.scheduling_conditions for one in c.reasons if one.reason in _OF_KAIS_QUEUES]
        found.held, said = bool(reasons), [one.message or one.reason for one in reasons]
    else:
        found.held = status.phase == "Pending"
        said = [c.message for c in status.conditions if (c.type, c.status) == ("Unschedulable", "True")]
    found.message = said[-1][:_MAX_MESSAGE] if said else ""
    return None if each.metadata.deletion_timestamp else found


def _word(event: raw.Event) -> backlog.Event | None:
    word, message = backlog.Event(event.involved_object, event.metadata.namespace), event.message[:_MAX_MESSAGE]
    is_karpenters = "karpenter" in (event.source.component, event.reporting_component)
    if event.reason in _REFUSALS:
        word.refusal = _refusal(event.message)
    elif word.about.kind == "PodGroup" and _OF_VOLCANOS_QUEUES.search(message):
        word.message = message
    elif event.reason in _OF_AUTOSCALERS or (is_karpenters and event.reason == "FailedScheduling"):
        word.autoscaler, word.message = event.reason, message
    else:
        return None
    return word
