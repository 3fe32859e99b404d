"""Finds the GPU work that waits: pending pods, controllers that lack pods, and tickets in queues, by workload."""

import difflib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from kubectl_gpu_top.core.answers import names
from kubectl_gpu_top.core.answers.placement import placer
from kubectl_gpu_top.core.facts import backlog, gangs, objects, resources, vendors

_ALIKE = 0.85  # nvidia.com/gup is this near to nvidia.com/gpu, and nvidia.com/rdma is not


@dataclass
class Work:
    title: names.ObjectRef
    pods: list[objects.Pod] = field(default_factory=list)
    controllers: list[backlog.Controller] = field(default_factory=list)
    tickets: list[backlog.QueueEntry] = field(default_factory=list)
    words: list[backlog.Event] = field(default_factory=list)
    things: list[names.ObjectRef] = field(default_factory=list)  # all that it answers to

    @property
    def examples(self) -> list[objects.Pod]:
        return [*self.pods, *(each.pod for each in self.controllers)]


def gpu_test(left: placer.Placer) -> Callable[[str], bool]:
    """Whether a resource is a GPU, or was meant to be."""
    cluster, offered = left.stock.cluster, left.stock.offering
    known = sorted({*filter(cluster.is_gpu, offered), *(each.resource for each in vendors.ALL.values())})

    @functools.cache
    def is_gpu(name: str) -> bool:
        if cluster.is_gpu(name) or resources.is_auxiliary(name) or resources.looks_like_a_gpu(name):
            return True
        may_be_a_slip = name not in offered and not resources.is_another_device(name)
        if cluster.snapshot.redaction:  # of the spelling, only a vendor's prefix is left
            return may_be_a_slip and resources.has_a_vendors_prefix(name)
        return may_be_a_slip and bool(difflib.get_close_matches(name.lower(), known, 1, _ALIKE))

    return is_gpu


def find(left: placer.Placer) -> list[Work]:
    cluster, is_gpu = left.stock.cluster, gpu_test(left)
    held = cluster.snapshot.backlog or backlog.Backlog()
    found: dict[names.ObjectRef, Work] = {}
    by_thing: dict[names.ObjectRef, Work] = {}

    def wants_gpu(pod: objects.Pod) -> bool:
        if any(map(is_gpu, resources.pod_request(pod))):
            return True
        try:
            demand = left.stock.asks.of(pod)
        except Exception:  # Its row will meet the same error, and report it.
            return True
        return bool(demand.gpus or (demand.is_blind and (cluster.snapshot.resource_slices or cluster.snapshot.gaps)))

    def enter(title: names.ObjectRef, things: list[names.ObjectRef]) -> Work:
        work = found.get(title) or found.setdefault(title, Work(title, things=[title]))
        work.things += things
        by_thing.update(dict.fromkeys((title, *things), work))
        return work

    def of_pod(pod: objects.Pod) -> Work:
        things = [each for each in names.pod_refs(cluster, pod) if each.name]
        return enter(names.ObjectRef(pod.metadata.namespace, *cluster.job(pod)), things)

    for pod in (*cluster.pods_on.get(None, ()), *cluster.pods_on.get("", ())):
        if pod.active and not pod.metadata.deletion_timestamp and wants_gpu(pod):
            of_pod(pod).pods.append(pod)
    for controller in (each for each in held.controllers if wants_gpu(each.pod)):
        owner = controller.pod.metadata.owner_references[0]
        known = by_thing.get(names.ObjectRef(controller.pod.metadata.namespace, owner.kind, owner.name))
        (known or of_pod(controller.pod)).controllers.append(controller)
    groups = {(p.metadata.namespace, gangs.pod_group(p)): work for work in found.values() for p in work.pods}
    for ticket in held.tickets:
        own = names.ObjectRef(ticket.namespace, "Workload" if ticket.system == "Kueue" else "PodGroup", ticket.name)
        owners = [_thing(ticket, each) for each in ticket.owners]
        works = {id(by_thing[each]): by_thing[each] for each in owners if each in by_thing}
        if ticket.system != "Kueue" and (grouped := groups.get((ticket.namespace, ticket.name))):
            works[id(grouped)] = grouped
        if not works and ticket.held and any(map(is_gpu, ticket.requests)):
            works[0] = enter(owners[0] if owners else own, [])
        for work in works.values():
            enter(work.title, [own]).tickets.append(ticket)
    for word in held.words:
        about = names.ObjectRef(word.namespace, word.about.kind, word.about.name)
        is_news = word.refusal and word.refusal.of_gpus and about.kind != "Pod"
        if known := by_thing.get(about) or (enter(about, []) if is_news else None):
            known.words.append(word)
    return list(found.values())


def _thing(ticket: backlog.QueueEntry, owner: objects.OwnerReference) -> names.ObjectRef:
    is_volcanos = (ticket.system, owner.kind) == ("Volcano", "Job") and ticket.name.startswith(owner.name)
    return names.ObjectRef(ticket.namespace, "VolcanoJob" if is_volcanos else owner.kind, owner.name)
