"""What each node has, and has left, of whatever a pod may ask for. GPUs are counted by `supply`, as in `capacity`."""

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kubectl_gpu_top.core.answers import claim_supply
from kubectl_gpu_top.core.answers.placement import node_counts, pod_requests
from kubectl_gpu_top.core.answers.placement.node_counts import NodeCounts, Nodes
from kubectl_gpu_top.core.attribution import supply, unreadable
from kubectl_gpu_top.core.attribution.allocators import kai, koordinator
from kubectl_gpu_top.core.facts import needs, objects, quantities, resources, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster

_PLENTY = 1 << 31


class _Amount(NamedTuple):
    total: int
    free: int | None
    is_shared: bool = False
    part_left: int = 0


@dataclass(frozen=True)
class Availability:
    offered: Nodes
    total: NodeCounts
    free: NodeCounts  # the most that one pod could get
    unknown: Nodes  # where `free` says nothing
    shared: Nodes  # where a scheduler of its own fits pods onto cards, so that enough free is no promise
    part_left: NodeCounts  # the largest percentage that is left of a card that pods share


class FreeResources:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.nodes = cluster, list(cluster.nodes.values())
        self.names = list(cluster.nodes)
        self.places = {name: place for place, name in enumerate(self.names)}
        # Whether a cordoned node is closed to a pod depends on the pod's tolerations.
        self.supply = functools.cache(lambda place: supply.of_node(cluster, self.nodes[place], as_if_open=True))
        with_dra = (self.places[name] for name in cluster.claims.on_node if name in self.places)
        self.dra = claim_supply.Supply(cluster, (row for place in with_dra for row in self.supply(place).rows))
        self.asks = pod_requests.Reader(cluster, self.dra)
        self.level = functools.cache(self._level)
        self._used = functools.cache(self._count_used)
        self.offering: dict[str, list[int]] = {}  # by resource
        for place, node in enumerate(self.nodes):
            for name in node.status.capacity | node.status.allocatable:
                if any(quantities.count(each.get(name, 0)) for each in (node.status.capacity, node.status.allocatable)):
                    self.offering.setdefault(name, []).append(place)

    def pods_on(self, place: int) -> list[objects.Pod]:
        return [pod for pod in self.cluster.pods_on.get(self.names[place], ()) if pod.active]

    def _level(self, key: pod_requests.Key) -> Availability:
        found = dict(self._amounts(key))
        return Availability(
            offered=node_counts.of(found),
            total=NodeCounts.of({place: each.total for place, each in found.items()}),
            free=NodeCounts.of({place: each.free or 0 for place, each in found.items()}),
            unknown=node_counts.of(place for place, each in found.items() if each.free is None),
            shared=node_counts.of(place for place, each in found.items() if each.is_shared),
            part_left=NodeCounts.of({place: each.part_left for place, each in found.items()}),
        )

    def _amounts(self, key: pod_requests.Key) -> Iterator[tuple[int, _Amount]]:
        """Of the nodes that offer it, or may."""
        everywhere = range(len(self.nodes))
        if key.kind == "gpu":
            yield from self._by_dra(key.name)
            yield from ((place, self._gpus(place, key.name)) for place in self.offering.get(key.name, ()))
        elif key.kind == "claim":
            yield from self._claimable(self.asks.requests[key.shape])
        elif key.kind == "cards":
            yield from ((place, each) for place in everywhere if (each := self._cards(place, key.name)))
        elif key.kind == "card-memory":
            yield from ((place, self._card_memory(place, pod_requests.CARD_MEMORY[key.name])) for place in everywhere)
        else:
            is_everywhere = key.name in ("cpu", "memory", "pods", "ephemeral-storage")
            for place in everywhere if is_everywhere else self.offering.get(key.name, ()):
                yield place, self._plain(place, key.name)

    def _gpus(self, place: int, resource: str) -> _Amount:
        own = self.supply(place)
        row = next((each for each in own.rows if each.resource == resource), None)
        if row is None:
            return self._plain(place, resource)
        ledger = own.ledgers.get(resource)
        is_shared = resource == "aliyun.com/gpu-mem" or bool(ledger and ledger.unit == "replica")
        total = sum(not card.withheld for card in ledger.cards) if ledger and ledger.cards else row.allocatable
        return _Amount(total, None if row.reserved is None else row.largest_fit, is_shared)

    def _by_dra(self, resource: str) -> Iterator[tuple[int, _Amount]]:
        """Where no device plugin offers a resource, a DeviceClass may."""
        classes, vendor = self.cluster.claims.classes, resources.vendor(resource)
        if (name := classes.serving(resource)) is not None:
            yield from self._claimable(claim_supply.Request(name))
        elif vendor and not classes.were_read and resource == vendors.ALL[vendor].resource:
            possible = self._claimable(claim_supply.Request(vendors.ALL[vendor].dra_driver))
            yield from ((place, _Amount(each.total, None if each.free != 0 else 0)) for place, each in possible)

    def _claimable(self, request: claim_supply.Request) -> Iterator[tuple[int, _Amount]]:
        if self.cluster.snapshot.gap("resourceslices"):
            yield from ((place, _Amount(0, None)) for place in range(len(self.nodes)))
        for name in self.dra.nodes:
            total, free = sum(map(len, self.dra.matching(name, request))), self.dra.fit_on(name, request)
            if total or free is None:
                yield self.places[name], _Amount(total, None if self.cluster.snapshot.gap("resourceclaims") else free)

    def _cards(self, place: int, name: str) -> _Amount | None:
        """Whole ones, and what is left of the shared ones. A share of unknown size may be tiny."""
        if name == kai.SHARE:
            resource = vendors.ALL["nvidia"].resource
            taken = [sum(kai.fraction(p) or 0 for p in pods) for _, pods in kai.workloads(self.pods_on(place))]
        elif koordinator.cards(self.nodes[place]):
            ledger = next((each for each in self.supply(place).ledgers.values() if each.unit == "gpu"), None)
            if ledger is None:
                return _Amount(0, None)
            resource = ledger.resource
            taken = [sum(s.fraction or 0 for s in card.shares) for card in ledger.cards or () if card.shares]
            taken += [koordinator.fraction(pod) or 0 for pod, _ in ledger.unplaced if koordinator.fraction(pod) != 1]
        else:
            return None
        if not any(row.resource == resource for row in self.supply(place).rows):
            return None
        return self._gpus(place, resource)._replace(part_left=round(100 * (1 - min(taken, default=1))))

    def _card_memory(self, place: int, resource: str) -> _Amount:
        ledger = self.supply(place).ledgers.get(resource)
        left = [card.memory_left for card in (ledger and ledger.cards) or () if card.room]
        if not (ledger and ledger.cards) or None in left or not self.cluster.snapshot.knows_pods(None):
            return _Amount(_PLENTY, None)
        largest = max(card.memory or 0 for card in ledger.cards)
        return _Amount(int(largest), int(max(filter(None, left), default=0)), is_shared=True)

    def _plain(self, place: int, name: str) -> _Amount:
        allocatable = self.nodes[place].status.allocatable
        given = {name: allocatable.get(name, "")}
        total = quantities.count(given[name]) if "/" in name else needs.amounts(given).get(name)
        used, is_complete = self._used(place)
        if total is None or not (
            self.cluster.snapshot.knows_pods(None) and (is_complete or "/" in name or name == "pods")
        ):
            return _Amount(total or 0, None)
        return _Amount(total, None if unreadable.doubt(self.cluster, self.nodes[place]) else total - used[name])

    def _count_used(self, place: int) -> tuple[Counter[str], bool]:
        pods = self.pods_on(place)
        used = Counter(pods=len(pods))
        for pod in pods:
            used.update(resources.pod_request(pod))
            used.update(pod.needs.requests if pod.needs else {})
        return used, all(pod.needs for pod in pods)
