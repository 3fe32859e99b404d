"""The nodes that are left for a pod after each test."""

from collections.abc import Callable
from dataclasses import dataclass

from kubectl_gpu_top.core.answers.placement import free_resources, node_filter, pod_requests
from kubectl_gpu_top.core.answers.placement.free_resources import Availability
from kubectl_gpu_top.core.answers.placement.node_counts import Nodes
from kubectl_gpu_top.core.facts import objects


@dataclass(frozen=True)
class Candidates:
    """Each set is within the one before. A node of which a figure is unknown passes, but is not `sure`."""

    stock: free_resources.FreeResources
    access: node_filter.NodeFilter
    pod: objects.Pod
    demand: pod_requests.Demand
    levels: dict[pod_requests.Key, Availability]
    considered: Nodes
    offering: Nodes
    selected: Nodes
    allowed: Nodes
    with_gpus: Nodes
    left: Nodes
    sure: Nodes
    doubt: str | None  # why those that are left are not sure

    def having(self, wanted: list[pod_requests.Request], among: Nodes) -> Nodes:
        for ask in wanted:
            among = enough(ask, self.levels[ask.key], among)[1]
        return among


def enough(ask: pod_requests.Request, level: free_resources.Availability, among: Nodes) -> tuple[Nodes, Nodes]:
    """The nodes that certainly have it, and those that may."""
    among &= level.offered
    counted = level.free.at_least(ask.amount, among)
    by_parts = level.part_left.at_least(ask.part, among) if ask.part else 0
    return counted & ~level.unknown & ~level.shared, counted | by_parts | among & level.unknown


def sift(
    held: free_resources.FreeResources,
    rules: node_filter.NodeFilter,
    considered: Nodes,
    pod: objects.Pod,
    demand: pod_requests.Demand,
    level: Callable[[pod_requests.Key], free_resources.Availability],
) -> Candidates:
    levels = {ask.key: level(ask.key) for ask in demand.asks}
    offering = considered
    for each in levels.values():
        offering &= each.offered
    selected = offering & rules.selected(pod.spec)
    allowed = selected & rules.tolerated(pod.spec) if pod.needs else selected
    left = sure = with_gpus = allowed
    doubts = []
    for ask in demand.asks:
        certain, left = enough(ask, levels[ask.key], left)
        sure, with_gpus = sure & certain, left if ask.is_gpu else with_gpus
        doubts.append((ask, left & ~certain))
    unsure = next((ask for ask, nodes in doubts if nodes & left), None)
    doubt = unsure and _doubt(unsure, bool(levels[unsure.key].unknown & left))
    return Candidates(
        held, rules, pod, demand, levels, considered, offering, selected, allowed, with_gpus, left, sure, doubt
    )


def _doubt(ask: pod_requests.Request, is_unknown: bool) -> str:
    if is_unknown:
        return f"how much of {ask.key.name} is free is unknown"
    return "its scheduler decides whether a shared card has room for it"
