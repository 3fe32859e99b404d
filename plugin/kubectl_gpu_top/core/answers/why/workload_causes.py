"""Asks the rules for queues, quotas and scheduling about one workload, in the order in which its pods meet them."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from kubectl_gpu_top.core.answers import cause, pod_use, unjudged
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.placement.placer import Placer
from kubectl_gpu_top.core.answers.why import (
    blockers,
    broken_nodes,
    lasting,
    own_pods,
    queues,
    quotas,
    scheduling,
)
from kubectl_gpu_top.core.answers.why.workloads import Workload
from kubectl_gpu_top.core.facts import backlog, objects


class HeldPods(NamedTuple):
    """Holds a cause, and the number of pods that it holds back."""

    cause: Cause
    pods: int


class CauseFinder:
    def __init__(self, placer: Placer, uses: pod_use.Uses) -> None:
        self._placer = placer
        blocker_finder = blockers.BlockerFinder(placer.free, uses)
        self.families = blocker_finder.families
        self._broken = broken_nodes.BrokenNodeRule(placer)
        self._scheduling = scheduling.SchedulingRule(placer, blocker_finder, self._broken)
        self._quotas = quotas.QuotaRule(placer.cluster, blocker_finder)
        self._lasting = lasting.LastingRule(placer)
        self.warnings = unjudged.Warnings()

    def nodes_with_blockers(self) -> set[str]:
        """Returns the nodes whose pods are in the way of any workload that was explained so far."""
        return {*self._placer.node_names(self._scheduling.nodes_with_blockers), *self._quotas.nodes_with_blockers}

    def all_causes(self, workload: Workload) -> Iterator[HeldPods]:
        """Yields every cause, first for the pods that no node could ever hold."""
        too_large, rest = self._split_off_too_large(workload)
        causes = itertools.chain(too_large, self._causes_in_order(rest) if rest else ())
        return (HeldPods(self._lasting.say_so(held.cause, workload), held.pods) for held in causes)

    def _split_off_too_large(self, workload: Workload) -> tuple[list[HeldPods], Workload | None]:
        """Returns the causes for the pods that are too large, and the rest of the workload if there is any."""
        if self._lasting.is_node_coming(workload):
            return [], workload
        too_large = self._lasting.too_large
        held = [HeldPods(found, 1) for pod in workload.pods if (found := too_large(pod))]
        held += [HeldPods(found, owner.missing) for owner in workload.controllers if (found := too_large(owner.pod))]
        if not workload.pods_and_templates:
            queued = map(self._lasting.too_large_in_queue, workload.queue_entries)
            held += [HeldPods(found, 0) for found in queued if found]
        if not held:
            return [], workload
        pods = [pod for pod in workload.pods if not too_large(pod)]
        controllers = [owner for owner in workload.controllers if not too_large(owner.pod)]
        rest = dataclasses.replace(workload, pods=pods, controllers=controllers)
        return held, rest if rest.pods_and_templates else None

    def _causes_in_order(self, workload: Workload) -> Iterator[HeldPods]:
        """Yields the causes for the workload's waiting pods, and then for the pods that were not created."""
        queued = queues.explain_workload(workload)
        # Kueue admits a Deployment's pods one by one, and those that are admitted wait for other reasons.
        is_partly_admitted = 0 < sum(map(queues.is_gated_by_kueue, workload.pods)) < len(workload.pods)
        if queued and not is_partly_admitted:
            yield HeldPods(self._lasting.judge_queued(queued, workload), 0)
            return
        refusals = {(event.about.kind, event.about.name): event.refusal for event in workload.events if event.refusal}
        schedulable = []
        for pod in workload.pods:
            refusal = refusals.pop(("Pod", pod.metadata.name), None)
            if queued and queues.is_gated_by_kueue(pod):
                yield HeldPods(queued, 1)
            elif earlier_cause := self._cause_before_scheduling(workload, pod, refusal):
                yield HeldPods(earlier_cause, 1)
            else:
                schedulable.append(pod)
        yield from self._scheduling_causes(workload, schedulable)
        yield from self._creation_causes(workload, refusals)
        if workload.refused_pod:
            yield HeldPods(self._broken.explain_refusal(workload.refused_pod), 0)
        for pod in workload.stranded_pods:
            yield HeldPods(self._broken.explain_stranded(pod), 1)

    def stranded_pods(self) -> list[objects.Pod]:
        return self._broken.stranded_pods()

    def cause_for_pod(self, workload: Workload, pod: objects.Pod) -> Cause:
        """Returns why one pod that the user named waits. Its siblings may have another reason."""
        entries = workload.queue_entries
        if any(map(queues.is_gated_by_kueue, workload.pods)) and not queues.is_gated_by_kueue(pod):
            entries = [entry for entry in entries if entry.system != "Kueue"]  # Kueue has admitted this pod.
        is_gated = bool(pod.spec.scheduling_gates)
        siblings = [
            other for other in workload.pods if other is not pod and bool(other.spec.scheduling_gates) == is_gated
        ]
        narrowed = dataclasses.replace(workload, pods=[pod, *siblings], queue_entries=entries)
        too_large = None if self._lasting.is_node_coming(workload) else self._lasting.too_large(pod)
        return self._lasting.say_so(too_large or next(self._causes_in_order(narrowed)).cause, workload)

    def unknown_cause(self, workload: Workload, why_unknown: str) -> Cause:
        """Returns the cause for a workload that could not be judged, and adds a warning."""
        self.warnings.add(f"{why_unknown}, so why it waits is unknown", f"{workload.namespace}/{workload.ref.name}")
        remedy = cause.see("kubectl get events -n {}", workload.namespace)
        return Cause("other", f"why it waits is unknown: {why_unknown}", remedy)

    def _cause_before_scheduling(
        self, workload: Workload, pod: objects.Pod, refusal: backlog.Refusal | None
    ) -> Cause | None:
        """Returns the cause if the pod is gated, if a quota refused its claim, or if it is too large to judge."""
        if gated := queues.explain_gates(workload, pod):
            return gated
        is_claim_refused = refusal and refusal.quota and self._placer.reader.read(pod).has_unread_claim
        if is_claim_refused and (over_quota := self._explain_quota(workload, None, refusal)):
            return over_quota
        why_too_large = self._placer.reader.why_too_large(pod)
        return self.unknown_cause(workload, why_too_large) if why_too_large else None

    def _scheduling_causes(self, workload: Workload, pods: list[objects.Pod]) -> Iterator[HeldPods]:
        pod_group = next((entry for entry in workload.queue_entries if entry.system != "Kueue"), None)
        if pods and pod_group and (gang_cause := self._scheduling.explain_gang(pods, pod_group.pods)):
            yield HeldPods(self._lasting.judge_gang(gang_cause, pods, pod_group.pods), len(pods))
            return
        queue_messages = workload.pod_group_messages
        for pod in pods:
            pod_cause = self._lasting.settle_unknown(self._scheduling.explain_pod(pod), pod)
            if pod_cause.reason == "other" and pod_group and queue_messages:
                # Volcano may admit a group and still find its queue full, which only an event says.
                pod_cause = queues.explain_queue_entry(workload, pod_group)
            yield HeldPods(pod_cause, 1)

    def _explain_quota(
        self, workload: Workload, controller: backlog.Controller | None, refusal: backlog.Refusal | None
    ) -> Cause | None:
        pod = controller.pod if controller else next(iter(workload.pods), None)
        ref = workload.ref
        family = self.families.of(pod) if pod else self.families.named(workload.namespace, ref.kind, ref.name)
        refused = self._quotas.explain(workload.namespace, family, controller, refusal)
        if refused and refused.reason == "quota" and controller:
            return own_pods.add_update_strategy(self._placer.cluster, refused, controller.pod, family)
        return refused

    def _creation_causes(
        self, workload: Workload, refusals: dict[tuple[str, str], backlog.Refusal]
    ) -> Iterator[HeldPods]:
        """Yields why pods were not created. `refusals` has the kind and the name of the refused object as its key."""
        for controller in workload.controllers:
            owner = controller.pod.metadata.owner_references[0]
            recorded = refusals.pop((owner.kind, owner.name), None)
            refusal = controller.refusal or recorded
            if refused := self._explain_quota(workload, controller, refusal):
                yield HeldPods(refused, controller.missing)
        for refusal in refusals.values():  # These are of controllers that were not read.
            if refusal.concerns_gpus and (refused := self._explain_quota(workload, None, refusal)):
                yield HeldPods(refused, 1)
