"""Finds the workloads that hold whole cards, and would fit a MIG slice of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from kubectl_gpu_top.core.answers import prices, waste
from kubectl_gpu_top.core.answers.arithmetic import known
from kubectl_gpu_top.core.attribution import usage
from kubectl_gpu_top.core.facts import resources

# The key is a model and its memory in GB. The profiles are from NVIDIA's MIG user guide, smallest first. A 1g slice
# with double memory is left out: only four fit a card, so it saves less than its price says.
PROFILES = {
    ("A30", 24): ("1g.6gb", "2g.12gb"),
    ("A100", 40): ("1g.5gb", "2g.10gb", "3g.20gb", "4g.20gb"),
    ("A100", 80): ("1g.10gb", "2g.20gb", "3g.40gb", "4g.40gb"),
    ("H100", 80): ("1g.10gb", "2g.20gb", "3g.40gb", "4g.40gb"),
    ("H100", 94): ("1g.12gb", "2g.24gb", "3g.47gb", "4g.47gb"),
    ("GH200", 96): ("1g.12gb", "2g.24gb", "3g.48gb", "4g.48gb"),
    ("H200", 141): ("1g.18gb", "2g.35gb", "3g.71gb", "4g.71gb"),
    ("B200", 180): ("1g.23gb", "2g.45gb", "3g.90gb", "4g.90gb"),
    ("GB200", 186): ("1g.23gb", "2g.47gb", "3g.93gb", "4g.93gb"),
    ("RTX PRO 6000 Blackwell", 96): ("1g.24gb", "2g.48gb"),
}
_USABLE = 0.88  # A slice has only this part of the memory in its name: a 1g.12gb has 10.75 GiB.
_FULL = 0.8  # A workload may fill this part of a slice's memory and compute. The rest is headroom.
LEAST_SECONDS = 300  # A shorter window may well miss the peak.
LEAST_READ = 0.9  # If a smaller part of the readings succeeded, the peak may be among those that failed.
_REPLICATED = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")


@dataclass(frozen=True)
class Use:
    """Describes what one pod made of one device."""

    namespace: str
    workload: str
    model: str | None
    memory_total_bytes: int | None
    is_one_card: bool  # It is a whole card, is not shared, and is the only device of its `cooperating_unit`.
    seconds: float
    mean_percent: float | None
    video_percent: float | None
    peak_percent: float | None
    peak_memory_bytes: int | None
    price: prices.Price | None
    hours: float  # A saving is counted for this many hours.


class Fit(msgspec.Struct, kw_only=True):
    namespace: str
    workload: str
    model: str
    profile: str
    card_fraction: float
    peak_utilization_percent: float
    peak_memory_used_bytes: int
    window_seconds: float  # This is the longest time for which one of its pods was watched.
    saving: float | None  # It covers the window in `history`, and a month in `pods`.


def cooperating_unit(workload: str, pod: str) -> str:
    """Names the unit whose cards may work as one: the pod if it is a replica, and otherwise its workload.

    A unit with several cards can't move to slices, which have no link to each other.
    """
    return pod if workload.partition("/")[0] in _REPLICATED else workload


def peak(readings: Iterable[usage.N | None], tried: int) -> usage.N | None:
    """Returns the highest reading, or None if too few of the tries gave one."""
    values = [reading for reading in readings if reading is not None]
    return max(values) if values and len(values) >= LEAST_READ * tried else None


def smallest(model: str | None, memory_total_bytes: int | None, percent: float, memory_bytes: int) -> str | None:
    """Returns the smallest profile of this card that has room for the load, or None.

    Utilisation is time spent busy, and on a seventh of the card the same work takes up to seven times as long.
    """
    card, gibibytes = prices.words(model or ""), (memory_total_bytes or 0) / 2**30
    for (name, size), profiles in PROFILES.items():
        if prices.words(name) <= card and not prices.is_vgpu(card) and 0.96 * size <= gibibytes <= size + 0.5:
            for profile in profiles:
                usable_bytes = int(profile.partition(".")[2].removesuffix("gb")) * 2**30 * _USABLE
                if memory_bytes <= _FULL * usable_bytes and percent <= _FULL * 100 * _fraction(name, profile):
                    return profile
    return None


def _fraction(model: str, profile: str) -> float:
    return resources.profile_fraction(f"{model} {profile}") or 1.0


def find(uses: Iterable[Use], rules: waste.Rules) -> list[Fit]:
    """Returns the workloads that would fit a slice, with the largest saving first."""
    by_workload = defaultdict(list)
    for use in uses:
        by_workload[use.namespace, use.workload].append(use)
    movable = (members for _, members in sorted(by_workload.items()) if _could_move(members, rules))
    return sorted((fit for members in movable for fit in _fits(members)), key=lambda fit: -(fit.saving or 0))


def _could_move(uses: list[Use], rules: waste.Rules) -> bool:
    """Tells whether a workload is measured, works, and needs nothing that a slice lacks."""
    for use in uses:
        needs_video_engines = bool(use.video_percent and use.video_percent >= rules.util_threshold)
        is_measured = None not in (use.mean_percent, use.peak_percent, use.peak_memory_bytes)
        if needs_video_engines or not (use.is_one_card and is_measured):
            return False
    # Ending a workload that does no work saves more than moving it.
    return any(waste.verdict(rules, use.mean_percent) is None for use in uses)


def _fits(uses: list[Use]) -> Iterator[Fit]:
    """Yields a workload's fit for each model. Its pods have one template, so the highest peak decides for all."""
    percent, memory = max(use.peak_percent or 0 for use in uses), max(use.peak_memory_bytes or 0 for use in uses)
    by_profile = defaultdict(list)
    for use in uses:
        if use.hours and (profile := smallest(use.model, use.memory_total_bytes, percent, memory)):
            by_profile[use.model or "", profile].append(use)
    for (model, profile), members in by_profile.items():
        fraction = _fraction(model, profile)
        costs = known(prices.cost(use.price, use.hours) for use in members)
        yield Fit(
            namespace=uses[0].namespace,
            workload=uses[0].workload,
            model=model,
            profile=profile,
            card_fraction=round(fraction, 4),
            peak_utilization_percent=round(percent, 2),
            peak_memory_used_bytes=memory,
            window_seconds=round(max(use.seconds for use in members), 1),
            saving=round(sum(costs) * (1 - fraction), 4) if costs else None,
        )


def proven(fits: Iterable[Fit]) -> list[Fit]:
    """Keeps the fits that were watched for long enough to be advised."""
    # A window's first reading is of the time before it, so one of five minutes has a little less.
    return [fit for fit in fits if fit.window_seconds >= 0.9 * LEAST_SECONDS]
