"""Indexes a snapshot's API objects.

An index holds no reference cycle, or a live view would keep every snapshot until Python next looks for cycles.
"""

import functools
import operator
import re
from collections import defaultdict

from kubectl_gpu_top.core.facts import admission, gangs, machines, nodes, objects, quantities, resources
from kubectl_gpu_top.core.facts.dra import claims
from kubectl_gpu_top.core.facts.snapshot import Exec, Snapshot

_MAX_OWNERS = 8
_POD_ORDER = operator.attrgetter("metadata.namespace", "metadata.name", "metadata.uid")
# Taints that mean "out of service". Others only reserve a node for pods that tolerate them.
_OUT_OF_SERVICE = re.compile(
    r"node\.kubernetes\.io/(?!memory-pressure).*|ToBeDeletedByClusterAutoscaler|karpenter\.sh/(disrupt|unregistered).*"
)
_NUMBER = re.compile(r"(\d{1,18})", re.ASCII)


class Cluster:
    def __init__(self, snapshot: Snapshot, unnarrowed: Snapshot | None = None) -> None:
        """Builds the indexes. `unnarrowed` is what `snapshot` was cut from, for checks that compare nodes."""
        self.snapshot = snapshot
        self.unnarrowed = unnarrowed or snapshot
        self.nodes = {
            node.metadata.name: node for node in sorted(snapshot.nodes, key=lambda node: natural(node.metadata.name))
        }
        self.pods_by_uid = {pod.metadata.uid: pod for pod in snapshot.pods}
        self.pods_on: dict[str | None, list[objects.Pod]] = defaultdict(list)
        for pod in snapshot.pods:
            self.pods_on[pod.spec.node_name].append(pod)
        for pods in self.pods_on.values():
            pods.sort(key=_POD_ORDER)
        self.execs_on: dict[str | None, list[tuple[objects.Pod, Exec]]] = defaultdict(list)
        for asked in snapshot.execs:
            if holder := self.pods_by_uid.get(asked.pod_uid):
                self.execs_on[holder.spec.node_name].append((holder, asked))
        self.claims = claims.Index(snapshot)
        self.is_gpu = functools.partial(_is_gpu, machines.gpu_resources(snapshot.vmis))
        self.machines = machines.Index(self.unnarrowed, self.is_gpu)
        self._owners = {owner.metadata.uid: owner.metadata for owner in (*snapshot.owners, *snapshot.vmis)}

    def unknown_resources(self, node: objects.Node) -> list[str]:
        """Returns the node's resources and DRA drivers that look like GPUs, and that we don't understand."""
        offered = (name for name, amount in node.status.capacity.items() if "/" in name and quantities.count(amount))
        unknown = {name for name in offered if resources.looks_like_a_gpu(name) and not self.is_gpu(name)}
        return sorted(unknown | self.claims.unknown_drivers_on(node.metadata.name))

    @functools.cached_property
    def refused_on(self) -> dict[str, list[objects.Pod]]:
        """Has the refused pods of each node whose kubelet refuses GPU pods. An unseen pod may have started since."""
        if not self.snapshot.knows_pods(None):
            return {}
        return {
            name: refused
            for name, node in self.nodes.items()
            if (refused := admission.standing_refusals(node, self.pods_on.get(name, ()), self.snapshot.taken_at))
        }

    def why_closed(self, node: objects.Node) -> str | None:
        """Returns why no new pod can get a GPU on the node, or None if one can."""
        if node.metadata.labels.get("gpu-workload") == "false":
            return "node is labelled gpu-workload=false"
        if not nodes.is_ready(node):
            return "node is not Ready"
        if node.spec.unschedulable:
            return "node is cordoned"
        for taint in node.spec.taints:
            if taint.effect != "PreferNoSchedule" and _OUT_OF_SERVICE.fullmatch(taint.key):
                return f"node has the taint {taint.key}"
        if node.metadata.name in self.refused_on:
            return admission.REFUSES_PODS
        slots = quantities.count(node.status.allocatable.get("pods", ""))
        pods = self.pods_on.get(node.metadata.name, ())
        full = slots is not None and len(pods) >= slots and sum(pod.active for pod in pods) >= slots
        return "node has no free pod slot" if full else None

    def controllers(self, pod: objects.Pod) -> list[tuple[str, str]]:
        """Returns the kind and the name of each known controller, from the pod's own outwards."""
        owner = pod.metadata.controller
        if owner is None or owner.kind == "Node":  # a static pod's mirror
            return []
        chain, revision = [(owner.kind, owner.name)], pod.metadata.labels.get("pod-template-hash")
        if owner.uid not in self._owners and owner.kind == "ReplicaSet" and owner.name.endswith(f"-{revision}"):
            return [*chain, ("Deployment", owner.name.rpartition("-")[0])]
        for _ in range(_MAX_OWNERS):
            known = self._owners.get(owner.uid)
            if known is None or known.controller is None:
                break
            owner = known.controller
            chain.append((owner.kind, owner.name))
        return chain

    def revision(self, pod: objects.Pod) -> int | None:
        """Returns the number that a Deployment gave the pod's ReplicaSet. Age can't tell it after a rollback."""
        owner = pod.metadata.controller
        known = self._owners.get(owner.uid) if owner else None
        return gangs.number(known.annotations.get(objects.REVISION)) if known else None

    def workload(self, pod: objects.Pod) -> str | None:
        """Returns `Kind/name` of the outermost controller that is known, or None for a bare pod."""
        chain = self.controllers(pod)
        return "/".join(chain[-1]) if chain else None

    def job(self, pod: objects.Pod) -> tuple[str, str]:
        """Returns the kind and the name of the pod's gang, else of its workload, else of the pod itself."""
        if member := gangs.member(pod):
            return member.title, member.key[2]
        kind, _, name = (self.workload(pod) or f"Pod/{pod.metadata.name}").partition("/")
        return kind, name


def _is_gpu(passed_through: set[str], resource: str) -> bool:
    return resource in passed_through or resources.classify(resource) is not None


def natural(name: str) -> list[str | int]:
    """Returns a sort key by which gpu-2 comes before gpu-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(name))]
