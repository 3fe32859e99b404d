"""One row for each workload that waits. Field names are those of `-o json`, so they are a promise to users."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import names, pod_use, unjudged
from kubectl_gpu_top.core.answers.placement import placer
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.answers.why import cause, queues, quotas, scheduling, work
from kubectl_gpu_top.core.answers.why.cause import Cause
from kubectl_gpu_top.core.attribution import usage
from kubectl_gpu_top.core.facts import gangs, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster, natural


class Blocker(msgspec.Struct, kw_only=True, gc=False):
    namespace: str
    pod: str
    node: str
    gpus: int  # cards, slices or replicas, as it asked for them; 0 for a pod that holds only CPU or memory
    idle: bool | None  # None where it wasn't measured
    workload: str | None
    terminating: bool
    hourly_cost: float | None  # of one that is idle
    window_seconds: float | None


class Row(msgspec.Struct, kw_only=True, gc=False):
    namespace: str
    name: str
    kind: str
    reason: cause.Reason
    message: str
    remedy: str
    blockers: list[Blocker]  # all of them must end
    pods: int | None  # that wait, created or not
    gpus: int | None  # that those ask for
    pending_pods: list[str]
    age_seconds: float | None
    idle_hourly_cost: float | None  # of the idle blockers; None if there is none, or a price is unknown
    scheduler_message: str | None
    autoscaler_message: str | None


class Waiting:
    def __init__(
        self,
        cluster: Cluster,
        selection: Selection,
        named: Sequence[names.Name] = (),
        use: pod_use.Uses | None = None,
    ) -> None:
        self._cluster, self._use, self._room = cluster, use or {}, placer.Placer(cluster)
        self._scheduling = scheduling.Judge(self._room, self._use)
        self._quotas = quotas.Judge(cluster, self._scheduling.finder)
        self._is_gpu = work.gpu_test(self._room)
        self._blocker = functools.cache(self._describe)
        self.doubts = unjudged.Doubts()
        every = work.find(self._room)
        self.things = [thing for each in every for thing in each.things]  # what a name may mean
        found = (self._guarded_row(each, named) for each in every if _is_chosen(each, selection, named))
        self.rows = sorted(filter(None, found), key=lambda row: (row.namespace, natural(row.name), row.kind))

    @property
    def nodes_in_question(self) -> set[str]:
        """Those whose holders are in the way of some row."""
        return self._room.names(self._scheduling.in_question) | self._quotas.in_question

    def _causes(self, own: work.Work) -> Iterator[tuple[Cause, int]]:
        """Each with the number of pods that it holds back."""
        # Kueue admits a Deployment's pods one by one, and those that are through wait for reasons of their own.
        held, gated = queues.of_work(own), {id(pod) for pod in own.pods if queues.is_kueues(pod)}
        if held and not 0 < len(gated) < len(own.pods):
            yield held, 0
            return
        refusals = {(each.about.kind, each.about.name): each.refusal for each in own.words if each.refusal}
        namespace, free = own.title.namespace or "", []
        for pod in own.pods:
            refusal = refusals.pop(("Pod", pod.metadata.name), None)
            is_refused = refusal and refusal.quota and self._room.stock.asks.of(pod).is_blind
            queued = (held if id(pod) in gated else None) or queues.of_pod(pod)
            if found := queued or (self._quotas.of(namespace, None, refusal) if is_refused else None):
                yield found, 1
            elif excess := self._room.stock.asks.oversize.of_pod(pod):
                yield self._unjudged(own, excess), 1
            else:
                free.append(pod)
        yield from self._of_scheduling(own, free)
        for each in own.controllers:
            owner = each.pod.metadata.owner_references[0]
            if found := self._quotas.of(namespace, each, each.refusal or refusals.get((owner.kind, owner.name))):
                yield found, each.missing
        if not own.examples and (found := self._quotas.of(namespace, None, next(iter(refusals.values()), None))):
            yield found, 0

    def _of_scheduling(self, own: work.Work, pods: list[objects.Pod]) -> Iterator[tuple[Cause, int]]:
        group = next((each for each in own.tickets if each.system != "Kueue"), None)
        if pods and group and (together := self._scheduling.of_gang(pods, group.pods)):
            yield together, len(pods)
            return
        said = [each.message for each in own.words if each.about.kind == "PodGroup" and each.message]
        for pod in pods:
            found = self._scheduling.of_pod(pod)
            # Volcano admits a group and may still find its queue full, which only an event says.
            yield (queues.of_ticket(group, said) if group and said and found.reason == "other" else found), 1

    def _unjudged(self, own: work.Work, why: str) -> Cause:
        namespace = own.title.namespace or ""
        self.doubts.add(f"{why}, so why it waits is unknown", [f"{namespace}/{own.title.name}"])
        events = shell.command("kubectl get events -n {}", namespace)
        return Cause("other", f"why it waits is unknown: {why}", f"See {events}.")

    def _guarded_row(self, own: work.Work, named: Sequence[names.Name]) -> Row | None:
        try:
            return self._row(own, named)
        except Exception as error:
            unknown = self._unjudged(own, unjudged.why_failed(error))
        return Row(
            namespace=own.title.namespace or "",
            name=own.title.name,
            kind=own.title.kind,
            reason=unknown.reason,
            message=unknown.message,
            remedy=unknown.remedy,
            blockers=[],
            pods=None,
            gpus=None,
            pending_pods=[pod.metadata.name for pod in own.pods],
            age_seconds=None,
            idle_hourly_cost=None,
            scheduler_message=None,
            autoscaler_message=None,
        )

    def _row(self, own: work.Work, named: Sequence[names.Name]) -> Row | None:
        asked_for = [pod for pod in own.pods if any(each.matches(_thing(pod)) for each in named)]
        own.pods = list({id(pod): pod for pod in (*asked_for, *own.pods)}.values())
        causes = list(self._causes(own))
        if not causes:
            return None
        main = self._first_cause(own, asked_for) or next((c for c, _ in causes if c.reason != "other"), causes[0][0])
        others: Counter[str] = Counter()
        for found, count in causes:
            others[found.reason] += count if found.reason != main.reason else 0
        message = main.message + "".join(f"; {n} more of its pods: {why}" for why, n in others.items() if n)
        scaling = next((f"{each.autoscaler}: {each.message}" for each in own.words if each.autoscaler), None)
        blockers = [self._blocker(pod.metadata.uid) for pod in main.blockers]
        idle = [each.hourly_cost for each in blockers if each.idle]
        if idlers := tuple(pod for pod, each in zip(main.blockers, blockers, strict=True) if each.idle):
            message += f"; {cause.some(idlers)} {'are' if idlers[1:] else 'is'} idle"
        pods, gpus = self._size(own)
        times = [
            *(pod.metadata.creation_timestamp for pod in own.pods or own.examples),
            *(t.created for t in own.tickets),
        ]
        since = min(filter(None, times), default=None)
        return Row(
            namespace=own.title.namespace or "",
            name=own.title.name,
            kind=own.title.kind,
            reason=main.reason,
            message=message + (f"; the autoscaler says {cause.quote(scaling)}" if scaling else ""),
            remedy=_remedy(main),
            blockers=blockers,
            pods=pods,
            gpus=gpus,
            pending_pods=[pod.metadata.name for pod in own.pods],
            age_seconds=max(0, (self._cluster.snapshot.taken_at - since).total_seconds()) if since else None,
            idle_hourly_cost=usage.total(idle) if idle else None,
            scheduler_message=next(filter(None, map(scheduling.schedulers_message, own.pods)), None),
            autoscaler_message=scaling,
        )

    def _first_cause(self, own: work.Work, asked_for: list[objects.Pod]) -> Cause | None:
        """Of the pods that were named, whatever holds the others back."""
        if not asked_for:
            return None
        is_through = any(map(queues.is_kueues, own.pods)) and not queues.is_kueues(asked_for[0])
        tickets = [each for each in own.tickets if not (is_through and each.system == "Kueue")]
        alike = [pod for pod in own.pods if bool(pod.spec.scheduling_gates) == bool(asked_for[0].spec.scheduling_gates)]
        return next(self._causes(dataclasses.replace(own, pods=alike, tickets=tickets)))[0]

    def _size(self, own: work.Work) -> tuple[int | None, int | None]:
        counted = [*((pod, 1) for pod in own.pods), *((each.pod, each.missing) for each in own.controllers)]
        if counted:
            each_pod = [(self._gpus(pod), count) for pod, count in counted]
            total = sum(gpus * count for gpus, count in each_pod) if all(gpus for gpus, _ in each_pod) else None
            return sum(count for _, count in counted), total
        asked = (n for each in own.tickets for name, n in each.requests.items() if self._counts(name))
        return sum(each.pods for each in own.tickets) or None, sum(asked) or None

    def _counts(self, resource: str) -> bool:
        return self._is_gpu(resource) and not resources.is_auxiliary(resource)

    def _gpus(self, pod: objects.Pod) -> int:
        if counted := sum(amount for name, amount in resources.pod_request(pod).items() if self._counts(name)):
            return counted
        held = self._cluster.claims.held_by.get(pod.metadata.uid, ())
        return len(held) or sum(a.amount for a in self._room.stock.asks.of(pod).gpus if a.key.kind != "card-memory")

    def _describe(self, uid: str) -> Blocker:
        pod = self._cluster.pods_by_uid[uid]
        use = self._use.get(pod.metadata.key, pod_use.Use())
        return Blocker(
            namespace=pod.metadata.namespace,
            pod=pod.metadata.name,
            node=pod.spec.node_name or "",
            gpus=self._gpus(pod),
            idle=use.idle,
            workload=self._cluster.workload(pod),
            terminating=pod.metadata.deletion_timestamp is not None,
            hourly_cost=use.hourly_cost,
            window_seconds=use.window_seconds,
        )


def _thing(pod: objects.Pod) -> names.ObjectRef:
    return names.ObjectRef(pod.metadata.namespace, "Pod", pod.metadata.name)


def _is_chosen(own: work.Work, selection: Selection, named: Sequence[names.Name]) -> bool:
    labels = [pod.metadata.labels for pod in own.examples] or [{}]
    is_named = not named or any(each.among(own.things) for each in named)
    return is_named and any(selection.wants_labels(own.title.namespace or "", each) for each in labels)


def _remedy(found: Cause) -> str:
    if not found.blockers:
        return found.remedy
    if all(pod.metadata.deletion_timestamp for pod in found.blockers):
        return f"Wait for {cause.some(found.blockers)} to finish terminating."
    members = filter(None, map(gangs.member, found.blockers))
    jobs = " and ".join(dict.fromkeys(f"{each.title} {each.key[2]}" for each in members))
    cost = f", which may stop all of {jobs}" if jobs else ""
    return f"End {cause.some(found.blockers)}{cost}, or {found.remedy[0].lower()}{found.remedy[1:]}"
