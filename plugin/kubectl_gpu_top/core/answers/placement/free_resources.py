"""Counts how much each node has, and has left, of anything that a pod may request."""

import functools
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kubectl_gpu_top.core.answers.placement import claim_supply
from kubectl_gpu_top.core.answers.placement.node_counts import NodeCounts, NodeSet, node_set
from kubectl_gpu_top.core.attribution import allocators, supply, unreadable
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import needs, objects, quantities, resources, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra.api_objects import ExactRequest

UNLIMITED = 1 << 63  # No quantity of Kubernetes is larger.
_ON_EVERY_NODE = ("cpu", "memory", "pods", "ephemeral-storage")

Kind = Literal[
    "gpu",  # An extended resource counts the GPUs, as nvidia.com/gpu does.
    "claim",  # A ResourceClaim selects DRA devices.
    "cards",  # The pod's scheduler gives it cards, or fractions of them, without a device plugin.
    "card-memory",  # The pod needs this much memory on one card.
    "other",  # The resource is no GPU: CPU, memory, a pod slot, or another extended resource.
]


@dataclass(frozen=True, slots=True)
class Resource:
    """Names something that a pod may request and that each node has an amount of."""

    kind: Kind
    name: str  # For a claim, this is its DeviceClass.
    shape: bytes = b""  # It tells apart the claims that select different devices of one class.
    device_request: ExactRequest | None = field(default=None, compare=False)

    @classmethod
    def for_claim(cls, request: ExactRequest) -> "Resource":
        return cls("claim", request.device_class_name, request.shape, request)

    @property
    def is_gpu(self) -> bool:
        return self.kind != "other"

    @property
    def is_all_or_nothing(self) -> bool:
        """Tells whether a claim wants every device that it selects on a node."""
        return self.device_request is not None and self.device_request.allocation_mode == "All"


@dataclass(frozen=True)
class Availability:
    """Holds the amounts of one resource on all nodes."""

    offered: NodeSet  # These nodes have the resource, or may have it.
    total: NodeCounts
    free: NodeCounts  # This is the most that one pod could get.
    unknown: NodeSet  # On these nodes, `free` means nothing.
    free_at_most: NodeCounts  # This is the upper bound on the nodes in `unknown`.
    shared: NodeSet  # There a scheduler packs pods onto cards, so a pod may not fit although enough is free.
    percent_left: NodeCounts  # This is the most that is left of any one card that pods share.

    def largest_fit(self, among: NodeSet) -> int | None:
        """Returns the most that one pod could get on one of these nodes, or None if that is unknown."""
        largest = self.free.largest(among)
        return None if self.free_at_most.at_least(largest + 1, among & self.unknown) else largest


class _NodeAmount(NamedTuple):
    """Holds one node's part of an `Availability`."""

    total: int
    free: int | None
    is_shared: bool = False
    percent_left: int = 0
    free_at_most: int = UNLIMITED


_Amounts = dict[int, _NodeAmount]  # The key is a node's index.


def built_in_requests(pod: objects.Pod) -> dict[str, int]:
    """Returns the pod's requests for Kubernetes' built-in resources. In an old snapshot, that is only its pod slot."""
    return {**pod.needs.requests, "pods": 1} if pod.needs else {"pods": 1}


class FreeResources:
    """Counts a resource on all nodes when it is first asked for."""

    def __init__(self, cluster: Cluster, capacity_rows: list[supply.Row] | None = None) -> None:
        """`capacity` passes the rows that it shows, so that its two tables agree. Otherwise they are counted here."""
        self.cluster, self.nodes, self.node_names = cluster, list(cluster.nodes.values()), list(cluster.nodes)
        self.node_indexes = {name: node_index for node_index, name in enumerate(self.node_names)}
        self.nodes_offering = _index_by_resource(self.nodes)
        self._has_given_rows = capacity_rows is not None
        self._rows: dict[str, list[supply.Row]] = defaultdict(list)
        self._nodes_with_given_row: dict[str, set[int]] = defaultdict(set)
        for row in capacity_rows or ():
            self._rows[row.node].append(row)
            for name in (row.resource, row.gpu_type):
                self._nodes_with_given_row[name].add(self.node_indexes[row.node])
        self.claim_supply = claim_supply.ClaimSupply(cluster, self._rows_on)
        self.availability = functools.cache(self._count_availability)
        self.ledgers = functools.cache(self._read_ledgers)
        self._requested = functools.cache(self._add_up_requests)

    def pods_on(self, node_index: int) -> list[objects.Pod]:
        """Returns the pods that hold resources on a node."""
        return [pod for pod in self.cluster.pods_on.get(self.node_names[node_index], ()) if pod.active]

    def _read_ledgers(self, node_index: int) -> dict[str, base.Ledger]:
        return allocators.ledgers(self.nodes[node_index], self.pods_on(node_index))

    def _rows_on(self, node: str) -> list[supply.Row]:
        if not self._has_given_rows and node not in self._rows:
            # A cordoned node is counted as open, because a pod may tolerate the cordon.
            self._rows[node] = supply.count_resources(self.cluster, self.cluster.nodes[node], as_if_open=True).rows
        return self._rows[node]

    def _row(self, node_index: int, resource: str) -> supply.Row | None:
        rows = self._rows_on(self.node_names[node_index])
        return next((row for row in rows if resource in (row.resource, row.gpu_type)), None)

    def _count_availability(self, resource: Resource) -> Availability:
        amounts = self._amounts(resource)
        unknown = {index: amount.free_at_most for index, amount in amounts.items() if amount.free is None}
        return Availability(
            offered=node_set(amounts),
            total=NodeCounts.from_mapping({index: amount.total for index, amount in amounts.items()}),
            free=NodeCounts.from_mapping({index: amount.free or 0 for index, amount in amounts.items()}),
            unknown=node_set(unknown),
            free_at_most=NodeCounts.from_mapping(unknown),
            shared=node_set(index for index, amount in amounts.items() if amount.is_shared),
            percent_left=NodeCounts.from_mapping({index: amount.percent_left for index, amount in amounts.items()}),
        )

    def _amounts(self, resource: Resource) -> _Amounts:
        """Returns the amount on each node that offers the resource, or may offer it."""
        name, all_nodes = resource.name, range(len(self.nodes))
        if resource.device_request:
            return self._claimable_devices(resource.device_request)
        if resource.kind == "gpu":
            return self._gpus(name)
        if resource.kind == "cards":
            return {index: amount for index in all_nodes if (amount := self._shareable_cards_on(index, name))}
        if resource.kind == "card-memory":
            return {index: self._card_memory_on(index, allocators.CARD_MEMORY[name]) for index in all_nodes}
        offering = all_nodes if name in _ON_EVERY_NODE else self.nodes_offering.get(name, ())
        return {index: self._unrequested_on(index, name) for index in offering}

    def _gpus(self, resource: str) -> _Amounts:
        """Counts an extended resource. On a node where no device plugin serves it, DRA may."""
        amounts = self._gpus_served_by_dra(resource)
        for index in self._nodes_with_given_row[resource].union(self.nodes_offering.get(resource, ())):
            by_device_plugin = self._gpus_on(index, resource)
            if by_device_plugin.total or index not in amounts:
                amounts[index] = by_device_plugin
        return amounts

    def _gpus_on(self, node_index: int, resource: str) -> _NodeAmount:
        row = self._row(node_index, resource)
        if row is None:
            return self._unrequested_on(node_index, resource)
        ledger = self.ledgers(node_index).get(resource)
        is_shared = resource in allocators.MEMORY_UNITS or bool(ledger and ledger.unit == "replica")
        total = sum(not card.withheld for card in ledger.cards) if ledger and ledger.cards else row.allocatable
        return _NodeAmount(total, None if row.reserved is None else row.largest_fit, is_shared)

    def _gpus_served_by_dra(self, resource: str) -> _Amounts:
        classes, vendor = self.cluster.claims.classes, resources.vendor(resource)
        if (class_name := classes.serving(resource)) is not None:
            return self._claimable_devices(ExactRequest(class_name))
        if classes.were_read or not vendor or resource != vendors.ALL[vendor].resource:
            return {}
        # The DeviceClasses were not read, so one of them may or may not serve the resource with the vendor's devices.
        amounts = self._claimable_devices(ExactRequest(vendors.ALL[vendor].dra_driver))
        for index, amount in amounts.items():
            if amount.free:
                amounts[index] = _NodeAmount(amount.total, None, free_at_most=amount.free)
        return amounts

    def _claimable_devices(self, request: ExactRequest) -> _Amounts:
        snapshot, amounts = self.cluster.snapshot, {}
        if snapshot.gap("resourceslices"):
            amounts = dict.fromkeys(range(len(self.nodes)), _NodeAmount(0, None))
        for node in self.claim_supply.node_names:
            certain, unclear = self.claim_supply.matching(node, request)
            total, free = len(certain) + len(unclear), self.claim_supply.largest_fit(node, request)
            if total or free is None:
                amounts[self.node_indexes[node]] = _NodeAmount(total, None if snapshot.gap("resourceclaims") else free)
        return amounts

    def _shareable_cards_on(self, node_index: int, request_name: str) -> _NodeAmount | None:
        """Counts the whole cards that are free, and what is left of the emptiest card that pods share."""
        shared = allocators.shared_cards(request_name, self.nodes[node_index], self.pods_on(node_index))
        if shared is None:
            return None
        if shared.resource is None:
            return _NodeAmount(0, None)
        if self._row(node_index, shared.resource) is None:
            return None
        percent_left = round(100 * (1 - min(shared.fractions_taken, default=1)))
        return self._gpus_on(node_index, shared.resource)._replace(percent_left=percent_left)

    def _card_memory_on(self, node_index: int, card_resource: str) -> _NodeAmount:
        """Returns the memory of the node's largest card, and the most that is left on any one card."""
        ledger = self.ledgers(node_index).get(card_resource)
        cards = (ledger and ledger.cards) or []
        memory_left = [card.memory_left for card in cards if card.room]
        largest = max((card.memory or UNLIMITED for card in cards), default=UNLIMITED)
        if not cards or None in memory_left or not self.cluster.snapshot.knows_pods(None):
            return _NodeAmount(int(largest), None)
        return _NodeAmount(int(largest), int(max(filter(None, memory_left), default=0)), is_shared=True)

    def _unrequested_on(self, node_index: int, resource: str) -> _NodeAmount:
        """Subtracts the requests of a node's pods from what it has allocatable."""
        node = self.nodes[node_index]
        quantity = node.status.allocatable.get(resource, "")
        is_extended = "/" in resource
        total = quantities.count(quantity) if is_extended else needs.amounts({resource: quantity}).get(resource)
        requested, has_cpu_and_memory = self._requested(node_index)
        is_counted = self.cluster.snapshot.knows_pods(None) and (
            has_cpu_and_memory or is_extended or resource == "pods"
        )
        if total is None or not is_counted or unreadable.why_unknown(self.cluster, node):
            return _NodeAmount(total or 0, None)
        return _NodeAmount(total, total - requested[resource])

    def _add_up_requests(self, node_index: int) -> tuple[Counter[str], bool]:
        """Returns what a node's pods request, and whether that includes the CPU and memory of all of them."""
        pods = self.pods_on(node_index)
        requested: Counter[str] = Counter()
        for pod in pods:
            for name, amount in (resources.pod_request(pod) | built_in_requests(pod)).items():
                requested[name] += amount
        return requested, all(pod.needs for pod in pods)


def _index_by_resource(nodes: list[objects.Node]) -> dict[str, list[int]]:
    """Returns, for each resource, the indexes of the nodes that have any of it."""
    offering: dict[str, list[int]] = {}
    for node_index, node in enumerate(nodes):
        capacity, allocatable = node.status.capacity, node.status.allocatable
        for name in capacity | allocatable:
            if quantities.count(capacity.get(name, 0)) or quantities.count(allocatable.get(name, 0)):
                offering.setdefault(name, []).append(node_index)
    return offering
