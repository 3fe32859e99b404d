"""Keeps the few events that say why work waits: refusals, and what queues and autoscalers remark."""

import re
from collections.abc import Collection
from typing import NamedTuple

from kubectl_gpu_top.core.facts import backlog, objects, quantities, valid_names
from kubectl_gpu_top.core.facts import backlog_objects as raw

_QUOTA_NAME = re.compile(r"(?:exceeded|failed) quota: ([a-z0-9.-]+)")
_QUOTA_REQUESTED = re.compile(r"exceeded quota: \S+ requested: (\S+)")
_REFUSAL_REASONS = ("FailedCreate", "FailedCreatePod", "FailedResourceClaimCreation")
_AUTOSCALER_REASONS = ("TriggeredScaleUp", "NotTriggerScaleUp", "FailedScaleUp", "Nominated")
_VOLCANO_QUEUE_MESSAGE = re.compile(r"queue resource quota insufficient|overused", re.IGNORECASE)
_MAX_MESSAGE = 1024  # This is the API's limit for an event's note.


class ObjectKey(NamedTuple):
    kind: str
    namespace: str
    name: str


class _EventKey(NamedTuple):
    """Of the events with the same key, only the latest is kept."""

    about: ObjectKey
    uid: str
    is_remark: bool  # An object's latest refusal is kept beside its latest other event.


class _TimedEvent(NamedTuple):
    seconds: float
    event: backlog.Event


class Gatherer:
    def __init__(self) -> None:
        self._events: dict[_EventKey, _TimedEvent] = {}

    def add(self, item: raw.Event) -> None:
        if event := _trim_event(item):
            about = ObjectKey(event.about.kind, event.namespace, event.about.name)
            event_key = _EventKey(about, event.about.uid, event.refusal is None)
            if event_key not in self._events or self._events[event_key].seconds <= item.seconds:
                self._events[event_key] = _TimedEvent(item.seconds, event)

    def finish(
        self,
        pods: list[objects.Pod],
        owners: Collection[ObjectKey],
        waiting: list[objects.Pod],
        controllers: list[backlog.Controller],
        entries: list[backlog.QueueEntry],
    ) -> list[backlog.Event]:
        """Returns the events that still matter. `owners` are all controllers that were read, whatever they lack."""
        self._forget_outdated_refusals(pods, owners)
        return self._relevant_events(owners, waiting, controllers, entries)

    def _forget_outdated_refusals(self, pods: list[objects.Pod], owners: Collection[ObjectKey]) -> None:
        """Drops a refusal if its controller has made a pod since.

        A quota's refusal of a controller that was read stays, because the quota's figures tell whether it still holds.
        """
        if not self._events:
            return
        newest_pod: dict[tuple[ObjectKey, str], float] = {}
        for pod in pods:
            if (owner := pod.metadata.controller) and (created := pod.metadata.creation_timestamp):
                owner_key = ObjectKey(owner.kind, pod.metadata.namespace, owner.name), owner.uid
                newest_pod[owner_key] = max(newest_pod.get(owner_key, 0), created.timestamp())
        for key, (seconds, event) in list(self._events.items()):
            can_expire = event.refusal and not (event.refusal.quota and key.about in owners)
            if can_expire and newest_pod.get((key.about, key.uid), 0) > seconds:
                del self._events[key]

    def _relevant_events(
        self,
        owners: Collection[ObjectKey],
        waiting: list[objects.Pod],
        controllers: list[backlog.Controller],
        entries: list[backlog.QueueEntry],
    ) -> list[backlog.Event]:
        """Keeps the events about work that waits, and refusals of GPUs to kinds of controller that were not read."""
        uids = _uids_by_object(waiting, controllers)
        pod_groups = {ObjectKey("PodGroup", entry.namespace, entry.name) for entry in entries}
        kinds_read = {"Pod", "PodGroup", *(key.kind for key in owners)}

        def is_relevant(key: _EventKey, event: backlog.Event) -> bool:
            # Events outlive their objects, and a successor of the same name is another object.
            if key.about in pod_groups or (key.about in uids and key.uid in ("", uids[key.about])):
                return True
            return key.about.kind not in kinds_read and event.refusal is not None and event.refusal.concerns_gpus

        return [self._events[key].event for key in sorted(self._events) if is_relevant(key, self._events[key].event)]


def _uids_by_object(pods: list[objects.Pod], controllers: list[backlog.Controller]) -> dict[ObjectKey, str]:
    uids = {ObjectKey("Pod", *pod.metadata.key): pod.metadata.uid for pod in pods}
    for controller in controllers:
        if owner := controller.pod.metadata.controller:
            uids[ObjectKey(owner.kind, controller.pod.metadata.namespace, owner.name)] = owner.uid
    return uids


def parse_refusal(message: str) -> backlog.Refusal:
    """Reads the quota's name and the amounts that it had no room for from the API server's message, if it has them."""
    quota, amounts = _QUOTA_NAME.search(message), _QUOTA_REQUESTED.search(message[:_MAX_MESSAGE])
    requested: objects.Quantities = {}
    if amounts:
        pairs = (pair.partition("=") for pair in amounts[1].split(","))
        requested = {valid_names.resource(key): amount for key, _, amount in pairs if quantities.count(amount)}
    return backlog.Refusal(message[:_MAX_MESSAGE], valid_names.name(quota[1]) if quota else None, requested)


def _trim_event(full: raw.Event) -> backlog.Event | None:
    """Returns the event in short, or None unless it is a refusal or comes from a queue or an autoscaler."""
    event, message = backlog.Event(full.involved_object, full.metadata.namespace), full.message[:_MAX_MESSAGE]
    is_from_karpenter = "karpenter" in (full.source.component, full.reporting_component)
    if full.reason in _REFUSAL_REASONS:
        event.refusal = parse_refusal(full.message)
    elif event.about.kind == "PodGroup" and _VOLCANO_QUEUE_MESSAGE.search(message):
        event.message = message
    elif full.reason in _AUTOSCALER_REASONS or (is_from_karpenter and full.reason == "FailedScheduling"):
        event.autoscaler, event.message = full.reason, message
    else:
        return None
    return event
