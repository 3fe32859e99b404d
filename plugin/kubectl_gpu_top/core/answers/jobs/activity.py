"""Tells a card that works from one that spins: a collective that waits for its peers polls, and so looks 100% busy.

The thresholds come from public reports; docs/jobs.md lists them.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpu_probe import wire
from kubectl_gpu_top.core.answers import prices

Activity = Literal["working", "spinning", "idle", "unclear"]
Timed = tuple[float, wire.Reading]  # with the seconds that it covers

IDLE_PERCENT = 5
SPINNING_PERCENT = 95
_GAPLESS_PERCENT = 90  # below this, kernels end and others start, which polling doesn't do
_QUIET_MEMORY_PERCENT, _WORKING_MEMORY_PERCENT = 2, 5
_WORKING_TENSOR_PERCENT = 1
_QUIET_NVLINK_BYTES = 1e6  # a second
_QUIET_PCIE_BYTES = 300e6  # polling reads flags in the host's memory
# Of the way from a model's idle power to its default limit.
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
_IDLE_SHARES = (0.10, 0.48)  # the least and the most of any model, as parts of its limit
_PROGRESS_BYTES = 50e3  # a second; logs and heartbeats stay below it
_PROGRESS_CPU_PERCENT = 20


@dataclass(slots=True)
class Card:
    """A card or a slice, over a window."""

    activity: Activity
    doubt: str | None  # why it is unclear
    seconds: float
    utilization_percent: float | None
    peak_percent: float | None
    power_watts: float | None
    memory_percent: float | None
    tensor_percent: float | None
    sm_clock_mhz: float | None
    link_bytes_per_second: float | None
    clock_reasons: list[str]  # those of at least half the samples


@dataclass(slots=True)
class Host:
    """What a rank's processes did away from the card."""

    state: str | None = None  # stopped or blocked only if in every sample
    is_known: bool = False
    signs: list[str] = field(default_factory=list)  # of progress: reading, writing, computing
    burns_cpu: bool = False  # itself, as a process that waits for its card often does


def of_card(device: wire.Device, window: Sequence[Timed]) -> Card:
    readings = [reading for _, reading in window]
    efforts = [reading.effort or wire.Effort() for reading in readings]
    busy = _mean(window, (each.utilization_percent for each in readings))
    moments = [_moment(device, reading) for reading in readings]
    activity, doubt = _activity(moments, busy, window)
    reasons = [reason for each in efforts for reason in each.clock_reasons or ()]
    return Card(
        activity,
        doubt,
        sum(seconds for seconds, _ in window),
        busy,
        max((each.utilization_percent for each in readings if each.utilization_percent is not None), default=None),
        _mean(window, (each.power_watts for each in readings)),
        _mean(window, (each.memory_percent for each in efforts)),
        _mean(window, (each.tensor_percent for each in readings)),
        _mean(window, (each.sm_clock_mhz for each in efforts)),
        _mean(window, map(_traffic, efforts)),
        sorted(reason for reason in set(reasons) if 2 * reasons.count(reason) >= len(efforts)),
    )


def _activity(
    moments: list[tuple[Activity, str | None]], busy: float | None, window: Sequence[Timed]
) -> tuple[Activity, str | None]:
    kinds = {kind for kind, _ in moments}
    if not kinds or busy is None:
        return "unclear", "its utilisation was not read"
    if kinds == {"spinning"}:
        return "spinning", None
    if moments[-1][0] == "spinning" or 2 * sum(kind == "spinning" for kind, _ in moments) >= len(moments):
        return "unclear", "it spun for only part of the window"
    if busy < IDLE_PERCENT and not any(_encodes(reading) for _, reading in window):
        return "idle", None
    if moments[-1][0] == "idle" and window[-1][1].processes == []:  # what did the work has ended
        return "idle", None
    if "working" in kinds:
        return "working", None
    return "unclear", next((doubt for _, doubt in moments if doubt), "it spun for only part of the window")


def _moment(device: wire.Device, reading: wire.Reading) -> tuple[Activity, str | None]:
    busy, effort = reading.utilization_percent, reading.effort or wire.Effort()
    if _encodes(reading):
        return "working", None
    if busy is None:
        return "unclear", "its utilisation was not read"
    if busy < _GAPLESS_PERCENT:
        return "idle" if busy < IDLE_PERCENT else "working", None
    limit = (device.settings and device.settings.power_default_watts) or device.power_limit_watts
    near_idle, well_above = _power_levels(device.model or "", limit) if limit else (None, None)
    if (
        (effort.memory_percent or 0) >= _WORKING_MEMORY_PERCENT
        or (reading.tensor_percent or 0) >= _WORKING_TENSOR_PERCENT
        or (effort.nvlink_bytes_per_second or 0) > _QUIET_NVLINK_BYTES
        or (effort.pcie_bytes_per_second or 0) > _QUIET_PCIE_BYTES
        or (well_above and (reading.power_watts or 0) >= well_above)
    ):
        return "working", None
    has_nvlinks = device.nvlinks is None or device.nvlinks.up + device.nvlinks.asleep > 0
    if near_idle is None or reading.power_watts is None:
        return "unclear", "it is busy, and has no reading of power"
    if effort.memory_percent is None:
        return "unclear", "it is busy at low power, and has no reading of memory utilisation"
    if (effort.nvlink_bytes_per_second if has_nvlinks else effort.pcie_bytes_per_second) is None:
        return "unclear", "it is busy at low power, and has no reading of link traffic"
    if busy < SPINNING_PERCENT or effort.memory_percent > _QUIET_MEMORY_PERCENT or reading.power_watts > near_idle:
        return "unclear", "its readings lie between spinning and light work"
    return "spinning", None


@functools.lru_cache(maxsize=256)
def _power_levels(model: str, limit_watts: float) -> tuple[float, float]:
    """The most that a spinning card draws, and the least that proves work. For an unknown model they lie far apart."""
    known = next((_IDLE_WATTS[word] for word in prices.words(model) if word in _IDLE_WATTS), None)
    low, high = (known, known) if known else (share * limit_watts for share in _IDLE_SHARES)
    return low + _NEAR_IDLE * (limit_watts - low), high + _WELL_ABOVE_IDLE * (limit_watts - high)


def _encodes(reading: wire.Reading) -> bool:
    return max(reading.encoder_percent or 0, reading.decoder_percent or 0) >= IDLE_PERCENT


def _traffic(effort: wire.Effort) -> float | None:
    known = [each for each in (effort.nvlink_bytes_per_second, effort.pcie_bytes_per_second) if each is not None]
    return sum(known) if known else None


def of_processes(pids: Sequence[int], window: Sequence[Timed]) -> Host:
    """The first of `pids` is the rank's main process. Progress by any of them counts."""
    seen = [each for _, reading in window for each in reading.processes or () if each.pid in pids]
    own = [each.progress for each in seen if each.pid == pids[0] and each.progress]
    if not own:
        return Host()
    states, every = {each.state for each in own}, [each.progress for each in seen if each.progress]
    is_lasting = (len(states) == 1 and len(own) == len(window)) or own[-1].state == "dead"
    found = Host(own[-1].state if is_lasting else "running" if "running" in states else "sleeping")
    found.is_known = any(None not in (each.read_bytes_per_second, each.cpu_percent) for each in own)
    rates = (
        ("writing", _PROGRESS_BYTES, sum(each.written_bytes_per_second or 0 for each in every)),
        ("reading", _PROGRESS_BYTES, sum(each.read_bytes_per_second or 0 for each in every)),
        ("computing", _PROGRESS_CPU_PERCENT, sum(each.children_cpu_percent or 0 for each in every)),
    )
    found.signs = [sign for sign, least, total in rates if total >= least * len(window)]
    found.burns_cpu = sum(each.cpu_percent or 0 for each in every) >= _PROGRESS_CPU_PERCENT * len(window)
    return found


def load_of(pids: Sequence[int], window: Sequence[Timed]) -> float | None:
    """These processes' mean utilisation together."""

    def at(reading: wire.Reading) -> float | None:
        parts = [each.utilization_percent for each in reading.processes or () if each.pid in pids]
        return None if None in parts or reading.processes is None else sum(filter(None, parts))

    return _mean(window, (at(reading) for _, reading in window))


def _mean(window: Sequence[Timed], values: Iterable[float | None]) -> float | None:
    """Weighted by time. A failed read is no zero; where most reads failed, there is no mean."""
    total = weight = whole = 0.0
    for (seconds, _), value in zip(window, values, strict=True):
        whole += seconds or 1.0
        if value is not None:
            total, weight = total + (seconds or 1.0) * value, weight + (seconds or 1.0)
    return total / weight if weight and 2 * weight >= whole else None
