"""Defines what a probe reports.

Unknown is `None`, never zero. Snapshots store these records, so a field may be added, with a default, but never
removed or given another meaning.
"""

import re
from dataclasses import dataclass, field

from gpu_probe.text_kinds import (
    ClaimName,
    ContainerId,
    ContainerName,
    DeviceName,
    DriverName,
    Message,
    Namespace,
    NodeName,
    PodName,
    Public,
    ResourceName,
    Secret,
    Uid,
)

# The source of NVIDIA cards' links, settings and wear, which only checks need.
NVML_DETAILS = "nvml-details"
# The sources of `Effort`, and that of `Progress` and `Rank`. Without them, only those are unknown.
NVML_EFFORT, AMD_EFFORT, PROGRESS = "nvml-effort", "amdgpu-effort", "progress"
STACKS = "stacks"  # The source of `Stack`.
CONTROL_MINOR = 255  # The minor number of /dev/nvidiactl, without which no NVIDIA card can be used.
# The words by which an Xid's line says how grave it is. Whatever shortens or redacts the line keeps them.
XID_RECOVERY = r"\bto 0x[0-9a-f]\b"  # Xid 154 gives the number of the recovery action that now holds.
XID_MARKS = re.compile(rf"(?i:(?<![a-z])(?:non[-_ ]?)?fatal(?![a-z]))|\bRST: Yes|{XID_RECOVERY}")


@dataclass(slots=True)
class Source:
    """How reading one source went. `absent` means that the node has no such thing, which need not be a fault."""

    name: Public
    status: Public  # ok, absent, failed or timeout
    detail: Message | None = None


@dataclass(slots=True)
class Health:
    ecc_uncorrected: int | None = None  # since the driver was loaded
    ecc_corrected: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retirement_pending: bool | None = None
    throttle_reasons: list[Public] | None = None
    recovery_action: Public | None = None  # the driver's own verdict; "none" when it asks for nothing
    ecc_deferred: int | None = None  # AMD: uncorrectable, in data that nothing had used yet
    vgpu_license: Public | None = None  # licensed, unlicensed, grace (unlicensed, and not yet slowed) or not_needed


@dataclass(slots=True)
class Counter:
    """A count that the hardware keeps, and how it grew since this probe first read it."""

    total: int
    growth: int | None = None  # None at the first read, and once the count was reset or is stuck at its maximum
    seconds: float = 0.0  # since the first read


@dataclass(slots=True)
class DriverPcie:
    """A card's PCIe link, as its driver tells it."""

    width: int | None = None
    max_width: int | None = None  # the best for card and slot together
    generation: int | None = None  # an idle card lowers it
    max_generation: int | None = None  # the best for card and slot together
    card_generation: int | None = None  # Only stored snapshots have this.
    replays: Counter | None = None


@dataclass(slots=True)
class NvLinks:
    """A card's links. One that has none has only zeros here."""

    up: int
    asleep: int = 0  # to save power; they wake on traffic
    down: list[int] = field(default_factory=list)  # their numbers
    to_switch: bool | None = None


@dataclass(slots=True)
class NvLinkCounters:
    """The errors and the traffic of a card's links, added up."""

    errors: dict[Public, Counter] = field(default_factory=dict)  # by kind: replay, recovery, crc, symbol and others
    growing: list[int] = field(default_factory=list)  # the links whose errors grew
    sent_bytes: Counter | None = None
    received_bytes: Counter | None = None  # Only stored snapshots have this.
    incomplete: bool = False  # a call failed for another reason than that the card or the driver lacks it


@dataclass(slots=True)
class Fabric:
    """A card's registration with its NVLink switches."""

    state: Public  # unsupported, not_started, in_progress or completed
    status: int | None = None  # once completed, an NVML code
    health: Public | None = None  # healthy, unhealthy or limited
    troubles: list[Public] = field(default_factory=list)
    cluster_uuid: Uid | None = None  # with the clique, names an NVLink domain of several nodes
    clique: int | None = None


@dataclass(slots=True)
class Settings:
    """What has been set on a card. None means that the card lacks it, unless `incomplete` is set."""

    ecc: bool | None = None
    ecc_pending: bool | None = None
    ecc_default: bool | None = None
    power_set_watts: float | None = None  # Only stored snapshots have this.
    power_default_watts: float | None = None
    clocks_mhz: list[int] | None = None  # each of these four: graphics, then memory
    max_clocks_mhz: list[int] | None = None
    application_clocks_mhz: list[int] | None = None
    default_clocks_mhz: list[int] | None = None
    persistence: bool | None = None
    gsp: bool | None = None
    part_number: Public | None = None
    in_vm: bool | None = None
    incomplete: bool = False


@dataclass(slots=True)
class Inforom:
    state: Public  # valid, corrupt or absent
    version: Public | None = None


@dataclass(slots=True)
class Wear:
    """A card's memory repairs over its life. None means that the card lacks it, unless `incomplete` is set."""

    rows_corrected: int | None = None  # remapped for errors of either kind
    rows_uncorrected: int | None = None
    spare_banks: list[int] | None = None  # banks by the spare rows they have left: all, many, some, few, none
    sram_parity: int | None = None  # uncorrectable errors
    sram_secded: int | None = None
    sram_exceeded: bool | None = None
    repair_pending: bool | None = None
    unrepairable: bool | None = None
    incomplete: bool = False


@dataclass(slots=True)
class Switches:
    """The NVSwitches on the bus. Some boards have theirs elsewhere."""

    count: int
    manager_runs: bool | None = None  # Fabric Manager; looked for only where there are switches
    uptime_seconds: float | None = None  # the node's


@dataclass(slots=True)
class Device:
    """A card, or a slice of one: a MIG device, an AMD partition or a mediated vGPU."""

    id: DeviceName  # unique on the node: the UUID where there is one
    vendor: Public
    index: int | None = None
    uuid: DeviceName | None = None
    parent_id: DeviceName | None = None
    model: Public | None = None
    serial: str | None = None
    vbios: Public | None = None
    pci_address: Public | None = None  # as sysfs spells it: 0000:8f:00.0
    minor: int | None = None  # the N of /dev/nvidiaN, which is not the index
    aliases: list[DeviceName] = field(
        default_factory=list
    )  # the kernel's other names: card0, amdgpu_xcp_3, an IOMMU group
    driver: Public | None = None
    driver_version: Public | None = None
    memory_total_bytes: int | None = None
    power_limit_watts: float | None = None
    partitioned: bool = False  # work runs on its slices, not on the card
    profile: Public | None = None
    fraction: float | None = None  # a slice's part of the card's compute
    gpu_instance: int | None = None
    compute_instance: int | None = None
    health: Health | None = None
    lost: bool = False
    error: Message | None = None  # why it could not be read, or not to the end
    pcie: DriverPcie | None = None
    nvlinks: NvLinks | None = None
    nvlink_counters: NvLinkCounters | None = None
    fabric: Fabric | None = None
    settings: Settings | None = None
    inforom: Inforom | None = None
    wear: Wear | None = None


@dataclass(slots=True)
class Rank:
    """A process's place in a distributed job, as its launcher set it. Nothing but numbers is taken from there."""

    rank: int | None = None
    local_rank: int | None = None
    world_size: int | None = None
    slurm_job: int | None = None


@dataclass(slots=True)
class Progress:
    """What a process and its descendants do away from the GPU. Rates are since the sample before."""

    state: Public | None = None  # dead, stopped, blocked (a thread is in the kernel's D state), running or sleeping
    read_bytes_per_second: float | None = None  # each of these two: by calls, or through mapped files
    written_bytes_per_second: float | None = None
    cpu_percent: float | None = None  # of one core; its own threads'
    children_cpu_percent: float | None = None
    busiest_child_cpu_percent: float | None = None
    # These two are of its whole network namespace, in the busier direction. The node's own namespace has none.
    network_bytes_per_second: float | None = None
    network_packets_per_second: float | None = None
    throttled_percent: float | None = None  # of the scheduler's periods, its cgroup ran into a CPU limit


@dataclass(slots=True)
class Process:
    """One process on one device."""

    pid: int
    memory_used_bytes: int | None = None
    utilization_percent: float | None = None
    video_percent: float | None = None
    mps_client: bool = False
    name: str | None = None  # None: /proc has no such process, so nothing below is known either
    cmdline: Secret | None = None
    age_seconds: float | None = None
    pod_uid: Uid | None = None
    container_id: ContainerId | None = None
    namespace: Namespace | None = None  # the pod's, from the name of its log directory: known even where the API isn't
    pod: PodName | None = None
    rank: Rank | None = None
    launcher_pid: int | None = None  # its parent, unless that is a shell or a supervisor; read with the rank
    progress: Progress | None = None
    container_pid: int | None = None  # its PID as its container sees it
    silent_seconds: float | None = None  # since its log was last written


@dataclass(slots=True)
class Frame:
    """One call in a Python stack. A tenant chooses the names, and can forge all of it."""

    file: str
    function: str
    line: int | None = None
    is_library: bool = False  # its file is in the standard library or an installed package, and not the job's own


@dataclass(slots=True)
class Stack:
    """Where main threads were at the end of a window. Equal stacks are merged, also those of several GPU processes."""

    pids: list[int]  # of the GPU processes; each is in one main stack, and in any number of its loaders' stacks
    role: Public = "main"  # main (the GPU process itself) or loader (a Python process that descends from it)
    frames: list[Frame] = field(default_factory=list)  # innermost first; a very deep stack lacks its middle
    moving: bool | None = None  # it changed within the window; None if it was seen too seldom to tell
    reason: Public | None = None  # why there are no frames: one of the probe's own phrases, such as "it is not Python"


@dataclass(slots=True)
class Effort:
    """What tells a card that works from one that only polls. It is read in a window, not for a single sample."""

    memory_percent: float | None = None  # of the time, its memory was read or written
    sm_clock_mhz: int | None = None
    clock_reasons: list[Public] | None = None  # named as in `Health.throttle_reasons`, but of this sample
    nvlink_bytes_per_second: float | None = None  # each of these two: both directions together
    pcie_bytes_per_second: float | None = None


@dataclass(slots=True)
class Reading:
    """One device's figures. After a run's first sample, activity is the mean since the sample before."""

    device_id: DeviceName
    utilization_percent: float | None = None
    peak_utilization_percent: float | None = None  # where the driver keeps finer samples than the mean
    encoder_percent: float | None = None
    decoder_percent: float | None = None
    sm_percent: float | None = None
    tensor_percent: float | None = None
    memory_used_bytes: int | None = None
    memory_includes_reserved: bool = False  # an old driver can't tell its own reservation from allocations
    temperature_celsius: float | None = None
    power_watts: float | None = None
    processes: list[Process] | None = None
    effort: Effort | None = None


@dataclass(slots=True)
class DeviceIds:
    """A device plugin's IDs of one resource.

    `ids` maps an ID to the number of IDs that it stands for. That is 1 unless the list was long: then one ID stands for
    all that differ from it only in a trailing counter, and `count` may exceed the sum.
    """

    resource: ResourceName
    count: int
    ids: dict[DeviceName, int] = field(default_factory=dict)


@dataclass(slots=True)
class ClaimedDevice:
    """A device given through Dynamic Resource Allocation. Kubelets before 1.31 name only the claim."""

    claim: ClaimName
    driver: DriverName | None = None
    pool: NodeName | None = None
    device: DeviceName | None = None


@dataclass(slots=True)
class Holding:
    """What the kubelet gave one container. It reports no pod UID."""

    namespace: Namespace
    pod: PodName
    container: ContainerName
    devices: list[DeviceIds] = field(default_factory=list)
    claims: list[ClaimedDevice] = field(default_factory=list)


@dataclass(slots=True)
class Sample:
    """The node at one moment, or over several moments between which no grant changed."""

    taken_at: float  # seconds since the epoch, by the node's clock
    span_seconds: float = 0.0  # the time before `taken_at` that the readings cover
    readings: list[Reading] = field(default_factory=list)
    holdings: list[Holding] | None = None


@dataclass(slots=True)
class PciDevice:
    """A GPU as the bus lists it, whichever driver has it."""

    address: Public
    vendor: Public
    device_id: Public
    driver: Public | None = None
    slot: Public | None = None


@dataclass(slots=True)
class PcieLink:
    """A link between a port and the device or switch below it."""

    address: Public  # of the lower end
    width: int | None = None
    generation: int | None = None
    max_width: int | None = None  # of the lower end
    max_generation: int | None = None
    port_width: int | None = None  # the port's maximum
    port_generation: int | None = None
    errors: dict[Public, Counter] = field(default_factory=dict)  # AER at both ends: correctable, nonfatal and fatal
    redirects: bool | None = None  # the port's ACS sends traffic between devices up to the processor


@dataclass(slots=True)
class PciePath:
    """The links from a GPU or an RDMA adapter up to the processor. An adapter's have no figures."""

    address: Public
    links: list[PcieLink] = field(default_factory=list)
    is_adapter: bool = False
    is_asleep: bool = False  # so it was not read
    iommu: Public | None = None  # the kernel's type of its group, such as DMA, DMA-FQ or identity; off if it has none
    in_vm: bool = False  # so the host's ACS and IOMMU can't be seen


@dataclass(slots=True)
class RdmaPort:
    adapter: str  # mlx5_0
    number: int = 1
    state: Public | None = None  # DOWN, INIT, ARMED or ACTIVE
    physical_state: Public | None = None  # LinkUp, Polling, Disabled and others
    link_layer: Public | None = None  # InfiniBand; Ethernet for RoCE; Unknown for EFA
    rate_gbps: float | None = None  # only of an active port, since the others show a dummy
    model: Public | None = None
    board: Public | None = None
    pci_address: Public | None = None
    parent_address: Public | None = None  # of the physical function, if this is a virtual one
    serves: Public | None = None  # a sign of another job: nvswitch, default-route, or other-socket (one with no GPU)
    errors: dict[Public, Counter] = field(default_factory=dict)  # by the kernel's name
    is_switched_off: bool = False  # RoCE: its interface is set down, which looks the same as having no cable


@dataclass(slots=True)
class Rdma:
    ports: list[RdmaPort] = field(default_factory=list)
    is_exclusive: bool = False  # adapters that were moved into pods are not listed
    has_peer_memory: bool = False  # GPUDirect's module is loaded


@dataclass(slots=True)
class Xid:
    """Counts the kernel log's lines that have one `key`."""

    pci_address: Public
    code: int
    count: int = 1
    age_seconds: float | None = None  # of the latest
    text: Message = ""
    uuid: DeviceName | None = None
    gpu_instance: int | None = None  # the MIG instance that the lines name

    @property
    def is_fatal(self) -> bool | None:
        """Tells whether the line calls the error fatal. It returns None if the line says nothing either way."""
        marks = [mark.lower() for mark in XID_MARKS.findall(self.text) if "fatal" in mark.lower()]
        return "fatal" in marks if marks else None

    @property
    def asks_for_reset(self) -> bool:
        return "RST: Yes" in XID_MARKS.findall(self.text)

    @property
    def key(self) -> tuple[str, int, int | None, bool | None, bool]:
        """Returns what tells one kind of line from another."""
        return self.pci_address, self.code, self.gpu_instance, self.is_fatal, self.asks_for_reset


@dataclass(slots=True)
class ContainerAccess:
    """A container that has NVIDIA device files."""

    pod_uid: Uid
    container_id: ContainerId
    denied_minors: list[int] | None = None  # of those files, the ones that its cgroup doesn't let it open


@dataclass(slots=True)
class Access:
    """What decides whether containers can open NVIDIA's device files."""

    lists_rules: bool = False  # the node has cgroup v1, where the rules can be read
    under_systemd: bool = False  # systemd manages the containers' cgroups
    unlinked_minors: list[int] = field(default_factory=list)  # of the files that have no link in /dev/char
    containers: list[ContainerAccess] = field(default_factory=list)


@dataclass(slots=True)
class Opener:
    """A process that has cards' files open, whether the driver lists it or not."""

    process: Process
    minors: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Openers:
    processes: list[Opener] = field(default_factory=list)
    is_complete: bool = True  # every open file of every process was seen


@dataclass(slots=True)
class DriverError:
    """Counts the kernel log's lines about one kind of error that has no Xid."""

    pci_address: Public
    kind: Public  # init-failed (NVIDIA) or uncorrectable (AMD)
    count: int = 1
    age_seconds: float | None = None  # of the latest
    text: Message = ""

    @property
    def key(self) -> tuple[str, str]:
        return self.pci_address, self.kind


@dataclass(slots=True)
class Report:
    """One framed document. A run prints one or more, each whole in itself, and the last has `final` set."""

    probe_version: str
    sample: Sample
    final: bool = True
    skipped: Sample | None = None  # the samples since the previous report, folded into one
    sources: list[Source] = field(default_factory=list)
    devices: list[Device] = field(default_factory=list)
    allocatable: list[DeviceIds] | None = None
    pci: list[PciDevice] = field(default_factory=list)
    pcie: list[PciePath] | None = None
    rdma: Rdma | None = None
    xids: list[Xid] = field(default_factory=list)
    sxids: list[Xid] | None = None  # of NVSwitches, whose codes mean other things
    driver_errors: list[DriverError] | None = None
    switches: Switches | None = None
    sequence: int | None = None  # counts a probe's reports from 0
    access: Access | None = None
    openers: Openers | None = None
    stacks: list[Stack] | None = None  # only with --stacks, and only in the final report
