"""Reads the objects that a snapshot holds. What the user may not read becomes a gap, not a failure.

The `expect_` methods only start lists, side by side. Each is read later and in a fixed order, as if it started then.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any, TypeVar

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import claim_trimming, trimming
from kubectl_gpu_top.core.facts import gangs, objects
from kubectl_gpu_top.core.facts.dra import api_objects
from kubectl_gpu_top.core.facts.snapshot import Gap, Snapshot, Unreadable
from kubectl_gpu_top.kube import access, api, paging

T = TypeVar("T", bound=objects.Object)

# Controllers that are commonly owned by another. Any other kind is taken to be the workload itself.
_OWNED_KINDS = {
    "ReplicaSet": ("/apis/apps/v1", "replicasets"),
    "StatefulSet": ("/apis/apps/v1", "statefulsets"),
    "Job": ("/apis/batch/v1", "jobs"),
}
_DRA = "resource.k8s.io"
_OLD_DRA = (f"{_DRA}/v1alpha1", f"{_DRA}/v1alpha2")  # before 1.31 it had another design, with no devices in it
_FEW = 8  # up to this many namespaces or nodes are asked for one by one
_REVIEWS_AT_ONCE = 6
_PODS = "/api/v1/pods"


class _Version(objects.Raw):
    group_version: str


class _Group(objects.Raw):
    name: str
    preferred_version: _Version
    versions: list[_Version] | None = None


class _Groups(objects.Raw):
    groups: list[_Group] | None


class _Resource(objects.Raw):
    name: str


class _Resources(objects.Raw):
    resources: list[_Resource] | None = None


def _scope(namespace: str | None) -> str:
    return f"/namespaces/{namespace}" if namespace else ""


class Reader:
    def __init__(self, client: api.Api, namespace: str | None = None) -> None:
        self._client = client
        self._namespace = namespace
        self._pod_namespaces: list[str] | None = None  # set once it is known that not all may be listed
        self._asked_owners: set[str] = set()
        self._node_count = math.inf
        self.nodes_version = paging.FROM_THE_START
        self._expected: dict[tuple[str, str | None], Iterator[Any]] = {}
        self.gaps: dict[str, Gap] = {}
        self.unreadable: dict[str, Unreadable] = {}

    def _items(self, path: str, kind: type[T], selector: str | None = None) -> Iterator[T]:
        return self._expected.pop((path, selector), None) or paging.ahead(
            self._client, path, kind, {"fieldSelector": selector}, self._note_damage
        )

    def _note_damage(self, damage: Unreadable) -> None:
        self.unreadable[damage.title] = damage

    def _expect(self, path: str, kind: type[T], selector: str | None = None) -> None:
        self._expected[path, selector] = self._items(path, kind, selector)

    def expect_slices_and_vmis(self) -> None:
        for path in self.groups.get(_DRA, [])[:1]:
            self._expect(f"{path}/resourceslices", api_objects.ResourceSlice)
        for path in self.groups.get("kubevirt.io", [])[:1]:
            self._expect(f"{path}/virtualmachineinstances", objects.Vmi)

    def expect_pods(self, node_names: set[str]) -> None:
        for selector in self._selectors(node_names, with_waiting=True):
            self._expect(_PODS, objects.Pod, selector)

    def expect_rest_of_dra(self) -> None:
        paths = self.groups.get(_DRA, [])
        for path in paths[:1]:
            self._expect(f"{path}/resourceclaims", api_objects.ResourceClaim)
            self._expect(f"{path}/deviceclasses", api_objects.DeviceClass)
        for path in paths:
            self._expect(f"{path}/devicetaintrules", api_objects.DeviceTaintRule)

    def nodes(self) -> list[objects.Node]:
        try:
            note = functools.partial(setattr, self, "nodes_version")
            found = trimming.nodes(
                paging.ahead(self._client, "/api/v1/nodes", objects.Node, None, self._note_damage, note)
            )
        except api.ApiError as error:
            if not error.lacks_rights:
                raise
            remedy = f"{error.problem.remedy} Without them, --exec reads the GPUs of your own pods."
            raise api.ApiError(error.status, error.message, remedy) from error
        self._node_count = len(found)
        return found

    def _selectors(self, node_names: set[str], with_waiting: bool) -> list[str | None]:
        """One list of all pods, unless the nodes are both few and a small part of the cluster."""
        if len(node_names) > _FEW or 2 * len(node_names) >= self._node_count:
            return [None]
        return [f"spec.nodeName={name}" for name in sorted(node_names | ({""} if with_waiting else set()))]

    def pods(self, node_names: set[str], with_waiting: bool) -> list[objects.Pod]:
        """The pods on these nodes, and if asked, those that wait for a GPU."""
        if self._pod_namespaces is None:
            try:
                lists = [self._pods(_PODS, each) for each in self._selectors(node_names, with_waiting)]
                return self._relevant(itertools.chain(*lists), node_names, with_waiting)
            except api.ApiError as error:
                if not error.lacks_rights:
                    raise
                self._pod_namespaces = self._note_gap("pods", error, self._readable_namespaces())
            finally:  # a list that was expected in vain would be stale by the next call
                self._expected = {key: each for key, each in self._expected.items() if key[0] != _PODS}
        paths = (f"/api/v1/namespaces/{name}/pods" for name in self._pod_namespaces)
        return self._relevant((pod for path in paths for pod in self._pods(path, None)), node_names, with_waiting)

    def pods_in(self, namespace: str | None) -> Iterator[objects.Pod]:
        """Those of one namespace, or of all. A refusal is an error."""
        return map(trimming.trim, self._pods(f"/api/v1{_scope(namespace)}/pods", None))

    def distant_pods(self, snapshot: Snapshot) -> list[objects.Pod] | None:
        """The pods that are in a gang with one of the snapshot's, and are not in it. None if they can't be listed."""
        keys = {member.key for pod in snapshot.pods if trimming.wants_gpu(pod) and (member := gangs.member(pod))}
        known, namespaces = {pod.metadata.uid for pod in snapshot.pods}, sorted({key[0] for key in keys})
        listed = (pod for each in (namespaces if len(namespaces) <= _FEW else [""]) for pod in self.pods_in(each))
        try:
            return [p for p in listed if p.metadata.uid not in known and (own := gangs.member(p)) and own.key in keys]
        except api.ApiError as error:
            if not error.lacks_rights:
                raise
            return None

    def _pods(self, path: str, selector: str | None) -> Iterator[objects.Pod]:
        return self._items(path, objects.Pod, selector)

    @staticmethod
    def _relevant(pods: Iterable[objects.Pod], node_names: set[str], with_waiting: bool) -> list[objects.Pod]:
        wanted = (pod for pod in pods if (with_waiting or pod.spec.node_name) and not trimming.is_probe(pod))
        return list(trimming.relevant_pods(wanted, node_names))

    def _readable_namespaces(self) -> list[str]:
        names = {self._namespace or self._client.target.namespace, self._client.target.namespace}
        try:
            names |= {each.metadata.name for each in paging.items(self._client, "/api/v1/namespaces", objects.Object)}
        except api.ApiError as error:
            if not error.lacks_rights:
                raise
        pool = futures.ThreadPoolExecutor(_REVIEWS_AT_ONCE)
        asked = {name: pool.submit(access.allowed, self._client, "list", "pods", name) for name in sorted(names)}
        return [name for name, verdict in asked.items() if verdict.result()]

    def _note_gap(self, resource: str, error: api.ApiError, namespaces: list[str]) -> list[str]:
        where = f"outside {', '.join(namespaces)}" if namespaces else "in the cluster"
        reason = f"you may not list {resource} {where}" if error.lacks_rights else f"can't list {resource}: {error}"
        self.gaps[resource] = Gap(resource, errors.Problem(reason, error.problem.remedy), namespaces)
        return namespaces

    def resource_slices(self) -> list[api_objects.ResourceSlice]:
        return self._optional(_DRA, "resourceslices", api_objects.ResourceSlice, _of_gpus)

    def resource_claims(self, snapshot: Snapshot, namespace: str | None = None) -> list[api_objects.ResourceClaim]:
        keep = functools.partial(claim_trimming.gpu_claims, snapshot=snapshot)
        return self._optional(_DRA, "resourceclaims", api_objects.ResourceClaim, keep, namespace)

    def vmis(self) -> list[objects.Vmi]:
        return self._optional("kubevirt.io", "virtualmachineinstances", objects.Vmi, _of_gpus)

    def device_classes(self) -> list[api_objects.DeviceClass]:
        return self._optional(_DRA, "deviceclasses", api_objects.DeviceClass, _trimmed)

    def taint_rules(self) -> list[api_objects.DeviceTaintRule]:
        """The kind is younger than its group, so the preferred version may lack it."""
        for path in self.groups.get(_DRA, []):
            try:
                if rules := _trimmed(self._items(f"{path}/devicetaintrules", api_objects.DeviceTaintRule)):
                    return rules
            except api.ApiError as error:
                if error.status != 404 and self._serves(path, "devicetaintrules"):
                    self._note_gap("devicetaintrules", error, [])
                    break
        return []

    def _serves(self, path: str, plural: str) -> bool:
        try:
            return any(each.name == plural for each in self._client.get(path, _Resources).resources or ())
        except api.ApiError as error:
            return error.status != 404

    @functools.cached_property
    def groups(self) -> dict[str, list[str]]:
        """Each API group's paths, the preferred one first. RBAC refuses even a list of a kind that doesn't exist."""
        try:
            groups = self._client.get("/apis", _Groups).groups
        except api.ApiError as error:
            if error.status not in (403, 404):
                raise
            return {name: [f"/apis/{name}/v1"] for name in (_DRA, "kubevirt.io")}
        found = {}
        for group in groups or ():
            versions = dict.fromkeys(each.group_version for each in (group.preferred_version, *(group.versions or ())))
            found[group.name] = [f"/apis/{each}" for each in versions if each not in _OLD_DRA]
        return found

    def _optional(
        self,
        group: str,
        plural: str,
        kind: type[T],
        keep: Callable[[Iterable[T]], list[T]],
        namespace: str | None = None,
    ) -> list[T]:
        paths = self.groups.get(group)
        try:
            return keep(self._items(f"{paths[0]}{_scope(namespace)}/{plural}", kind)) if paths else []
        except api.ApiError as error:
            if error.status != 404:
                self._note_gap(plural, error, [])
            return []

    def owners(self, pods: Iterable[objects.Pod]) -> list[objects.Object]:
        """Those not asked for before. Without the right to list them, a pod's own controller is its workload."""
        wanted: dict[str, dict[str, None]] = collections.defaultdict(dict)  # each kind's namespaces, in order
        uids = set()
        for pod in pods:
            owner = pod.metadata.controller
            if owner and owner.kind in _OWNED_KINDS and owner.uid not in self._asked_owners:
                uids.add(owner.uid)
                wanted[owner.kind][pod.metadata.namespace] = None
        self._asked_owners |= uids
        # A large cluster's controllers fill many pages. A user who is kept to some namespaces would be refused.
        most = 1 if self._node_count <= 2 * _FEW and self._pod_namespaces is None else _FEW
        lists: collections.deque[tuple[str, str | None, Iterator[objects.Object]]] = collections.deque()

        def start(kind: str, namespaces: Iterable[str | None]) -> None:
            group, plural = _OWNED_KINDS[kind]
            for name in namespaces:
                path = f"{group}{_scope(name)}/{plural}"
                lists.append((kind, name, paging.ahead(self._client, path, objects.Object)))

        for kind, namespaces in wanted.items():
            start(kind, namespaces if len(namespaces) <= most else [None])
        found = []
        while lists:
            kind, namespace, listed = lists.popleft()
            try:
                found += [trimming.trim(each) for each in listed if each.metadata.uid in uids]
            except api.ApiError as error:
                if error.status not in (403, 404):
                    raise
                if namespace is None and len(wanted[kind]) <= _FEW:
                    start(kind, wanted[kind])
        return found


def _trimmed(listed: Iterable[T]) -> list[T]:
    return list(map(trimming.trim, listed))


def _of_gpus(listed: Iterable[T]) -> list[T]:
    return [trimming.trim(each) for each in listed if trimming.concerns_gpus(each)]
