"""Says what owns a workload's count of replicas, and how to lower it there. Any other change would be undone."""

import json
from typing import NamedTuple

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers.servers.grouping import Workload
from kubectl_gpu_top.core.facts import scalers, serving
from kubectl_gpu_top.core.facts.snapshot import Snapshot


class Change(NamedTuple):
    """Says how to get to fewer replicas. If there is a command, `words` lead up to it."""

    words: str
    command: str | None = None
    autoscaler: str | None = None  # This has the form Kind/name.


class Owners:
    """Looks up what owns the count of a workload's replicas."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._knows_scalers = snapshot.scalers is not None
        self._scalers = {(hpa.namespace, hpa.target_kind, hpa.target_name): hpa for hpa in snapshot.scalers or ()}

    def change(self, workload: Workload, count: int) -> Change:
        """Returns the way to this many replicas. KServe comes first, since it makes Knative's objects and HPAs."""
        labels, namespace = workload.groups[0].leader.metadata.labels, workload.namespace
        if name := labels.get(serving.KSERVE_LABEL):
            return _minimum("InferenceService", name, namespace, {"predictor": {"minReplicas": count}})
        if name := labels.get(serving.KNATIVE_LABEL):
            revision = {"metadata": {"annotations": {"autoscaling.knative.dev/min-scale": str(count)}}}
            return _minimum("ksvc", name, namespace, {"template": revision})
        if workload.kind == "RayCluster":
            words = "Ray owns the count: lower min_replicas in its Serve config, and minReplicas of its workers."
            return Change(words, autoscaler=f"RayCluster/{workload.name}")
        if hpa := self._scalers.get((namespace, workload.kind, workload.name)):
            return _through_hpa(hpa, count)
        if workload.kind not in scalers.SCALABLE_KINDS or _has_mixed_pods(workload):
            return Change("Change that where its pods are defined.")
        if not serving.OPERATOR_LABELS.isdisjoint(labels):
            return Change("An operator owns the count: change it in the resource from which this workload was made.")
        # With --current-replicas, the command fails if the workload has replicas that were not seen.
        template = "kubectl scale {}/{} -n {} --current-replicas={} --replicas={}"
        command = shell.command(template, workload.kind.lower(), workload.name, namespace, len(workload.groups), count)
        return Change(
            "Run" if self._knows_scalers else "Unless an autoscaler owns the count (none was read), run", command
        )


def _has_mixed_pods(workload: Workload) -> bool:
    """Tells whether the count that its controller keeps is of something other than its replicas."""
    has_workers = workload.kind != "LeaderWorkerSet" and any(group.workers for group in workload.groups)
    return has_workers or workload.is_disaggregated


def _through_hpa(hpa: scalers.Scaler, count: int) -> Change:
    title = f"ScaledObject/{hpa.scaled_object}" if hpa.scaled_object else f"HorizontalPodAutoscaler/{hpa.name}"
    if hpa.minimum <= count:
        words = f"{title} owns the count, and its minimum is only {hpa.minimum}: look at its target."
        return Change(words, autoscaler=title)
    if hpa.scaled_object:
        return _minimum("ScaledObject", hpa.scaled_object, hpa.namespace, {"minReplicaCount": count})
    return _minimum("HorizontalPodAutoscaler", hpa.name, hpa.namespace, {"minReplicas": count})


def _minimum(kind: str, name: str, namespace: str, spec: dict[str, object]) -> Change:
    patch = json.dumps({"spec": spec}, separators=(",", ":"))
    command = shell.command("kubectl patch {} {} -n {} --type=merge -p {}", kind.lower(), name, namespace, patch)
    return Change(f"{kind}/{name} owns the count, so lower its minimum", command, f"{kind}/{name}")
