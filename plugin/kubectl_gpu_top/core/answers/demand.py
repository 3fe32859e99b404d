"""Pods, VMs and claims that wait for a GPU."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator

import msgspec

from kubectl_gpu_top.core.answers import capacity, claim_demand, unjudged
from kubectl_gpu_top.core.answers.placement import placer
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import allocators
from kubectl_gpu_top.core.attribution.allocators import kai, koordinator
from kubectl_gpu_top.core.facts import objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster

_Requests = list[tuple[str, int]]  # how many each pod or VM asks for, by its namespace/name
_FitAmong = Callable[[set[str]], int | None]  # the largest fit on these nodes


class Demand(msgspec.Struct, kw_only=True):
    resource: str
    pods: int
    requested: int
    largest_request: int
    largest_fit: int | None
    waiting: list[str]


def pending(
    cluster: Cluster,
    rows: list[capacity.Row],
    selection: Selection,
    by_claim: claim_demand.Waiting | None = None,
) -> list[Demand]:
    """A pod that is only nominated for a node holds nothing there, so it still waits."""
    by_claim = by_claim or claim_demand.Waiting(cluster, rows, selection)
    judge = _Judge(cluster, by_claim)
    asked: dict[str, _Requests] = defaultdict(list)
    too_large: dict[str, _Requests] = defaultdict(list)
    for metadata, resource, count in _requests(cluster):
        if selection.wants_labels(metadata.namespace, metadata.labels):
            title = "/".join(metadata.key)
            if why := by_claim.excesses.get(title):
                by_claim.doubts.add_unknown_fit(why, [title])
            (too_large if why else asked)[resource].append((title, count))
    # Pods that are past a limit have rows of their own, so that the fit of the others stays known.
    found = [_demand(resource, requests, None) for resource, requests in too_large.items()]
    for resource, requests in asked.items():
        among = functools.partial(_largest_fit, cluster, resource, rows, by_claim)
        by_dra = cluster.claims.classes.serving(resource) is not None
        found += judge.rows(resource, requests, among, by_dra)
    for group in by_claim.groups:
        requests, among = list(group.counts.items()), functools.partial(by_claim.fit_among, group)
        if group.request:
            found += judge.rows(group.resource, requests, among, by_dra=True)
        else:
            found.append(_demand(group.resource, requests, None))
    return sorted(found, key=lambda each: (each.resource, each.waiting))


class _Judge:
    def __init__(self, cluster: Cluster, by_claim: claim_demand.Waiting) -> None:
        self._cluster, self._by_claim = cluster, by_claim
        self._pods = {"/".join(pod.metadata.key): pod for pod in cluster.snapshot.pods if not pod.spec.node_name}
        self._room = functools.cache(lambda: placer.Placer(cluster))
        self._opening = functools.cache(self._find_opening)

    def rows(self, resource: str, requests: _Requests, among: _FitAmong, by_dra: bool) -> Iterator[Demand]:
        """The largest request decides a row's fit. Those that we fail on are set apart, and the next one decides."""
        by_size = sorted(requests, key=lambda request: -request[1])
        failed = list(itertools.takewhile(lambda request: self._fails_on(request[0]), by_size))
        if failed:
            yield _demand(resource, failed, None)
        if judged := by_size[len(failed) :]:
            yield _demand(resource, judged, self._fit(judged, among, by_dra))

    def _fails_on(self, title: str) -> bool:
        return title in self._pods and self._opening(title, False) is None

    def _fit(self, requests: _Requests, among: _FitAmong, by_dra: bool) -> int | None:
        """On the nodes open to the largest request, beside which it is shown. A VM with no pod yet may go anywhere."""
        largest = max(count for _, count in requests)
        titles = [title for title, count in requests if count == largest and title in self._pods]
        if not titles:
            return among(set(self._cluster.nodes))
        nodes = self._open_to(titles, whatever_size=False)
        most = None if nodes is None else among(nodes)
        if most == 0 and by_dra and among(self._open_to(titles, whatever_size=True) or set()):
            self._by_claim.blame_size(titles)
            return None
        return most

    def _open_to(self, titles: list[str], whatever_size: bool) -> set[str] | None:
        """Of several pods, the worst off counts. None if none of them could be judged."""
        openings = [opening for title in titles if (opening := self._opening(title, whatever_size))]
        return self._room().names(min(openings).nodes) if openings else None

    def _find_opening(self, title: str, whatever_size: bool) -> placer.Opening | None:
        try:
            return self._room().opening(self._pods[title], whatever_size)
        except Exception as error:
            self._by_claim.doubts.add_unknown_fit(unjudged.why_failed(error), [title])
            return None


def _demand(resource: str, requests: _Requests, largest_fit: int | None) -> Demand:
    return Demand(
        resource=resource,
        pods=len(requests),
        requested=sum(count for _, count in requests),
        largest_request=max(count for _, count in requests),
        largest_fit=largest_fit,
        waiting=sorted(name for name, _ in requests),
    )


def _largest_fit(
    cluster: Cluster, resource: str, every: list[capacity.Row], by_claim: claim_demand.Waiting, nodes: set[str]
) -> int | None:
    """A part of a card may fit beside other parts, so for those, no free card means unknown."""
    rows = [row for row in every if row.node in nodes]
    if resource == kai.SHARE:
        return capacity.largest_fit(row for row in rows if row.resource == "nvidia.com/gpu") or (None if rows else 0)
    if resource == koordinator.RESOURCE:
        managed = [row for row in rows if row.unit == "gpu" and koordinator.cards(cluster.nodes[row.node])]
        return capacity.largest_fit(managed) or (None if managed else 0)
    serving = (row for row in rows if resource in (row.resource, row.gpu_type))
    return by_claim.largest_fit(resource, serving, nodes)


def _requests(cluster: Cluster) -> Iterator[tuple[objects.Metadata, str, int]]:
    waiting = {pod.metadata.uid: pod for pod in cluster.snapshot.pods if pod.active and not pod.spec.node_name}
    for pod in waiting.values():
        yield from ((pod.metadata, name, n) for name, n in resources.pod_request(pod).items() if cluster.is_gpu(name))
        yield from ((pod.metadata, *asked) for each in allocators.ALL if each.asks and (asked := each.asks(pod)))
    for vmi, missing in cluster.machines.unlaunched(None):
        yield from ((vmi.metadata, name, count) for name, count in missing.items())
