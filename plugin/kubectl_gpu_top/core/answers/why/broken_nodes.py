"""Explains work that would run if a node were repaired. What is wrong, and the remedy, are the audit's."""

import functools
from collections import defaultdict
from collections.abc import Callable

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers import audit, checklist, findings, incidents
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.placement import node_counts, repaired_nodes, wording
from kubectl_gpu_top.core.answers.placement.candidate_nodes import Candidates
from kubectl_gpu_top.core.answers.placement.free_resources import Resource
from kubectl_gpu_top.core.answers.placement.node_counts import NodeCounts
from kubectl_gpu_top.core.answers.placement.placer import Placer
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import checks, node_sample
from kubectl_gpu_top.core.attribution.checks import refusals, wedged
from kubectl_gpu_top.core.attribution.faults import why_no_pod_starts
from kubectl_gpu_top.core.facts import lifecycle, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster


class BrokenNodeRule:
    def __init__(self, placer: Placer) -> None:
        self._placer, self._cluster, self._repaired = placer, placer.cluster, placer.repaired
        self._room_once_repaired = functools.cache(self._count_room_once_repaired)

    def explain_misfit(self, candidates: Candidates, pods: int = 1) -> Cause | None:
        """Returns a cause if the broken nodes would have room for this many of such pods."""
        spec, wanted = candidates.pod.spec, candidates.wanted
        if not (wanted.gpus and self._faults):
            return None
        fitting = self._repaired.node_filter.selected(spec) & self._placer.volumes.nodes(candidates.pod)
        if candidates.offering:  # Where no node offers the resource, a broken one is the answer, whatever its taints.
            fitting &= self._repaired.node_filter.tolerated(spec)
        fitting = candidates.may_have_free((part for part in wanted.requests if not part.resource.is_gpu), fitting)
        for request in wanted.gpus:
            fitting = self._room_once_repaired(request.resource).at_least(max(1, request.amount), fitting)
        first = wanted.gpus[0]
        if not fitting or self._room_once_repaired(first.resource).sum(fitting) < pods * first.amount:
            return None
        node = self._placer.first_node_name(fitting)
        result = _cause(self._faults[node], f"wants {wording.request(first)}; {node} would have room, but is broken")
        others = fitting.bit_count() - 1
        return result.plus(f"audit has {text.plural(others, 'more broken node')} with room") if others else result

    def explain_refusal(self, pod: objects.Pod) -> Cause:
        """Explains a controller that replaces this pod in vain."""
        node = pod.spec.node_name or ""
        return _cause(self._faults[node], f"its pods go to {node}, which refuses them")

    def explain_taint(self, obstacle: Cause, candidates: Candidates) -> Cause:
        """Adds the finding if the tainted node that has room is broken, since opening it would then do harm."""
        closed = candidates.selected & ~candidates.allowed
        with_room = candidates.may_have_free(candidates.wanted.requests, closed)
        meant = with_room or (closed if obstacle.reason == "taint" else 0)
        if not meant or (node := self._placer.first_node_name(meant)) not in self._faults_of_tainted:
            return obstacle
        cause = _cause(self._faults_of_tainted[node], f"{obstacle.message}; {node} is broken")
        return cause._replace(reason=obstacle.reason) if candidates.allowed else cause

    def stranded_pods(self) -> list[objects.Pod]:
        """Lists the GPU pods that are bound to a node on which none can start, and have not started."""
        return [pod for node in self._faults_that_strand for pod in self._unstarted_on[node]]

    def explain_stranded(self, pod: objects.Pod) -> Cause:
        node = pod.spec.node_name or ""
        return _cause(self._faults_that_strand[node], f"it can't start on {node}, which is broken")

    def doubt_room(self, with_room: node_counts.NodeSet) -> str:
        """Returns a remark on those of these nodes where the scheduler counts a card that may be wedged, if any."""
        if doubted := with_room & self._nodes_with_stuck_cards:
            return f", but a GPU on {self._placer.list_nodes(doubted)} is {wedged.SYMPTOM}, and may be wedged"
        return ""

    @functools.cached_property
    def _nodes_with_stuck_cards(self) -> node_counts.NodeSet:
        samples = (node_sample.NodeSample.latest(self._cluster, node) for node in self._placer.free.nodes)
        return node_counts.node_set(
            index
            for index, sample in enumerate(samples)
            if sample and any(wedged.has_symptom(sample, device) for device in sample.devices)
        )

    @functools.cached_property
    def _unstarted_on(self) -> dict[str, list[objects.Pod]]:
        unstarted, known = defaultdict(list), self._cluster.nodes
        for pod in self._cluster.snapshot.pods:
            node = pod.spec.node_name or ""
            waits = node in known and pod.status.phase == "Pending" and not pod.metadata.deletion_timestamp
            if waits and (resources.gpu_request(pod) or self._cluster.claims.held_by.get(pod.metadata.uid)):
                unstarted[node].append(pod)
        return unstarted

    @functools.cached_property
    def _faults_that_strand(self) -> dict[str, findings.Finding]:
        return self._audit(tuple(self._unstarted_on), _strands_pods)

    @functools.cached_property
    def _faults_of_tainted(self) -> dict[str, findings.Finding]:
        return self._audit(tuple(name for name, node in self._cluster.nodes.items() if node.spec.taints), _breaks_node)

    @functools.cached_property
    def _faults(self) -> dict[str, findings.Finding]:
        """Has each broken node's leading finding. Only the nodes that hold GPUs back are audited, to save time."""
        suspects = tuple(name for name, node in self._cluster.nodes.items() if self._holds_gpus_back(node))
        return self._audit(suspects, _breaks_node)

    def _audit(
        self, suspects: tuple[str, ...], counts: Callable[[checklist.TracedFinding, Cluster], bool]
    ) -> dict[str, findings.Finding]:
        """Returns, for each of these nodes, the cause of its worst finding that counts."""
        cluster = self._cluster
        if not suspects:
            return {}
        narrowed = Cluster(Selection(node=suspects).narrow_snapshot(cluster.snapshot), cluster.unnarrowed)
        result = audit.run(narrowed)
        breaking = {entry.finding.identity for entry in result.traced if counts(entry, cluster)}
        faults: dict[str, findings.Finding] = {}
        for incident in incidents.gather(result.findings):
            if any(finding.identity in breaking for finding in incident.members):
                faults.setdefault(incident.lead.node, incident.lead)
        return faults

    def _holds_gpus_back(self, node: objects.Node) -> bool:
        repaired = self._repaired
        capacity, allocatable = repaired.gpus_in(node.status.capacity), repaired.gpus_in(node.status.allocatable)
        is_closed = self._cluster.why_closed(node) is not None
        return is_closed or allocatable < capacity or repaired.offers_nothing(node) or repaired.lacks_cards(node)

    def _count_room_once_repaired(self, resource: Resource) -> NodeCounts:
        """Counts what each broken node would have free. The other nodes count as 0."""
        indexes = map(self._placer.free.node_indexes.__getitem__, self._faults)
        return NodeCounts.from_mapping({index: self._room_on(index, resource) for index in indexes})

    def _room_on(self, node_index: int, resource: Resource) -> int:
        node, availability = self._placer.free.nodes[node_index], self._placer.free.availability(resource)
        capacity = resources.counts(node.status.capacity).get(resource.name, 0)
        if self._repaired.offers_nothing(node) or (capacity and self._repaired.lacks_cards(node)):
            capacity = repaired_nodes.expected_capacity(node, resource.name)
        elif not capacity or availability.shared & node_counts.single(node_index):
            return availability.free.at(node_index)
        pods = self._placer.free.pods_on(node_index)
        return capacity - sum(resources.pod_request(pod).get(resource.name, 0) for pod in pods)


def _cause(finding: findings.Finding, lead: str) -> Cause:
    evidence = f" ({finding.evidence})" if finding.evidence not in finding.message else ""
    return Cause("broken-node", f"{lead}: {finding.message}{evidence}", finding.remedy)


def _strands_pods(entry: checklist.TracedFinding, _: Cluster) -> bool:
    """A kubelet that refuses pods strands none: it fails them at once."""
    return entry.finding.code != refusals.CODE and why_no_pod_starts([entry.defect]) is not None


def _breaks_node(entry: checklist.TracedFinding, cluster: Cluster) -> bool:
    """Tells whether a finding is a reason for GPUs to be out of reach, unlike a slow link or a tenant's misuse."""
    finding = entry.finding
    if finding.severity == "critical":
        return entry.check in checks.ALL or entry.defect.where is None
    if finding.code == "count-mismatch":  # A node that is being upgraded or removed has no device plugin either.
        node = cluster.nodes[finding.node]
        is_planned = node.spec.unschedulable or lifecycle.planned_change(node, cluster.snapshot.taken_at)
        return finding.severity == "warning" and not is_planned
    return finding.severity == "warning" and entry.check in checks.ALL and entry.defect.where is None
