"""Says what ending a blocker would destroy, and how to end it so that its replacement doesn't take the room back."""

from collections import defaultdict
from collections.abc import Sequence

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.answers import cause, stopping
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.why import families
from kubectl_gpu_top.core.facts import gangs, objects
from kubectl_gpu_top.core.facts.cluster import Cluster

_MAX_DESCRIBED = 4
_END_FIRST = "controller.kubernetes.io/pod-deletion-cost=-2147483647"  # A ReplicaSet that shrinks ends the lowest.


class Endings:
    def __init__(self, cluster: Cluster, pod_families: families.Families) -> None:
        self._cluster, self._families = cluster, pod_families
        self._advice: dict[tuple[str, ...], tuple[str, str]] = {}  # The key has the blockers' UIDs.
        self._stopper = stopping.Stopper(cluster)

    def running_seconds(self, pod: objects.Pod) -> float | None:
        started = pod.status.start_time
        return max(0, (self._cluster.snapshot.taken_at - started).total_seconds()) if started else None

    def loss(self, pod: objects.Pod) -> str:
        """Returns a phrase such as `has run for 3h; nothing would recreate it`."""
        if pod.metadata.deletion_timestamp:
            return "is terminating already"
        if member := gangs.member(pod):
            effect = f"its end may stop all of {member.title} {member.key[2]}"
        elif workload := self._cluster.workload(pod):
            effect = f"belongs to {workload}"
        elif group := gangs.pod_group(pod):
            effect = f"nothing would recreate it, and its end may stop all of PodGroup {group}"
        else:
            effect = "nothing would recreate it"
        seconds = self.running_seconds(pod)
        return effect if seconds is None else f"has run for {text.duration(seconds)}; {effect}"

    def remedy(self, main_cause: Cause) -> str:
        """Puts ending the blockers before the cause's own remedy."""
        if not main_cause.blockers:
            return main_cause.remedy
        pods = [pod for pod in main_cause.blockers if not pod.metadata.deletion_timestamp]
        if not pods:
            return cause.wait_for_termination(main_cause.blockers)
        key = tuple(pod.metadata.uid for pod in pods)
        if key not in self._advice:
            self._advice[key] = self._what_to_end(pods), self._how_to_end(pods)
        what, how = self._advice[key]
        return cause.either(what, main_cause.remedy) + how

    def _what_to_end(self, pods: Sequence[objects.Pod]) -> str:
        described = [f"{cause.list_pods([pod])} ({self.loss(pod)})" for pod in pods[:_MAX_DESCRIBED]]
        if len(pods) > _MAX_DESCRIBED:
            described.append(f"{len(pods) - _MAX_DESCRIBED} more that -o json describes")
        return f"end {' and '.join(described)}"

    def _how_to_end(self, pods: Sequence[objects.Pod]) -> str:
        """Returns a sentence about the pods that have a controller, or nothing if all are bare."""
        by_workload: dict[tuple[str, str, str], list[objects.Pod]] = defaultdict(list)
        for pod in pods:
            if pod.metadata.controller:
                kind, name = self._cluster.job(pod)
                by_workload[pod.metadata.namespace, kind, name].append(pod)
        steps = [self._stop(*workload, its_pods) for workload, its_pods in by_workload.items()]
        if not steps:
            return ""
        return f" A deleted pod's replacement could take the room back, so {text.some(steps, _MAX_DESCRIBED)}."

    def _stop(self, namespace: str, kind: str, name: str, pods: list[objects.Pod]) -> str:
        """Says how to make one workload give up these pods, and what else that ends."""
        running, stop_all = len(self._families.of(pods[0]).staying), self._stopper.command(pods[0])
        target = self._stopper.target(pods[0])
        if stop_all and running > len(pods) and target == (namespace, kind, name):
            if kind in ("Deployment", "ReplicaSet"):
                template = "kubectl annotate pod {} -n {} --overwrite {}"
                mark = shell.command(template, [pod.metadata.name for pod in pods], namespace, _END_FIRST)
                return f"run {mark} && {stopping.scale(kind, name, namespace, running - len(pods))}"
            if kind == "StatefulSet" and (lowest := min(map(families.ordinal, pods))) >= 0:
                return f"run {stopping.scale(kind, name, namespace, lowest)} (it ends all pods from {lowest} up)"
        others = f" (it ends all {running} of its pods)" if running > len(pods) else ""
        if stop_all:
            return f"run {stop_all}{others}"
        if self._stopper.is_queued(pods[0]):
            return f"deactivate the Workload of {cause.list_pods(pods)}, since Kueue would resume its {kind}{others}"
        return f"have the {kind} of {cause.list_pods(pods)} suspended or deleted{others}"
