"""Keeps the few events that say why work waits: refusals, and what queues and autoscalers remark."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

import msgspec

from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import backlog, clauses, objects, quantities, resources, valid_names
from kubectl_gpu_top.core.facts import backlog_objects as raw
from kubectl_gpu_top.core.facts.snapshot import Snapshot

_MAX_MESSAGE = 1024  # This is the API's limit for an event's note.

_QUOTA_NAME = re.compile(r"(?:exceeded|failed) quota: ([a-z0-9.-]+)")
_QUOTA_REQUESTED = re.compile(r"exceeded quota: \S{1,254} requested: ([\w./=,+-]{1,1024})")
_REFUSED_POD = re.compile(r'pods \\*"([a-z0-9.-]{1,253})\\*" is forbidden')
_REFUSAL_REASONS = ("FailedCreate", "FailedCreatePod", "FailedResourceClaimCreation")
_VOLCANO_QUEUE_MESSAGE = re.compile(r"resource quota insufficient|overused", re.IGNORECASE)
_BUILT_IN_GROUPS = ("", "apps", "batch")

_AUTOSCALER_REASONS = ("TriggeredScaleUp", "NotTriggerScaleUp", "FailedScaleUp", "Nominated")
_KARPENTER_SOURCES = ("karpenter", "eks-auto-mode/compute")
_FAILED_LAUNCH_REASONS = ("InsufficientCapacityError", "NodeClassNotReady")
_NOMINATED_CLAIM = re.compile(r"nodeclaim/([a-z0-9.-]+)")
_NOMINATED_NODE = re.compile(r"\bnode/([a-z0-9.-]+)")
_AT_LIMIT = re.compile(r"(?:limits|exhausted) for nodepool|max node group size reached|max cluster [^;]{1,99} limit")
_FULL_POOL = re.compile(r'(?:limits|exhausted) for nodepool(?::? "| \(NodePool=)([a-z0-9.-]{1,253})')


class ObjectKey(NamedTuple):
    kind: str
    namespace: str
    name: str


class _EventKey(NamedTuple):
    """Of the events with the same key, only the latest is kept."""

    about: ObjectKey
    uid: str
    is_built_in: bool  # An operator's kind may have the name of one of Kubernetes' own.
    sort: Literal["remark", "refusal", "refusal of GPUs"]  # One controller may make pods with and without GPUs.


class _TimedEvent(NamedTuple):
    seconds: float
    event: backlog.Event  # Its message is still whole.
    refused_pod: str


class Gatherer:
    def __init__(self) -> None:
        self._events: dict[_EventKey, _TimedEvent] = {}
        self._failed_launches: dict[str, raw.Event] = {}  # The key is the name of Karpenter's NodeClaim.

    def add(self, item: raw.Event) -> None:
        if item.involved_object.kind == "NodeClaim" and item.reason in _FAILED_LAUNCH_REASONS:
            self._failed_launches[item.involved_object.name] = item
        elif event := _read_event(item):
            key = _key(event, item.involved_object.group in _BUILT_IN_GROUPS)
            seconds = item.time.timestamp() if item.time else 0
            if key not in self._events or self._events[key].seconds <= seconds:
                self._events[key] = _TimedEvent(seconds, event, _first_match(_REFUSED_POD, item.message) or "")

    def mark_gpu_work(self, pods: list[objects.Pod], queued_uids: Collection[str]) -> None:
        """Marks a quota's refusal if its controller queues for GPUs, or has GPU pods named like the one refused.

        A refusal lists only what the quota had no room for, which may be a GPU pod's CPUs or memory.
        """
        refusals = {key: timed for key, timed in self._events.items() if key.sort == "refusal" and not key.is_built_in}
        if not refusals:
            return
        gpu_pods = (pod for pod in pods if resources.gpu_request(pod))
        stems = {(owner.uid, _stem(pod.metadata.name)) for pod in gpu_pods if (owner := pod.metadata.controller)}
        for key, (_, event, refused_pod) in refusals.items():
            if key.uid and event.refusal and event.refusal.quota:
                event.refusal.is_of_gpu_work = key.uid in queued_uids or (key.uid, _stem(refused_pod)) in stems

    def finish(
        self,
        snapshot: Snapshot,
        listed_kinds: Collection[str],
        owners: Collection[ObjectKey],
        waiting: list[objects.Pod],
        controllers: list[backlog.Controller],
        entries: list[backlog.QueueEntry],
    ) -> list[backlog.Event]:
        """Returns the events that still matter, with each object's latest last.

        `listed_kinds` were read wherever events were, and `owners` are all controllers that were read.
        """
        if not self._events:
            return []
        self._forget_outdated_refusals(snapshot.pods, owners)
        uids = _uids_by_object(waiting, controllers)
        pod_groups = {ObjectKey("PodGroup", entry.namespace, entry.name) for entry in entries}
        kinds_read = {"Pod", *listed_kinds, *(key.kind for key in owners)}
        lacking_pods = {(key.namespace, key.name) for key in uids if key.kind != "Pod"}

        def is_relevant(key: _EventKey) -> bool:
            # Events outlive their objects, and a successor of the same name is another object.
            if key.about in pod_groups or (key.about in uids and key.uid in ("", uids[key.about])):
                return True
            if key.about.kind == "PodGroup" or (key.is_built_in and key.about.kind in kinds_read):
                return False
            # An operator may repeat the refusal that its ReplicaSet or Job got, which has a row of its own.
            _, event, refused_pod = self._events[key]
            is_repeated = (key.about.namespace, _stem(refused_pod)) in lacking_pods
            return event.refusal is not None and event.refusal.concerns_gpus and not is_repeated

        keys = sorted(filter(is_relevant, self._events), key=lambda key: (key.about, self._events[key].seconds, key))
        gpu_pools, gpu_places = clauses.pools(snapshot.nodes), clauses.places(snapshot.nodes)
        return [self._trim(self._events[key].event, gpu_pools, gpu_places) for key in keys]

    def _forget_outdated_refusals(self, pods: list[objects.Pod], owners: Collection[ObjectKey]) -> None:
        """Drops a refusal if its controller has made such a pod since.

        A quota's refusal of a controller that was read stays, because the quota's figures tell whether it still holds.
        """
        refusals = [key for key in self._events if key.sort != "remark"]
        made_by: dict[str, list[objects.Pod]] = {key.uid: [] for key in refusals if key.uid}
        for pod in pods if refusals else ():
            if (owner := pod.metadata.controller) and owner.uid in made_by:
                made_by[owner.uid].append(pod)
        for key in refusals:
            seconds, event, _ = self._events[key]
            if event.refusal and event.refusal.quota and key.is_built_in and key.about in owners:
                continue
            alike = (pod for pod in made_by.get(key.uid, ()) if key.sort == "refusal" or trimming.keeps_placement(pod))
            if any(time and time.timestamp() > seconds for time in (pod.metadata.creation_timestamp for pod in alike)):
                del self._events[key]

    def _trim(self, whole: backlog.Event, gpu_pools: frozenset[str], gpu_places: frozenset[str]) -> backlog.Event:
        """Notes what an autoscaler's words mean, since --redact removes them, and then shortens the message."""
        event = msgspec.structs.replace(whole)
        if event.autoscaler == "Nominated":
            event.node = _first_match(_NOMINATED_NODE, event.message)
            if failure := self._failed_launches.get(_first_match(_NOMINATED_CLAIM, event.message) or ""):
                event.autoscaler, event.message = failure.reason, failure.message
        elif event.autoscaler and _AT_LIMIT.search(event.message):
            full_pools = list(dict.fromkeys(_FULL_POOL.findall(event.message)))
            # Karpenter tests a pool's limits before its machines, so it names full pools without GPUs too.
            event.full_pools = [pool for pool in full_pools if pool in gpu_pools or "gpu" in pool]
            event.at_limit = bool(event.full_pools) or not (full_pools and gpu_pools)
        event.message = clauses.shorten(event.message, _MAX_MESSAGE, gpu_places)
        return event


def parse_refusal(message: str) -> backlog.Refusal:
    """Reads the quota's name and the amounts that it had no room for from the API server's message, if it has them."""
    requested: objects.Quantities = {}
    if amounts := _QUOTA_REQUESTED.search(message):
        pairs = (pair.partition("=") for pair in amounts[1].split(","))
        requested = {valid_names.resource(key): amount for key, _, amount in pairs if quantities.count(amount)}
    return backlog.Refusal(clauses.shorten(message, _MAX_MESSAGE), _first_match(_QUOTA_NAME, message), requested)


def _stem(pod_name: str) -> str:
    """Returns a pod's name without its index or its random ending."""
    return pod_name.rpartition("-")[0]


def _first_match(name_pattern: re.Pattern[str], message: str) -> str | None:
    match = name_pattern.search(message)
    return valid_names.name(match[1]) if match else None


def _read_event(full: raw.Event) -> backlog.Event | None:
    """Returns None unless the event is a refusal, or comes from a queue or an autoscaler."""
    about = full.involved_object
    kind = "VolcanoJob" if (about.group, about.kind) == raw.VOLCANO_JOB else about.kind
    event = backlog.Event(objects.OwnerReference(kind, about.name, about.uid), full.metadata.namespace)
    is_from_karpenter = full.source.component in _KARPENTER_SOURCES or full.reporting_component in _KARPENTER_SOURCES
    if full.reason in _AUTOSCALER_REASONS or (is_from_karpenter and full.reason == "FailedScheduling"):
        event.autoscaler, event.message, event.at = full.reason, full.message, full.time
    elif full.reason in _REFUSAL_REASONS or _QUOTA_NAME.search(full.message):
        event.refusal = parse_refusal(full.message)
    elif kind == "PodGroup" and _VOLCANO_QUEUE_MESSAGE.search(full.message):
        event.message = full.message
    else:
        return None
    return event


def _key(event: backlog.Event, is_built_in: bool) -> _EventKey:
    about = ObjectKey(event.about.kind, event.namespace, event.about.name)
    if event.refusal is None:
        return _EventKey(about, event.about.uid, is_built_in, "remark")
    return _EventKey(
        about, event.about.uid, is_built_in, "refusal of GPUs" if event.refusal.concerns_gpus else "refusal"
    )


def _uids_by_object(pods: list[objects.Pod], controllers: list[backlog.Controller]) -> dict[ObjectKey, str]:
    uids = {ObjectKey("Pod", *pod.metadata.key): pod.metadata.uid for pod in pods}
    for controller in controllers:
        if owner := controller.pod.metadata.controller:
            uids[ObjectKey(owner.kind, controller.pod.metadata.namespace, owner.name)] = owner.uid
    return uids
