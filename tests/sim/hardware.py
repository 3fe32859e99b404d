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

    memory_total_mib: float | None = 81559
    memory_reserved_mib: float = 480
    memory_used_mib: float | None = 0
    utilization: int | None = 0
    memory_utilization: int = 0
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
