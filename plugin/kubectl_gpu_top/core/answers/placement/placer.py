"""The rule: start from the nodes that have the GPUs, then apply selectors, taints, and what each has left."""

import copy
import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

from kubectl_gpu_top.core.answers.placement import (
    candidate_nodes,
    free_resources,
    node_counts,
    node_filter,
    obstacles,
    pod_requests,
)
from kubectl_gpu_top.core.answers.placement.node_counts import Nodes
from kubectl_gpu_top.core.facts import lenient_decode, needs, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster


@dataclasses.dataclass(frozen=True)
class Fit:
    fits: bool | None  # None is unknown
    sifted: candidate_nodes.Candidates
    doubt: str | None = None

    @property
    def nodes(self) -> list[str]:
        """Where it would fit; if that is unknown, where nothing that was judged is in its way."""
        return [self.sifted.stock.names[place] for place in node_counts.places(self.sifted.sure or self.sifted.left)]

    @property
    def obstacle(self) -> obstacles.Obstacle | None:
        return obstacles.of(self.sifted) if self.fits is False else None

    @property
    def why(self) -> str | None:
        """Why it fits nowhere, or why that is unknown: a phrase with figures."""
        return obstacle.message if (obstacle := self.obstacle) else self.doubt


class Opening(NamedTuple):
    """The nodes that would take a pod if they had its GPUs free. That of the pod that is worst off sorts first."""

    most_free: int
    nodes: Nodes


class Placer:
    """What the cluster has left, on all nodes but those named in `without`."""

    def __init__(self, cluster: Cluster, without: Iterable[str] = ()) -> None:
        self.stock = free_resources.FreeResources(cluster)
        self.access = node_filter.NodeFilter(self.stock.nodes)
        self._nodes = self.access.everywhere & ~self._named(without)
        self._changed: dict[pod_requests.Key, free_resources.Availability] = {}
        self._drawn: dict[pod_requests.Key, Nodes] = {}  # where GPUs have been set aside
        self._unreadable = {
            (each.namespace, each.name)
            for each in cluster.snapshot.unreadable
            if each.kind == "Pod"
            and any(f.startswith("spec") or lenient_decode.OF_PLACEMENT.match(f) for f in each.fields)
        }
        waiting = (pod for pod in cluster.snapshot.pods if pod.active and not pod.spec.node_name)
        self.promised = self._named(pod.status.nominated_node_name for pod in waiting)
        off = (name for name, node in cluster.nodes.items() if node.metadata.labels.get("gpu-workload") == "false")
        self._switched_off = self._named(off)
        self._repelling = self._find_repelling()

    def _find_repelling(self) -> dict[str | None, Nodes]:
        """Where a running pod's anti-affinity may bar the pods of a namespace; under None, those of any."""
        found: dict[str | None, Nodes] = {}
        for pod in self.stock.cluster.snapshot.pods:
            if (own := pod.needs) and needs.APART in (own.unjudged or ()) and pod.active and pod.spec.node_name:
                # One on a node that is left out may move to any other.
                near = 0 if own.repels_afar else self._named([pod.spec.node_name]) & self._nodes
                whom = None if own.repels_strangers else pod.metadata.namespace
                found[whom] = found.get(whom, 0) | (near or self._nodes)
        return found

    def _named(self, names: Iterable[str | None]) -> Nodes:
        return node_counts.of(self.stock.places[name] for name in names if name in self.stock.places)

    def fork(self) -> "Placer":
        """A copy in which pods can be placed without changing this one."""
        other = copy.copy(self)
        other._changed, other._drawn = dict(self._changed), dict(self._drawn)
        return other

    def level(self, key: pod_requests.Key) -> free_resources.Availability:
        level = self._changed.get(key) or self.stock.level(key)
        for other, nodes in self._drawn.items() if key.kind != "plain" else ():
            if other != key and not other.kind == key.kind == "gpu":
                level = dataclasses.replace(level, shared=level.shared | nodes)
        return level

    def fit(self, pod: objects.Pod) -> Fit:
        """Of any pod. One that runs is judged as its replacement would be, while it still holds what it has."""
        demand = self.stock.asks.of(pod)
        sifted = candidate_nodes.sift(self.stock, self.access, self._nodes, pod, demand, self.level)
        if blind := self._why_blind(pod, demand):
            return Fit(None, dataclasses.replace(sifted, sure=0), blind)
        if not sifted.left:
            scope = self.stock.cluster.snapshot.node_scope
            return Fit(None, sifted, f"only some nodes were read ({scope})") if scope else Fit(False, sifted)
        sure = sifted.sure & ~self.promised & ~self._switched_off
        repelling = sure & (self._repelling.get(None, 0) | self._repelling.get(pod.metadata.namespace, 0))
        sure &= ~repelling
        doubt = _why_unsure(pod, demand)
        if sure and not doubt:
            return Fit(True, dataclasses.replace(sifted, sure=sure))
        if repelling:
            doubt = doubt or "a running pod's anti-affinity may keep it off the nodes that have room"
        elif sifted.sure & self.promised:
            doubt = doubt or "the free GPUs are on a node that is promised to a pod that preempts others"
        elif sifted.sure:
            doubt = doubt or "the free GPUs are on a node that is labelled gpu-workload=false"
        return Fit(None, dataclasses.replace(sifted, sure=0), doubt or sifted.doubt)

    def opening(self, pod: objects.Pod, whatever_size: bool = False) -> Opening:
        """With `whatever_size`, only selectors and taints keep it off a node."""
        sifted = self.fit(pod).sifted
        rules = self.access.selected(pod.spec) & self.access.tolerated(pod.spec)
        others = [ask for ask in sifted.demand.asks if not (ask.is_gpu or whatever_size)]
        nodes = sifted.having(others, rules) if pod.needs else self.access.everywhere
        most = (sifted.levels[ask.key].free.most(nodes)[0] for ask in sifted.demand.gpus)
        return Opening(min(most, default=0), nodes)

    def names(self, nodes: Nodes) -> set[str]:
        return {self.stock.names[place] for place in node_counts.places(nodes)}

    def place(self, pod: objects.Pod) -> Fit:
        """As `fit`, and if it may fit, sets its requests aside on the one node that the result then names."""
        found = self.fit(pod)
        candidates = found.sifted.sure or found.sifted.left
        if not candidates or not found.sifted.demand.gpus:
            return found
        place = self._tightest(found.sifted.demand.gpus[0], candidates)
        for ask in found.sifted.demand.asks:
            self.change(place, ask.key, -ask.amount)
        chosen = dataclasses.replace(found.sifted, sure=found.sifted.sure & 1 << place, left=1 << place)
        return dataclasses.replace(found, sifted=chosen)

    def _tightest(self, ask: pod_requests.Request, candidates: Nodes) -> int:
        """So that large gaps stay for large pods."""
        for nodes in reversed(self.level(ask.key).free.digits):
            candidates = candidates & ~nodes or candidates
        return next(node_counts.places(candidates))

    def change(self, place: int, key: pod_requests.Key, amount: int) -> None:
        """Requests of different kinds may draw on the same cards, so the node is in doubt for the other kinds."""
        level = self.level(key)
        self._changed[key] = dataclasses.replace(level, free=level.free.plus(place, amount))
        if key.kind != "plain" and amount < 0:
            self._drawn[key] = self._drawn.get(key, 0) | 1 << place

    def is_unreadable(self, pod: objects.Pod) -> bool:
        return pod.metadata.key in self._unreadable

    def _why_blind(self, pod: objects.Pod, demand: pod_requests.Demand) -> str | None:
        """Why not even "nowhere" can be said."""
        if demand.excess:
            return demand.excess
        if self.is_unreadable(pod):
            return "its spec could be read only in part"
        if not demand.gpus and (demand.is_blind or not any("/" in each.key.name for each in demand.asks)):
            return demand.doubt or "it asks for no GPU, and nodes without GPUs were not read"
        if self.stock.cluster.snapshot.source in ("local", "exec"):
            return "the cluster's nodes were not read"
        shared = any(self.stock.level(each.key).shared for each in demand.gpus)
        if shared and sum(bool(resources.container_request(each)) for each in pod.spec.containers) > 1:
            return "its containers may share a card"
        return None


def _why_unsure(pod: objects.Pod, demand: pod_requests.Demand) -> str | None:
    if pod.needs is None:
        return "the snapshot is from a release that kept no selectors, tolerations or CPU requests"
    if pod.needs.unjudged:
        return f"it has {' and '.join(pod.needs.unjudged)}, which only the scheduler can judge"
    return demand.doubt if node_filter.is_exact(pod.spec) else "its affinity or its tolerations compare numbers"
