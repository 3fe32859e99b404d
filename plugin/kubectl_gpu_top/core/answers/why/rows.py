"""Builds one row for each workload that waits. Field names are those of `-o json`, so they are a promise to users."""

import functools
from collections import Counter
from collections.abc import Sequence

import msgspec

from kubectl_gpu_top.core.answers import cause, names, pod_use, unjudged
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.placement.placer import Placer
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.answers.why import autoscalers, endings, scheduling, workload_causes, workloads
from kubectl_gpu_top.core.answers.why.workloads import Workload
from kubectl_gpu_top.core.attribution import usage
from kubectl_gpu_top.core.facts import clauses, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster, natural


class Blocker(msgspec.Struct, kw_only=True, gc=False):
    namespace: str
    pod: str
    node: str
    gpus: int  # It counts cards, slices or replicas, as the pod asked for them, and is 0 for a pod with only CPUs.
    idle: bool | None  # It is None where the pod was not measured.
    workload: str | None
    terminating: bool
    hourly_cost: float | None  # Only an idle pod has one.
    window_seconds: float | None
    running_seconds: float | None
    comes_back: bool  # A controller would replace it, so deleting the pod alone may not make room.
    loss: str  # It says what its end would destroy.


class Row(msgspec.Struct, kw_only=True, gc=False):
    namespace: str
    name: str
    kind: str
    reason: cause.Reason
    message: str
    remedy: str
    blockers: list[Blocker]  # All of them must end. The idle ones come first.
    pods: int | None  # It counts the pods that wait, whether they were created or not.
    gpus: int | None  # It counts the GPUs that those pods ask for.
    pending_pods: list[str]
    age_seconds: float | None
    idle_hourly_cost: float | None  # It is None if no blocker is idle, or if a price is unknown.
    scheduler_message: str | None
    autoscaler_message: str | None


class Waiting:
    """Holds the answer of `why`: the `rows`, and `warnings` about work that could not be judged."""

    def __init__(
        self,
        cluster: Cluster,
        selection: Selection,
        named: Sequence[names.Name] = (),
        use: pod_use.Uses | None = None,
    ) -> None:
        """`named` has the names that the user typed, and `use` says which running pods are idle."""
        self._cluster, self._named, self._uses, self._placer = cluster, named, use or {}, Placer(cluster)
        self._causes = workload_causes.CauseFinder(self._placer, self._uses)
        self._endings = endings.Endings(cluster, self._causes.families)
        self._means_a_gpu = workloads.gpu_name_test(self._placer)
        self._gpu_places = clauses.places(cluster.snapshot.nodes)
        self._blocker = functools.cache(self._describe_blocker)
        all_workloads = workloads.find(self._placer, self._means_a_gpu, self._causes.stranded_pods())
        self.known_objects = [ref for workload in all_workloads for ref in workload.known_as]
        rows = (
            self._row_or_unknown(workload) for workload in all_workloads if _is_selected(workload, selection, named)
        )
        self.rows = sorted(filter(None, rows), key=lambda row: (row.namespace, natural(row.name), row.kind))
        self.warnings = self._causes.warnings.lines()
        self.nodes_with_blockers = self._causes.nodes_with_blockers()

    def _row_or_unknown(self, workload: Workload) -> Row | None:
        try:
            return self._explained_row(workload)
        except Exception as error:  # A bug of ours must not cost the other workloads their rows.
            return _bare_row(workload, self._causes.unknown_cause(workload, unjudged.why_failed(error)))

    def _explained_row(self, workload: Workload) -> Row | None:
        """Returns the workload's row, or None if nothing holds it back."""
        workload.pods.sort(key=lambda pod: not self._is_named(pod))
        causes = list(self._causes.all_causes(workload))
        if not causes:
            return None
        found = self._main_cause(workload, causes)
        event = autoscalers.leading_event(workload, {pod.metadata.name for pod in workload.pods if self._is_named(pod)})
        main_cause = autoscalers.revise(found, event, self._cluster)
        row = _bare_row(workload, main_cause)
        row.pods, row.gpus = self._count_pods_and_gpus(workload)
        row.age_seconds = self._age_seconds(workload)
        row.scheduler_message = next(filter(None, map(scheduling.scheduler_message, workload.pods)), None)
        row.message += _other_reasons(found, causes)
        self._add_blockers(row, main_cause)
        if event:
            row.autoscaler_message = f"{event.autoscaler}: {event.message}"
            row.message += f"; the autoscaler says {cause.quote(row.autoscaler_message, self._gpu_places)}"
        return row

    def _is_named(self, pod: objects.Pod) -> bool:
        return names.any_match(self._named, [names.ObjectRef(pod.metadata.namespace, "Pod", pod.metadata.name)])

    def _main_cause(self, workload: Workload, causes: list[workload_causes.HeldPods]) -> Cause:
        """Returns the cause of the pod that the user named, or else the first cause with a definite reason."""
        if workload.pods and self._is_named(workload.pods[0]):
            return self._causes.cause_for_pod(workload, workload.pods[0])
        return next((held.cause for held in causes if held.cause.reason != "other"), causes[0].cause)

    def _add_blockers(self, row: Row, main_cause: Cause) -> None:
        pods = tuple(sorted(main_cause.blockers, key=lambda pod: not self._blocker(pod.metadata.uid).idle))
        row.remedy = self._endings.remedy(main_cause._replace(blockers=pods))
        row.blockers = [self._blocker(pod.metadata.uid) for pod in pods]
        idle_pods = [pod for pod, blocker in zip(pods, row.blockers, strict=True) if blocker.idle]
        if idle_pods:
            row.message += f"; {cause.list_pods(idle_pods)} {'are' if len(idle_pods) > 1 else 'is'} idle"
            row.idle_hourly_cost = usage.total(blocker.hourly_cost for blocker in row.blockers if blocker.idle)

    def _age_seconds(self, workload: Workload) -> float | None:
        """Returns how long the workload's oldest waiting or refused pod, or its queue entry, has existed."""
        times = [pod.metadata.creation_timestamp for pod in workload.pods or workload.pods_and_templates]
        times += [entry.created for entry in workload.queue_entries]
        oldest = min(filter(None, [*times, workload.refused_since]), default=None)
        return max(0, (self._cluster.snapshot.taken_at - oldest).total_seconds()) if oldest else None

    def _count_pods_and_gpus(self, workload: Workload) -> tuple[int | None, int | None]:
        """Counts the waiting and the missing pods. A workload that has neither is counted by its queue entries."""
        sizes = [(1, self._count_gpus(pod)) for pod in (*workload.pods, *workload.stranded_pods)]
        sizes += [(controller.missing, self._count_gpus(controller.pod)) for controller in workload.controllers]
        if not sizes and workload.refused_pod:  # Its replacement is on its way to the same end.
            sizes = [(1, self._count_gpus(workload.refused_pod))]
        if not sizes:
            entries = workload.queue_entries
            gpus = sum(self._add_up_gpus(entry.requests) for entry in entries)
            return sum(entry.pods for entry in entries) or None, gpus or None
        are_gpus_known = all(gpus_per_pod for _, gpus_per_pod in sizes)
        gpus = sum(pods * gpus_per_pod for pods, gpus_per_pod in sizes)
        return sum(pods for pods, _ in sizes), gpus if are_gpus_known else None

    def _count_gpus(self, pod: objects.Pod) -> int:
        """Returns how many GPUs a pod requests or holds, or 0 if that is unknown."""
        if requested := self._add_up_gpus(resources.pod_request(pod)):
            return requested
        if devices := self._cluster.claims.held_by.get(pod.metadata.uid):
            return len(devices)
        requests = self._placer.reader.read(pod).gpus
        return sum(request.amount for request in requests if request.resource.kind != "card-memory")

    def _add_up_gpus(self, amounts: dict[str, int]) -> int:
        return sum(
            amount for name, amount in amounts.items() if self._means_a_gpu(name) and not resources.is_auxiliary(name)
        )

    def _describe_blocker(self, uid: str) -> Blocker:
        pod = self._cluster.pods_by_uid[uid]
        use = self._uses.get(pod.metadata.key, pod_use.Use())
        return Blocker(
            namespace=pod.metadata.namespace,
            pod=pod.metadata.name,
            node=pod.spec.node_name or "",
            gpus=self._count_gpus(pod),
            idle=use.idle,
            workload=self._cluster.workload(pod),
            terminating=pod.metadata.deletion_timestamp is not None,
            hourly_cost=use.hourly_cost,
            window_seconds=use.window_seconds,
            running_seconds=self._endings.running_seconds(pod),
            comes_back=pod.metadata.controller is not None,
            loss=self._endings.loss(pod),
        )


def _bare_row(workload: Workload, main_cause: Cause) -> Row:
    """Returns a row that has only the workload's names and its cause."""
    return Row(
        namespace=workload.namespace,
        name=workload.ref.name,
        kind=workload.ref.kind,
        reason=main_cause.reason,
        message=main_cause.message,
        remedy=main_cause.remedy,
        blockers=[],
        pods=None,
        gpus=None,
        pending_pods=[pod.metadata.name for pod in (*workload.pods, *workload.stranded_pods)],
        age_seconds=None,
        idle_hourly_cost=None,
        scheduler_message=None,
        autoscaler_message=None,
    )


def _is_selected(workload: Workload, selection: Selection, named: Sequence[names.Name]) -> bool:
    if named and not names.any_match(named, workload.known_as):
        return False
    label_sets = [pod.metadata.labels for pod in workload.pods_and_templates] or [{}]
    return any(selection.wants_labels(workload.namespace, labels) for labels in label_sets)


def _other_reasons(main_cause: Cause, causes: list[workload_causes.HeldPods]) -> str:
    """Returns remarks that count the pods that wait for another reason than the main one."""
    pods_by_reason: Counter[str] = Counter()
    for held in causes:
        if held.cause.reason != main_cause.reason:
            pods_by_reason[held.cause.reason] += held.pods
    return "".join(f"; {count} more of its pods: {reason}" for reason, count in pods_by_reason.items() if count)
