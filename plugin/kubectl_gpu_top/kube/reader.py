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
from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import gangs, objects
from kubectl_gpu_top.core.facts.dra import api_objects
from kubectl_gpu_top.core.facts.snapshot import Gap, Snapshot, Unreadable
from kubectl_gpu_top.kube import access, api, paging

T = TypeVar("T", bound=objects.Object)
_OwnerList = tuple[str, str | None, Iterator[objects.Object]]  # kind, namespace and the list under way

# Controllers that are commonly owned by another. Any other kind is taken to be the workload itself.
_OWNED_KINDS = {
    "ReplicaSet": ("/apis/apps/v1", "replicasets"),
    "StatefulSet": ("/apis/apps/v1", "statefulsets"),
    "Job": ("/apis/batch/v1", "jobs"),
}
_DRA = "resource.k8s.io"
_OLD_DRA = (f"{_DRA}/v1alpha1", f"{_DRA}/v1alpha2")  # Before 1.31 it had another design, without devices.
_FEW = 8  # Up to this many namespaces or nodes are asked for one by one.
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


class Reader:
    """Lists and trims the objects of one cluster, and collects in `gaps` and `unreadable` what it could not read."""

    def __init__(self, client: api.Api, namespace: str | None = None) -> None:
        self._client = client
        self._namespace = namespace
        self._pod_namespaces: list[str] | None = None  # This is set once a list of all pods has been refused.
        self._asked_owners: set[str] = set()
        self._node_count = math.inf
        self.nodes_version = paging.FROM_THE_START
        self._expected: dict[tuple[str, str | None], Iterator[Any]] = {}
        self.gaps: dict[str, Gap] = {}
        self.unreadable: dict[str, Unreadable] = {}

    def _items(self, path: str, kind: type[T], selector: str | None = None) -> Iterator[T]:
        """Returns the list that an `expect_` method has started, or else starts it now."""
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
            note_version = functools.partial(setattr, self, "nodes_version")
            nodes = trimming.nodes(
                paging.ahead(self._client, "/api/v1/nodes", objects.Node, None, self._note_damage, note_version)
            )
        except api.ApiError as error:
            if not error.lacks_rights:
                raise
            remedy = f"{error.problem.remedy} Without them, --exec reads the GPUs of your own pods."
            raise api.ApiError(error.status, error.message, remedy) from error
        self._node_count = len(nodes)
        return nodes

    def nodes_if_allowed(self) -> list[objects.Node]:
        """Returns the nodes, or none if the user may not list them, which becomes a gap."""
        with api.if_allowed():
            return self.nodes()
        self._node_count = 0
        reason = "you may not list nodes, so their sizes, labels, taints and health are unknown"
        self.gaps["nodes"] = Gap("nodes", errors.Problem(reason, "An administrator's kubectl gpu-top why sees them."))
        return []

    def _selectors(self, node_names: set[str], with_waiting: bool) -> list[str | None]:
        """Returns the field selectors for pods: none, unless the nodes are both few and a small part of the cluster."""
        if len(node_names) > _FEW or 2 * len(node_names) >= self._node_count:
            return [None]
        return [f"spec.nodeName={name}" for name in sorted(node_names | ({""} if with_waiting else set()))]

    def pods(self, node_names: set[str], with_waiting: bool) -> list[objects.Pod]:
        """Returns the pods on these nodes and, if asked, those that wait for a GPU."""
        if self._pod_namespaces is None:
            try:
                selectors = self._selectors(node_names, with_waiting)
                lists = [self._items(_PODS, objects.Pod, selector) for selector in selectors]
                return self._relevant(itertools.chain(*lists), node_names, with_waiting)
            except api.ApiError as error:
                if not error.lacks_rights:
                    raise
                self._pod_namespaces = self._readable_namespaces()
                self._note_gap("pods", error, self._pod_namespaces)
            finally:  # A list that was expected in vain would be stale by the next call.
                self._expected = {key: started for key, started in self._expected.items() if key[0] != _PODS}
        by_namespace = (self._items(api.list_path("pods", name), objects.Pod) for name in self._pod_namespaces)
        return self._relevant(itertools.chain.from_iterable(by_namespace), node_names, with_waiting)

    def pods_in(self, namespace: str | None, field_selector: str | None = None) -> Iterator[objects.Pod]:
        """Yields the pods of one namespace, or of all. A refusal is an error."""
        return map(trimming.trim, self._items(api.list_path("pods", namespace), objects.Pod, field_selector))

    def pods_matching(self, namespace: str, selectors: api.Query) -> Iterator[objects.Pod]:
        """Yields a namespace's pods that a `labelSelector` or `fieldSelector` picks. A refusal is an error."""
        path = api.list_path("pods", namespace)
        return map(trimming.trim, paging.ahead(self._client, path, objects.Pod, selectors, self._note_damage))

    def distant_pods(self, snapshot: Snapshot) -> list[objects.Pod] | None:
        """Returns the pods that the snapshot's gangs have outside it, or None if they may not be listed."""
        gang_keys = {key for pod in snapshot.pods if trimming.wants_gpu(pod) and (key := _gang_key(pod))}
        known_uids = {pod.metadata.uid for pod in snapshot.pods}
        namespaces = sorted({namespace for namespace, _, _ in gang_keys})
        scopes = namespaces if len(namespaces) <= _FEW else [""]
        with api.if_allowed():
            listed = (pod for scope in scopes for pod in self.pods_in(scope))
            return [pod for pod in listed if pod.metadata.uid not in known_uids and _gang_key(pod) in gang_keys]
        return None

    @staticmethod
    def _relevant(pods: Iterable[objects.Pod], node_names: set[str], with_waiting: bool) -> list[objects.Pod]:
        wanted = (pod for pod in pods if (with_waiting or pod.spec.node_name) and not trimming.is_probe(pod))
        return list(trimming.relevant_pods(wanted, node_names))

    def _readable_namespaces(self) -> list[str]:
        """Returns the namespaces in which the user may list pods."""
        names = {self._namespace or self._client.target.namespace, self._client.target.namespace}
        with api.if_allowed():
            listed = paging.items(self._client, "/api/v1/namespaces", objects.Object)
            names |= {namespace.metadata.name for namespace in listed}
        pool = futures.ThreadPoolExecutor(_REVIEWS_AT_ONCE)
        asked = {name: pool.submit(access.allowed, self._client, "list", "pods", name) for name in sorted(names)}
        return [name for name, verdict in asked.items() if verdict.result()]

    def _note_gap(self, resource: str, error: api.ApiError, namespaces: list[str]) -> None:
        where = f"outside {', '.join(namespaces)}" if namespaces else "in the cluster"
        reason = f"you may not list {resource} {where}" if error.lacks_rights else f"can't list {resource}: {error}"
        self.gaps[resource] = Gap(resource, errors.Problem(reason, error.problem.remedy), namespaces)

    def resource_slices(self) -> list[api_objects.ResourceSlice]:
        return self._optional(_DRA, "resourceslices", api_objects.ResourceSlice, _concerning_gpus)

    def resource_claims(self, snapshot: Snapshot, namespace: str | None = None) -> list[api_objects.ResourceClaim]:
        keep = functools.partial(trimming.gpu_claims, snapshot=snapshot)
        return self._optional(_DRA, "resourceclaims", api_objects.ResourceClaim, keep, namespace)

    def vmis(self) -> list[objects.Vmi]:
        return self._optional("kubevirt.io", "virtualmachineinstances", objects.Vmi, _concerning_gpus)

    def device_classes(self) -> list[api_objects.DeviceClass]:
        return self._optional(_DRA, "deviceclasses", api_objects.DeviceClass, _trimmed)

    def taint_rules(self) -> list[api_objects.DeviceTaintRule]:
        """Tries every version of the group, since the kind is younger and the preferred version may lack it."""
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
        """Tells whether this version of a group has the kind. If that can't be learned, it is assumed."""
        try:
            return any(resource.name == plural for resource in self._client.get(path, _Resources).resources or ())
        except api.ApiError as error:
            return error.status != 404

    @functools.cached_property
    def groups(self) -> dict[str, list[str]]:
        """Returns each API group's paths, the preferred first. RBAC refuses even to list a kind that doesn't exist."""
        try:
            groups = self._client.get("/apis", _Groups).groups
        except api.ApiError as error:
            if error.status not in (403, 404):
                raise
            return {name: [f"/apis/{name}/v1"] for name in (_DRA, "kubevirt.io")}
        paths = {}
        for group in groups or ():
            served = (group.preferred_version, *(group.versions or ()))
            versions = dict.fromkeys(version.group_version for version in served)
            paths[group.name] = [f"/apis/{version}" for version in versions if version not in _OLD_DRA]
        return paths

    def _optional(
        self,
        group: str,
        plural: str,
        kind: type[T],
        keep: Callable[[Iterable[T]], list[T]],
        namespace: str | None = None,
    ) -> list[T]:
        """Lists a kind that the cluster may lack, and returns what `keep` makes of it. A refusal becomes a gap."""
        paths = self.groups.get(group)
        try:
            return keep(self._items(api.list_path(plural, namespace, paths[0]), kind)) if paths else []
        except api.ApiError as error:
            if error.status != 404:
                self._note_gap(plural, error, [])
            return []

    def owners(self, pods: Iterable[objects.Pod]) -> list[objects.Object]:
        """Returns the pods' controllers that no earlier call asked for. Those that may not be listed are left out."""
        uids, namespaces_by_kind = self._new_owners(pods)
        # A large cluster's controllers fill many pages. A user who is kept to some namespaces would be refused.
        most_namespaces = 1 if self._node_count <= 2 * _FEW and self._pod_namespaces is None else _FEW
        lists: collections.deque[_OwnerList] = collections.deque()
        for kind, namespaces in namespaces_by_kind.items():
            lists += self._start_owner_lists(kind, namespaces if len(namespaces) <= most_namespaces else [None])
        owners = []
        while lists:
            kind, namespace, listed = lists.popleft()
            try:
                owners += [trimming.trim(owner) for owner in listed if owner.metadata.uid in uids]
            except api.ApiError as error:
                if error.status not in (403, 404):
                    raise
                if namespace is None and len(namespaces_by_kind[kind]) <= _FEW:
                    lists += self._start_owner_lists(kind, namespaces_by_kind[kind])
        return owners

    def _new_owners(self, pods: Iterable[objects.Pod]) -> tuple[set[str], dict[str, set[str]]]:
        """Returns the UIDs of the controllers that have not been asked for yet, and their namespaces by kind."""
        uids, namespaces_by_kind = set(), collections.defaultdict(set)
        for pod in pods:
            owner = pod.metadata.controller
            if owner and owner.kind in _OWNED_KINDS and owner.uid not in self._asked_owners:
                uids.add(owner.uid)
                namespaces_by_kind[owner.kind].add(pod.metadata.namespace)
        self._asked_owners |= uids
        return uids, namespaces_by_kind

    def _start_owner_lists(self, kind: str, namespaces: Iterable[str | None]) -> list[_OwnerList]:
        group, plural = _OWNED_KINDS[kind]
        return [
            (kind, namespace, paging.ahead(self._client, api.list_path(plural, namespace, group), objects.Object))
            for namespace in sorted(namespaces, key=str)
        ]


def _gang_key(pod: objects.Pod) -> tuple[str, gangs.Kind, str] | None:
    member = gangs.member(pod)
    return member.key if member else None


def _trimmed(listed: Iterable[T]) -> list[T]:
    return list(map(trimming.trim, listed))


def _concerning_gpus(listed: Iterable[T]) -> list[T]:
    return [trimming.trim(item) for item in listed if trimming.concerns_gpus(item)]
