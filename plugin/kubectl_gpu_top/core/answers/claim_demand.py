"""What waiting pods ask of DRA, and how much of it one node could give."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kubectl_gpu_top.core.answers import capacity, claim_supply, unjudged
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts import objects, oversize, resources, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra import api_objects, published_devices

_Request = api_objects.ExactRequest


@dataclass
class Group:
    """Requests that the same devices would serve."""

    resource: str  # a DeviceClass, or an extended resource
    request: _Request | None  # None for those that were not judged
    largest_fit: int | None
    counts: Counter[str] = field(default_factory=Counter)  # by pod

    def add(self, pods: list[str], count: int) -> None:
        """Pods may share one claim, whose devices count once."""
        self.counts.update(dict.fromkeys(pods[1:], 0) | {pods[0]: count})


class _Reach(NamedTuple):
    fewest_devices: int  # that a request selects on any node where it selects some
    is_unclear: bool  # whether it selects some device is unknown


class Waiting:
    def __init__(self, cluster: Cluster, rows: list[capacity.Row], selection: Selection) -> None:
        self._cluster, self._index, self._classes = cluster, cluster.claims, cluster.claims.classes
        self._supply = claim_supply.Supply(cluster, rows)
        self._nodes = self._supply.nodes
        self._fits: dict[bytes, int | None] = {}
        self._groups: dict[tuple[str, bytes, bool], Group] = {}
        self._reaches: dict[bytes, _Reach] = {}  # by shape
        self.doubts = unjudged.Doubts()
        pods = [
            pod
            for pod in cluster.pods_on.get(None, []) + cluster.pods_on.get("", [])
            if pod.active and selection.wants_labels(pod.metadata.namespace, pod.metadata.labels)
        ]
        sizes = oversize.Index(cluster)
        self.excesses = {_title(pod): why for pod in pods if (why := sizes.of_pod(pod))}  # by pod
        for pod in pods:
            for resource, count in resources.pod_request(pod).items():
                name = None if cluster.is_gpu(resource) else self._classes.serving(resource)
                if name is not None and self._is_for_gpus(_Request(name), [_title(pod)]):
                    if why := self.excesses.get(_title(pod)):
                        self._add_unjudged(resource, count, [_title(pod)], why)
                    else:
                        self._add(resource, _Request(name, count), [_title(pod)], constrained=False)
        for claim, users in _unallocated(cluster, pods):
            is_refused = all(user in self.excesses for user in users)
            if why := self.excesses[users[0]] if is_refused else self._try_claim(claim.spec.devices, users):
                self._add_unjudged_claim(claim.spec.devices, users, why)

    @property
    def groups(self) -> list[Group]:
        return list(self._groups.values())

    @property
    def warnings(self) -> list[str]:
        return self.doubts.warnings

    def blame_size(self, pods: Iterable[str]) -> None:
        """In place of a fit of 0, which would say that the devices are taken or don't match."""
        cause = "DRA has devices for it, but on nodes that lack CPU, memory or another resource, so no fit is given"
        self.doubts.add(f"{cause}. `kubectl gpu-top why` says what is short", pods)

    def fit_among(self, group: Group, among: set[str]) -> int | None:
        if group.request is None or not group.largest_fit or among.issuperset(self._nodes):
            return group.largest_fit
        return _most(self._fit_on(node, group.request) for node in self._nodes if node in among)

    def largest_fit(self, resource: str, by_plugins: Iterable[capacity.Row], among: set[str]) -> int | None:
        """Of an extended resource. Where no device plugin offers it, a DeviceClass may."""
        fit = capacity.largest_fit(by_plugins)
        nodes = [
            name
            for name in self._nodes
            if name in among and resource not in resources.counts(self._cluster.nodes[name].status.allocatable)
        ]
        if (name := self._classes.serving(resource)) is not None:
            return _most([fit, *(self._fit_on(node, _Request(name)) for node in nodes)])
        vendor = resources.vendor(resource)
        if vendor and fit is not None and not self._classes.were_read:
            possible = _most(self._fit_on(node, _Request(vendors.ALL[vendor].dra_driver)) for node in nodes)
            return fit if possible is not None and possible <= fit else None
        return fit

    def _try_claim(self, asked: api_objects.DeviceRequests, pods: list[str]) -> str | None:
        """Adds all of a claim's requests, or adds none and says why."""
        try:
            chosen = list(self._choose(asked, pods))
        except Exception as error:
            return unjudged.why_failed(error)
        for request in chosen:
            several = len(asked.requests) > 1 or request.count > 1 or request.allocation_mode == "All"
            self._add(request.device_class_name, request, pods, several and bool(asked.constraints))
        return None

    def _choose(self, asked: api_objects.DeviceRequests, pods: list[str]) -> Iterator[_Request]:
        """Of each request for GPUs, the scheduler takes the first alternative that it can serve."""
        for request in asked.requests:
            options = [each for each in request.alternatives if not each.admin_access and self._is_for_gpus(each, pods)]
            if options:
                yield next((each for each in options if (self._fit(each) or 0) >= each.count), options[0])

    def _add(self, resource: str, request: _Request, pods: list[str], constrained: bool) -> None:
        fit, count = self._fit(request), request.count
        if request.allocation_mode == "All":
            count = fit or self._reach(request).fewest_devices
        if constrained and fit:
            fit = None
            self.doubts.add_unknown_fit("the claim has constraints between its devices", pods)
        elif fit is None and self._reach(request).is_unclear:
            why = f"a selector of the claim or of DeviceClass {request.device_class_name} isn't understood"
            self.doubts.add_unknown_fit(why, pods)
        self._groups.setdefault((resource, request.shape, constrained), Group(resource, request, fit)).add(pods, count)

    def _add_unjudged_claim(self, asked: api_objects.DeviceRequests, pods: list[str], why: str) -> None:
        """Each request counts as its first alternative whose class is for GPUs. No selector of the claim is tried."""
        for request in asked.requests:
            for option in request.alternatives:
                if not option.admin_access and self._is_for_gpus(_Request(option.device_class_name), pods):
                    self._add_unjudged(option.device_class_name, option.count, pods, why)
                    break

    def _add_unjudged(self, resource: str, count: int, pods: list[str], why: str) -> None:
        self.doubts.add_unknown_fit(why, pods)
        self._groups.setdefault((resource, b"", False), Group(resource, None, None)).add(pods, count)

    def _reach(self, request: _Request) -> _Reach:
        if (shape := request.shape) not in self._reaches:
            matches = [self._supply.matching(node, request) for node in self._nodes]
            fewest = min((len(certain) for certain, _ in matches if certain), default=1)
            self._reaches[shape] = _Reach(fewest, any(unclear for _, unclear in matches))
        return self._reaches[shape]

    def _is_for_gpus(self, request: _Request, pods: list[str]) -> bool:
        name = request.device_class_name
        if not self._classes.knows(name):
            if self._nodes or published_devices.is_named_for_gpus(name):
                cause = "does not exist" if self._classes.were_read else "was not read"
                self.doubts.add(f"DeviceClass {name} {cause}, so whether the pod waits for a GPU is unknown", pods)
            return False
        for driver in self._index.unknown_drivers:
            if self._classes.selects(name, request.selectors, driver) is True:
                self.doubts.add_unknown_fit(f"the DRA driver {driver} is unknown", pods)
        return self._supply.is_for_gpus(request)

    def _fit(self, request: _Request) -> int | None:
        if (shape := request.shape) not in self._fits:
            unread = [None] if self._cluster.snapshot.gap("resourceslices") else []
            self._fits[shape] = _most([*unread, *(self._fit_on(node, request) for node in self._nodes)])
        return self._fits[shape]

    def _fit_on(self, node: str, request: _Request) -> int | None:
        return 0 if self._cluster.why_closed(self._cluster.nodes[node]) else self._supply.fit_on(node, request)


def _unallocated(cluster: Cluster, waiting: list[objects.Pod]) -> Iterator[tuple[api_objects.ResourceClaim, list[str]]]:
    """With the pods that wait for each. One that the scheduler made of extended resources is counted as those."""
    users: dict[tuple[str, str], set[str]] = defaultdict(set)
    counted = set()
    for pod in waiting:
        for claim in cluster.claims.for_pod(pod):
            users[claim.metadata.key].add(_title(pod))
        for entry in pod.spec.resource_claims:
            if not entry.name:
                counted.add((pod.metadata.namespace, entry.resource_claim_name))
    for claim in cluster.snapshot.claims:
        if (
            (pods := users[claim.metadata.key])
            and claim.status.allocation is None
            and claim.metadata.key not in counted
        ):
            yield claim, sorted(pods)


def _most(fits: Iterable[int | None]) -> int | None:
    found = list(fits)
    return None if None in found else max(filter(None, found), default=0)


def _title(pod: objects.Pod) -> str:
    return "/".join(pod.metadata.key)
