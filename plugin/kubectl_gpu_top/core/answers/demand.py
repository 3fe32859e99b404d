"""Builds `capacity`'s Pending table: the pods and VMs that wait for a GPU, and the most that they could get."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from kubectl_gpu_top.core.answers import capacity, unjudged
from kubectl_gpu_top.core.answers.placement.free_resources import Resource
from kubectl_gpu_top.core.answers.placement.node_counts import NodeSet
from kubectl_gpu_top.core.answers.placement.placer import Placer
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts import objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra import api_objects, published_devices
from kubectl_gpu_top.core.facts.dra.api_objects import ExactRequest

_ONLY_SMALL_NODES = (
    "DRA has devices for it, but on nodes that lack CPU, memory or another resource, so no fit is given. "
    "`kubectl gpu-top why` says what is short"
)


class Demand(msgspec.Struct, kw_only=True):
    """Holds one row of the table. Field names are those of `-o json`."""

    resource: str
    pods: int
    requested: int
    largest_request: int
    largest_fit: int | None
    waiting: list[str]


class Pending(NamedTuple):
    demands: list[Demand]
    warnings: list[str]


class _RowKey(NamedTuple):
    """Requests with the same key share a row."""

    name: str
    resource: Resource | None = None  # It is None for requests that were not judged, so others keep a known fit.
    has_constraints: bool = False


class _Entry(NamedTuple):
    row: _RowKey
    amount: int
    claim: tuple[str, str] | None = None


class _OpenNodes(NamedTuple):
    """Holds the nodes that would take a pod if they had its GPUs free."""

    allowed: NodeSet  # Its selectors and tolerations allow these.
    with_room: NodeSet  # These also have its CPU, memory and other resources free.


def pending(cluster: Cluster, rows: list[capacity.Row], selection: Selection) -> Pending:
    """Lists what waits. A pod that is only nominated for a node holds nothing there, so it still waits."""

    def is_selected(metadata: objects.Metadata) -> bool:
        return selection.wants_labels(metadata.namespace, metadata.labels)

    pods = [pod for pod in cluster.snapshot.pods if pod.active and not pod.spec.node_name and is_selected(pod.metadata)]
    vms = [(vmi, missing) for vmi, missing in cluster.machines.unlaunched(None) if is_selected(vmi.metadata)]
    if not pods and not vms:
        return Pending([], [])
    table = _Table(cluster, rows)
    for pod in sorted(pods, key=lambda pod: pod.metadata.key):
        table.add_pod(pod)
    for vmi, missing in vms:
        table.add_vm(vmi.metadata, missing)
    return table.finish()


class _Table:
    """Sorts requests into rows, and asks the placer for each row's largest fit."""

    def __init__(self, cluster: Cluster, rows: list[capacity.Row]) -> None:
        closed_nodes = [name for name, node in cluster.nodes.items() if cluster.why_closed(node)]
        self._placer = Placer(cluster, without=closed_nodes, capacity_rows=rows)
        self._reader, self._claim_supply = self._placer.reader, self._placer.free.claim_supply
        self._cluster, self._classes = cluster, cluster.claims.classes
        self._rows: dict[_RowKey, Counter[str]] = defaultdict(Counter)  # Each has the amounts by namespace/name.
        self._counted_claims: set[tuple[_RowKey, tuple[str, str] | None]] = set()
        self._open_nodes: dict[str, _OpenNodes] = {}
        self._warnings = unjudged.Warnings()

    def add_pod(self, pod: objects.Pod) -> None:
        title = "/".join(pod.metadata.key)
        why_unjudged = self._reader.why_too_large(pod)
        if not why_unjudged:
            try:
                self._add_judged_pod(pod, title)
                return
            except Exception as error:  # A bug of ours must not cost the other pods their rows.
                why_unjudged = unjudged.why_failed(error)
        if entries := list(self._unjudged_entries(pod)):
            self._warnings.add_unknown_fit(why_unjudged, title)
            self._add(title, entries)

    def add_vm(self, metadata: objects.Metadata, amounts: dict[str, int]) -> None:
        """Adds a VM that has no pod yet, and so may go to any node."""
        title = "/".join(metadata.key)
        self._open_nodes.setdefault(title, _OpenNodes(self._placer.usable_nodes, self._placer.usable_nodes))
        self._add(title, [_Entry(_RowKey(name, Resource("gpu", name)), amount) for name, amount in amounts.items()])

    def finish(self) -> Pending:
        demands = [
            Demand(
                resource=key.name,
                pods=len(amounts),
                requested=amounts.total(),
                largest_request=max(amounts.values()),
                largest_fit=self._largest_fit(key, amounts),
                waiting=sorted(amounts),
            )
            for key, amounts in self._rows.items()
        ]
        return Pending(sorted(demands, key=lambda demand: (demand.resource, demand.waiting)), self._warnings.lines())

    def _add(self, title: str, entries: list[_Entry]) -> None:
        """Adds one pod's or VM's requests. The devices of a claim that pods share count for the first pod only."""
        for key, amount, claim in entries:
            self._rows[key][title] += 0 if (key, claim) in self._counted_claims else amount
        self._counted_claims.update((key, claim) for key, _, claim in entries if claim)

    def _add_judged_pod(self, pod: objects.Pod, title: str) -> None:
        self._warn_of_unknown_classes_and_drivers(pod, title)
        entries = list(self._judged_entries(pod))
        if not entries:
            return
        candidates, allowed = self._placer.candidates(pod), self._placer.allowed_nodes(pod)
        other_requests = [request for request in candidates.wanted.requests if not request.resource.is_gpu]
        self._open_nodes[title] = _OpenNodes(allowed, candidates.may_have_free(other_requests, allowed))
        self._add(title, entries)

    def _judged_entries(self, pod: objects.Pod) -> Iterator[_Entry]:
        for resource, amount in self._gpu_resources(pod):
            yield _Entry(_RowKey(resource.name, resource), amount)
        for claim, request in self._device_requests(pod):
            if chosen := self._reader.choose_devices(request):
                resource, amount = chosen.resource, chosen.amount
                if resource.is_all_or_nothing:
                    amount = self._placer.availability(resource).largest_fit(self._placer.usable_nodes) or amount
                key = _RowKey(resource.name, resource, claim.has_constraints_between_devices)
                yield _Entry(key, amount, claim.metadata.key)

    def _unjudged_entries(self, pod: objects.Pod) -> Iterator[_Entry]:
        """Counts each request of a claim as its first alternative whose class is for GPUs, and tries no selector."""
        for resource, amount in self._gpu_resources(pod):
            yield _Entry(_RowKey(resource.name), amount)
        for claim, request in self._device_requests(pod):
            for option in request.alternatives:
                if not option.admin_access and self._claim_supply.is_for_gpus(ExactRequest(option.device_class_name)):
                    yield _Entry(_RowKey(option.device_class_name), option.count, claim.metadata.key)
                    break

    def _gpu_resources(self, pod: objects.Pod) -> list[tuple[Resource, int]]:
        requests = self._reader.read_without_claims(pod).gpus
        return [(resource, amount) for resource, amount, _ in requests if resource.kind != "card-memory"]

    def _device_requests(
        self, pod: objects.Pod
    ) -> Iterator[tuple[api_objects.ResourceClaim, api_objects.DeviceRequest]]:
        """Yields each request of the pod's claims that have no devices yet."""
        for claim in self._reader.claims(pod):
            if claim.status.allocation is None:
                yield from ((claim, request) for request in claim.spec.devices.requests)

    def _warn_of_unknown_classes_and_drivers(self, pod: objects.Pod, title: str) -> None:
        served_by = (
            self._classes.serving(name) for name in resources.pod_request(pod) if not self._cluster.is_gpu(name)
        )
        options = [ExactRequest(class_name) for class_name in served_by if class_name]
        for _, request in self._device_requests(pod):
            options += [option for option in request.alternatives if not option.admin_access]
        for option in options:
            class_name = option.device_class_name
            if self._classes.knows(class_name):
                for driver in self._cluster.claims.unknown_drivers:
                    if self._classes.selects(class_name, option.selectors, driver):
                        self._warnings.add_unknown_fit(f"the DRA driver {driver} is unknown", title)
            elif self._claim_supply.node_names or published_devices.is_named_for_gpus(class_name):
                cause = f"DeviceClass {class_name} {'does not exist' if self._classes.were_read else 'was not read'}"
                self._warnings.add(f"{cause}, so whether the pod waits for a GPU is unknown", title)

    def _largest_fit(self, key: _RowKey, amounts: Counter[str]) -> int | None:
        """Returns the fit on the nodes that are open to the row's largest request. Of several, the worst off counts."""
        if key.resource is None:
            return None
        if why_unknown := self._why_claim_fit_is_unknown(key.resource, key.has_constraints):
            for title in amounts:
                self._warnings.add_unknown_fit(why_unknown, title)
            return None
        largest = max(amounts.values())
        titles = [title for title, amount in amounts.items() if amount == largest]
        node_sets = {self._open_nodes[title].with_room for title in titles}
        fits = {self._fit_among(key.resource, nodes) for nodes in node_sets}
        if 0 not in fits:
            return None if None in fits else min(filter(None, fits))
        is_dra = key.resource.kind == "claim" or self._classes.serving(key.name) is not None
        if is_dra and all(self._fit_among(key.resource, self._open_nodes[title].allowed) for title in titles):
            # A fit of 0 would say that the devices are taken, or that none matches.
            for title in titles:
                self._warnings.add(_ONLY_SMALL_NODES, title)
            return None
        return 0

    def _fit_among(self, resource: Resource, nodes: NodeSet) -> int | None:
        availability = self._placer.availability(resource)
        fit = availability.largest_fit(nodes)
        # No whole card is free, but a fraction of one may fit beside other fractions.
        may_fit_on_a_shared_card = fit == 0 and resource.kind == "cards" and nodes & availability.offered
        return None if may_fit_on_a_shared_card else fit

    def _why_claim_fit_is_unknown(self, resource: Resource, has_constraints: bool) -> str | None:
        request = resource.device_request
        if request is None and not self._cluster.is_gpu(resource.name) and resource.kind == "gpu":
            request = ExactRequest(self._classes.serving(resource.name) or "")
        if request is None:
            return None
        fit = self._fit_among(resource, self._placer.usable_nodes)
        if has_constraints and fit:
            return "the claim has constraints between its devices"
        nodes = self._claim_supply.node_names
        if fit is None and any(self._claim_supply.matching(node, request).unclear for node in nodes):
            return f"a selector of the claim or of DeviceClass {request.device_class_name} isn't understood"
        return None
