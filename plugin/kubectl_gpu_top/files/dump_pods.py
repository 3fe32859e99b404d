"""Tells whether a dump has every pod. It doesn't record what was asked for, so its other objects have to show that."""

import contextlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import msgspec

from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import lenient_decode, objects
from kubectl_gpu_top.files import documents

CONTROLLERS = {("apps", kind) for kind in ("ReplicaSet", "StatefulSet", "DaemonSet", "Deployment")} | {("batch", "Job")}
_PODLESS_NAMESPACES = {"kube-public", "kube-node-lease"}  # Every cluster has these.


class _Status(objects.Raw):
    ready_replicas: int = 0
    number_ready: int = 0
    ready: int | None = None
    active: int = 0

    @property
    def running(self) -> int:
        """Returns how many pods the controller says that it runs. An old cluster's Job has no count of ready ones."""
        return self.ready_replicas or self.number_ready or (self.active if self.ready is None else self.ready)


class _Spec(objects.Raw):
    template: msgspec.Raw = msgspec.Raw(b"{}")


class _Controller(objects.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


@dataclass
class _Workload:
    title: str
    namespace: str
    uid: str
    running: int
    owns_gpu_pods: bool


@dataclass
class Omission:
    """Says which pods a dump lacks. `what` completes a sentence that begins with "the dump has"."""

    what: str
    complete_namespaces: list[str]


class Evidence:
    """Collects the objects of a dump that show which pods there should be."""

    def __init__(self) -> None:
        self._workloads: dict[str, _Workload] = {}
        self.pod_lists: list[set[str]] = []  # Each list is kept as its pods' namespaces.
        self.listed_namespaces: set[str] = set()

    def add_controller(self, kind: str, document: documents.Json) -> None:
        with contextlib.suppress(msgspec.ValidationError):  # One that can't be read shows nothing.
            controller = lenient_decode.decode_whole(document, _Controller)
            metadata, running = controller.metadata, controller.status.running
            title = f"{kind} {metadata.namespace}/{metadata.name}"
            # A Deployment's pods belong to its ReplicaSets.
            owns_gpu_pods = running > 0 and kind != "Deployment" and _asks_for_gpus(controller)
            self._workloads[title] = _Workload(title, metadata.namespace, metadata.uid, running, owns_gpu_pods)

    def omission(self, pods: Collection[objects.Pod]) -> Omission | None:
        """Returns the first sign that pods are missing, or None if the dump looks complete."""
        namespaces = {pod.metadata.namespace or "default" for pod in pods}
        short = self._short_of_pods(pods, namespaces)
        complete = sorted(namespaces - {workload.namespace for workload in short})
        # A cluster that runs anything has its system pods in one namespace and its users' in another.
        if len(namespaces) < 2:
            return Omission(f"pods of the namespace {min(namespaces)} only" if namespaces else "no pods", complete)
        if short:
            return Omission(f"fewer pods of {short[0].title} than the {short[0].running} that it runs", complete)
        if self._is_by_namespace() and not self._covers_every_namespace(namespaces):
            return Omission(f"separate lists of pods for {len(namespaces)} namespaces, which may not be all", complete)
        return None

    def _short_of_pods(self, pods: Collection[objects.Pod], namespaces: set[str]) -> list[_Workload]:
        """Returns the workloads that lack pods. Pods come and go during a dump, so only GPU workloads must add up."""
        owned = Counter(owner.uid for pod in pods if (owner := pod.metadata.controller))
        return [
            workload
            for workload in self._workloads.values()
            if (workload.running > 0 and (workload.namespace or "default") not in namespaces)
            or (workload.owns_gpu_pods and owned[workload.uid] < workload.running)
        ]

    def _is_by_namespace(self) -> bool:
        """Tells whether the pods were listed one namespace at a time."""
        return len(self.pod_lists) > 1 and all(len(namespaces) < 2 for namespaces in self.pod_lists)

    def _covers_every_namespace(self, with_pods: set[str]) -> bool:
        """Tells whether each known namespace has a list. Empty lists name none, so they are only counted."""
        expected = self.listed_namespaces | _PODLESS_NAMESPACES
        return "kube-system" in with_pods and self.pod_lists.count(set()) >= len(expected - with_pods)


def _asks_for_gpus(controller: _Controller) -> bool:
    return trimming.wants_gpu(lenient_decode.decode_whole(controller.spec.template, objects.Pod))
