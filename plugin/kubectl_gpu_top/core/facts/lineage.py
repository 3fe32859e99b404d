"""Finds the controllers above a pod. They are always in the pod's own namespace, whatever it refers to."""

from collections.abc import Iterator

from kubectl_gpu_top.core.facts import gangs, objects
from kubectl_gpu_top.core.facts.cluster import Cluster

# These controllers are read for their snoozes, labels and own controllers. Each has its API group.
OUTER_KINDS = {
    "Deployment": "apps",
    "DaemonSet": "apps",
    "CronJob": "batch",
    "JobSet": "jobset.x-k8s.io",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io",
    "TrainJob": "trainer.kubeflow.org",
    "InferenceService": "serving.kserve.io",
    "VirtualMachine": "kubevirt.io",
    **dict.fromkeys(("RayCluster", "RayJob", "RayService"), "ray.io"),
    **dict.fromkeys(("Notebook", *gangs.KUBEFLOW_KINDS), "kubeflow.org"),
    **dict.fromkeys(("Rollout", "Workflow"), "argoproj.io"),
}


def plural(kind: str) -> str:
    return f"{kind.lower()}s"


class Lineage:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, snapshot = cluster, cluster.snapshot
        direct = (owner.metadata for owner in (*snapshot.owners, *snapshot.vmis))
        self._direct = {(owner.namespace, owner.uid): owner for owner in direct}
        self._outer = {(owner.kind, *owner.metadata.key): owner.metadata for owner in snapshot.outer_owners}

    def names(self, pod: objects.Pod) -> list[tuple[str, str]]:
        """Returns the kind and the name of each controller that the pod, or one that was read, refers to."""
        chain = self._cluster.controllers(pod)
        if member := gangs.member(pod):  # The workers of a LeaderWorkerSet lead to it only by their labels.
            chain.append((member.title, pod.metadata.labels[member.key[1].name]))
        for kind, name in chain:  # The chain grows as outer controllers name their own.
            outer = self._outer.get((kind, pod.metadata.namespace, name))
            if outer and (above := outer.controller) and (above.kind, above.name) not in chain:
                chain.append((above.kind, above.name))
        return chain

    def of(self, pod: objects.Pod) -> Iterator[objects.Metadata]:
        """Yields the pod's metadata, and that of each controller above it that was read."""
        yield pod.metadata
        namespace, owner = pod.metadata.namespace, pod.metadata.controller
        if owner and (direct := self._direct.get((namespace, owner.uid))):
            yield direct
        for kind, name in self.names(pod) if self._outer else ():
            if outer := self._outer.get((kind, namespace, name)):
                yield outer
