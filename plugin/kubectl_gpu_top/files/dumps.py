"""Builds from the output of `kubectl get -o json|yaml` the snapshot that `--api-only` would have taken."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import backlog_trimming, outer_owners, trimming, volume_trimming
from kubectl_gpu_top.core.facts import (
    backlog_objects,
    gpu_nodes,
    lenient_decode,
    lineage,
    machines,
    nodes,
    objects,
    resources,
    scalers,
    snooze_dates,
    volumes,
)
from kubectl_gpu_top.core.facts.dra import api_objects, claims, device_nodes
from kubectl_gpu_top.core.facts.snapshot import DRA_KINDS, Gap, Snapshot, Unreadable, new
from kubectl_gpu_top.core.text import some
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
    "HorizontalPodAutoscaler": ("autoscaling", scalers.HorizontalPodAutoscaler),
}
_BACKLOG_KINDS = {(kind.group, kind.name): kind for kind in (*backlog_objects.KINDS, backlog_objects.DEPLOYMENT)}
_FOR_WHY = HOW.replace(",jobs,", ",jobs,resourcequotas,events,")
_STORAGE = "persistentvolumeclaims,persistentvolumes,storageclasses"
_HEARTBEAT = re.compile(rb'"last(?:Heartbeat|Transition)Time"\s*:\s*("[^"]+")')


class _Page(msgspec.Struct):
    token: str | None = msgspec.field(default=None, name="continue")


class _Head(objects.Raw):
    api_version: str | None = None
    kind: str | None = None
    metadata: _Page | str | list[Any] | int | float | bool | None = None  # An odd one costs only its object.
    items: list[msgspec.Raw] | None = None


class Dump:
    """Gathers a dump's objects in trimmed form. If one is given twice, the later counts."""

    def __init__(self, name: str, with_backlog: bool = False) -> None:
        self._name = name
        self._backlog = backlog_trimming.Gatherer() if with_backlog else None
        self._backlog_plurals: set[str] = set()  # These kinds of the backlog have objects in the dump.
        self._storage = volume_trimming.Storage()
        self._objects: dict[str, dict[tuple[str, str], Any]] = defaultdict(dict)
        self._outer: dict[str, dict[tuple[str, str], objects.Object]] = defaultdict(dict)
        self._newest = datetime.fromtimestamp(0, timezone.utc)
        self._unreadable: dict[tuple[str, tuple[str, str]], Unreadable | None] = {}
        self._evidence = dump_pods.Evidence()
        self._listed_kinds: set[str] = set()  # A list of one kind shows that it was asked for, even if it is empty.
        self.has_objects = False

    def add(self, document: documents.Json) -> None:
        self._add(document, None, set())

    def _add(self, document: documents.Json, parent: _Head | None, pod_namespaces: set[str]) -> None:
        """Adds an object or a list. The namespace of each pod also goes into `pod_namespaces`, which is its list's."""
        if lenient_decode.first_byte(document) == b"[":
            for item in msgspec.json.decode(document, type=list[msgspec.Raw]):
                self._add(item, _Head(), pod_namespaces)
            return
        head = _Head() if lenient_decode.first_byte(document) == b"n" else lenient_decode.decode_whole(document, _Head)
        if parent and not head.kind:  # The items of a NodeList or a PodList don't repeat their kind.
            head.kind, head.api_version = (parent.kind or "").removesuffix("List"), parent.api_version
        self.has_objects |= bool(head.kind and (head.metadata or head.items is not None))
        if head.items or (head.kind or "").endswith("List"):
            self._add_list(head)
        if head.kind:
            self._add_object(document, head.kind, head.api_version, pod_namespaces)

    def _add_object(
        self, document: documents.Json, kind: str, api_version: str | None, pod_namespaces: set[str]
    ) -> None:
        """Hands the object to each part that reads its kind. A Job, for one, is read by three."""
        group = (api_version or "").rpartition("/")[0]
        if kind in _KINDS and (api_version is None or group == _KINDS[kind][0]):
            kept = self._keep(kind, document)
            if kind == "Pod":
                pod_namespaces.add(kept.metadata.namespace)
        elif kind in lineage.OUTER_KINDS or snooze_dates.ANNOTATION.encode() in bytes(document):
            outer = trimming.trim(lenient_decode.decode(document, objects.Object, loose=True)[0])
            self._outer[kind][outer.metadata.key] = outer
        if (group, kind) in dump_pods.CONTROLLERS:
            self._evidence.add_controller(kind, document)
        if (group, kind) == ("", "Namespace"):
            namespace, _ = lenient_decode.decode(document, objects.Object, loose=True)
            self._evidence.listed_namespaces.add(namespace.metadata.name)
        if self._backlog and (group, kind) in volumes.KINDS:
            self._add_storage(document, volumes.KINDS[group, kind])
        if self._backlog and (backlog_kind := _BACKLOG_KINDS.get((group, kind))):
            decoded, damage = lenient_decode.decode(document, backlog_kind.type, loose=True)
            self._backlog_plurals.add(backlog_kind.plural)
            self._backlog.add(backlog_kind, decoded)
            if damage:
                self._unreadable[kind, decoded.metadata.key] = msgspec.structs.replace(damage, kind=kind)

    def _add_storage(self, document: documents.Json, kind: type[objects.Object]) -> None:
        """Adds a claim, a volume or a class. One claim stands for its namespace's list, and one class for all."""
        decoded, damage = lenient_decode.decode(document, kind, loose=True)
        self._storage.add(decoded)
        if damage:
            self._storage.note_damage(damage)
        if kind is volumes.PersistentVolumeClaim:
            self._storage.listed_namespaces.add(decoded.metadata.namespace)
        self._storage.has_all_classes |= kind is volumes.StorageClass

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
            self._evidence.pod_lists.append(namespaces)

    def _keep(self, kind: str, document: documents.Json) -> objects.Object:
        """Decodes an object, stores it trimmed, and returns it."""
        decoded, damage = lenient_decode.decode(document, _KINDS[kind][1], loose=True)
        if damage or self._unreadable:
            self._unreadable[kind, decoded.metadata.key] = damage and msgspec.structs.replace(damage, kind=kind)
        if decoded.metadata.name:
            times = (time for time in _times(decoded, document) if time and time.year < 9999)
            self._newest = max([self._newest, *times])
            self._objects[kind][decoded.metadata.key] = trimming.trim(decoded)
        return decoded

    def _all(self, kind: str) -> list[Any]:
        return [stored for _, stored in sorted(self._objects[kind].items())]

    def finish(self) -> Snapshot:
        """Returns the snapshot of all that was added, with gaps for what the dump shows itself to lack."""
        snapshot = new(self._newest.astimezone(timezone.utc), "api")
        snapshot.unreadable = list(filter(None, self._unreadable.values()))
        self._fill_in_nodes(snapshot)
        self._fill_in_pods(snapshot)
        snapshot.gaps = [*self._gaps(snapshot), *self._missing_nodes()]
        snapshot.done_without = self._unexplained_node(snapshot)
        if self._backlog:
            self._backlog.finish(snapshot)
            snapshot.done_without += self._missing_backlog()
            self._fill_in_volumes(snapshot)
        if self._outer:
            outer_owners.fill_in(snapshot, lambda kind, _: self._outer[kind].values())
        return snapshot

    def _fill_in_nodes(self, snapshot: Snapshot) -> None:
        """Adds the GPU nodes, and the slices and VMs that tell which those are."""
        all_nodes = self._all("Node")
        if not all_nodes and not self._backlog:
            raise errors.GpuTopError(f"{self._name} has no nodes", f"Give {HOW}")
        snapshot.resource_slices = list(filter(trimming.concerns_gpus, self._all("ResourceSlice")))
        device_nodes.resolve(snapshot.resource_slices, all_nodes)
        snapshot.vmis = list(filter(trimming.concerns_gpus, self._all("VirtualMachineInstance")))
        snapshot.nodes = gpu_nodes.marked(all_nodes, snapshot)
        if not snapshot.nodes and not self._backlog:
            raise errors.GpuTopError(
                f"none of the {len(all_nodes)} nodes in {self._name} has a GPU resource or a GPU label"
                + "".join(f"; {notice.reason}" for notice in snapshot.notices),
                f"Check the context that it came from. If GPUs are allocated by DRA, give {HOW}",
            )

    def _fill_in_pods(self, snapshot: Snapshot) -> None:
        """Adds the pods that matter, their owners, and DRA's objects if anything uses DRA."""
        pods = (pod for pod in self._all("Pod") if not trimming.is_probe(pod))
        node_names = {node.metadata.name for node in snapshot.nodes}
        snapshot.pods = list(trimming.relevant_pods(pods, node_names, are_trimmed=True))
        if snapshot.resource_slices or any(pod.spec.resource_claims for pod in snapshot.pods):
            snapshot.claims = trimming.gpu_claims(self._all("ResourceClaim"), snapshot)
        if snapshot.resource_slices or snapshot.claims:
            snapshot.device_classes, snapshot.taint_rules = self._all("DeviceClass"), self._all("DeviceTaintRule")
        uids = {owner.uid for pod in snapshot.pods if trimming.wants_gpu(pod) and (owner := pod.metadata.controller)}
        controllers = (controller for kind in ("ReplicaSet", "StatefulSet", "Job") for controller in self._all(kind))
        snapshot.owners = [controller for controller in controllers if controller.metadata.uid in uids]
        if autoscalers := self._all("HorizontalPodAutoscaler"):
            snapshot.scalers = scalers.summarize(autoscalers, snapshot.pods)

    def _fill_in_volumes(self, snapshot: Snapshot) -> None:
        """Adds the claims that waiting pods mount, and a gap if the dump lacks some of them or their volumes."""
        wanted = volume_trimming.wanted_claims(snapshot.pods)
        snapshot.volume_claims = found = self._storage.summarize(wanted)
        if len(found) < len(wanted) or any(claim.state == "bound" and claim.reach is None for claim in found):
            reason = f"{self._name} lacks claims or volumes of waiting pods, so whether those hold them back is unknown"
            problem = errors.Problem(reason, f"Add {_STORAGE} to the kinds given to kubectl get.")
            snapshot.done_without.append(Gap("persistentvolumes", problem))

    def _missing_backlog(self) -> Iterator[Gap]:
        """Yields a gap if `why`'s kinds seem not to have been asked for. A cluster may well lack any single one."""
        for kinds in (("replicasets", "statefulsets", "jobs", "deployments"), ("resourcequotas", "events")):
            if self._backlog_plurals.isdisjoint(kinds):
                reason = f"{self._name} has no {' or '.join(kinds[:3])}, so work that has no pod yet may be missing"
                remedy = f"Save them too, and any queue's workloads or podgroups. Give {_FOR_WHY}"
                yield Gap(kinds[0], errors.Problem(reason, remedy))
                return

    def _gaps(self, snapshot: Snapshot) -> Iterator[Gap]:
        """Yields a gap for each kind that is missing although other objects show that it should exist."""
        if omission := self._evidence.omission(self._objects["Pod"].values()):
            reason = f"{self._name} has {omission.what}, so free GPUs can't be counted"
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
        """Yields a gap if GPU pods run on nodes that the dump lacks, since they are in no row and no total."""
        listed = {node.metadata.name for node in self._objects["Node"].values()}
        elsewhere = (pod for pod in self._objects["Pod"].values() if pod.spec.node_name not in listed)
        hosts = [name for pod in elsewhere if (name := pod.spec.node_name) and pod.active and trimming.wants_gpu(pod)]
        if not listed:
            reason = f"{self._name} has no nodes, so their sizes, labels, taints and health are unknown"
            yield Gap("nodes", errors.Problem(reason, f"If you may list them, give {_FOR_WHY}"))
        elif hosts:
            names = some(sorted(set(hosts)), 1)
            reason = f"{self._name} lacks the node {names}, so {len(hosts):,} of its GPU pods can't be counted"
            yield Gap("nodes", errors.Problem(reason, f"For all nodes, give {HOW}"))

    def _unexplained_node(self, snapshot: Snapshot) -> list[Gap]:
        """Returns a gap if DRA's kinds may have been left out, and a node has GPUs that no device plugin offers."""
        has_dra_objects = self._objects["ResourceSlice"] or self._objects["DeviceClass"]
        if has_dra_objects or "ResourceSlice" in self._listed_kinds or snapshot.gap("resourceslices"):
            return []
        for node in snapshot.nodes:
            is_offered = nodes.declared_capacity(node) or any(map(resources.classify, node.status.capacity))
            if "nvidia" in nodes.gpu_vendors(node) and not is_offered:
                reason = (
                    f"{self._name} has no resourceslices, and no device plugin offers the GPUs of "
                    f"{node.metadata.name}: either DRA allocates them, or the plugin has not started"
                )
                return [Gap(DRA_KINDS, errors.Problem(reason, f"To tell which, give {HOW}"))]
        return []


def _times(api_object: objects.Object, document: documents.Json) -> Iterator[datetime | None]:
    """Yields moments that had passed when the dump was made. A deletion timestamp may lie in the future."""
    yield api_object.metadata.creation_timestamp
    if isinstance(api_object, objects.Node):
        for heartbeat in _HEARTBEAT.findall(bytes(document)):
            with contextlib.suppress(msgspec.MsgspecError):
                yield msgspec.json.decode(heartbeat, type=objects.Time)
    elif isinstance(api_object, objects.Pod):
        yield api_object.status.start_time
        for status in api_object.statuses:
            if detail := status.state.running or status.state.terminated:
                yield from (detail.started_at, detail.finished_at)
            if status.last_state and status.last_state.terminated:
                yield status.last_state.terminated.finished_at
