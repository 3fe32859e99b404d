"""Describes the nodes at their best: empty, back in service, and with every card that they should have."""

import functools

import msgspec

from kubectl_gpu_top.core.answers.placement import node_counts, node_filter
from kubectl_gpu_top.core.answers.placement.free_resources import UNLIMITED, FreeResources, Resource
from kubectl_gpu_top.core.answers.placement.node_counts import NodeCounts, NodeSet
from kubectl_gpu_top.core.answers.placement.pod_requests import Request
from kubectl_gpu_top.core.facts import nodes, objects, resources, units, vendors

_USUAL_CARDS = 8  # A node whose driver is down may not say how many cards it has.
# These taints report a node's state, so tolerating one is no remedy.
STATE_TAINT_PREFIXES = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/",
)


class RepairedNodes:
    """A size errs on the large side, so what doesn't fit here fits on none of today's nodes, ever."""

    def __init__(self, free: FreeResources) -> None:
        self._free, self._cluster = free, free.cluster
        self.sizes = functools.cache(self._count_sizes)

    @functools.cached_property
    def node_filter(self) -> node_filter.NodeFilter:
        return node_filter.NodeFilter(list(map(_back_in_service, self._free.nodes)))

    @functools.cached_property
    def are_all_known(self) -> bool:
        """Tells whether every GPU node of the cluster was read, and in full."""
        snapshot = self._cluster.snapshot
        is_partial = snapshot.node_scope or snapshot.source in ("local", "exec") or snapshot.gap("nodes")
        return not is_partial and not any(damaged.kind == "Node" and damaged.matters for damaged in snapshot.unreadable)

    def large_enough(self, requests: list[Request], among: NodeSet) -> NodeSet:
        for request in requests:
            among = self.sizes(request.resource).at_least(max(1, request.amount), among)
        return among

    def gpus_in(self, amounts: objects.Quantities) -> int:
        return sum(count for name, count in resources.counts(amounts).items() if self._cluster.is_gpu(name))

    def offers_nothing(self, node: objects.Node) -> bool:
        return not (self.gpus_in(node.status.capacity) or self._cluster.claims.vendors_on(node.metadata.name))

    def lacks_cards(self, node: objects.Node) -> bool:
        return self.gpus_in(node.status.capacity) < _all_labelled_cards(node)

    def _count_sizes(self, resource: Resource) -> NodeCounts:
        availability = self._free.availability(resource)
        offering = set(node_counts.indexes(availability.offered))
        sizes = {index: availability.total.at(index) for index in offering}
        sizes |= {index: UNLIMITED for index in node_counts.indexes(availability.unknown) if not sizes[index]}
        if resource.is_gpu and resource.kind != "card-memory":
            for index in range(len(self._free.nodes)):
                sizes[index] = max(sizes.get(index, 0), self._gpus_it_should_have(index, resource, index in offering))
        return NodeCounts.from_mapping(sizes)

    def _gpus_it_should_have(self, node_index: int, resource: Resource, is_offered: bool) -> int:
        """Returns how much of a resource the node has with its unhealthy and its missing cards."""
        node = self._free.nodes[node_index]
        if not is_offered:
            return expected_capacity(node, resource.name) if self.offers_nothing(node) else 0
        if self._cluster.claims.why_unknown_on(node.metadata.name):
            return UNLIMITED
        if resource.kind == "cards":
            return max(self.gpus_in(node.status.capacity), _all_labelled_cards(node))
        ledger = self._free.ledgers(node_index).get(resource.name)
        if ledger and ledger.cards:  # Its capacity counts shares, and a container gets at most one of each card.
            return len(ledger.cards)
        if self.lacks_cards(node):
            return max(expected_capacity(node, resource.name), _capacity(node, resource.name))
        return _capacity(node, resource.name)


def expected_capacity(node: objects.Node, resource: str) -> int:
    """Returns how much of a resource or a DeviceClass the node should have, by its labels."""
    for name in nodes.gpu_vendors(node) & vendors.ALL.keys():
        vendor = vendors.ALL[name]
        if resource in (vendor.resource, vendor.dra_driver, *node.status.capacity):
            return _labelled_cards(node, name) or _USUAL_CARDS
    return 0


def _capacity(node: objects.Node, resource: str) -> int:
    return resources.counts(node.status.capacity).get(resource, 0)


def _all_labelled_cards(node: objects.Node) -> int:
    return sum(_labelled_cards(node, vendor) for vendor in nodes.gpu_vendors(node) & vendors.ALL.keys())


def _labelled_cards(node: objects.Node, vendor: str) -> int:
    return nodes.cloud_cards(node).get(vendor) or units.labelled_devices(node, vendors.ALL[vendor].resource) or 0


def _back_in_service(node: objects.Node) -> objects.Node:
    """Returns the node as it would be if it were Ready, not cordoned, and without the taints that report a state."""
    taints = [taint for taint in node.spec.taints if not taint.key.startswith(STATE_TAINT_PREFIXES)]
    return msgspec.structs.replace(node, spec=objects.NodeSpec(taints=taints), status=objects.NodeStatus())
