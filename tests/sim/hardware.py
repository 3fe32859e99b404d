"""Descriptions of simulated NVIDIA hardware. A reading of None makes its call answer NOT_SUPPORTED."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

# Maps a call to an NVML error code, "hang" or "crash". A name without a version suffix covers every version, "_v1"
# picks the unsuffixed symbol alone, and "*" covers every call. The narrowest entry wins, and code 0 exempts a call.
# A driver's faults apply to all devices; of a card's faults only "*" reaches its slices.
Faults = Mapping[str, int | Literal["hang", "crash"]]


@dataclass
class Process:
    """A process that the driver lists whether or not its pid exists."""

    pid: int
    memory_mib: float | None = 0
    utilization: int = 0
    encoder: int = 0
    decoder: int = 0
    kinds: Sequence[Literal["compute", "graphics", "mps"]] = ("compute",)


@dataclass
class Slice:
    """A MIG device. Slices with one `gi` share memory and utilisation, whose base figures come from the first."""

    uuid: str
    gi: int
    ci: int = 0
    profile: str = "1g.10gb"
    index: int | None = None  # Its position in the card's list by default; skip numbers to leave gaps.
    name: str | bytes | None = None  # The card's name and the profile by default.
    memory_total_mib: float | None = None  # A little under the profile's size by default.
    memory_reserved_mib: float = 0
    memory_used_mib: float | None = 0
    multiprocessors: int | None = None  # In proportion to the profile by default.
    utilization: int | None = 0  # Visible through GPM only.
    processes: Sequence[Process] = ()
    faults: Faults = field(default_factory=dict)


@dataclass
class Card:
    """A physical GPU, by default an idle H100. Processes add to its memory and utilisation, and load to its power."""

    uuid: str | None = "GPU-aaaaaaaa-0000-4000-8000-000000000001"
    name: str | bytes | None = "NVIDIA H100 80GB HBM3"
    serial: str | None = "1650000000001"
    vbios: str | None = "96.00.74.00.01"
    minor: int | None = 0
    bus_id: str | None = "00000000:18:00.0"
    pci_device_id: int = 0x2330
    persistence: bool | None = True
    virtualization: int | None = 0
    licensed: bool | None = None

    memory_total_mib: float | None = 81559
    memory_reserved_mib: float = 480
    memory_used_mib: float | None = 0
    utilization: int | None = 0
    memory_utilization: int = 0  # Processes add nothing to it.
    encoder: int | None = 0
    decoder: int | None = 0
    temperature_c: int | None = 32
    power_w: float | None = 69
    power_limit_w: float | None = 700
    burst: tuple[float, float] | None = None  # (period, busy) in seconds: no activity for the rest of each period.
    exact: bool = False  # The figures already include the fixed processes and the load, as recorded output does.

    processes: Sequence[Process] = ()
    garbage_rows: bool = False  # Process utilisation also has rows with pid 0 and impossible percentages.

    mig_mode: bool | None = False  # Having slices switches it on.
    max_slices: int = 7
    slices: Sequence[Slice] = ()
    gpm: bool = True
    sm_share: float = 0.8  # GPM's SM and tensor activity, as fractions of utilisation.
    tensor_share: float = 0.5

    ecc_corrected: int | None = 0
    ecc_uncorrected: int | None = 0
    ecc_corrected_lifetime: int | None = 0
    ecc_uncorrected_lifetime: int | None = 0
    remapped_rows: tuple[int, int, bool, bool] | None = (0, 0, False, False)  # Corrected, uncorrected, pending, failed.
    retired_pages_pending: bool | None = None
    clock_reasons: int | None = 0
    recovery_action: int | None = 0

    nvlinks: tuple[int, ...] | None = (1,) * 18  # Each link's state: 0 down, 1 up, 2 asleep, 3 up without traffic.
    nvlink_version: int = 4  # Decides which calls answer: 3 is Ampere's, 4 Hopper's and 5 Blackwell's.
    nvlink_far_end: int = 2  # 0 is a GPU, 2 a switch.
    nvlink_noisy: int = 0  # The link that has the errors below.
    nvlink_replays: int = 0
    nvlink_recoveries: int = 0
    nvlink_crc_errors: int = 0
    nvlink_symbol_errors: int = 0
    nvlink_kib: int = 0  # Of all links, each way.
    fabric_state: int | None = 3  # 0 unsupported, 1 not started, 2 in progress, 3 completed.
    fabric_status: int = 0
    fabric_summary: int = 0  # 0 unsupported, 1 healthy, 2 unhealthy, 3 limited.
    fabric_mask: int = 0
    fabric_cluster: str = "0" * 32
    fabric_clique: int = 0
    fabric_version: int = 3  # The newest struct that the driver knows.

    pcie_width: int | None = 16
    pcie_max_width: int | None = 16
    pcie_generation: int | None = 5
    pcie_max_generation: int | None = 5
    pcie_card_generation: int | None = 5
    pcie_replays: int | None = 0
    pcie_kib_per_s: int | None = 0  # Each way.
    # How fast counters rise, each second: {"pcie_replays": 5, "nvlink_crc_errors": 20, "nvlink_kib": 1e6}.
    growth: Mapping[str, float] = field(default_factory=dict)

    ecc_mode: bool | None = True
    ecc_mode_pending: bool | None = None  # The present mode by default.
    ecc_mode_default: bool | None = True
    default_power_limit_w: float | None = 700
    clocks: tuple[int, int] | None = (345, 2619)  # Graphics (which is also the SM clock) and memory, in MHz.
    max_clocks: tuple[int, int] | None = (1980, 2619)
    application_clocks: tuple[int, int] | None = (1980, 2619)
    default_application_clocks: tuple[int, int] | None = (1980, 2619)
    gsp: bool | None = True
    part_number: str | None = "692-2G520-0200-000"
    inforom_version: str | None = "G520.0200.00.05"
    inforom_corrupt: bool | None = False

    spare_rows: tuple[int, int, int, int, int] | None = (2560, 0, 0, 0, 0)  # Banks, from all spares left to none.
    sram_errors: tuple[int, int, bool] | None = (0, 0, False)  # Parity, SEC-DED, over the threshold.
    repair_pending: tuple[bool, bool] | None = (False, False)  # A channel, a TPC.
    unrepairable: bool | None = None

    faults: Faults = field(default_factory=dict)


@dataclass
class Driver:
    """The library on one node."""

    version: str | None = "570.148.08"
    cuda_version: int | None = 12080
    cards: Sequence[Card] = ()
    discover: bool = True  # List real processes that have SIM_USE in their environment.
    faults: Faults = field(default_factory=dict)
    missing: Sequence[str] = ()  # Symbols that the library does not export.
    early_535: bool = False  # 32-byte _v3 process records: https://github.com/wookayin/gpustat/issues/161
