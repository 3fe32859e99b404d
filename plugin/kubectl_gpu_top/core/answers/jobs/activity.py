"""Tells a card that works from one that spins: a collective that waits for its peers polls, and so looks 100% busy.

The thresholds come from public reports; docs/jobs.md lists them.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpu_probe import wire
from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.arithmetic import known, mean_over_time

Activity = Literal["working", "spinning", "idle", "unclear"]
Window = Sequence[tuple[float, wire.Reading]]  # Each reading comes with the seconds that it covers.
_Conclusion = tuple[Activity, str | None]  # An unclear activity comes with the reason.

IDLE_PERCENT = 5
SPINNING_PERCENT = 95
_GAPLESS_PERCENT = 90  # Below this, kernels end and others start, which polling doesn't do.
_QUIET_MEMORY_PERCENT, _WORKING_MEMORY_PERCENT = 2, 5
_WORKING_TENSOR_PERCENT = 1
QUIET_NVLINK_BYTES_PER_SECOND = 1e6
_QUIET_PCIE_BYTES_PER_SECOND = 300e6  # Polling reads flags in the host's memory.
# These are parts of the way from a model's idle power to its default limit.
_NEAR_IDLE, _WELL_ABOVE_IDLE = 0.15, 0.35
_IDLE_WATTS = {
    "T4": 34,
    "L4": 28,
    "A10": 58,
    "A10G": 58,
    "L40S": 66,
    "V100": 40,
    "A100": 50,
    "H100": 70,
    "H200": 78,
    "B200": 200,
    "GB200": 170,
    "GB300": 180,
}
_IDLE_SHARES = (0.10, 0.48)  # Every known model idles between these two parts of its power limit.
_PROGRESS_BYTES_PER_SECOND = 50e3  # Logs and heartbeats stay below this.
_PROGRESS_CPU_PERCENT = 20
_PROGRESS_NETWORK_BYTES_PER_SECOND = 1e6  # Scrapes of metrics stay below this.
_HEARTBEAT_BYTES = 256  # So much of each packet doesn't count, since thousands of ranks may poll one pod.
_NOT_READ: _Conclusion = "unclear", "its utilisation was not read"
_PARTLY_SPINNING = "it spun for only part of the window"
_LIGHT_WORK_OR_SPINNING = "its readings fit both light work and spinning (busy waiting)"
MAY_CLEAR_UP = (_PARTLY_SPINNING, _LIGHT_WORK_OR_SPINNING)  # A longer look doesn't bring a reading that is missing.


@dataclass(slots=True)
class DeviceActivity:
    """Describes what a card or a slice did over a window. The figures are means, except for the peak."""

    activity: Activity
    why_unclear: str | None
    seconds: float
    utilization_percent: float | None
    peak_percent: float | None
    power_watts: float | None
    memory_percent: float | None
    tensor_percent: float | None
    sm_clock_mhz: float | None
    nvlink_bytes_per_second: float | None
    pcie_bytes_per_second: float | None
    clock_reasons: list[str]  # A reason is listed if at least half of the samples have it.


@dataclass(slots=True)
class HostActivity:
    """Describes what a rank's processes did on the host, away from the GPU."""

    state: str | None = None  # It is stopped or blocked only if it was so in every sample.
    is_known: bool = False
    progress: list[str] = field(default_factory=list)  # It may hold reading, writing, computing and transferring.
    burns_cpu: bool = False  # This alone is no progress, since a process often polls while it waits for its GPU.
    busiest_child_cpu_percent: float | None = None
    throttled_percent: float | None = None


def device_activity(device: wire.Device, window: Window) -> DeviceActivity:
    """Sums up one device's readings over a window."""
    efforts = [(seconds, reading.effort or wire.Effort()) for seconds, reading in window]
    utilization = mean_over_time((seconds, reading.utilization_percent) for seconds, reading in window)
    activity, why_unclear = _classify_window(device, window, utilization)
    reasons = [reason for _, effort in efforts for reason in effort.clock_reasons or ()]
    return DeviceActivity(
        activity=activity,
        why_unclear=why_unclear,
        seconds=sum(seconds for seconds, _ in window),
        utilization_percent=utilization,
        peak_percent=max(known(reading.utilization_percent for _, reading in window), default=None),
        power_watts=mean_over_time((seconds, reading.power_watts) for seconds, reading in window),
        memory_percent=mean_over_time((seconds, effort.memory_percent) for seconds, effort in efforts),
        tensor_percent=mean_over_time((seconds, reading.tensor_percent) for seconds, reading in window),
        sm_clock_mhz=mean_over_time((seconds, effort.sm_clock_mhz) for seconds, effort in efforts),
        nvlink_bytes_per_second=mean_over_time((span, effort.nvlink_bytes_per_second) for span, effort in efforts),
        pcie_bytes_per_second=mean_over_time((span, effort.pcie_bytes_per_second) for span, effort in efforts),
        clock_reasons=sorted(reason for reason in set(reasons) if 2 * reasons.count(reason) >= len(window)),
    )


def _classify_window(device: wire.Device, window: Window, mean_utilization: float | None) -> _Conclusion:
    """Says what a device did over the window. It spins only if it does so in every reading."""
    if mean_utilization is None:
        return _NOT_READ
    moments = [_classify_reading(device, reading) for _, reading in window]
    activities = [activity for activity, _ in moments]
    if set(activities) == {"spinning"}:
        return "spinning", None
    if activities[-1] == "spinning" or 2 * activities.count("spinning") >= len(activities):
        return "unclear", _PARTLY_SPINNING
    if mean_utilization < IDLE_PERCENT and not any(_works_on_video(reading) for _, reading in window):
        return "idle", None
    if activities[-1] == "idle" and window[-1][1].processes == []:  # Whatever did the work has ended.
        return "idle", None
    if "working" in activities:
        return "working", None
    return "unclear", next((why for _, why in moments if why), _PARTLY_SPINNING)


def _classify_reading(device: wire.Device, reading: wire.Reading) -> _Conclusion:
    """Says what a device did at the moment of one reading."""
    if _works_on_video(reading):
        return "working", None
    if reading.utilization_percent is None:
        return _NOT_READ
    if reading.utilization_percent < _GAPLESS_PERCENT:
        return "idle" if reading.utilization_percent < IDLE_PERCENT else "working", None
    limit = (device.settings and device.settings.power_default_watts) or device.power_limit_watts
    spinning_watts, working_watts = _power_levels(device.model or "", limit) if limit else (None, None)
    if _proves_work(reading, working_watts):
        return "working", None
    why_unclear = _why_not_surely_spinning(device, reading, spinning_watts)
    return "unclear" if why_unclear else "spinning", why_unclear


def _proves_work(reading: wire.Reading, working_watts: float | None) -> bool:
    """Tells whether a busy device shows something that polling does not cause."""
    effort = reading.effort or wire.Effort()
    return (
        (effort.memory_percent or 0) >= _WORKING_MEMORY_PERCENT
        or (reading.tensor_percent or 0) >= _WORKING_TENSOR_PERCENT
        or (effort.nvlink_bytes_per_second or 0) > QUIET_NVLINK_BYTES_PER_SECOND
        or (effort.pcie_bytes_per_second or 0) > _QUIET_PCIE_BYTES_PER_SECOND
        or (working_watts is not None and (reading.power_watts or 0) >= working_watts)
    )


def _why_not_surely_spinning(device: wire.Device, reading: wire.Reading, spinning_watts: float | None) -> str | None:
    """Returns what keeps a busy device with no sign of work from being called spinning, or None if nothing does."""
    effort = reading.effort or wire.Effort()
    if spinning_watts is None or reading.power_watts is None:
        return "it is busy, and has no reading of power"
    if effort.memory_percent is None:
        return "it is busy at low power, and has no reading of memory utilisation"
    has_nvlinks = device.nvlinks is None or device.nvlinks.up + device.nvlinks.asleep > 0
    if (effort.nvlink_bytes_per_second if has_nvlinks else effort.pcie_bytes_per_second) is None:
        return "it is busy at low power, and has no reading of link traffic"
    is_quiet = effort.memory_percent <= _QUIET_MEMORY_PERCENT and reading.power_watts <= spinning_watts
    if (reading.utilization_percent or 0) < SPINNING_PERCENT or not is_quiet:
        return _LIGHT_WORK_OR_SPINNING
    return None


@functools.lru_cache(maxsize=256)
def _power_levels(model: str, limit_watts: float) -> tuple[float, float]:
    """Returns the most power that a spinning card draws, and the least that proves work.

    For a model whose idle power is unknown, the two lie far apart.
    """
    idle_watts = next((_IDLE_WATTS[word] for word in prices.words(model) if word in _IDLE_WATTS), None)
    low, high = (idle_watts, idle_watts) if idle_watts else (share * limit_watts for share in _IDLE_SHARES)
    return low + _NEAR_IDLE * (limit_watts - low), high + _WELL_ABOVE_IDLE * (limit_watts - high)


def _works_on_video(reading: wire.Reading) -> bool:
    return max(reading.encoder_percent or 0, reading.decoder_percent or 0) >= IDLE_PERCENT


def host_activity(pids: Sequence[int], window: Window) -> HostActivity:
    """Sums up what a rank's processes did. The first PID gives the state, and progress by any of them counts."""
    main_samples = _progress_samples(pids[:1], window)
    if not main_samples:
        return HostActivity()
    samples = _progress_samples(pids, window)
    return HostActivity(
        state=_lasting_state(main_samples, len(window)),
        is_known=any(None not in (sample.read_bytes_per_second, sample.cpu_percent) for sample in main_samples),
        progress=_kinds_of_progress(samples, main_samples, len(window)),
        burns_cpu=sum(sample.cpu_percent or 0 for sample in samples) >= _PROGRESS_CPU_PERCENT * len(window),
        busiest_child_cpu_percent=mean_over_time((1, sample.busiest_child_cpu_percent) for sample in main_samples),
        throttled_percent=mean_over_time((1, sample.throttled_percent) for sample in main_samples),
    )


def _progress_samples(pids: Sequence[int], window: Window) -> list[wire.Progress]:
    processes = (process for _, reading in window for process in reading.processes or ())
    return [process.progress for process in processes if process.pid in pids and process.progress]


def _lasting_state(samples: list[wire.Progress], reading_count: int) -> str | None:
    """Returns a process's state if it lasted throughout or is final. Otherwise the process was running or sleeping."""
    states, last_state = {sample.state for sample in samples}, samples[-1].state
    if (len(states) == 1 and len(samples) == reading_count) or last_state == "dead":
        return last_state
    return "running" if "running" in states else "sleeping"


def _bulk_traffic(sample: wire.Progress) -> float:
    """Returns the pod's network traffic beyond what as many heartbeats would make. All its processes report it."""
    return max(0, (sample.network_bytes_per_second or 0) - _HEARTBEAT_BYTES * (sample.network_packets_per_second or 0))


def _kinds_of_progress(
    samples: list[wire.Progress], main_samples: list[wire.Progress], reading_count: int
) -> list[str]:
    """Names what the processes did at a mean rate that is high enough to count as progress."""
    rates = (
        ("writing", _PROGRESS_BYTES_PER_SECOND, sum(sample.written_bytes_per_second or 0 for sample in samples)),
        ("reading", _PROGRESS_BYTES_PER_SECOND, sum(sample.read_bytes_per_second or 0 for sample in samples)),
        ("computing", _PROGRESS_CPU_PERCENT, sum(sample.children_cpu_percent or 0 for sample in samples)),
        ("transferring", _PROGRESS_NETWORK_BYTES_PER_SECOND, sum(map(_bulk_traffic, main_samples))),
    )
    return [kind for kind, least, total in rates if total >= least * reading_count]


def process_utilization(pids: Sequence[int], window: Window) -> float | None:
    """Returns the mean utilisation of these processes together."""

    def utilization_in(reading: wire.Reading) -> float | None:
        parts = [process.utilization_percent for process in reading.processes or () if process.pid in pids]
        return None if None in parts or reading.processes is None else sum(known(parts))

    return mean_over_time((seconds, utilization_in(reading)) for seconds, reading in window)
