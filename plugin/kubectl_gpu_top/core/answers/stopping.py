"""Says how to stop a whole workload, in a way that can be undone and that no controller undoes by itself."""

import json

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers.names import ObjectRef
from kubectl_gpu_top.core.facts import backlog_objects, gangs, objects, scalers, serving
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.lineage import Lineage

_SCALABLE_KINDS = (*scalers.SCALABLE_KINDS, "ReplicationController")
_SUSPENDABLE_KINDS = ("Job", "JobSet", "TrainJob", "RayJob", "AppWrapper")
_COUNT_OWNER_LABELS = frozenset({serving.KSERVE_LABEL, serving.KNATIVE_LABEL, *serving.OPERATOR_LABELS})
_HALTED: dict[str, object] = {"runStrategy": "Halted", "running": None}  # KubeVirt refuses a VM that has both.


class Stopper:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, snapshot = cluster, cluster.snapshot
        self._scaled_objects = {
            ObjectRef(hpa.namespace, hpa.target_kind, hpa.target_name): hpa.scaled_object
            for hpa in snapshot.scalers or ()
        }
        self._kueue_workloads = {
            ObjectRef(entry.namespace, owner.kind, owner.name): entry.name
            for entry in (snapshot.backlog.admitted if snapshot.backlog else ())
            if entry.system == "Kueue"
            for owner in entry.owners
        }
        self._lineage = Lineage(cluster)
        self._above = {
            ObjectRef(owner.metadata.namespace, owner.kind, owner.metadata.name): above
            for owner in snapshot.outer_owners
            if (above := owner.metadata.controller)
        }

    def target(self, pod: objects.Pod) -> ObjectRef | None:
        """Returns the outermost object that keeps the pod running, or None if that is unknown or the pod is bare."""
        chain = self._cluster.controllers(pod)
        if len(chain) > 1 and chain[-1][0] == "CronJob":  # It never touches a Job that it has started.
            chain.pop()
        if not chain:
            return None
        (kind, name), member = chain[-1], gangs.member(pod)
        # Only labels lead to these owners, since the objects in between may not have been read.
        if member and member.title in ("TrainJob", "LeaderWorkerSet") and kind in ("JobSet", "Pod", "StatefulSet"):
            kind, name = member.title, pod.metadata.labels[member.key[1].name]
        elif member and kind == "Job" and member.title != "Job":
            return None
        target, passed = ObjectRef(pod.metadata.namespace, kind, name), set()
        while target in self._above and target not in passed:  # A tenant can make objects own each other.
            passed.add(target)
            target = ObjectRef(target.namespace, self._above[target].kind, self._above[target].name)
        return target

    def command(self, pod: objects.Pod) -> str | None:
        """Returns the command that ends all pods of the pod's target, or None if there is no such command."""
        target = self.target(pod)
        if target is None or not _COUNT_OWNER_LABELS.isdisjoint(pod.metadata.labels):
            return None
        if target.kind in _SCALABLE_KINDS:
            return self._scale_to_zero(target)
        if workload := self._kueue_workloads.get(target):
            return _patch(f"workloads.{backlog_objects.KUEUE}", workload, target.namespace, {"active": False})
        if self.is_queued(pod):
            return None
        if target.kind == "Notebook":
            template = "kubectl annotate notebooks.kubeflow.org {} -n {} kubeflow-resource-stopped=true"
            return shell.command(template, target.name, target.namespace)
        if target.kind == "VirtualMachine":
            return _patch("virtualmachine", target.name, target.namespace, _HALTED)
        return set_suspended(target, True)

    def is_queued(self, pod: objects.Pod) -> bool:
        """Tells whether a label shows that Kueue runs the pod's job, and so would resume it."""
        is_labelled = (backlog_objects.KUEUE_QUEUE_LABEL in metadata.labels for metadata in self._lineage.of(pod))
        return pod.metadata.controller is not None and any(is_labelled)

    def _scale_to_zero(self, target: ObjectRef) -> str:
        """A HorizontalPodAutoscaler leaves a workload without replicas alone, but KEDA would scale it up again."""
        if scaled_object := self._scaled_objects.get(target):
            template = "kubectl annotate scaledobject {} -n {} autoscaling.keda.sh/paused-replicas=0"
            return shell.command(template, scaled_object, target.namespace)
        return scale(target.kind, target.name, target.namespace, 0)


def is_batch(kind: str) -> bool:
    """Tells whether workloads of this kind run to an end, so that stopping one loses its progress."""
    return kind in _SUSPENDABLE_KINDS or kind in gangs.KUBEFLOW_KINDS


def scale(kind: str, name: str, namespace: str | None, replicas: int) -> str:
    return shell.command("kubectl scale {} {} -n {} --replicas={}", kind.lower(), name, namespace, replicas)


def set_suspended(job: ObjectRef, is_suspended: bool) -> str | None:
    """Returns the command that suspends or resumes a job, or None if its kind is not known to allow that."""
    if not is_batch(job.kind):
        return None
    spec: dict[str, object] = {"suspend": is_suspended}
    if job.kind in gangs.KUBEFLOW_KINDS:
        spec = {"runPolicy": spec}
    return _patch(job.kind.lower(), job.name, job.namespace, spec)


def _patch(resource: str, name: str, namespace: str | None, spec: dict[str, object]) -> str:
    patch = json.dumps({"spec": spec}, separators=(",", ":"))
    return shell.command("kubectl patch {} {} -n {} --type merge -p {}", resource, name, namespace, patch)
