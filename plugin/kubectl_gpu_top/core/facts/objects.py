"""Defines the Kubernetes objects, with only the fields in use.

They keep the API's own shape, so the same types decode a live reply, a `kubectl get -o json` dump and a snapshot.
"""

from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import field

from gpu_probe.text_kinds import (
    ClaimName,
    ContainerId,
    ContainerName,
    Dropped,
    Message,
    Namespace,
    NodeName,
    Public,
    ResourceName,
    Uid,
)
from kubectl_gpu_top.core.facts import valid_names
from kubectl_gpu_top.core.facts.servers import Endpoint

Quantity = str | int | float
Quantities = dict[str, Quantity]
Time = Annotated[datetime, msgspec.Meta(tz=True)]

REVISION = "deployment.kubernetes.io/revision"  # This is an annotation of a ReplicaSet.


class Raw(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Is the base of all API types, whose JSON has camelCase keys and leaves defaults out."""


class OwnerReference(Raw):
    kind: str = ""
    name: Dropped = ""
    uid: Uid = ""
    controller: bool = False

    def __post_init__(self) -> None:
        self.kind = valid_names.kind(self.kind)
        self.name, self.uid = valid_names.name(self.name), valid_names.name(self.uid)


class Metadata(Raw):
    name: Dropped = ""
    namespace: Namespace = ""
    uid: Uid = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[OwnerReference] = []
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:  # A generator takes three times as long, and every pod is asked often.
            if owner.controller:
                return owner
        return None


class Object(Raw):
    metadata: Metadata = field(default_factory=Metadata)


class Condition(Raw):
    type: str = ""
    status: Public = ""
    reason: Message = ""
    message: Message = ""
    last_transition_time: Time | None = None
    last_heartbeat_time: Time | None = None


class Taint(Raw):
    key: str = ""
    effect: str = ""
    value: str = ""


class Toleration(Taint):
    operator: str = ""


class NodeSpec(Raw):
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeInfo(Raw):
    kubelet_version: str = ""
    os_image: Dropped = ""
    operating_system: Public = ""
    architecture: Public = ""


class NodeStatus(Raw):
    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: list[Condition] = []
    node_info: NodeInfo = field(default_factory=NodeInfo)


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class PodClaim(Raw):
    name: ClaimName = ""  # empty for the claim that the scheduler made of the pod's extended resources
    resource_claim_name: ClaimName = ""


class Resources(Raw):
    requests: Quantities = {}
    limits: Quantities = {}
    claims: list[PodClaim] = []


class Port(Raw):
    host_port: int = 0
    container_port: int = 0
    protocol: Dropped = ""


class Variable(Raw):
    name: Dropped = ""
    value: Dropped = ""
    value_from: Raw | None = None


class HttpGet(Raw):
    port: int | Dropped = 0


class HealthCheck(Raw):
    http_get: HttpGet | None = None


class SecurityContext(Raw):
    privileged: bool = False


class Container(Raw):
    name: ContainerName = ""
    resources: Resources = field(default_factory=Resources)
    restart_policy: str | None = None
    ports: list[Port] | None = None
    security_context: SecurityContext | None = None
    # Trimming drops these, once it has looked for an inference server in them.
    image: Dropped | None = None
    command: list[Dropped] | None = None
    args: list[Dropped] | None = None
    env: list[Variable] | None = None
    env_from: list[Raw] | None = None
    readiness_probe: HealthCheck | None = None
    liveness_probe: HealthCheck | None = None
    startup_probe: HealthCheck | None = None


class NodeRequirement(Raw):
    key: Dropped = ""
    operator: Dropped = ""
    values: list[Dropped] = []


class NodeTerm(Raw):
    match_expressions: list[NodeRequirement] = []
    match_fields: list[NodeRequirement] = []


class NodeSelector(Raw):
    node_selector_terms: list[NodeTerm] = []


class NodeAffinity(Raw):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class PodTerm(Raw):
    topology_key: Dropped = ""
    namespaces: list[Dropped] | None = None
    namespace_selector: Raw | None = None


class PodAffinity(Raw):
    required: list[PodTerm] | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Raw):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Spread(Raw):
    when_unsatisfiable: Dropped = ""


class ClaimSource(Raw):
    claim_name: Dropped = ""


class Volume(Raw):
    name: Dropped = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Raw | None = None
    host_path: Raw | None = None


class Gate(Raw):
    name: str = ""


class PodSpec(Raw):
    node_name: NodeName | None = None
    host_pid: bool = field(default=False, name="hostPID")
    host_network: bool = False  # trimming drops it
    privileged_or_mounts_host: bool = False  # not an API field: trimming sums up the containers and volumes in it
    containers: list[Container] = []
    init_containers: list[Container] = []
    overhead: Quantities = {}
    resource_claims: list[PodClaim] = []
    # These are kept only for pods that may want a GPU.
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: list[Toleration] | None = None
    scheduling_gates: list[Gate] | None = None
    scheduler_name: str | None = None
    # Trimming sums these up in `Needs`.
    resources: Resources | None = None
    topology_spread_constraints: list[Spread] | None = None
    volumes: list[Volume] | None = None


class Needs(Raw):
    """Sums up what a pod asks of a node, besides its extended resources. Trimming makes it."""

    requests: dict[str, int] = {}  # CPU in thousandths of a core, the rest in bytes
    unjudged: list[str] | None = None  # its kinds of constraint that only the scheduler can judge
    # These say whether its anti-affinity reaches beyond its own node, and beyond its own namespace.
    repels_afar: bool = False
    repels_other_namespaces: bool = field(default=False, name="repelsStrangers")


class PodCondition(Raw):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: Message = ""


class StateDetail(Raw):
    reason: str = ""
    message: Dropped = ""
    exit_code: int | None = None
    started_at: Time | None = None
    finished_at: Time | None = None


class ContainerState(Raw):
    waiting: StateDetail | None = None
    running: StateDetail | None = None
    terminated: StateDetail | None = None


class Resizable(Raw):
    """Holds the amounts that can change while a pod runs."""

    cpu: Dropped | int | float = ""
    memory: Dropped | int | float = ""


class AppliedResources(Raw):
    requests: Resizable | None = None


class ContainerStatus(Raw):
    name: ContainerName = ""
    container_id: ContainerId = field(default="", name="containerID")
    restart_count: int = 0
    state: ContainerState = field(default_factory=ContainerState)
    # These are kept only for the pods of a GPU stack. A server keeps its readiness, and any pod an OOM kill.
    last_state: ContainerState | None = None
    ready: bool | None = None
    # Trimming counts these in `Needs`.
    allocated_resources: Resizable | None = None
    resources: AppliedResources | None = None

    @property
    def was_oom_killed(self) -> bool:
        """Tells whether its last run ended for lack of the node's memory, or at its own limit of that."""
        ending = self.state.terminated or (self.last_state or ContainerState()).terminated
        return ending is not None and ending.reason == "OOMKilled"


class PodStatus(Raw):
    phase: str = ""
    reason: str = ""
    message: Message = ""  # trimming keeps it only if the kubelet refused the pod
    start_time: Time | None = None
    conditions: list[PodCondition] | None = None  # trimming keeps the scheduler's refusal alone
    nominated_node_name: NodeName | None = None
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    ephemeral_container_statuses: list[ContainerStatus] = []
    extended_resource_claim_status: PodClaim | None = None  # trimming moves it to the spec's claims
    # Trimming counts these in `Needs`.
    allocated_resources: Resizable | None = None
    resources: AppliedResources | None = None


class StackPlace(Raw):
    """Says what a pod does in a GPU stack, in the words of `stacks.py`. Trimming makes it."""

    vendor: str = ""
    part: str = ""
    container_parts: dict[str, str] = {}  # of those containers that do another job than their pod


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)
    gone: bool = False  # not an API field: the pod was listed when the run began, and no longer when it ended
    needs: Needs | None = None  # None in the snapshots of releases that kept nothing of where a pod may run
    stack: StackPlace | None = None  # not an API field
    server: Endpoint | None = None  # not an API field
    volume_claims: list[ClaimName] | None = None  # not an API field: trimming notes them for a pod without a node

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def active(self) -> bool:
        """Tells whether the scheduler counts its requests. It still does for a pod that is being deleted."""
        return not self.finished and not self.gone

    @property
    def host_access(self) -> bool:
        """Tells whether it reaches into its node, which a tenant's pod is not allowed to do."""
        return self.spec.host_pid or self.spec.privileged_or_mounts_host

    @property
    def statuses(self) -> list[ContainerStatus]:
        status = self.status
        return [*status.init_container_statuses, *status.container_statuses, *status.ephemeral_container_statuses]

    def why_not_running(self, containers: set[str | None]) -> str | None:
        """Returns why none of these containers runs, in the kubelet's word, or None if that is nothing to report."""
        all_states = [status.state for status in self.statuses]
        named_states = [status.state for status in self.statuses if status.name in containers]
        if any(state.running for state in named_states or all_states):
            return None
        if self.status.phase != "Pending" and not named_states:
            return None
        if self.status.phase == "Running" and containers <= {init.name for init in self.spec.init_containers}:
            return None  # The init container is done, and its pod keeps the device.
        return _most_telling_reason([*named_states, *all_states])


def _most_telling_reason(states: list[ContainerState]) -> str:
    details = (state.waiting or state.terminated for state in states)
    reasons = [detail.reason for detail in details if detail and detail.reason]
    unusual = [reason for reason in reasons if reason not in ("PodInitializing", "Completed")]
    return (unusual or reasons or ["Pending"])[0]


class JobSpec(Raw):
    suspend: bool = False
    active_deadline_seconds: int | None = None


class Job(Object):
    spec: JobSpec = field(default_factory=JobSpec)


class VmDevice(Raw):
    device_name: ResourceName = ""

    def __post_init__(self) -> None:
        self.device_name = valid_names.resource(self.device_name)


class VmDevices(Raw):
    gpus: list[VmDevice] = []
    host_devices: list[VmDevice] = []


class VmDomain(Raw):
    devices: VmDevices = field(default_factory=VmDevices)


class VmiSpec(Raw):
    domain: VmDomain = field(default_factory=VmDomain)


class VmInterface(Raw):
    ip_address: str = ""

    def __post_init__(self) -> None:
        self.ip_address = valid_names.address(self.ip_address)


class VmiStatus(Raw):
    phase: str = ""
    node_name: NodeName | None = None
    interfaces: list[VmInterface] = []


class Vmi(Object):
    """Stands for a VirtualMachineInstance of KubeVirt."""

    spec: VmiSpec = field(default_factory=VmiSpec)
    status: VmiStatus = field(default_factory=VmiStatus)
