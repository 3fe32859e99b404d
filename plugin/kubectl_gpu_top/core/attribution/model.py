"""The types that the join gives. The Structs' field names are those of `-o json`, so they are a promise to users."""

import functools
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Literal

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.facts import machines, objects, resources
from kubectl_gpu_top.core.facts.cluster import Cluster

if TYPE_CHECKING:
    from kubectl_gpu_top.core.attribution.checks import base as checks

State = Literal["free", "allocated", "unavailable", "lost", "unknown"]
Status = Literal["ok", "partial", "failed", "skipped"]
Relation = Literal["granted", "ungranted", "host", "leftover", "system", "unknown"]
Severity = Literal["info", "warning", "critical"]
UNIT_SUFFIX = {"gpu": "", "slice": "-SLICE", "replica": "-SHARED"}  # It ends the name of a type of GPU.
FOREIGN = ("ungranted", "host", "leftover")


class Fault(msgspec.Struct, frozen=True, gc=False):
    """Something that is wrong with a card. It leaves the card's state alone: the scheduler still hands it out."""

    code: str  # This is the code of the audit's finding.
    severity: Severity
    cause: str  # This is a word or two, which stay the same from run to run.

    @property
    def is_serious(self) -> bool:
        return self.severity != "info"


class Grant(msgspec.Struct, kw_only=True, gc=False):
    """One container's right to one device, and the use that its pod makes of it."""

    namespace: str
    pod: str
    container: str | None
    resource: str
    count: int
    pod_uid: str | None = None
    workload: str | None = None  # This has the form Kind/name.
    vm: str | None = None
    allocator: str | None = None
    shared: bool = False  # Others may be granted the same device.
    card_fraction: float | None = None
    utilization_percent: float | None = None
    video_percent: float | None = None
    memory_used_bytes: int | None = None

    @classmethod
    def from_api(cls, cluster: Cluster, pod: objects.Pod, resource: str, count: int) -> "Grant":
        """Returns the grant that a pod's request implies, for a node whose kubelet was not asked."""
        containers = (*pod.spec.containers, *pod.spec.init_containers)
        asking = (container.name for container in containers if resource in resources.container_request(container))
        return cls(
            namespace=pod.metadata.namespace,
            pod=pod.metadata.name,
            container=next(asking, None),
            resource=resource,
            count=count,
            pod_uid=pod.metadata.uid,
            workload=cluster.workload(pod),
            vm=machines.vm_name(pod),
        )

    @property
    def holder(self) -> str:
        return f"{self.namespace}/{self.pod}"


class Process(msgspec.Struct, kw_only=True, gc=False):
    pid: int
    name: str | None
    namespace: str | None = None
    pod: str | None = None
    container: str | None = None
    memory_used_bytes: int | None = None
    utilization_percent: float | None = None
    granted: bool | None = None
    relation: Relation = "unknown"
    pod_uid: str | None = None
    video_percent: float | None = None
    age_seconds: float | None = None
    cmdline: str | None = None

    @property
    def owner(self) -> str:
        """Names the process's pod or, where it has none, the process itself."""
        if self.pod:
            return f"{self.namespace}/{self.pod}"
        return f"pod {self.pod_uid}" if self.pod_uid else f"{self.name or 'process'} (pid {self.pid})"


class Gpu(msgspec.Struct, kw_only=True, gc=False):
    """A card, a slice, or a placeholder (`unresolved`) that carries grants or faults whose device is not known."""

    node: str
    uuid: str | None = None
    index: int | None = None
    parent_uuid: str | None = None
    vendor: str | None = None
    model: str | None = None
    state: State = "unknown"
    utilization_percent: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    temperature_celsius: float | None = None
    power_watts: float | None = None
    grants: list[Grant] = []
    processes: list[Process] = []
    faults: list[Fault] = []  # A slice has its card's faults too.
    kind: Literal["card", "slice", "unresolved"] = "card"
    id: str | None = None  # This is unique on the node, and None for an entry that was not probed.
    parent_id: str | None = None
    device: str | None = None  # Tables show this short name: 0, or 0/gi5 for a slice.
    resource: str | None = None  # An entry that was not probed stands for this resource.
    unresolved_id: str | None = None  # This is the allocator's name for a device that was not found.
    profile: str | None = None
    shared: bool = False
    sole_user: bool = False  # The device's figures are those of its one holder.
    processes_known: bool = False
    holders_known: bool = True  # If this is false, a lack of grants says nothing.
    health_known: bool = False  # If this is false, a lack of faults says nothing.
    peak_utilization_percent: float | None = None
    encoder_percent: float | None = None
    decoder_percent: float | None = None
    sm_percent: float | None = None
    tensor_percent: float | None = None
    power_limit_watts: float | None = None
    pci_address: str | None = None
    driver_version: str | None = None
    notes: list[str] = []

    @property
    def is_part_of_node(self) -> bool:
        """Tells whether this stands for a faulty switch, adapter or node, on which all of the node's pods depend."""
        return self.kind == "unresolved" and bool(self.faults) and self.pci_address is None and not self.grants

    @property
    def serious_faults(self) -> list[Fault]:
        """Lists the faults that make every command call this device faulty."""
        return [fault for fault in self.faults if fault.is_serious]


class SupplyRow(msgspec.Struct, kw_only=True, gc=False):
    """One row of `capacity`: how much of one resource a node has, has reserved and has free."""

    node: str
    resource: str  # This is an extended resource, a DRA driver, or a label that declares capacity.
    gpu_type: str
    unit: resources.Unit
    capacity: int
    allocatable: int
    reserved: int | None  # This is None where not every pod may be listed.
    free: int | None
    unavailable: int | None  # These are neither reserved nor free.
    largest_fit: int | None = None  # This is the most that one request could get.
    vendor: str | None
    cards: int | None = None  # All of the node's rows of this vendor share these physical cards.
    faulty: int | None = None  # This counts cards or slices, in any state.
    reason: str | None  # This says why some are unavailable.

    def set_free(self, free: int | None) -> None:
        """Lowers what is free, or makes it unknown, and updates the figures that depend on it."""
        self.free = free
        self.largest_fit = None if free is None else min(free, free if self.largest_fit is None else self.largest_fit)
        known = free is not None and self.reserved is not None
        self.unavailable = max(0, self.capacity - (self.reserved or 0) - (free or 0)) if known else None


class NodeStatus(msgspec.Struct, kw_only=True, gc=False):
    name: str
    status: Status
    reason: str | None = None
    remedy: str | None = None
    # `api-only` means that no probe was asked for, and `exec` that only some of its pods were read.
    code: Literal["api-only", "exec"] | None = None
    warnings: list[str] = []  # These say why a figure is unknown though the node was read.

    @property
    def read_by_exec(self) -> bool:
        """Tells whether only some of the node's pods were read, with --exec."""
        return self.code == "exec"


@dataclass
class JoinedCard:
    """A physical card that a probe saw, with its slices and with what the probe reported about it."""

    gpu: Gpu
    slices: list[Gpu]
    device: wire.Device

    @property
    def with_slices(self) -> list[Gpu]:
        return [self.gpu, *self.slices]

    @property
    def holders(self) -> list[str]:
        """Lists the pods that hold the card or one of its slices, as namespace/pod."""
        return sorted({grant.holder for gpu in self.with_slices for grant in gpu.grants})


@dataclass
class JoinedNode:
    """Everything that the join knows about one node."""

    status: NodeStatus
    gpus: list[Gpu]  # Each card is followed by its slices, and placeholders come last.
    card_count: int | None = None  # This counts physical cards, even those that `gpus` does not list.
    supply: list[SupplyRow] = field(default_factory=list)
    results: dict[str, "checks.Result"] = field(default_factory=dict)  # The keys are the names of checks.
    report: wire.Report | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        return self.status.name

    @property
    def warnings(self) -> list[str]:
        return self.status.warnings

    @functools.cached_property
    def devices(self) -> dict[str, wire.Device]:
        """Maps a `Gpu.id` to what the probe reported about that card or slice."""
        return {device.id: device for device in self.report.devices} if self.report else {}

    @functools.cached_property
    def cards(self) -> list[JoinedCard]:
        """Lists the cards that a probe saw. Placeholders, and cards that only the API knows, are just in `gpus`."""
        cards: dict[str, JoinedCard] = {}
        for gpu in self.gpus:
            if gpu.parent_id in cards:
                cards[gpu.parent_id].slices.append(gpu)
            elif gpu.id:
                cards[gpu.id] = JoinedCard(gpu, [], self.devices[gpu.id])
        return list(cards.values())

    def card_of(self, gpu: Gpu) -> Gpu:
        """Returns the card that a slice is part of. Any other device is returned as it is."""
        if gpu.parent_id is None:
            return gpu
        return next((card.gpu for card in self.cards if card.gpu.id == gpu.parent_id), gpu)


@dataclass
class View:
    """The joined nodes of one snapshot, in the order of their names."""

    taken_at: datetime
    by_node: dict[str, JoinedNode]

    @functools.cached_property
    def nodes(self) -> list[NodeStatus]:
        return [node.status for node in self.by_node.values()]

    @functools.cached_property
    def gpus(self) -> list[Gpu]:
        return [gpu for node in self.by_node.values() for gpu in node.gpus]

    def with_nodes(self, names: Container[str]) -> "View":
        """Returns a view that has only the named nodes."""
        return View(self.taken_at, {name: node for name, node in self.by_node.items() if name in names})

    def with_gpus(self, gpus: Iterable[Gpu]) -> "View":
        """Returns a view of the same nodes that has only these devices."""
        by_node = {name: replace(node, gpus=[]) for name, node in self.by_node.items()}
        for gpu in gpus:
            by_node[gpu.node].gpus.append(gpu)
        return View(self.taken_at, by_node)
