"""Builds from the output of `kubectl get -o json|yaml` the snapshot that `--api-only` would have taken."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import backlog_trimming, claim_trimming, trimming
from kubectl_gpu_top.core.facts import backlog_objects, gpu_nodes, lenient_decode, machines, nodes, objects, resources
from kubectl_gpu_top.core.facts.dra import api_objects, claims, device_nodes
from kubectl_gpu_top.core.facts.snapshot import DRA_KINDS, Gap, Snapshot, Unreadable, new
from kubectl_gpu_top.files import documents, dump_pods

_COMMAND = "kubectl get nodes,pods,replicasets,statefulsets,jobs,resourceslices,resourceclaims,deviceclasses -A -o json"
# kubectl refuses the whole command if the cluster lacks one of its kinds.
HOW = (
    f"the output of {_COMMAND} (add devicetaintrules if the cluster has them; "
    "without DRA, leave out the last three kinds)"
)
# Other projects reuse these names, as Longhorn does Node and Volcano does Job, so the API group counts too.
_KINDS: dict[str, tuple[str, type[objects.Object]]] = {
    "Node": ("", objects.Node),
    "Pod": ("", objects.Pod),
    "ResourceClaim": ("resource.k8s.io", api_objects.ResourceClaim),
    "ResourceSlice": ("resource.k8s.io", api_objects.ResourceSlice),
    "DeviceClass": ("resource.k8s.io", api_objects.DeviceClass),
    "DeviceTaintRule": ("resource.k8s.io", api_objects.DeviceTaintRule),
    "VirtualMachineInstance": ("kubevirt.io", objects.Vmi),
    "ReplicaSet": ("apps", objects.Object),
    "StatefulSet": ("apps", objects.Object),
    "Job": ("batch", objects.Object),
}
_OF_BACKLOG = {(each.group, each.name): each for each in (*backlog_objects.KINDS, backlog_objects.DEPLOYMENT)}
_FOR_WHY = HOW.replace(",jobs,", ",jobs,resourcequotas,events,")
_HEARTBEAT = re.compile(rb'"last(?:Heartbeat|Transition)Time"\s*:\s*("[^"]+")')


class _Page(msgspec.Struct):
    token: str | None = msgspec.field(default=None, name="continue")


class _Head(objects.Raw):
    api_version: str | None = None
    kind: str | None = None
    metadata: _Page | str | list[Any] | int | float | bool | None = None  # an odd one costs only its object
    items: list[msgspec.Raw] | None = None


class Dump:
    """Holds only the trimmed objects. Of one that is given twice, the later counts."""

    def __init__(self, name: str, with_backlog: bool = False) -> None:
        self._name = name
        self._backlog = backlog_trimming.Gatherer() if with_backlog else None
        self._seen: set[str] = set()  # of the backlog's kinds
        self._objects: dict[str, dict[tuple[str, str], Any]] = defaultdict(dict)
        self._newest = datetime.fromtimestamp(0, timezone.utc)
        self._unreadable: dict[tuple[str, tuple[str, str]], Unreadable | None] = {}
        self._evidence = dump_pods.Evidence()
        self._listed_kinds: set[str] = set()  # A list of one kind shows that it was asked for, even if it is empty.
        self.has_objects = False

    def add(self, document: documents.Json) -> None:
        self._add(document, None, set())

    def _add(self, document: documents.Json, parent: _Head | None, pod_namespaces: set[str]) -> None:
        """Adds the namespace of each pod to those of the list that holds it."""
        if documents.opener(document) == b"[":
            for item in msgspec.json.decode(document, type=list[msgspec.Raw]):
                self._add(item, _Head(), pod_namespaces)
            return
        head = _Head() if documents.opener(document) == b"n" else documents.decode(document, _Head)
        if parent and not head.kind:  # the items of a NodeList or a PodList don't repeat their kind
            head.kind, head.api_version = (parent.kind or "").removesuffix("List"), parent.api_version
        self.has_objects |= bool(head.kind and (head.metadata or head.items is not None))
        if head.items or (head.kind or "").endswith("List"):
            self._add_list(head)
        group = _group(head.api_version or "")
        if head.kind in _KINDS and (head.api_version is None or group == _KINDS[head.kind][0]):
            kept = self._keep(head.kind, document)
            if head.kind == "Pod":
                pod_namespaces.add(kept.metadata.namespace)
        if head.kind and (group, head.kind) in dump_pods.CONTROLLERS:
            self._evidence.add_controller(head.kind, document)
        if (group, head.kind) == ("", "Namespace"):
            self._evidence.add_namespace(lenient_decode.decode(document, objects.Object, loose=True)[0].metadata.name)
        if self._backlog and (kind := _OF_BACKLOG.get((group, head.kind or ""))):
            each, damage = lenient_decode.decode(document, kind.type, loose=True)
            self._seen.add(kind.plural)
            self._backlog.add(kind, each)
            if damage:
                self._unreadable[kind.name, each.metadata.key] = msgspec.structs.replace(damage, kind=kind.name)

    def _add_list(self, head: _Head) -> None:
        if head.items and isinstance(head.metadata, _Page) and head.metadata.token:
            raise errors.GpuTopError(f"{self._name} has only one page of a longer list", f"Give {HOW}")
        if head.api_version and not head.kind:  # kubectl writes the kind after the items.
            raise errors.GpuTopError(f"{self._name} is cut short: a list ends before its kind", f"Give {HOW}")
        self._listed_kinds.add((head.kind or "").removesuffix("List"))
        namespaces: set[str] = set()
        for item in head.items or ():
            self._add(item, head, namespaces)
        # A list without metadata was put together by a script, and says nothing of what the API was asked.
        if head.metadata is not None and (namespaces or head.kind == "PodList"):
            self._evidence.add_pod_list(namespaces)

    def _keep(self, kind: str, document: documents.Json) -> objects.Object:
        each, damage = lenient_decode.decode(document, _KINDS[kind][1], loose=True)
        if damage or self._unreadable:
            self._unreadable[kind, each.metadata.key] = damage and msgspec.structs.replace(damage, kind=kind)
        if each.metadata.name:
            self._newest = max([self._newest, *(time for time in _times(each, document) if time and time.year < 9999)])
            self._objects[kind][each.metadata.key] = trimming.trim(each)
        return each

    def _all(self, kind: str) -> list[Any]:
        return [each for _, each in sorted(self._objects[kind].items())]

    def finish(self) -> Snapshot:
        every = self._all("Node")
        if not every:
            raise errors.GpuTopError(f"{self._name} has no nodes", f"Give {HOW}")
        snapshot = new(self._newest.astimezone(timezone.utc), "api")
        snapshot.unreadable = list(filter(None, self._unreadable.values()))
        snapshot.resource_slices = list(filter(trimming.concerns_gpus, self._all("ResourceSlice")))
        device_nodes.resolve(snapshot.resource_slices, every)
        snapshot.vmis = list(filter(trimming.concerns_gpus, self._all("VirtualMachineInstance")))
        snapshot.nodes = gpu_nodes.marked(every, snapshot)
        if not snapshot.nodes and not self._backlog:
            raise errors.GpuTopError(
                f"none of the {len(every)} nodes in {self._name} has a GPU resource or a GPU label"
                + "".join(f"; {each.reason}" for each in snapshot.notices),
                f"Check the context that it came from. If GPUs are allocated by DRA, give {HOW}",
            )
        pods = (pod for pod in self._all("Pod") if not trimming.is_probe(pod))
        snapshot.pods = list(trimming.relevant_pods(pods, {node.metadata.name for node in snapshot.nodes}))
        if snapshot.resource_slices or any(pod.spec.resource_claims for pod in snapshot.pods):
            snapshot.claims = claim_trimming.gpu_claims(self._all("ResourceClaim"), snapshot)
        if snapshot.resource_slices or snapshot.claims:
            snapshot.device_classes, snapshot.taint_rules = self._all("DeviceClass"), self._all("DeviceTaintRule")
        wanted = {owner.uid for pod in snapshot.pods if trimming.wants_gpu(pod) and (owner := pod.metadata.controller)}
        owners = (each for kind in ("ReplicaSet", "StatefulSet", "Job") for each in self._all(kind))
        snapshot.owners = [each for each in owners if each.metadata.uid in wanted]
        snapshot.gaps = [*self._gaps(snapshot), *self._missing_nodes()]
        snapshot.done_without = list(self._unexplained_node(snapshot))
        if self._backlog:
            self._backlog.finish(snapshot)
            snapshot.done_without += self._unseen()
        return snapshot

    def _unseen(self) -> Iterator[Gap]:
        """A cluster may well have no quota, or no recent event. With none of either, neither was asked for."""
        for kinds in (("replicasets", "statefulsets", "jobs", "deployments"), ("resourcequotas", "events")):
            if self._seen.isdisjoint(kinds):
                reason = f"{self._name} has no {' or '.join(kinds[:3])}, so work that has no pod yet may be missing"
                remedy = f"Save them too, and any queue's workloads or podgroups. Give {_FOR_WHY}"
                yield Gap(kinds[0], errors.Problem(reason, remedy))
                return

    def _gaps(self, snapshot: Snapshot) -> Iterator[Gap]:
        """A dump doesn't say what was asked for. A kind is missing only if other objects show that it should exist."""
        if omission := self._evidence.omission(self._objects["Pod"].values()):
            reason = f"{self._name} has {omission.what}, so what is free is unknown"
            remedy = f"For the pods of all namespaces, give {HOW}"
            yield Gap("pods", errors.Problem(reason, remedy), omission.complete_namespaces)
        claiming = any(pod.active and pod.spec.resource_claims for pod in snapshot.pods)
        expected = {
            "ResourceClaim": claiming or (snapshot.resource_slices and omission),
            "ResourceSlice": claiming or any(map(claims.gpu_results, self._objects["ResourceClaim"].values())),
            "VirtualMachineInstance": any(pod.active and machines.vm_name(pod) for pod in snapshot.pods),
        }
        for kind, is_expected in expected.items():
            if is_expected and not self._objects[kind]:
                plural = f"{kind.lower()}s"
                reason = f"{self._name} has no {plural}, though the cluster uses them"
                yield Gap(plural, errors.Problem(reason, f"Add {plural} to the kinds given to kubectl get."))

    def _missing_nodes(self) -> Iterator[Gap]:
        """The pods of a node that the dump lacks are in no row and no total."""
        listed = {node.metadata.name for node in self._objects["Node"].values()}
        elsewhere = (pod for pod in self._objects["Pod"].values() if pod.spec.node_name not in listed)
        hosts = [name for pod in elsewhere if (name := pod.spec.node_name) and pod.active and trimming.wants_gpu(pod)]
        if hosts:
            first, *others = sorted(set(hosts))
            names = f"{first} and {len(others):,} more" if others else first
            reason = f"{self._name} lacks the node {names}, so {len(hosts):,} of its GPU pods can't be counted"
            yield Gap("nodes", errors.Problem(reason, f"For all nodes, give {HOW}"))

    def _unexplained_node(self, snapshot: Snapshot) -> Iterator[Gap]:
        if not snapshot.gap("resourceslices") and (node := self._maybe_served_by_dra(snapshot)):
            reason = (
                f"{self._name} has no resourceslices, and no device plugin offers the GPUs of {node}: "
                "either DRA allocates them, or the plugin has not started"
            )
            yield Gap(DRA_KINDS, errors.Problem(reason, f"To tell which, give {HOW}"))

    def _maybe_served_by_dra(self, snapshot: Snapshot) -> str | None:
        """A node at which no device plugin ever registered, if nothing shows that DRA's kinds were asked for."""
        if "ResourceSlice" in self._listed_kinds or self._objects["ResourceSlice"] or self._objects["DeviceClass"]:
            return None
        for node in snapshot.nodes:
            is_offered = nodes.declared_capacity(node) or any(map(resources.classify, node.status.capacity))
            if "nvidia" in nodes.gpu_vendors(node) and not is_offered:
                return node.metadata.name
        return None


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def _times(each: objects.Object, document: documents.Json) -> Iterator[datetime | None]:
    """Moments that had passed when the dump was made. A deletion timestamp is a deadline, so it may not have."""
    yield each.metadata.creation_timestamp
    if isinstance(each, objects.Node):
        for found in _HEARTBEAT.findall(bytes(document)):
            with contextlib.suppress(msgspec.MsgspecError):
                yield msgspec.json.decode(found, type=objects.Time)
    elif isinstance(each, objects.Pod):
        yield each.status.start_time
        for status in each.statuses:
            if detail := status.state.running or status.state.terminated:
                yield from (detail.started_at, detail.finished_at)
