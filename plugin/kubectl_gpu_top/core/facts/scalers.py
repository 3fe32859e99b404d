"""Defines what is known of the autoscalers that own a workload's count of replicas."""

from collections.abc import Iterable

import msgspec
from msgspec import field

from gpu_probe.text_kinds import Namespace, Public, WorkloadName
from kubectl_gpu_top.core.facts import objects, valid_names

SCALABLE_KINDS = ("Deployment", "StatefulSet", "LeaderWorkerSet", "Rollout", "ReplicaSet")


class Scaler(msgspec.Struct, omit_defaults=True):
    """Sums up a HorizontalPodAutoscaler."""

    namespace: Namespace
    name: WorkloadName
    target_kind: Public  # one of `SCALABLE_KINDS`
    target_name: WorkloadName
    minimum: int
    scaled_object: WorkloadName | None = None  # KEDA made it from this, and would undo a change to it.


class _Spec(objects.Raw):
    scale_target_ref: objects.OwnerReference = field(default_factory=objects.OwnerReference)
    min_replicas: int = 1


class HorizontalPodAutoscaler(objects.Object):
    spec: _Spec = field(default_factory=_Spec)


def summarize(listed: Iterable[HorizontalPodAutoscaler], pods: Iterable[objects.Pod]) -> list[Scaler]:
    """Keeps the autoscalers that may own a server's replicas."""
    wanted = namespaces(pods)
    return [
        _scaler(hpa)
        for hpa in listed
        if hpa.metadata.namespace in wanted and hpa.spec.scale_target_ref.kind in SCALABLE_KINDS
    ]


def namespaces(pods: Iterable[objects.Pod]) -> set[str]:
    """Returns the namespaces that have a server."""
    return {pod.metadata.namespace for pod in pods if pod.server}


def _scaler(hpa: HorizontalPodAutoscaler) -> Scaler:
    target, owners = hpa.spec.scale_target_ref, hpa.metadata.owner_references
    scaled_object = next((owner.name for owner in owners if owner.kind == "ScaledObject"), None)
    name = valid_names.name(hpa.metadata.name)
    return Scaler(hpa.metadata.namespace, name, target.kind, target.name, hpa.spec.min_replicas, scaled_object)
