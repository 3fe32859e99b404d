"""Finds the GPU work that waits, and groups its pods, controllers, queue entries and events by workload."""

import difflib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from kubectl_gpu_top.core.answers import names
from kubectl_gpu_top.core.answers.names import ObjectRef
from kubectl_gpu_top.core.answers.placement.placer import Placer
from kubectl_gpu_top.core.answers.why import queue_holders
from kubectl_gpu_top.core.facts import admission, backlog, gangs, objects, resources, vendors

_MIN_LIKENESS = 0.85  # nvidia.com/gup is this near to nvidia.com/gpu, and nvidia.com/rdma is not.


@dataclass
class Workload:
    """Holds all that is known of one workload that waits. It becomes one row of `why`."""

    ref: ObjectRef
    pods: list[objects.Pod] = field(default_factory=list)  # These have no node yet.
    controllers: list[backlog.Controller] = field(default_factory=list)  # These have not created all their pods.
    refused_pod: objects.Pod | None = None  # This is the latest that a broken node has refused.
    refused_since: objects.Time | None = None  # This is when the earliest such pod was created.
    stranded_pods: list[objects.Pod] = field(default_factory=list)  # These can't start on their broken nodes.
    queue_entries: list[backlog.QueueEntry] = field(default_factory=list)
    events: list[backlog.Event] = field(default_factory=list)
    known_as: list[ObjectRef] = field(default_factory=list)  # A user may name any of these objects to mean it.
    admission_by: dict[str, backlog.QueueEntry] = field(default_factory=dict)  # The key is the system that admitted it.
    holders: dict[backlog.QueueKey, queue_holders.Holders] = field(default_factory=dict)  # All workloads share it.

    @property
    def namespace(self) -> str:
        return self.ref.namespace or ""

    @property
    def pods_and_templates(self) -> list[objects.Pod]:
        templates = [controller.pod for controller in self.controllers]
        return [*self.pods, *self.stranded_pods, *templates] or ([self.refused_pod] if self.refused_pod else [])

    @property
    def has_pod_group_event(self) -> bool:
        return any(event.about.kind == "PodGroup" and not event.refusal for event in self.events)

    @property
    def pod_group_messages(self) -> list[str]:
        return [event.message for event in self.events if event.about.kind == "PodGroup" and event.message]


def gpu_name_test(placer: Placer) -> Callable[[str], bool]:
    """Returns a function that tells whether a resource's name means a GPU, even if it is misspelled."""
    cluster, offered = placer.cluster, placer.free.nodes_offering
    gpu_names = sorted({*filter(cluster.is_gpu, offered), *(vendor.resource for vendor in vendors.ALL.values())})

    @functools.cache
    def means_a_gpu(name: str) -> bool:
        if cluster.is_gpu(name) or resources.is_auxiliary(name) or resources.looks_like_a_gpu(name):
            return True
        if name in offered or resources.is_another_device(name):
            return False
        if cluster.snapshot.redaction:  # --redact keeps only a vendor's prefix of an unknown name.
            return resources.has_a_vendors_prefix(name)
        return bool(difflib.get_close_matches(name.lower(), gpu_names, 1, _MIN_LIKENESS))

    return means_a_gpu


def find(placer: Placer, means_a_gpu: Callable[[str], bool], stranded: list[objects.Pod]) -> list[Workload]:
    """Returns every workload that has a GPU pod without a working node, lacks such a pod, or is held in a queue."""
    cluster, grouper = placer.cluster, _Grouper(placer, means_a_gpu)
    held_back = cluster.snapshot.backlog or backlog.Backlog()
    for pod in (*cluster.pods_on.get(None, ()), *cluster.pods_on.get("", ())):
        grouper.add_pod(pod)
    for controller in held_back.controllers:
        grouper.add_controller(controller)
    grouper.add_refused_pods()
    for pod in stranded:
        grouper.add_stranded_pod(pod)
    for entry in held_back.queue_entries:
        grouper.add_queue_entry(entry)
    for entry in held_back.admitted:
        grouper.add_admission(entry)
    for event in held_back.events:
        grouper.add_event(event)
    return list(grouper.workloads.values())


class _Grouper:
    """Adds each object to the workload that it belongs to. An object's pods and controllers must be added first."""

    def __init__(self, placer: Placer, means_a_gpu: Callable[[str], bool]) -> None:
        self._cluster, self._reader, self._means_a_gpu = placer.cluster, placer.reader, means_a_gpu
        self.workloads: dict[ObjectRef, Workload] = {}
        self._by_object: dict[ObjectRef, Workload] = {}
        self._by_pod_group: dict[tuple[str, str | None], Workload] = {}
        self._holders = queue_holders.by_queue(self._cluster, means_a_gpu)
        self._may_use_dra = bool(self._cluster.snapshot.resource_slices or self._cluster.snapshot.gaps)

    def add_pod(self, pod: objects.Pod) -> None:
        if pod.active and not pod.metadata.deletion_timestamp and self._wants_gpu(pod):
            workload = self._workload_for_pod(pod)
            workload.pods.append(pod)
            self._by_pod_group[pod.metadata.namespace, gangs.pod_group(pod)] = workload

    def add_stranded_pod(self, pod: objects.Pod) -> None:
        self._workload_for_pod(pod).stranded_pods.append(pod)

    def add_controller(self, controller: backlog.Controller) -> None:
        template = controller.pod
        if self._wants_gpu(template):
            owner = template.metadata.owner_references[0]
            known = self._by_object.get(ObjectRef(template.metadata.namespace, owner.kind, owner.name))
            (known or self._workload_for_pod(template)).controllers.append(controller)

    def add_refused_pods(self) -> None:
        """Adds the pods that broken nodes have refused, if their controllers are still trying to replace them."""
        refused = [pod for pods in self._cluster.refused_on.values() for pod in pods]
        settled = self._settled_controllers() if refused else set()
        for pod in refused:
            if owner := pod.metadata.controller:
                workload = self._by_object.get(ObjectRef(pod.metadata.namespace, owner.kind, owner.name))
                if workload or owner.uid not in settled:
                    workload = self._workload_for_pod(pod)
                    workload.refused_pod = pod
                    workload.refused_since = workload.refused_since or pod.metadata.creation_timestamp

    def _settled_controllers(self) -> set[str]:
        """Returns the UIDs of the controllers that were read or have a live pod, unless they are still trying."""
        snapshot = self._cluster.snapshot
        known = {owner.metadata.uid for owner in snapshot.owners}
        trying = set(snapshot.backlog.retrying if snapshot.backlog else ())
        for pod in snapshot.pods:
            if pod.active and (owner := pod.metadata.controller):
                known.add(owner.uid)
                if not admission.was_admitted(pod):
                    trying.add(owner.uid)
        return known - trying

    def add_queue_entry(self, entry: backlog.QueueEntry) -> None:
        ref = queue_holders.entry_ref(entry)
        workload_refs = [workload.ref for workload in self._workloads_of(entry)]
        wants_gpu = any(map(self._means_a_gpu, entry.requests)) or (entry.has_claims and self._may_use_dra)
        if not workload_refs and entry.held and wants_gpu:
            workload_refs = queue_holders.owner_refs(entry)[:1] or [ref]
        for workload_ref in dict.fromkeys(workload_refs):
            self._workload(workload_ref, [ref]).queue_entries.append(entry)

    def add_admission(self, entry: backlog.QueueEntry) -> None:
        for workload in self._workloads_of(entry):
            workload.admission_by[entry.system] = entry

    def _workloads_of(self, entry: backlog.QueueEntry) -> list[Workload]:
        related = [self._by_object.get(owner) for owner in queue_holders.owner_refs(entry)]
        if entry.system != "Kueue":
            related.append(self._by_pod_group.get((entry.namespace, entry.name)))
        return [workload for workload in related if workload]

    def add_event(self, event: backlog.Event) -> None:
        """Adds an event. A refusal of GPUs reveals a workload even if its kind of controller was not read."""
        about = ObjectRef(event.namespace, event.about.kind, event.about.name)
        if about in self._by_object:
            self._by_object[about].events.append(event)
        elif event.refusal and event.refusal.concerns_gpus and about.kind != "Pod":
            self._workload(about, []).events.append(event)

    def _wants_gpu(self, pod: objects.Pod) -> bool:
        if any(map(self._means_a_gpu, resources.pod_request(pod))):
            return True
        try:
            wanted = self._reader.read(pod)
        except Exception:  # The pod's row will meet the same error, and report it.
            return True
        return bool(wanted.gpus) or (wanted.has_unread_claim and self._may_use_dra)

    def _workload_for_pod(self, pod: objects.Pod) -> Workload:
        known_as = [ref for ref in names.pod_refs(self._cluster, pod) if ref.name]
        return self._workload(ObjectRef(pod.metadata.namespace, *self._cluster.job(pod)), known_as)

    def _workload(self, ref: ObjectRef, also_known_as: list[ObjectRef]) -> Workload:
        """Returns the workload with this name, which is created if it is new, and records its other names."""
        if ref not in self.workloads:
            self.workloads[ref] = Workload(ref, known_as=[ref], holders=self._holders)
        workload = self.workloads[ref]
        workload.known_as += also_known_as
        self._by_object.update(dict.fromkeys((ref, *also_known_as), workload))
        return workload
