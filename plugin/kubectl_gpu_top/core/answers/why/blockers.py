"""Finds the pods whose end would make room: a few, on one node, and if possible those that are idle or terminating."""

import enum
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from kubectl_gpu_top.core.answers import pod_use
from kubectl_gpu_top.core.answers.placement import free_resources, node_counts
from kubectl_gpu_top.core.answers.placement.candidate_nodes import Candidates
from kubectl_gpu_top.core.answers.placement.free_resources import Resource
from kubectl_gpu_top.core.answers.placement.node_counts import NodeCounts, NodeSet
from kubectl_gpu_top.core.answers.placement.pod_requests import Request
from kubectl_gpu_top.core.answers.why import families
from kubectl_gpu_top.core.attribution import allocators, node_sample, trimming
from kubectl_gpu_top.core.facts import objects, resources, stacks
from kubectl_gpu_top.core.facts.dra.api_objects import ExactRequest

_NODES_TRIED = 3  # Only this many nodes of each group are tried, so that the work doesn't grow with the cluster.

MayEnd = Callable[[objects.Pod], bool]


class EvictionCost(enum.IntEnum):
    IDLE_OR_TERMINATING = 0
    ORDINARY = 1
    SYSTEM = 2


class Holding(NamedTuple):
    """Holds an amount of a resource that becomes free once all of these pods have ended."""

    pods: tuple[objects.Pod, ...]
    amount: int
    eviction_cost: EvictionCost

    def is_among(self, pod_uids: Collection[str]) -> bool:
        return self.pods[0].metadata.uid in pod_uids

    def may_end(self, may_end: MayEnd) -> bool:
        return all(map(may_end, self.pods))


class Plan(NamedTuple):
    """Names the pods to end on one node, and what that frees of each resource that the waiting pod requests."""

    node_index: int
    pods: tuple[objects.Pod, ...]
    frees: Counter[Resource]


def cheapest_holdings(largest_first: Sequence[Holding], shortfall: int) -> list[Holding] | None:
    """Picks few holdings that add up to the shortfall, at the lowest eviction cost. Returns None if all are too few."""
    for highest_cost in EvictionCost:
        acceptable = [holding for holding in largest_first if holding.eviction_cost <= highest_cost]
        if sum(holding.amount for holding in acceptable) < shortfall:
            continue
        chosen = []
        while acceptable[0].amount < shortfall:
            shortfall -= acceptable[0].amount
            chosen.append(acceptable.pop(0))
        large_enough = (holding for holding in acceptable if holding.amount >= shortfall)
        return [*chosen, min(large_enough, key=lambda holding: (holding.eviction_cost, holding.amount))]
    return None


class BlockerFinder:
    def __init__(self, free: free_resources.FreeResources, uses: pod_use.Uses) -> None:
        self._free, self._uses = free, uses
        self.families = families.Families(free.cluster)
        self.nodes_of = functools.cache(self._find_nodes_of)
        self._room_beside = functools.cache(self._count_room_beside)
        self._holdings = functools.cache(self._find_holdings)
        self._free_without = functools.cache(self._count_free_without)

    def holding(self, pods: Sequence[objects.Pod], amount: int) -> Holding:
        """Returns a holding whose eviction cost is that of its costliest pod."""
        return Holding(tuple(pods), amount, self._eviction_cost(pods))

    def not_filled_by(self, family: families.Family, candidates: Candidates, among: NodeSet) -> NodeSet:
        """Drops the nodes where the family's own pods leave too little for the pod, whatever else ends."""
        own_nodes = with_room = among & self.nodes_of(family)
        for resource, amount, _ in candidates.wanted.requests:
            if with_room:
                availability = candidates.availability[resource]
                uncounted = with_room & (availability.shared | availability.unknown)
                with_room = self._room_beside(family, resource).at_least(amount, with_room) | uncounted
        return among & ~own_nodes | with_room

    def plan(
        self, candidates: Candidates, among: NodeSet, may_end: MayEnd, ended_uids: Collection[str] = ()
    ) -> tuple[Plan | None, NodeSet]:
        """Returns the cheapest plan that was found on these nodes, and the nodes that were tried in vain.

        The pods in `ended_uids` count as gone already.
        """
        tried_in_vain = 0
        for nodes in self._most_promising_first(candidates, among):
            plans = []
            for node_index in itertools.islice(node_counts.indexes(nodes & ~tried_in_vain), _NODES_TRIED):
                if plan := self._plan_on(node_index, candidates, may_end, ended_uids):
                    plans.append(plan)
                else:
                    tried_in_vain |= node_counts.single(node_index)
            if plans:
                last_nodes = node_counts.indexes(self._nodes_of_last_pods(plans) & among)
                plans += filter(None, (self._plan_on(index, candidates, may_end, ended_uids) for index in last_nodes))
                return min(plans, key=self._plan_cost), tried_in_vain
        return None, tried_in_vain

    def _nodes_of_last_pods(self, plans: list[Plan]) -> NodeSet:
        """Returns where the StatefulSets of these plans have their last pods, whose end takes no others along."""
        numbered = (pod for plan in plans for pod in plan.pods if families.ordinal(pod) >= 0)
        last_pods = filter(None, (self.families.of(pod).last_in_order for pod in numbered))
        known = self._free.node_indexes
        return node_counts.node_set(known[pod.spec.node_name] for pod in last_pods if pod.spec.node_name in known)

    def _plan_cost(self, plan: Plan) -> tuple[EvictionCost, int]:
        """Returns the eviction cost, and how many pods end. A StatefulSet's pod takes all later ones along."""
        ending = len(plan.pods)
        for pod in plan.pods:
            if families.ordinal(pod) >= 0 and (last := self.families.of(pod).last_in_order):
                ending = max(ending, 1 + families.ordinal(last) - families.ordinal(pod))
        return self._eviction_cost(plan.pods), ending

    def _find_nodes_of(self, family: families.Family, without_controller: str | None = None) -> NodeSet:
        """Returns the nodes of the family's staying pods, leaving out the pods of one controller if it is named."""
        known, nodes = self._free.node_indexes, []
        for pod in family.staying:
            owner = pod.metadata.controller
            if pod.spec.node_name in known and not (owner and owner.name == without_controller):
                nodes.append(known[pod.spec.node_name])
        return node_counts.node_set(nodes)

    def _count_room_beside(self, family: families.Family, resource: Resource) -> NodeCounts:
        """Counts what each of the family's nodes would have free if all other pods there had ended."""
        free, room = self._free.availability(resource).free, {}
        for node_index in node_counts.indexes(self.nodes_of(family)):
            others = (held for held in self._holdings(node_index, resource) if held.may_end(family.may_end))
            room[node_index] = free.at(node_index) + sum(held.amount for held in others)
        return NodeCounts.from_mapping(room)

    def _eviction_cost(self, pods: Sequence[objects.Pod]) -> EvictionCost:
        cost = EvictionCost.IDLE_OR_TERMINATING
        for pod in pods:
            use = self._uses.get(pod.metadata.key)
            if pod.metadata.deletion_timestamp or (use and use.idle):
                continue
            if pod.metadata.namespace == "kube-system":
                return EvictionCost.SYSTEM
            cost = EvictionCost.ORDINARY
        return cost

    def _most_promising_first(self, candidates: Candidates, among: NodeSet) -> Iterator[NodeSet]:
        """Yields groups of nodes to try.

        First comes the node that the pod is nominated for. Then come those where ending idle pods is enough, those
        where ending one pod may be enough, and those with the most GPUs free.
        """
        requests = candidates.wanted.requests
        nominated = self._free.node_indexes.get(candidates.pod.status.nominated_node_name or "")
        if nominated is not None:
            yield among & node_counts.single(nominated)
        for pick_holdings in (_idle_holdings, _largest_holding):
            nodes = among
            for resource, amount, _ in requests:
                # Counting takes a look at every pod, so it is spared for a resource that none of the nodes lacks.
                if candidates.availability[resource].free.at_least(amount, nodes) != nodes:
                    nodes = self._free_without(pick_holdings, resource).at_least(amount, nodes)
            yield nodes
        for _ in range(_NODES_TRIED):
            emptiest = candidates.availability[requests[0].resource].free.with_largest(among)
            yield emptiest
            among &= ~emptiest

    def _count_free_without(self, pick: Callable[[list[Holding]], list[Holding]], resource: Resource) -> NodeCounts:
        """Counts what each node would have free if the holdings that `pick` chooses there had ended."""
        availability, free = self._free.availability(resource), {}
        for node_index in node_counts.indexes(availability.offered):
            ending = pick(self._holdings(node_index, resource))
            free[node_index] = availability.free.at(node_index) + sum(holding.amount for holding in ending)
        return NodeCounts.from_mapping(free)

    def _plan_on(
        self, node_index: int, candidates: Candidates, may_end: MayEnd, ended_uids: Collection[str]
    ) -> Plan | None:
        """Picks pods to end on one node until each request is met. Returns None if that can't be done."""
        node = node_counts.single(node_index)
        unmet = [request for request in candidates.wanted.requests if not candidates.may_have_free([request], node)]
        ending = self._pods_to_end(node_index, candidates, unmet, may_end, ended_uids)
        if not ending:
            return None
        if len(unmet) > 1 and len(ending) > 1:  # A pod that ends for one request may make another's end needless.
            for uid in list(ending):
                may_end = functools.partial(_is_among, ending.keys() - {uid})
                ending = self._pods_to_end(node_index, candidates, unmet, may_end, ended_uids) or ending
        frees = {resource: _freed(self._holdings(node_index, resource), ending) for resource in candidates.availability}
        return Plan(node_index, tuple(ending.values()), Counter(frees))

    def _pods_to_end(
        self,
        node_index: int,
        candidates: Candidates,
        unmet: list[Request],
        may_end: MayEnd,
        ended_uids: Collection[str],
    ) -> dict[str, objects.Pod] | None:
        """Returns pods whose end meets all these requests, by their UIDs."""
        ending: dict[str, objects.Pod] = {}
        for request in unmet:
            if cards := self._cards_by_cost(node_index, request):
                holdings = _cards_to_empty(cards, request, may_end)
            else:
                free = candidates.availability[request.resource].free.at(node_index)
                all_held = self._holdings(node_index, request.resource)
                endable = [held for held in all_held if held.may_end(may_end) and not held.is_among(ended_uids)]
                holdings = self._holdings_to_end(node_index, request, free, endable, ending)
            if holdings is None:
                return None
            for holding in holdings:
                ending |= {pod.metadata.uid: pod for pod in holding.pods if pod.metadata.uid not in ended_uids}
        return ending

    def _holdings_to_end(
        self, node_index: int, request: Request, free: int, holdings: list[Holding], ending_uids: Collection[str]
    ) -> list[Holding] | None:
        """Picks what must end for one request, on top of the pods that are ending for the pod's other requests."""
        if request.resource.is_all_or_nothing:
            return holdings if self._frees_every_device(node_index, request.resource, holdings) else None
        shortfall = request.amount - free - _freed(holdings, ending_uids)
        if shortfall <= 0:
            return []
        return cheapest_holdings([held for held in holdings if not held.is_among(ending_uids)], shortfall)

    def _frees_every_device(self, node_index: int, resource: Resource, holdings: list[Holding]) -> bool:
        """Tells whether these holdings are all that keeps a node's matching devices from being free."""
        assert resource.device_request
        node = self._free.node_names[node_index]
        offer = self._free.cluster.claims.offer(node)
        matching = self._free.claim_supply.matching(node, resource.device_request).certain
        total = self._free.availability(resource).total.at(node_index)
        return sum(map(offer.is_free, matching)) + sum(holding.amount for holding in holdings) == total

    def _cards_by_cost(self, node_index: int, request: Request) -> list[Holding] | None:
        """Returns each card with all pods on it, the cheapest to empty first, if a ledger names each pod's card."""
        resource = request.resource
        if not resource.is_gpu:
            return None
        ledgers = self._free.ledgers(node_index)
        is_for_any_card = resource.kind in ("cards", "card-memory")
        ledger = next(iter(ledgers.values()), None) if is_for_any_card else ledgers.get(resource.name)
        if not (ledger and ledger.cards) or ledger.unplaced:
            return None
        cards = [self.holding([share.pod for share in card.shares], 1) for card in ledger.cards if not card.withheld]
        return sorted(cards, key=lambda card: (card.eviction_cost, len(card.pods)))

    def _find_holdings(self, node_index: int, resource: Resource) -> list[Holding]:
        """Returns what the pods on a node hold of a resource, the largest amount first.

        A pod that only reserves a card for others ends when they do, so they stand in its place.
        Of a StatefulSet's pods the last comes first, because the set can only shrink from its end.
        """
        pods = self._free.pods_on(node_index)
        reservations = allocators.reservations(pods) if resource.is_gpu else []
        reserved_for = {id(holder): [share.pod for share in shares] for holder, shares in reservations}
        holdings = [
            self.holding(reserved_for.get(id(pod), [pod]), amount)
            for pod in pods
            if not _must_stay(pod) and (amount := self._amount_held(node_index, resource, pod))
        ]
        return sorted(holdings, key=lambda holding: (-holding.amount, -families.ordinal(holding.pods[0])))

    def _amount_held(self, node_index: int, resource: Resource, pod: objects.Pod) -> int:
        if not resource.is_gpu and "/" not in resource.name:
            return free_resources.built_in_requests(pod).get(resource.name, 0)
        if resource.kind == "cards":
            return sum(resources.gpu_request(pod).values())
        claims = self._free.cluster.claims
        class_name, devices = claims.classes.serving(resource.name), claims.held_by.get(pod.metadata.uid)
        request = resource.device_request or (ExactRequest(class_name) if class_name else None)
        if request and devices:
            matching = self._free.claim_supply.matching(self._free.node_names[node_index], request).certain
            return sum(device in matching and not claims.is_shared(device) for device in devices)
        return resources.pod_request(pod).get(resource.name, 0)


def _must_stay(pod: objects.Pod) -> bool:
    """A DaemonSet's pod or a static pod would come straight back, and the cluster needs its services, such as DNS."""
    is_service = stacks.role(pod.metadata.namespace) == "stack" and not trimming.wants_gpu(pod)
    return node_sample.is_tied_to_node(pod) or (is_service and not pod.metadata.deletion_timestamp)


def _cards_to_empty(cheapest_first: list[Holding], request: Request, may_end: MayEnd) -> list[Holding] | None:
    needed = 1 if request.resource.kind == "card-memory" else min(request.amount, len(cheapest_first))
    cards = [card for card in cheapest_first if card.may_end(may_end)]
    return cards[:needed] if len(cards) >= needed else None


def _is_among(uids: Collection[str], pod: objects.Pod) -> bool:
    return pod.metadata.uid in uids


def _idle_holdings(holdings: list[Holding]) -> list[Holding]:
    return [holding for holding in holdings if holding.eviction_cost == EvictionCost.IDLE_OR_TERMINATING]


def _largest_holding(largest_first: list[Holding]) -> list[Holding]:
    return largest_first[:1]


def _freed(holdings: Sequence[Holding], ending_uids: Collection[str]) -> int:
    """Adds up the holdings of the pods that end."""
    return sum(holding.amount for holding in holdings if holding.is_among(ending_uids)) if ending_uids else 0
