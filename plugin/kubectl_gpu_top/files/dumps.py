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
from kubectl_gpu_top.core.facts import (
    backlog_objects,
    claims,
    dra_objects,
    dra_reach,
    gpu_nodes,
    machines,
    objects,
    salvage,
    snapshot,
)
from kubectl_gpu_top.files import documents

COMMAND = "kubectl get nodes,pods,replicasets,statefulsets,jobs -A -o json"
_DRA_KINDS = "resourceslices,resourceclaims,deviceclasses, and devicetaintrules where the cluster has them"
# Other projects reuse these names, as Longhorn does Node and Volcano does Job, so the API group counts too.
_KINDS: dict[str, tuple[str, type[objects.Object]]] = {
    "Node": ("", objects.Node),
    "Pod": ("", objects.Pod),
    "ResourceClaim": ("resource.k8s.io", dra_objects.ResourceClaim),
    "ResourceSlice": ("resource.k8s.io", dra_objects.ResourceSlice),
    "DeviceClass": ("resource.k8s.io", dra_objects.DeviceClass),
    "DeviceTaintRule": ("resource.k8s.io", dra_objects.DeviceTaintRule),
    "VirtualMachineInstance": ("kubevirt.io", objects.Vmi),
    "ReplicaSet": ("apps", objects.Object),
    "StatefulSet": ("apps", objects.Object),
    "Job": ("batch", objects.Object),
}
_OF_BACKLOG = {(each.group, each.name): each for each in (*backlog_objects.KINDS, backlog_objects.DEPLOYMENT)}
_FOR_WHY = COMMAND.replace(" -A", ",resourcequotas,events -A")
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
        self._unreadable: dict[tuple[str, tuple[str, str]], snapshot.Unreadable | None] = {}
        self.has_objects = False

    def add(self, document: documents.Json, implied: _Head | None = None) -> None:
        if documents.opener(document) == b"[":
            for item in msgspec.json.decode(document, type=list[msgspec.Raw]):
                self.add(item)
            return
        head = _Head() if documents.opener(document) == b"n" else documents.decode(document, _Head)
        if implied and not head.kind:  # the items of a NodeList or a PodList don't repeat their kind
            head.kind, head.api_version = (implied.kind or "").removesuffix("List"), implied.api_version
        self.has_objects |= bool(head.kind and (head.metadata or head.items is not None))
        if head.items and isinstance(head.metadata, _Page) and head.metadata.token:
            raise errors.GpuTopError(f"{self._name} has only one page of a longer list", f"Save all of it: {COMMAND}")
        for item in head.items or ():
            self.add(item, head)
        if head.kind in _KINDS and (head.api_version is None or _group(head.api_version) == _KINDS[head.kind][0]):
            self._keep(head.kind, document)
        if self._backlog and (kind := _OF_BACKLOG.get((_group(head.api_version or ""), head.kind or ""))):
            each, damage = salvage.decode(document, kind.type, loose=True)
            self._seen.add(kind.plural)
            self._backlog.add(kind, each)
            if damage:
                self._unreadable[kind.name, each.metadata.key] = msgspec.structs.replace(damage, kind=kind.name)

    def _keep(self, kind: str, document: documents.Json) -> None:
        each, damage = salvage.decode(document, _KINDS[kind][1], loose=True)
        if damage or self._unreadable:
            self._unreadable[kind, each.metadata.key] = damage and msgspec.structs.replace(damage, kind=kind)
        if each.metadata.name:
            self._newest = max([self._newest, *(time for time in _times(each, document) if time and time.year < 9999)])
            self._objects[kind][each.metadata.key] = trimming.trim(each)

    def _all(self, kind: str) -> list[Any]:
        return [each for _, each in sorted(self._objects[kind].items())]

    def finish(self) -> snapshot.Snapshot:
        every = self._all("Node")
        if not every:
            raise errors.GpuTopError(f"{self._name} has no nodes", f"Save them too: {COMMAND}")
        facts = snapshot.new(self._newest.astimezone(timezone.utc), "api")
        facts.unreadable = list(filter(None, self._unreadable.values()))
        facts.resource_slices = list(filter(trimming.concerns_gpus, self._all("ResourceSlice")))
        dra_reach.resolve(facts.resource_slices, every)
        facts.vmis = list(filter(trimming.concerns_gpus, self._all("VirtualMachineInstance")))
        facts.nodes = gpu_nodes.marked(every, facts)
        if not facts.nodes and not self._backlog:
            raise errors.GpuTopError(
                f"none of the {len(every)} nodes in {self._name} has a GPU resource or a GPU label"
                + "".join(f"; {each.reason}" for each in facts.notices),
                f"Check the context that it came from. If GPUs are allocated by DRA, add {_DRA_KINDS}.",
            )
        pods = (pod for pod in self._all("Pod") if not trimming.is_probe(pod))
        facts.pods = list(trimming.relevant_pods(pods, {node.metadata.name for node in facts.nodes}))
        if facts.resource_slices or any(pod.spec.resource_claims for pod in facts.pods):
            facts.claims = claim_trimming.gpu_claims(self._all("ResourceClaim"), facts)
        if facts.resource_slices or facts.claims:
            facts.device_classes, facts.taint_rules = self._all("DeviceClass"), self._all("DeviceTaintRule")
        wanted = {owner.uid for pod in facts.pods if trimming.wants_gpu(pod) and (owner := pod.metadata.controller)}
        owners = (each for kind in ("ReplicaSet", "StatefulSet", "Job") for each in self._all(kind))
        facts.owners = [each for each in owners if each.metadata.uid in wanted]
        facts.gaps = list(self._gaps(facts))
        if self._backlog:
            self._backlog.finish(facts)
            facts.done_without = list(self._unseen())
        return facts

    def _unseen(self) -> Iterator[snapshot.Gap]:
        """A cluster may well have no quota, or no recent event. With none of either, neither was asked for."""
        for kinds in (("replicasets", "statefulsets", "jobs", "deployments"), ("resourcequotas", "events")):
            if self._seen.isdisjoint(kinds):
                reason = f"{self._name} has no {' or '.join(kinds[:3])}, so work that has no pod yet may be missing"
                remedy = f"Save them too, and any queue's workloads or podgroups: {_FOR_WHY}"
                yield snapshot.Gap(kinds[0], errors.Problem(reason, remedy))
                return

    def _gaps(self, facts: snapshot.Snapshot) -> Iterator[snapshot.Gap]:
        """A dump doesn't say what was asked for. A kind is missing only if other objects show that it should exist."""
        # A cluster that runs anything has its system pods in one namespace and its users' in another.
        namespaces = sorted({namespace or "default" for namespace, _ in self._objects["Pod"]})
        if len(namespaces) < 2:
            has = f"pods of the namespace {namespaces[0]} only" if namespaces else "no pods"
            reason = f"{self._name} has {has}, so what is free is unknown"
            yield snapshot.Gap("pods", errors.Problem(reason, f"Save those of all namespaces: {COMMAND}"), namespaces)
        claiming = any(pod.active and pod.spec.resource_claims for pod in facts.pods)
        expected = {
            "ResourceClaim": claiming or (facts.resource_slices and len(namespaces) < 2),
            "ResourceSlice": claiming or any(map(claims.gpu_results, self._objects["ResourceClaim"].values())),
            "VirtualMachineInstance": any(pod.active and machines.vm_name(pod) for pod in facts.pods),
        }
        for kind, is_expected in expected.items():
            if is_expected and not self._objects[kind]:
                plural = f"{kind.lower()}s"
                reason = f"{self._name} has no {plural}, though the cluster uses them"
                yield snapshot.Gap(plural, errors.Problem(reason, f"Add {plural} to the kinds given to kubectl get."))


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
