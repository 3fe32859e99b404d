"""Explains a pod from the scheduler's own message, for a user who can't see the nodes, or all the pods on them.

Such a user can change only her own workloads, so each remedy is either that or a question for an administrator. Pods
are pointed out but are never blockers, since it is unknown whether their end would be enough.
"""

import functools
from collections import defaultdict

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers import cause
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.placement import wording
from kubectl_gpu_top.core.answers.placement.placer import Fit, Placer
from kubectl_gpu_top.core.answers.why import families, own_pods
from kubectl_gpu_top.core.facts import objects, rejections, resources

_BESIDE_GPUS = ("cpu", "memory", "ephemeral-storage", "pods")
_HOLDERS_CONSIDERED = 20  # Only the largest are looked at, so that a pod's cost doesn't grow with its namespace.
_ASK_FOR_NODES = "ask an administrator what the GPU nodes offer"


class PartialViewRule:
    def __init__(self, placer: Placer, pod_families: families.Families) -> None:
        self._placer, self._cluster, self._families = placer, placer.cluster, pod_families
        self._knows_nodes = self._cluster.snapshot.knows_nodes
        self._applies = not (self._knows_nodes and self._cluster.snapshot.knows_pods(None))
        self._parse = functools.cache(rejections.parse)

    def explain(self, pod: objects.Pod, fit: Fit) -> Cause | None:
        """Returns the cause that the scheduler's message shows, or None if it shows none or all is in sight."""
        message = next((condition.message for condition in pod.status.conditions or ()), None)
        if not (self._applies and message):
            return None
        if nominated := pod.status.nominated_node_name:
            return Cause("other", f"the scheduler is making room for it on {nominated}", "Wait for pods there to end.")
        found = self._furthest_obstacle(pod, fit, self._parse(message))
        quote = cause.quote(message.partition(" preemption:")[0])
        return found and found.plus(f"the scheduler says {quote}")

    def _furthest_obstacle(self, pod: objects.Pod, fit: Fit, said: rejections.Rejections) -> Cause | None:
        """Goes by the nodes that passed the most tests, since those are the nearest to taking the pod."""
        if said.devices:  # Claims are tested last of all.
            return self._explain_lack_of_gpus(pod, fit, said)
        if said.volume:
            return self._placer.volumes.add_every_place(_explain_volume(pod), pod)
        if said.other_pods:
            remedy = "Loosen its pod affinity, anti-affinity or topology spread."
            return Cause("other", "a node has room for it, but rules about other pods keep it off", remedy)
        short_of_gpus = max((count for name, count in said.short_of.items() if _may_be_gpu(name)), default=0)
        # More nodes lack such a resource than lack GPUs, so one of them has the GPUs free.
        if scarce := [name for name, count in said.short_of.most_common() if count > short_of_gpus]:
            return _explain_room_beside_gpus(scarce)
        # The pod's taints and selectors were judged already if the nodes are in sight.
        closed = None if self._knows_nodes else _explain_closed_nodes(said)
        if not short_of_gpus:
            return closed
        # A node without any GPU is short of them too, so the GPUs may all be on the nodes that are closed to the pod.
        if closed and said.gpu_taint is not None and not self._has_running_twin(pod, fit):
            return closed.plus("the nodes that it may use have too few GPUs free, or none at all")
        return self._explain_lack_of_gpus(pod, fit, said)

    def _has_running_twin(self, pod: objects.Pod, fit: Fit) -> bool:
        """Tells whether a pod with the same tolerations holds such GPUs, which shows that some are within reach."""
        return any(holder.spec.tolerations == pod.spec.tolerations for holder in self._holders_in_reach(pod, fit))

    def _explain_lack_of_gpus(self, pod: objects.Pod, fit: Fit, said: rejections.Rejections) -> Cause:
        wants = " and ".join(map(wording.request, fit.candidates.wanted.gpus)) or "devices"
        if said.is_lasting and not said.devices and not self._knows_nodes:
            message = f"wants {wants}; no node that it may use has that many even when empty"
            remedy = f"Check the resource's name and amount, and its tolerations and selector, or {_ASK_FOR_NODES}."
            return Cause("no-free-gpu", message, remedy, lasts=True)
        result = Cause("no-free-gpu", f"wants {wants}; no node that it may use has that many free", "")
        if self._knows_nodes:
            remedy = "Wait for other work to end, or ask an administrator for more GPUs."
        else:
            remedy = "Ask an administrator whether a node that it may use is large enough: only then does waiting help."
            if said.taint or said.selector:
                result = result.plus("there may be GPUs on the nodes that a taint or its selector rules out")
        return self._with_holders(result._replace(remedy=remedy), pod, fit)

    def _with_holders(self, result: Cause, pod: objects.Pod, fit: Fit) -> Cause:
        """Points out the pods of the namespace that hold such GPUs. The workload's own are never offered for ending."""
        holders, family = self._holders_in_reach(pod, fit), self._families.of(pod)
        for holder in holders:
            if own_pods.replaces(self._cluster, pod, holder) and _could_take_place_of(pod, holder):
                return own_pods.explain_update(self._cluster, result, pod, family, [holder])
        if others := [holder for holder in holders if not family.is_own(holder)]:
            step = "end one of those pods if you can spare it, which may make room"
            result = result.plus(f"in its namespace, GPUs are held by {cause.list_pods(others)}")
        elif holders:
            step = "run it with fewer pods or GPUs"
            result = result.plus(f"its own workload holds GPUs in {cause.list_pods(holders)}")
        else:
            return result
        return result._replace(remedy=cause.either(step, result.remedy))

    def _holders_in_reach(self, pod: objects.Pod, fit: Fit) -> list[objects.Pod]:
        """Returns pods of the same namespace that hold what this one wants, on nodes that it may be able to use."""
        name = next(iter(resources.gpu_request(pod)), "")
        holders = self._holders.get((pod.metadata.namespace, name), [])[:_HOLDERS_CONSIDERED]
        if not self._knows_nodes:
            return [holder for holder in holders if not _selectors_conflict(pod, holder)]
        indexes = self._placer.free.node_indexes
        on_nodes = ((holder, indexes.get(holder.spec.node_name or "")) for holder in holders)
        return [holder for holder, index in on_nodes if index is not None and fit.nodes >> index & 1]

    @functools.cached_property
    def _holders(self) -> dict[tuple[str, str], list[objects.Pod]]:
        """Has the pods that hold each GPU resource in each namespace, those with the most first."""
        holders = defaultdict(list)
        for pod in self._cluster.snapshot.pods:
            if pod.active and pod.spec.node_name and not pod.metadata.deletion_timestamp:
                for name in resources.gpu_request(pod):
                    holders[pod.metadata.namespace, name].append(pod)
        for (_, name), pods in holders.items():
            pods.sort(key=lambda pod: -resources.gpu_request(pod)[name])
        return holders


def _may_be_gpu(name: str) -> bool:
    """Tells whether a resource in a message may be a GPU. One whose name was redacted is taken to be."""
    return bool(resources.classify(name)) or resources.looks_like_a_gpu(name) or name.startswith("[")


def _explain_volume(pod: objects.Pod) -> Cause:
    claims = f" ({text.some(pod.volume_claims)})" if pod.volume_claims else ""
    describe = cause.see("kubectl describe pvc -n {}", pod.metadata.namespace)
    remedy = f"Mount a claim that the GPU nodes can reach, or ask an administrator for GPUs near this one. {describe}"
    return Cause("volume", f"a node has room for it, but can't use a volume that it mounts{claims}", remedy)


def _explain_room_beside_gpus(scarce: list[str]) -> Cause:
    is_built_in = scarce[0] in _BESIDE_GPUS or scarce[0].startswith("hugepages-")
    if scarce[0] == "pods":
        remedy = "Wait for a pod there to end, or ask an administrator to raise the kubelet's maxPods."
        return Cause("cpu-or-memory", "the node that comes nearest to taking it runs its limit of pods", remedy)
    names = " and ".join(name for name in scarce if name != "pods")
    message = f"the node that comes nearest to taking it has too little {names}"
    return Cause("cpu-or-memory" if is_built_in else "other", message, f"Request less {names}, or {_ASK_FOR_NODES}.")


def _explain_closed_nodes(said: rejections.Rejections) -> Cause | None:
    """Names a taint or the selector. No toleration is advised for a taint that may mark a node as out of use."""
    if said.gpu_taint is not None:
        taint = f"the taint {{{said.gpu_taint}}}" if said.gpu_taint else "their taint"
        remedy = f"Ask an administrator whether your work may tolerate {taint}."
        if resources.classify(said.gpu_taint.partition(":")[0]):  # Such a taint only keeps other work off the GPUs.
            remedy = f"Add a toleration for {taint}."
        return Cause("taint", "nodes that seem to be the GPU nodes have a taint that it doesn't tolerate", remedy)
    if said.selector:
        message = f"no node {'whose taints it tolerates ' if said.taint else ''}matches its selector"
        remedy = "Correct its nodeSelector or its node affinity, or ask an administrator for the GPU nodes' labels"
        return Cause("selector", message, remedy + (" and taints." if said.taint else "."))
    if said.taint:
        remedy = "Ask an administrator which taint your work may tolerate, or when the nodes will be back."
        return Cause("taint", "the nodes are cordoned, or have taints that it doesn't tolerate", remedy)
    return None


def _selectors_conflict(pod: objects.Pod, other: objects.Pod) -> bool:
    theirs = other.spec.node_selector or {}
    return any(theirs.get(key, value) != value for key, value in (pod.spec.node_selector or {}).items())


def _could_take_place_of(pod: objects.Pod, other: objects.Pod) -> bool:
    """Tells whether the pod wants the same GPUs as the other, on the same nodes."""
    ours, theirs = (
        (resources.gpu_request(each), each.spec.node_selector, each.spec.affinity, each.spec.tolerations)
        for each in (pod, other)
    )
    return ours == theirs
