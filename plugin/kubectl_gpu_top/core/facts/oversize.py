"""Finds the pods and claims that are past one of the `limits`, and says which."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from kubectl_gpu_top.core.facts import limits, objects, resources, selectors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra import api_objects, cel

Key = tuple[str, str]  # namespace and name


class Index:
    def __init__(self, cluster: Cluster) -> None:
        self._claims = cluster.claims
        self._refused_claims = refused_claims(cluster.snapshot.claims)
        self._refused_pods = _refused_waiting_pods(cluster.snapshot.pods)

    def why_too_large(self, pod: objects.Pod) -> str | None:
        """Returns why the pod is too large to judge, or None if it is not."""
        if why := _excess_in_spec(pod) or self._refused_pods.get(pod.metadata.key):
            return why
        claims = self._claims.for_pod(pod)
        for claim in claims:
            if why := self._refused_claims.get(claim.metadata.key):
                return why
        return _excess_in_requests([request for claim in claims for request in claim.alternatives])


def refused_claims(claims: Iterable[api_objects.ResourceClaim]) -> dict[Key, str]:
    """Returns why each claim is refused that is too large. Claims that wait are admitted first, oldest first."""
    allowances: dict[str, _Allowance] = defaultdict(_Allowance)
    refused = {}
    for claim in sorted(claims, key=lambda claim: (claim.status.allocation is not None, _created_at(claim))):
        requests = claim.alternatives
        if why := _excess_in_requests(requests) or allowances[claim.metadata.namespace].admit(requests):
            refused[claim.metadata.key] = why
    return refused


@dataclass
class _Allowance:
    """Adds up what the admitted claims of one namespace ask for."""

    shapes: set[bytes] = field(default_factory=set)
    selectors: set[str] = field(default_factory=set)
    steps: int = 0

    def admit(self, requests: list[api_objects.ExactRequest]) -> str | None:
        """Counts a claim's requests in, or says why there is no room for them."""
        new_shapes = {request.shape for request in requests} - self.shapes
        expressions = {selector.cel.expression for request in requests for selector in request.selectors}
        new_selectors = expressions - self.selectors
        steps = self.steps + sum(map(cel.steps, new_selectors))
        why = _first_excess(
            "its namespace has",
            (len(self.shapes) + len(new_shapes), limits.NAMESPACE_DEVICE_REQUESTS, "different device requests"),
            (len(self.selectors) + len(new_selectors), limits.NAMESPACE_SELECTORS, "different device selectors"),
            (steps, limits.NAMESPACE_SELECTOR_STEPS, "steps in its device selectors"),
        )
        if not why:
            self.shapes |= new_shapes
            self.selectors |= new_selectors
            self.steps = steps
        return why


def _refused_waiting_pods(pods: Iterable[objects.Pod]) -> dict[Key, str]:
    """Returns the waiting pods with which their namespace would ask for too many different resources."""
    admitted: dict[str, set[str]] = defaultdict(set)
    refused = {}
    for pod in sorted((pod for pod in pods if pod.active and not pod.spec.node_name), key=_created_at):
        names = admitted[pod.metadata.namespace].union(resources.pod_request(pod))
        size = len(names), limits.NAMESPACE_RESOURCES, "different extended resources"
        if why := _first_excess("its namespace waits for", size):
            refused[pod.metadata.key] = why
        else:
            admitted[pod.metadata.namespace] = names
    return refused


def _excess_in_spec(pod: objects.Pod) -> str | None:
    spec, terms = pod.spec, selectors.node_terms(pod.spec) or []
    expressions = [expression for term in terms for expression in (*term.match_expressions, *term.match_fields)]
    rules = len(spec.node_selector or ()) + len(terms) + len(expressions) + len(spec.tolerations or ())
    resource_names = len(resources.pod_request(pod)) + len(pod.needs.requests if pod.needs else ())
    return _first_excess(
        "it has",
        (len(spec.containers) + len(spec.init_containers), limits.CONTAINERS, "containers"),
        (resource_names, limits.RESOURCES, "different resources"),
        (rules, limits.PLACEMENT_RULES, "node selector keys, node affinity rules and tolerations"),
        (sum(len(expression.values) for expression in expressions), limits.AFFINITY_VALUES, "node affinity values"),
    )


def _excess_in_requests(requests: list[api_objects.ExactRequest]) -> str | None:
    if not requests:
        return None
    rules = max(len(request.selectors) + len(request.tolerations) for request in requests)
    return _first_excess(
        "its claims have",
        (len(requests), limits.DEVICE_REQUESTS, "device requests and alternatives"),
        (len(msgspec.json.encode(requests)), limits.CLAIM_BYTES, "bytes of device requests"),
        (rules, limits.REQUEST_RULES, "selectors and tolerations in one request"),
    )


def _first_excess(subject: str, *sizes: tuple[int, int, str]) -> str | None:
    """Returns a sentence about the first size that is past its limit. Each is (size, limit, what it counts)."""
    for size, limit, counted in sizes:
        if size > limit:
            return f"{subject} more than {limit:,} {counted}, which is past gpu-top's limit"
    return None


def _created_at(api_object: objects.Object) -> float:
    """Returns a sort key. Objects of one age keep their order, which --redact doesn't change as it does names."""
    created = api_object.metadata.creation_timestamp
    return created.timestamp() if created else 0
