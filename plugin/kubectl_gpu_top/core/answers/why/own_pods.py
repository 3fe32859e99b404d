"""Says what it means that a pod waits for room which other pods of its own workload hold."""

import json
from collections.abc import Sequence

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.answers import cause, stopping
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.why import families
from kubectl_gpu_top.core.facts import objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster

SCALABLE_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "ReplicationController")
_SERVING_KINDS = (*SCALABLE_KINDS, "Rollout", "LeaderWorkerSet", "RayCluster")  # Their pods never finish.
_NO_SURGE: object = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
_RECREATE: object = {"type": "Recreate", "rollingUpdate": None}


def explain_terminating(obstacle: Cause, own: Sequence[objects.Pod]) -> Cause:
    message = f"{obstacle.message}; it would fit {cause.once_they_end(own)}, of its own workload"
    return Cause("own-pods", message, cause.wait_for_termination(own))


def replaces(cluster: Cluster, pod: objects.Pod, other: objects.Pod) -> bool:
    """Tells whether `pod` is of a later ReplicaSet of the same Deployment. Without their numbers, it is taken to be."""
    ours, theirs = cluster.controllers(pod), cluster.controllers(other)
    if not (len(ours) > 1 and ours[0][0] == "ReplicaSet" and ours[1:] == theirs[1:] and ours[0] != theirs[0]):
        return False
    our_number, their_number = cluster.revision(pod), cluster.revision(other)
    return our_number is None or their_number is None or our_number > their_number


def explain_replaced(cluster: Cluster, obstacle: Cause, pod: objects.Pod, new_pods: Sequence[objects.Pod]) -> Cause:
    """Explains a pod of an earlier revision, which the rollout removes once enough new pods are ready."""
    message = f"{obstacle.message}; it is of an earlier revision, and the update has placed {cause.list_pods(new_pods)}"
    status = shell.command("kubectl rollout status deployment {} -n {}", cluster.job(pod)[1], pod.metadata.namespace)
    return Cause("own-pods", message, f"Check that the new pods become ready, so that the update goes on: {status}")


def explain_update(
    cluster: Cluster, obstacle: Cause, pod: objects.Pod, family: families.Family, old_pods: Sequence[objects.Pod]
) -> Cause:
    """Explains an update whose new pod needs the room of `old_pods`, which stay until it is ready."""
    (_, revision), (kind, name), *_ = cluster.controllers(pod)
    namespace = pod.metadata.namespace
    message = f"{obstacle.message}; the update waits for its own old {text.noun_for(len(old_pods), 'pod')}"
    message += f" {cause.list_pods(old_pods)}, which the rollout keeps until a new one is ready"
    if len(old_pods) == 1:
        strategy, step = _NO_SURGE, "set maxSurge 0 and maxUnavailable 1, which stops one replica at a time"
    else:
        strategy, step = _RECREATE, "set the strategy Recreate, which stops all replicas during an update"
    if kind == "Deployment":
        patch = json.dumps({"spec": {"strategy": strategy}}, separators=(",", ":"))
        step += f" ({shell.command('kubectl patch deployment {} -n {} -p {}', name, namespace, patch)})"
    else:
        step = f"have {kind} {name} stop old pods before it starts new ones"
    if started := family.staying_by_controller[revision]:
        message += f"; it has placed {text.plural(started, 'new pod')}, so it may go on by itself"
        step = f"if the update stays stuck once its new pods are ready, {step}"
    return Cause("own-pods", message, cause.either(step, obstacle.remedy))


def add_update_strategy(cluster: Cluster, refused: Cause, template: objects.Pod, family: families.Family) -> Cause:
    """Offers a strategy without surge if a quota refuses an update's new pod, and an old one holds as much."""
    for pod in family.staying:
        is_old = replaces(cluster, template, pod)
        if is_old and (resources.pod_request(pod), pod.needs) == (resources.pod_request(template), template.needs):
            return explain_update(cluster, refused, template, family, [pod])._replace(
                reason=refused.reason, blockers=refused.blockers
            )
    return refused


def explain_shortage(cluster: Cluster, obstacle: Cause, pod: objects.Pod, pod_families: families.Families) -> Cause:
    """Explains a workload that has more pods than would fit, even if all other work ended."""
    family, (kind, name) = pod_families.of(pod), cluster.job(pod)
    holds = f"{obstacle.message}; the room that it needs is held by its own {cause.list_pods(family.staying)}"
    if _starts_at_once(pod, pod_families):
        message = f"{holds}, so {kind} {name} doesn't fit at once"
        return Cause(
            "own-pods", message, cause.either("submit it with fewer or smaller pods", obstacle.remedy), lasts=True
        )
    if kind not in _SERVING_KINDS:
        message = f"{holds}, so its pods can only run in turn"
        step = "wait if its pods finish one by one, or else give it fewer pods"
        return Cause("own-pods", message, cause.either(step, obstacle.remedy))
    step = f"give its {kind} fewer replicas"
    if kind in SCALABLE_KINDS:
        step = f"run fewer replicas ({stopping.scale(kind, name, pod.metadata.namespace, len(family.staying))})"
    message = f"{holds}, so it has more replicas than there is room for"
    return Cause("own-pods", message, cause.either(step, obstacle.remedy), lasts=True)


def _starts_at_once(pod: objects.Pod, pod_families: families.Families) -> bool:
    """Tells whether the family is one job. The groups of a LeaderWorkerSet are replicas of a job instead."""
    if job := families.lockstep_job(pod):
        return pod_families.of(pod).staying_jobs == {job}
    is_replica = any(owner.kind in SCALABLE_KINDS for owner in pod.metadata.owner_references)
    return not is_replica and pod_families.lacks_members(pod)
