"""Decides whether a pod fits: a node must offer its resources, match its selectors and taints, and have room."""

import copy
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers.placement import (
    free_resources,
    node_counts,
    node_filter,
    pod_requests,
    repaired_nodes,
    volume_reach,
)
from kubectl_gpu_top.core.answers.placement.candidate_nodes import Candidates
from kubectl_gpu_top.core.answers.placement.free_resources import Availability, Resource
from kubectl_gpu_top.core.answers.placement.node_counts import NodeSet
from kubectl_gpu_top.core.attribution import supply
from kubectl_gpu_top.core.facts import lenient_decode, needs, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster

_NODES_IN_A_MESSAGE = 3
_OLD_SNAPSHOT = "the snapshot is from a release that kept no selectors, tolerations or CPU requests"


class Fit(NamedTuple):
    """Tells whether a pod fits. `obstacles.explain` gives the reason where it doesn't."""

    fits: bool | None  # None means that it is unknown.
    nodes: NodeSet  # The pod fits on these. If its fit is unknown, nothing that was judged keeps it off them.
    candidates: Candidates
    why_unknown: str | None = None


class _NodeRules(NamedTuple):
    """Holds the nodes that a pod's selectors and tolerations allow, and why those rules may not be all."""

    selected: NodeSet
    tolerated: NodeSet
    why_unsure: str | None


class Placer:
    """Judges pods against what the cluster has left, and can set resources aside for one pod after another."""

    def __init__(
        self, cluster: Cluster, without: Iterable[str] = (), capacity_rows: list[supply.Row] | None = None
    ) -> None:
        """No pod is placed on the nodes named in `without`. `FreeResources` explains `capacity_rows`."""
        self.cluster = cluster
        self.free = free_resources.FreeResources(cluster, capacity_rows)
        self.node_filter = node_filter.NodeFilter(self.free.nodes)
        self.volumes = volume_reach.VolumeReach(cluster.snapshot.volume_claims, self.node_filter)
        self.repaired = repaired_nodes.RepairedNodes(self.free)
        self.usable_nodes = self.node_filter.all_nodes & ~self._nodes_named(without)
        self.reader = pod_requests.RequestReader(self.free, self.usable_nodes)
        waiting = (pod for pod in cluster.snapshot.pods if pod.active and not pod.spec.node_name)
        self.promised_nodes = self._nodes_named(pod.status.nominated_node_name for pod in waiting)
        self._opted_out_nodes = self._nodes_named(
            name for name, node in cluster.nodes.items() if node.metadata.labels.get("gpu-workload") == "false"
        )
        self.refusing_nodes = self._nodes_named(cluster.refused_on)
        self._anti_affinity_nodes = self._find_anti_affinity_nodes()
        self._unreadable_pods = _pods_with_unreadable_spec(cluster)
        self._changed_free: dict[Resource, node_counts.NodeCounts] = {}
        self._gpus_set_aside_on: dict[Resource, NodeSet] = defaultdict(int)

    def candidates(self, pod: objects.Pod) -> Candidates:
        """Returns the pod's requests with what is available of them, before any node is ruled out."""
        wanted = self.reader.read(pod)
        availability = {request.resource: self.availability(request.resource) for request in wanted.requests}
        return Candidates(pod, wanted, availability, self.usable_nodes)

    def fit(self, pod: objects.Pod) -> Fit:
        """Judges any pod. A running pod is judged as its replacement would be, while it still holds its resources."""
        candidates, rules = self.candidates(pod), self._read_node_rules(pod)
        wanted = candidates.wanted
        candidates.narrow(rules.selected, rules.tolerated)
        if why_unknown := self._why_nothing_is_known(pod, wanted):
            return Fit(None, candidates.with_room, candidates, why_unknown)
        if not candidates.with_room:
            why_unknown = self._why_it_may_fit_after_all(wanted)
            return Fit(None if why_unknown else False, 0, candidates, why_unknown)
        certain, why_none_is_certain = self._without_contested_nodes(pod, candidates.with_certain_room)
        why_unsure = rules.why_unsure or wanted.why_unsure
        if certain and not why_unsure:
            return Fit(True, certain, candidates)
        why_unknown = why_unsure or why_none_is_certain or candidates.why_room_is_uncertain()
        return Fit(None, candidates.with_room, candidates, why_unknown)

    def place(self, pod: objects.Pod) -> Fit:
        """Judges a pod, and if it may fit, sets its requests aside on one node. The result names only that node."""
        fit = self.fit(pod)
        wanted = fit.candidates.wanted
        if not fit.nodes or not wanted.gpus:
            return fit
        # The fullest node is taken, so that large gaps stay for large pods.
        fullest = self.availability(wanted.gpus[0].resource).free.with_smallest(fit.nodes)
        node_index = node_counts.first_index(fullest)
        for resource, amount, _ in wanted.requests:
            taken = self.availability(resource).free.at(node_index) if resource.is_all_or_nothing else amount
            self.change_free(node_index, resource, -taken)
        return fit._replace(nodes=node_counts.single(node_index))

    def allowed_nodes(self, pod: objects.Pod) -> NodeSet:
        """Returns the nodes that the pod's selectors and tolerations allow, whatever they offer or have free."""
        rules = self._read_node_rules(pod)
        return self.usable_nodes & rules.selected & rules.tolerated

    def fork(self) -> "Placer":
        """Returns a copy in which pods can be placed without changing this one."""
        other = copy.copy(self)
        other._changed_free, other._gpus_set_aside_on = self._changed_free.copy(), self._gpus_set_aside_on.copy()
        return other

    def availability(self, resource: Resource) -> Availability:
        """Returns what is available after the pods that were placed so far."""
        availability = self.free.availability(resource)
        if resource in self._changed_free:
            availability = dataclasses.replace(availability, free=self._changed_free[resource])
        for other, nodes in self._gpus_set_aside_on.items():
            if _may_share_cards(resource, other):
                availability = dataclasses.replace(availability, shared=availability.shared | nodes)
        return availability

    def change_free(self, node_index: int, resource: Resource, change: int) -> None:
        """Frees an amount of a resource on one node, or sets it aside if the change is negative."""
        self._changed_free[resource] = self.availability(resource).free.plus(node_index, change)
        if resource.is_gpu and change < 0:
            self._gpus_set_aside_on[resource] |= node_counts.single(node_index)

    def is_unreadable(self, pod: objects.Pod) -> bool:
        """Tells whether a field that decides the pod's placement could not be decoded."""
        return pod.metadata.key in self._unreadable_pods

    def may_share_a_card(self, pod: objects.Pod, wanted: pod_requests.PodRequests) -> bool:
        """Tells whether several of the pod's containers ask for shares, which one card may serve."""
        wants_shared_cards = any(self.free.availability(request.resource).shared for request in wanted.gpus)
        return wants_shared_cards and sum(map(bool, map(resources.container_request, pod.spec.containers))) > 1

    def node_names(self, nodes: NodeSet) -> list[str]:
        return [self.free.node_names[node_index] for node_index in node_counts.indexes(nodes)]

    def first_node_name(self, nodes: NodeSet) -> str:
        return self.free.node_names[node_counts.first_index(nodes)]

    def list_nodes(self, nodes: NodeSet) -> str:
        """Names the first nodes for a message, and counts the rest."""
        first = itertools.islice(node_counts.indexes(nodes), _NODES_IN_A_MESSAGE)
        return text.some([self.free.node_names[node_index] for node_index in first], total=nodes.bit_count())

    def _nodes_named(self, names: Iterable[str | None]) -> NodeSet:
        node_indexes = self.free.node_indexes
        return node_counts.node_set(node_indexes[name] for name in names if name in node_indexes)

    def _read_node_rules(self, pod: objects.Pod) -> _NodeRules:
        """Applies the pod's selectors and tolerations. An old snapshot lacks them, so its pods may go anywhere."""
        if pod.needs is None:
            return _NodeRules(self.node_filter.all_nodes, self.node_filter.all_nodes, _OLD_SNAPSHOT)
        why_unsure = None
        if pod.needs.unjudged:
            why_unsure = f"it has {' and '.join(pod.needs.unjudged)}, which only the scheduler can judge"
        elif not node_filter.understands(pod.spec):
            why_unsure = "its affinity or its tolerations compare numbers"
        selected = self.node_filter.selected(pod.spec) & self.volumes.nodes(pod)
        return _NodeRules(selected, self.node_filter.tolerated(pod.spec), why_unsure)

    def _why_nothing_is_known(self, pod: objects.Pod, wanted: pod_requests.PodRequests) -> str | None:
        """Says why it can't even be told that the pod fits nowhere."""
        if wanted.why_too_large:
            return wanted.why_too_large
        if self.is_unreadable(pod):
            return "its spec could be read only in part"
        wants_extended_resource = any("/" in request.resource.name for request in wanted.requests)
        if not wanted.gpus and (wanted.has_unread_claim or not wants_extended_resource):
            return wanted.why_unsure or "it asks for no GPU, and nodes without GPUs were not read"
        if self.cluster.snapshot.source in ("local", "exec") or not self.cluster.snapshot.knows_nodes:
            return "the cluster's nodes were not read"
        return "its containers may share a card" if self.may_share_a_card(pod, wanted) else None

    def _why_it_may_fit_after_all(self, wanted: pod_requests.PodRequests) -> str | None:
        """Says why a pod may have a node although none of the candidates has room."""
        if scope := self.cluster.snapshot.node_scope:
            return f"only some nodes were read ({scope})"
        if any(devices.another_may_fit for devices in wanted.chosen_devices):
            return "the scheduler may take another alternative of its ResourceClaim"
        return None

    def _without_contested_nodes(self, pod: objects.Pod, nodes: NodeSet) -> tuple[NodeSet, str | None]:
        """Drops the nodes whose free GPUs the pod may not get, and gives the first reason that applied."""
        available = nodes & ~self.promised_nodes & ~self._opted_out_nodes & ~self.refusing_nodes
        barred = self._anti_affinity_nodes.get(None, 0) | self._anti_affinity_nodes.get(pod.metadata.namespace, 0)
        why = None
        if available & barred:
            why = "a running pod's anti-affinity may keep it off the nodes that have room"
        elif nodes & self.promised_nodes:
            why = "the free GPUs are on a node that is promised to a pod that preempts others"
        elif nodes & self._opted_out_nodes:
            why = "the free GPUs are on a node that is labelled gpu-workload=false"
        elif nodes & self.refusing_nodes:
            why = "the free GPUs are on a node whose kubelet refuses GPU pods"
        return available & ~barred, why

    def _find_anti_affinity_nodes(self) -> dict[str | None, NodeSet]:
        """Returns the nodes that running pods' anti-affinity may close to each namespace. None stands for all."""
        closed: dict[str | None, NodeSet] = defaultdict(int)
        for pod in self.cluster.snapshot.pods:
            if not (pod.needs and needs.APART in (pod.needs.unjudged or ()) and pod.active and pod.spec.node_name):
                continue
            its_node = self._nodes_named([pod.spec.node_name]) & self.usable_nodes
            # A pod on a node that is being drained may move to any other.
            reach = its_node if its_node and not pod.needs.repels_afar else self.usable_nodes
            closed[None if pod.needs.repels_other_namespaces else pod.metadata.namespace] |= reach
        return closed


def _may_share_cards(resource: Resource, other: Resource) -> bool:
    """Tells whether two different GPU resources may draw on the same cards. Two extended resources never do."""
    return resource.is_gpu and resource != other and not resource.kind == other.kind == "gpu"


def _pods_with_unreadable_spec(cluster: Cluster) -> set[tuple[str, str]]:
    return {
        (damaged.namespace, damaged.name)
        for damaged in cluster.snapshot.unreadable
        if damaged.kind == "Pod"
        and any(field.startswith("spec") or lenient_decode.PLACEMENT_FIELDS.match(field) for field in damaged.fields)
    }
