"""Reads what a pod wants of one node, as amounts that can be compared with what the node has left."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from kubectl_gpu_top.core.answers.placement import free_resources
from kubectl_gpu_top.core.answers.placement.free_resources import Resource
from kubectl_gpu_top.core.answers.placement.node_counts import NodeSet
from kubectl_gpu_top.core.attribution import allocators
from kubectl_gpu_top.core.facts import objects, oversize, resources
from kubectl_gpu_top.core.facts.dra import api_objects
from kubectl_gpu_top.core.facts.dra.api_objects import ExactRequest


class Request(NamedTuple):
    resource: Resource
    amount: int
    percent_of_card: int = 0  # It is 0 unless a part of each card is enough.


class ChosenDevices(NamedTuple):
    """Holds the alternative that one request of a claim is judged by. Most requests have only one."""

    resource: Resource
    amount: int
    has_alternatives: bool
    another_may_fit: bool  # If this one fits nowhere, the scheduler may still find room for another alternative.


@dataclass
class PodRequests:
    """Holds all that a pod requests, and what keeps that from being the whole story."""

    requests: list[Request] = field(default_factory=list)  # Those for GPUs come first.
    why_unsure: str | None = None  # It says why a node that has all of these may still not take the pod.
    why_too_large: str | None = None  # It names the limit that the pod is past. Its claims are then not read.
    has_unread_claim: bool = False  # The pod has a claim that may or may not be for GPUs.
    chosen_devices: list[ChosenDevices] = field(default_factory=list)

    @property
    def gpus(self) -> list[Request]:
        return [request for request in self.requests if request.resource.is_gpu]


class RequestReader:
    """Reads a pod's resources, the annotations that its scheduler goes by, and its ResourceClaims."""

    def __init__(self, free: free_resources.FreeResources, usable_nodes: NodeSet) -> None:
        """What is free on `usable_nodes` decides which of a claim's alternatives is chosen."""
        self._free, self._usable_nodes = free, usable_nodes
        self._cluster, self._classes, self._supply = free.cluster, free.cluster.claims.classes, free.claim_supply
        self._fewest_devices: dict[Resource, int] = {}
        self.why_too_large = oversize.Index(free.cluster).why_too_large

    def read(self, pod: objects.Pod) -> PodRequests:
        wanted = self.read_without_claims(pod)
        wanted.why_too_large = self.why_too_large(pod)
        if any(entry.name for entry in pod.spec.resource_claims):
            self._add_claims(pod, wanted)
        built_in = free_resources.built_in_requests(pod)
        wanted.requests += [Request(Resource("other", name), amount) for name, amount in sorted(built_in.items())]
        wanted.requests.sort(key=lambda request: not request.resource.is_gpu)
        return wanted

    def read_without_claims(self, pod: objects.Pod) -> PodRequests:
        """Reads the pod's extended resources and its requests for cards. No selector of a tenant's is tried."""
        wanted = PodRequests()
        amounts, card_requests = resources.pod_request(pod), allocators.card_requests(pod)
        for name, amount in sorted(amounts.items()):
            class_name = self._classes.serving(name)
            if self._cluster.is_gpu(name) or (class_name and self._supply.is_for_gpus(ExactRequest(class_name))):
                wanted.requests.append(Request(Resource("gpu", name), amount))
            elif class_name is not None:
                wanted.why_unsure = f"DRA serves its {name}"
            elif not resources.is_auxiliary(name):
                wanted.requests.append(Request(Resource("other", name), amount))
            elif not any(name.startswith(request.name) for request in card_requests):
                wanted.why_unsure = f"its scheduler chooses a card by {name}"
        wanted.requests += [_card_memory_request(pod, name) for name in allocators.CARD_MEMORY if name in amounts]
        for name, cards, fraction in card_requests:
            percent = max(1, int(100 * (fraction or 0)))  # A fraction of unknown size may be tiny.
            wanted.requests.append(Request(Resource("cards", name), cards, percent if percent < 100 else 0))
        return wanted

    def claims(self, pod: objects.Pod) -> list[api_objects.ResourceClaim]:
        """Returns the pod's claims, except one that the scheduler made from its extended resources."""
        made_by_scheduler = {entry.resource_claim_name for entry in pod.spec.resource_claims if not entry.name}
        return [claim for claim in self._cluster.claims.for_pod(pod) if claim.metadata.name not in made_by_scheduler]

    def choose_devices(self, request: api_objects.DeviceRequest) -> ChosenDevices | None:
        """Picks the first alternative for GPUs that fits now, as the scheduler does, or else the first for GPUs.

        Returns None if the request is not for GPUs.
        """
        alternatives = request.alternatives
        for_gpus = (option for option in alternatives if not option.admin_access and self._supply.is_for_gpus(option))
        options = list(map(self._as_request, for_gpus))
        if not options:
            return None
        if len(alternatives) == 1:
            return ChosenDevices(options[0].resource, options[0].amount, False, False)
        chosen = next((option for option in options if self._fits_somewhere(option)), options[0])
        another_may_fit = len(options) < len(alternatives) or any(
            self._may_do_better(option, chosen) for option in options if option is not chosen
        )
        return ChosenDevices(chosen.resource, chosen.amount, True, another_may_fit)

    def _as_request(self, option: ExactRequest) -> Request:
        """Counts a request for all devices as the fewest that it selects on any node, so that no node is ruled out."""
        resource = Resource.for_claim(option)
        if not resource.is_all_or_nothing:
            return Request(resource, option.count)
        if resource not in self._fewest_devices:
            counts = (len(self._supply.matching(node, option).certain) for node in self._supply.node_names)
            self._fewest_devices[resource] = min(filter(None, counts), default=1)
        return Request(resource, self._fewest_devices[resource])

    def _fits_somewhere(self, option: Request) -> bool:
        return bool(self._free.availability(option.resource).free.at_least(option.amount, self._usable_nodes))

    def _may_do_better(self, option: Request, chosen: Request) -> bool:
        """Tells whether an alternative may fit now, or would fit an empty node while the chosen one would not."""
        if self._fits_somewhere(option) or self._free.availability(option.resource).unknown & self._usable_nodes:
            return True
        return self._fits_an_empty_node(option) and not self._fits_an_empty_node(chosen)

    def _fits_an_empty_node(self, option: Request) -> bool:
        return bool(self._free.availability(option.resource).total.at_least(option.amount, self._usable_nodes))

    def _add_claims(self, pod: objects.Pod, wanted: PodRequests) -> None:
        if wanted.why_too_large:
            wanted.has_unread_claim = True
            return
        claims = self.claims(pod)
        if len(claims) < sum(bool(entry.name) for entry in pod.spec.resource_claims):
            wanted.why_unsure, wanted.has_unread_claim = "not all of its ResourceClaims were read", not claims
        amounts: Counter[Resource] = Counter()
        for claim in claims:
            if _stays_allocated(claim, pod):
                wanted.why_unsure = f"its ResourceClaim {claim.metadata.name} is allocated already"
                wanted.has_unread_claim = True
                continue
            for request in claim.spec.devices.requests:
                if chosen := self._choose_or_note_why_not(request, wanted):
                    wanted.chosen_devices.append(chosen)
                    amounts[chosen.resource] += chosen.amount
            if len(amounts) > 1 or (amounts and claim.has_constraints_between_devices):
                wanted.why_unsure = "the devices that it claims depend on each other"
        wanted.requests += [Request(resource, amount) for resource, amount in amounts.items()]

    def _choose_or_note_why_not(self, request: api_objects.DeviceRequest, wanted: PodRequests) -> ChosenDevices | None:
        for option in request.alternatives:
            if not self._classes.knows(option.device_class_name):
                wanted.why_unsure = f"DeviceClass {option.device_class_name} is not known"
                wanted.has_unread_claim = True
                return None
        chosen = self.choose_devices(request)
        if chosen is None:
            wanted.why_unsure = "its ResourceClaim asks for more than GPUs"
            wanted.has_unread_claim |= any(map(self._supply.is_for_gpus, request.alternatives))
        return chosen


def _card_memory_request(pod: objects.Pod, name: str) -> Request:
    """Returns the most memory that any one of the pod's containers wants on a card."""
    amounts = (resources.container_request(container).get(name, 0) for container in pod.spec.containers)
    return Request(Resource("card-memory", name), max(amounts, default=0))


def _stays_allocated(claim: api_objects.ResourceClaim, pod: objects.Pod) -> bool:
    """Tells whether the claim keeps its present devices. Only a running pod's private claim is made anew elsewhere."""
    if claim.status.allocation is None:
        return False
    is_shared = any(consumer.uid != pod.metadata.uid for consumer in claim.status.reserved_for)
    return is_shared or not pod.spec.node_name or not claim.spec.devices.requests
