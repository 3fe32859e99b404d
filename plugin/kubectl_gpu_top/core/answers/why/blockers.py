"""The pods whose end would make room: few, on one node, and by choice those that are idle or ending anyway."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kubectl_gpu_top.core.answers import claim_supply, pod_use
from kubectl_gpu_top.core.answers.placement import candidate_nodes, node_counts, placer, pod_requests
from kubectl_gpu_top.core.answers.placement.node_counts import Nodes
from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import kai
from kubectl_gpu_top.core.facts import objects, resources

_TRIED = 3  # nodes of each sort, so that the work doesn't grow with the cluster


class Holding(NamedTuple):
    pods: tuple[objects.Pod, ...]  # all of them must end
    amount: int
    eviction_cost: int  # 0 if they are idle or ending, 1 as a rule, 2 for the cluster's own


class Plan(NamedTuple):
    place: int
    pods: tuple[objects.Pod, ...]
    frees: Counter[pod_requests.Key]


def fewest(holdings: Sequence[Holding], short: int) -> list[Holding] | None:
    """Those that add up to `short` with the least pain, from holdings in order of size, the largest first."""
    for eviction_cost in range(3):
        bearable = [each for each in holdings if each.eviction_cost <= eviction_cost]
        if sum(each.amount for each in bearable) < short:
            continue
        chosen = []
        while bearable[0].amount < short:
            short -= bearable[0].amount
            chosen.append(bearable.pop(0))
        return [
            *chosen,
            min((each for each in bearable if each.amount >= short), key=lambda h: (h.eviction_cost, h.amount)),
        ]
    return None


class Finder:
    def __init__(self, left: placer.Placer, use: pod_use.Uses) -> None:
        self._stock, self._use = left.stock, use
        self._holdings = functools.cache(self._find_holdings)
        self._within_reach = functools.cache(self._find_reach)

    def holding(self, pods: Sequence[objects.Pod], amount: int) -> Holding:
        return Holding(tuple(pods), amount, max(map(self._eviction_cost, pods), default=0))

    def _eviction_cost(self, pod: objects.Pod) -> int:
        if pod.metadata.deletion_timestamp or self._use.get(pod.metadata.key, pod_use.Use()).idle:
            return 0
        return 2 if pod.metadata.namespace == "kube-system" else 1

    def candidates(self, found: candidate_nodes.Candidates) -> Nodes:
        """Where it would fit if nothing else ran."""
        nodes = found.allowed
        for ask in found.demand.asks:
            nodes = found.levels[ask.key].total.at_least(ask.amount, nodes)
        return nodes

    def plan(
        self, found: candidate_nodes.Candidates, among: Nodes, ended: Collection[str] = ()
    ) -> tuple[Plan | None, Nodes]:
        """Also the nodes that were tried in vain. `ended` has the UIDs of pods that are counted as gone already."""
        in_vain = 0
        for nodes in self._by_promise(found, among):
            plans = []
            for place in itertools.islice(node_counts.places(nodes & ~in_vain), _TRIED):
                if plan := self._on(place, found, ended):
                    plans.append(plan)
                else:
                    in_vain |= 1 << place
            if plans:
                return min(plans, key=lambda each: (max(map(self._eviction_cost, each.pods)), len(each.pods))), in_vain
        return None, in_vain

    def _by_promise(self, found: candidate_nodes.Candidates, among: Nodes) -> Iterator[Nodes]:
        if (nominated := self._stock.places.get(found.pod.status.nominated_node_name or "")) is not None:
            yield among & 1 << nominated
        for by_one in (False, True):
            nodes = among
            for ask in found.demand.asks:
                nodes = nodes and self._within_reach(ask.key, by_one).at_least(ask.amount, nodes)
            yield nodes
        for _ in range(_TRIED):
            nearest = found.levels[found.demand.asks[0].key].free.most(among)[1]
            yield nearest
            among ^= nearest

    def _find_reach(self, key: pod_requests.Key, by_one: bool) -> node_counts.NodeCounts:
        """What each node would have free without its largest holder, or else without its painless ones."""
        level, more = self._stock.level(key), {}
        for place in node_counts.places(level.offered):
            own = self._holdings(place, key)
            freed = [each.amount for each in (own[:1] if by_one else own) if by_one or not each.eviction_cost]
            more[place] = level.free.at(place) + sum(freed)
        return node_counts.NodeCounts.of(more)

    def _on(self, place: int, found: candidate_nodes.Candidates, ended: Collection[str]) -> Plan | None:
        chosen: dict[str, objects.Pod] = {}
        for ask in found.demand.asks:
            level = found.levels[ask.key]
            if candidate_nodes.enough(ask, level, 1 << place)[1]:
                continue
            more = self._by_cards(place, ask)
            if more is None:
                own = [each for each in self._holdings(place, ask.key) if each.pods[0].metadata.uid not in ended]
                short = ask.amount - level.free.at(place) - _freed(own, chosen)
                left = [each for each in own if each.pods[0].metadata.uid not in chosen]
                if (more := fewest(left, short) if short > 0 else []) is None:
                    return None
            chosen |= {pod.metadata.uid: pod for each in more for pod in each.pods if pod.metadata.uid not in ended}
        frees = Counter({ask.key: _freed(self._holdings(place, ask.key), chosen) for ask in found.demand.asks})
        return Plan(place, tuple(chosen.values()), frees) if chosen else None

    def _by_cards(self, place: int, ask: pod_requests.Request) -> list[Holding] | None:
        """Where pods share cards that a ledger names: all who are on the cards that are the easiest to empty."""
        ledgers = self._stock.supply(place).ledgers if ask.is_gpu else {}
        own = (
            each for name, each in ledgers.items() if ask.key.kind in ("cards", "card-memory") or name == ask.key.name
        )
        ledger = next(own, None)
        if not (ledger and ledger.cards) or ledger.unplaced:
            return None
        cards = [self.holding([share.pod for share in card.shares], 1) for card in ledger.cards if not card.withheld]
        count = 1 if ask.key.kind == "card-memory" else ask.amount
        return sorted(cards, key=lambda each: (each.eviction_cost, len(each.pods)))[:count]

    def _find_holdings(self, place: int, key: pod_requests.Key) -> list[Holding]:
        """The largest first. A DaemonSet's pod, or a static one, would come straight back."""
        pods = self._stock.pods_on(place)
        members = {id(holder): own for holder, own in kai.workloads(pods)} if key.kind != "plain" else {}
        found = [
            self.holding(members.get(id(pod), [pod]), amount)
            for pod in pods
            if not node_sample.is_tied_to_node(pod) and (amount := self._held(place, key, pod))
        ]
        return sorted(found, key=lambda each: -each.amount)

    def _held(self, place: int, key: pod_requests.Key, pod: objects.Pod) -> int:
        claims = self._stock.cluster.claims
        if key.kind == "plain" and "/" not in key.name:
            return 1 if key.name == "pods" else pod.needs.requests.get(key.name, 0) if pod.needs else 0
        if key.kind == "cards":
            return sum(resources.gpu_request(pod).values())
        served = claims.classes.serving(key.name)
        request = self._stock.asks.requests.get(key.shape) or (claim_supply.Request(served) if served else None)
        if request and (devices := claims.held_by.get(pod.metadata.uid)):
            matching = self._stock.dra.matching(self._stock.names[place], request)[0]
            return sum(each in matching and not claims.is_shared(each) for each in devices)
        return resources.pod_request(pod).get(key.name, 0)


def _freed(holdings: Sequence[Holding], ending: Collection[str]) -> int:
    return sum(each.amount for each in holdings if each.pods[0].metadata.uid in ending) if ending else 0
