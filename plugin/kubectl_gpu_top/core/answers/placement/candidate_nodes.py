"""Narrows the cluster's nodes down for one pod, and remembers which were left after each step."""

from collections.abc import Iterable
from dataclasses import dataclass

from kubectl_gpu_top.core.answers.placement.free_resources import Availability, Resource
from kubectl_gpu_top.core.answers.placement.node_counts import NodeSet
from kubectl_gpu_top.core.answers.placement.pod_requests import PodRequests, Request
from kubectl_gpu_top.core.facts import objects


@dataclass
class Candidates:
    """Each set of nodes lies within the one before it. A node whose free amount is unknown is not ruled out."""

    pod: objects.Pod
    wanted: PodRequests
    availability: dict[Resource, Availability]  # It has each resource that the pod requests.
    considered: NodeSet
    offering: NodeSet = 0  # These offer every resource that the pod requests.
    selected: NodeSet = 0  # These also match its node selector and node affinity, and reach its volumes.
    allowed: NodeSet = 0  # It also tolerates their taints.
    with_free_gpus: NodeSet = 0  # These may also have its GPUs free.
    with_room: NodeSet = 0  # These may also have everything else free.
    with_certain_room: NodeSet = 0

    def narrow(self, selected: NodeSet, tolerated: NodeSet) -> None:
        """Fills in the sets, given the nodes that the pod's selectors match and those whose taints it tolerates."""
        self.offering = self.considered
        for availability in self.availability.values():
            self.offering &= availability.offered
        self.selected = self.offering & selected
        self.allowed = self.selected & tolerated
        self.with_free_gpus = self.may_have_free(self.wanted.gpus, self.allowed)
        self.with_room = self.with_certain_room = self.may_have_free(self.wanted.requests, self.with_free_gpus)
        for request in self.wanted.requests:
            self.with_certain_room = self._certainly_have_free(request, self.with_certain_room)

    def may_have_free(self, requests: Iterable[Request], among: NodeSet) -> NodeSet:
        """Returns those of these nodes that have room for all of the requests, or may have."""
        for request in requests:
            availability = self.availability[request.resource]
            among &= availability.offered
            enough = availability.free.at_least(request.amount, among) | among & availability.unknown
            if request.percent_of_card:
                enough |= availability.percent_left.at_least(request.percent_of_card, among)
            among = enough
        return among

    def large_enough(self, requests: Iterable[Request], among: NodeSet) -> NodeSet:
        """Returns those of these nodes that are known to have room for the requests when they are empty."""
        for request in requests:
            among = self.availability[request.resource].total.at_least(request.amount, among)
        return among

    def may_be_large_enough(self, requests: Iterable[Request], among: NodeSet) -> NodeSet:
        """Returns what `large_enough` does, and also the nodes whose size is unknown."""
        for request in requests:
            availability = self.availability[request.resource]
            size_unknown = among & availability.unknown & ~availability.total.at_least(1, among)
            among = self.large_enough([request], among) | size_unknown
        return among

    def why_room_is_uncertain(self) -> str | None:
        """Says why some of the nodes in `with_room` may have no room after all."""
        for request in self.wanted.requests:
            if self.availability[request.resource].unknown & self.with_room:
                return f"how much of {request.resource.name} is free is unknown"
            if self._certainly_have_free(request, self.with_room) != self.with_room:
                return "its scheduler decides whether a shared card has room for it"
        return None

    def _certainly_have_free(self, request: Request, among: NodeSet) -> NodeSet:
        availability = self.availability[request.resource]
        return availability.free.at_least(request.amount, among & ~availability.unknown & ~availability.shared)
