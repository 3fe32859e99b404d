"""Groups pods into families. The pods of one workload are a family, and none of them is ended for another."""

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from kubectl_gpu_top.core.facts import gangs, objects
from kubectl_gpu_top.core.facts.cluster import Cluster

_Tie = tuple[str, str, str]  # It has a namespace, a kind of tie, and a name.


@dataclass(eq=False)
class Family:
    """Holds the pods that share their outermost controller, their operator's job or their PodGroup."""

    placed: list[objects.Pod] = field(default_factory=list)  # These have a node, and may be terminating.
    waiting: list[objects.Pod] = field(default_factory=list)

    @functools.cached_property
    def placed_uids(self) -> frozenset[str]:
        return frozenset(pod.metadata.uid for pod in self.placed)

    @functools.cached_property
    def staying(self) -> list[objects.Pod]:
        """Has the placed pods that are not terminating."""
        return [pod for pod in self.placed if not pod.metadata.deletion_timestamp]

    @functools.cached_property
    def staying_uids(self) -> frozenset[str]:
        return frozenset(pod.metadata.uid for pod in self.staying)

    @functools.cached_property
    def staying_by_controller(self) -> Counter[str]:
        """Counts the staying pods by the name of their own controller."""
        return Counter(owner.name for pod in self.staying if (owner := pod.metadata.controller))

    @functools.cached_property
    def placed_by_pod_group(self) -> Counter[str | None]:
        return Counter(map(gangs.pod_group, self.placed))

    @functools.cached_property
    def staying_jobs(self) -> set[object]:
        return set(map(lockstep_job, self.staying))

    @functools.cached_property
    def waiting_by_job(self) -> dict[object, list[objects.Pod]]:
        """Has the waiting pods by their `lockstep_job`."""
        jobs: dict[object, list[objects.Pod]] = {}
        for pod in self.waiting:
            jobs.setdefault(lockstep_job(pod), []).append(pod)
        return jobs

    @functools.cached_property
    def last_in_order(self) -> objects.Pod | None:
        """Has the staying pod that a StatefulSet would end first if it shrank."""
        return max(self.staying, key=ordinal, default=None)

    def may_end(self, pod: objects.Pod) -> bool:
        """Tells whether a plan to make room for this family may count on the pod's end."""
        return pod.metadata.uid not in self.staying_uids

    def is_own(self, pod: objects.Pod) -> bool:
        return pod.metadata.uid in self.placed_uids


class Families:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_tie: dict[_Tie, Family] = {}
        self._by_uid: dict[str, Family] = {}
        entries = cluster.snapshot.backlog.queue_entries if cluster.snapshot.backlog else []
        self._min_members = {(entry.namespace, entry.name): entry.pods for entry in entries if entry.system != "Kueue"}
        self._unread: dict[str, list[objects.Pod]] = {}  # A namespace is grouped when it is first asked about.
        for pod in cluster.snapshot.pods:
            self._unread.setdefault(pod.metadata.namespace, []).append(pod)

    def of(self, pod: objects.Pod) -> Family:
        """Returns the family of a pod, or of a controller's template."""
        self._read(pod.metadata.namespace)
        return self._by_uid.get(pod.metadata.uid) or self._join(pod)

    def named(self, namespace: str, kind: str, name: str) -> Family:
        """Returns the family of a controller or a PodGroup of which only the name is known."""
        self._read(namespace)
        return self._by_tie.get((namespace, kind, name)) or Family()

    def lacks_members(self, pod: objects.Pod) -> bool:
        """Tells whether the pod's PodGroup has placed fewer pods than must start together, or may have."""
        group = gangs.pod_group(pod)
        if group is None:
            return False
        minimum = self._min_members.get((pod.metadata.namespace, group))
        return minimum is None or self.of(pod).placed_by_pod_group[group] < minimum

    def _read(self, namespace: str) -> None:
        for pod in self._unread.pop(namespace, ()):
            if pod.active:
                self._add(pod)

    def _add(self, pod: objects.Pod) -> None:
        family = self._by_uid[pod.metadata.uid] = self._join(pod)
        if pod.spec.node_name:
            family.placed.append(pod)
        elif not pod.metadata.deletion_timestamp:
            family.waiting.append(pod)

    def _join(self, pod: objects.Pod) -> Family:
        """Returns the family that the pod has a tie to, or a new one, and gives it the pod's other ties."""
        ties = list(self._ties(pod))
        family = next(filter(None, map(self._by_tie.get, ties)), None) or Family()
        for tie in ties:
            self._by_tie.setdefault(tie, family)
        return family

    def _ties(self, pod: objects.Pod) -> Iterator[_Tie]:
        namespace, labels = pod.metadata.namespace, pod.metadata.labels
        if not gangs.NAME_KEYS.isdisjoint(labels) and (member := gangs.member(pod)):
            label = member.key[1].name  # The label names a whole LeaderWorkerSet, and the key only one of its groups.
            yield namespace, label, labels[label]
        if pod.metadata.annotations and (group := gangs.pod_group(pod)):
            yield namespace, "PodGroup", group
        # A pod may be another's controller, as Spark's driver is.
        for kind, name in self._cluster.controllers(pod) or [("Pod", pod.metadata.name)]:
            yield namespace, kind, name


def ordinal(pod: objects.Pod) -> int:
    """Returns the number of a StatefulSet's pod, and -1 for any other pod."""
    owner = pod.metadata.controller
    number = gangs.number(pod.metadata.name.rpartition("-")[2]) if owner and owner.kind == "StatefulSet" else None
    return -1 if number is None else number


def lockstep_job(pod: objects.Pod) -> object:
    """Returns a key for the pod's job if that does no work until all its pods run, or else None.

    A RayCluster works with the workers that it has, and the pods of an Indexed Job may run one after another.
    Those of a Volcano job may too, unless its PodGroup says otherwise.
    """
    member = None if gangs.NAME_KEYS.isdisjoint(pod.metadata.labels) else gangs.member(pod)
    if member is None or member.key[1].has_spare_cards or member.key[1].needs_index or member.title == "VolcanoJob":
        return None
    return member.key
