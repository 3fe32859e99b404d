"""Which workloads hold whole cards, and would fit a MIG slice of them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from kubectl_gpu_top.core.answers import prices, waste
from kubectl_gpu_top.core.attribution import usage
from kubectl_gpu_top.core.facts import resources

# By model and its memory in GB, smallest first, after NVIDIA's MIG user guide. A 1g slice with double memory is left
# out: only four fit a card, so it saves less than its price says.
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
_USABLE = 0.88  # of the memory in a profile's name: a 1g.12gb has 10.75 GiB
_FULL = 0.8  # of a slice's memory and compute; the rest is headroom
LEAST_SECONDS = 300  # a shorter look has no peak worth the name
LEAST_READ = 0.9  # of the time: with fewer readings, the peak may be among those that failed
_REPLICATED = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")


@dataclass(frozen=True)
class Use:
    """One pod's time on one device."""

    namespace: str
    workload: str
    model: str | None
    memory_total_bytes: int | None
    is_one_card: bool  # whole, not shared, and the only one of its `team`
    seconds: float
    mean_percent: float | None
    video_percent: float | None
    peak_percent: float | None
    peak_memory_bytes: int | None
    hourly: float | None  # of the card
    hours: float  # for which a saving is counted


class Fit(msgspec.Struct, kw_only=True):
    namespace: str
    workload: str
    model: str
    profile: str
    card_fraction: float
    peak_utilization_percent: float
    peak_memory_used_bytes: int
    window_seconds: float  # the longest for which one of its pods was watched
    saving: float | None  # in `history`, over the window; in `pods`, in a month


def team(workload: str, pod: str) -> str:
    """Those whose cards may work as one, which slices can't: they have no link to each other. Replicas work alone."""
    return pod if workload.partition("/")[0] in _REPLICATED else workload


def peak(readings: Iterable[usage.N | None], tried: int) -> usage.N | None:
    known = [each for each in readings if each is not None]
    return max(known) if known and len(known) >= LEAST_READ * tried else None


def smallest(model: str | None, memory_total_bytes: int | None, percent: float, memory_bytes: int) -> str | None:
    """Utilisation is time spent busy, and on a seventh of the card the same work takes up to seven times as long."""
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
    """Largest saving first. A workload's pods have one template, so the highest peak of any decides for all."""
    by_workload = defaultdict(list)
    for each in uses:
        by_workload[each.namespace, each.workload].append(each)
    found = [fit for _, members in sorted(by_workload.items()) for fit in _fits(members, rules)]
    return sorted(found, key=lambda fit: -(fit.saving or 0))


def _fits(uses: list[Use], rules: waste.Rules) -> list[Fit]:
    for each in uses:
        is_video = bool(each.video_percent) and (each.video_percent or 0) >= rules.util_threshold  # slices lack engines
        if not each.is_one_card or is_video or None in (each.mean_percent, each.peak_percent, each.peak_memory_bytes):
            return []
    if all(waste.verdict(rules, each.mean_percent, None, None) for each in uses):
        return []  # it does no work: ending it saves more
    percent, memory = max(each.peak_percent or 0 for each in uses), max(each.peak_memory_bytes or 0 for each in uses)
    by_profile = defaultdict(list)
    for each in uses:
        if each.hours and (profile := smallest(each.model, each.memory_total_bytes, percent, memory)):
            by_profile[each.model or "", profile].append(each)
    fits = []
    for (model, profile), members in by_profile.items():
        fraction = _fraction(model, profile)
        costs = [each.hourly * each.hours for each in members if each.hourly is not None]
        fits.append(
            Fit(
                namespace=uses[0].namespace,
                workload=uses[0].workload,
                model=model,
                profile=profile,
                card_fraction=round(fraction, 4),
                peak_utilization_percent=round(percent, 2),
                peak_memory_used_bytes=memory,
                window_seconds=round(max(each.seconds for each in members), 1),
                saving=round(sum(costs) * (1 - fraction), 4) if costs else None,
            )
        )
    return fits


def proven(fits: Iterable[Fit]) -> list[Fit]:
    # A window's first reading is of the time before it, so one of five minutes has a little less.
    return [fit for fit in fits if fit.window_seconds >= 0.9 * LEAST_SECONDS]
