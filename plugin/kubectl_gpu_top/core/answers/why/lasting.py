"""Asks first whether waiting can end: work that no node could ever hold is told so, whatever else holds it back."""

import msgspec

from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.placement import lasting_obstacles
from kubectl_gpu_top.core.answers.placement.placer import Placer
from kubectl_gpu_top.core.answers.why import autoscalers
from kubectl_gpu_top.core.answers.why.workloads import Workload
from kubectl_gpu_top.core.facts import backlog, gangs, objects


class LastingRule:
    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._small_enough: set[bytes] = set()  # It has the shapes of the pods that are not too large.

    def too_large(self, pod: objects.Pod) -> Cause | None:
        """Returns the cause if a pod or a template wants more GPUs than any node has."""
        shape = _gpu_shape(pod)
        if shape in self._small_enough:
            return None
        wanted = self._placer.reader.read(pod)
        found = lasting_obstacles.too_large(self._placer, pod, wanted)
        if not (found or wanted.why_too_large):  # A pod that is past a limit of ours says nothing of its twins.
            self._small_enough.add(shape)
        return found

    def too_large_in_queue(self, entry: backlog.QueueEntry) -> Cause | None:
        """Judges work that has no pod or template. Each of its resources may be wanted by another of its pods."""
        for name, amount in entry.largest_pod.items():
            container = objects.Container(resources=objects.Resources(limits={name: amount}))
            if found := self.too_large(objects.Pod(spec=objects.PodSpec(containers=[container]))):
                return found
        return None

    def settle_unknown(self, found: Cause, pod: objects.Pod) -> Cause:
        """Replaces a cause that is no more than a quotation, if it is certain without the pods that weren't read."""
        if found.reason != "other" or self._placer.cluster.snapshot.knows_pods(None):
            return found
        wanted = self._placer.reader.read(pod)
        if not (wanted.gpus and lasting_obstacles.never_fits(self._placer, pod, wanted)):
            return found
        too_much = lasting_obstacles.too_much_beside_gpus(self._placer, pod, wanted)
        remedy = "Ask for less in each pod, let it use other nodes, or add a larger node."
        return too_much or Cause("no-free-gpu", "no node that it may use could hold it when empty", remedy, lasts=True)

    def judge_gang(self, found: Cause, pods: list[objects.Pod], min_members: int) -> Cause:
        """Marks a gang's cause as lasting if the empty nodes could not hold its pods at once."""
        if found.lasts or not lasting_obstacles.never_fit_together(self._placer, pods, min_members):
            return found
        return found.plus("they would not fit even on empty nodes")._replace(lasts=True)

    def judge_queued(self, found: Cause, workload: Workload) -> Cause:
        """Marks a queue's cause as lasting if the work wants more GPUs at once than the whole cluster has."""
        if self.is_node_coming(workload):
            return found
        requests = (request for entry in workload.queue_entries if entry.held for request in entry.requests.items())
        for name, amount in requests:
            if (total := lasting_obstacles.gpus_in_cluster(self._placer, name)) and total < amount:
                remedy = f"Ask for at most {total} {name} at once, or add nodes."
                return found.plus(f"all nodes together have only {total} {name}")._replace(remedy=remedy, lasts=True)
        return found

    def is_node_coming(self, workload: Workload) -> bool:
        """Tells whether a node may be on its way for the workload, so that today's nodes set it no limit."""
        if any(entry.awaits_checks for entry in workload.queue_entries):  # Kueue orders nodes by such a check.
            return True
        return autoscalers.is_node_coming(workload, self._placer.cluster)

    def say_so(self, found: Cause, workload: Workload) -> Cause:
        """Adds that waiting won't help, if the obstacle lasts."""
        if not found.lasts:
            return found
        return found._replace(lasts=False) if self.is_node_coming(workload) else found.plus("waiting won't help")


def _gpu_shape(pod: objects.Pod) -> bytes:
    """Returns a key that is equal for pods that want the same GPUs. A pod with claims shares it with no other."""
    spec = pod.spec
    uid = pod.metadata.uid if spec.resource_claims else None
    annotations = {key: value for key, value in pod.metadata.annotations.items() if key not in gangs.ANNOTATIONS}
    return msgspec.json.encode((uid, spec.containers, spec.init_containers, spec.overhead, annotations))
