"""Finds the rank of a working job that something measured holds back. Load that merely differs blames nobody."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kubectl_gpu_top.core.answers.arithmetic import known
from kubectl_gpu_top.core.answers.jobs import activity, ranks
from kubectl_gpu_top.core.attribution.checks import nvlink, pcie, rdma

_SLOWDOWNS = {"hw_thermal": "overheats", "hw_power_brake": "has its power brake on", "hw_slowdown": "is slowed down"}
_SLOW_LINK_CAUSES = {fault.cause for fault in (pcie.NARROW, pcie.SLOW, nvlink.DOWN, rdma.SLOW, rdma.DOWN, rdma.MISSING)}
# These four are ratios to the peers' figure, or to the card's own power limit.
_LOWER_CLOCK, _MUCH_LOWER_CLOCK = 0.97, 0.85
_LOWER_POWER, _AT_POWER_LIMIT = 0.9, 0.97
_LEAST_PEERS = 3  # With fewer, a low clock for which the driver gives no reason proves nothing.
_LOADED_PERCENT = 50  # A card with less to do lowers its clock by itself.


@dataclass
class _Usual:
    """Holds the median figures of a job's working cards of one model. With two cards, the higher figure counts."""

    peers: int
    clock_mhz: float | None
    power_watts: float | None
    limit_watts: float | None


def find(working: list[ranks.Rank]) -> dict[ranks.Rank, str]:
    """Returns the slow ranks, with the evidence. What holds back more than half of the ranks singles out nobody."""
    by_model = defaultdict(list)
    for rank in working:
        by_model[rank.card_model].append(rank)
    usual = {name: _usual_figures(same_model) for name, same_model in by_model.items()}
    spans_nodes = len({rank.node for rank in working}) > 1
    by_cause: dict[str, dict[ranks.Rank, str]] = defaultdict(dict)
    for rank in working:
        for cause, evidence in _causes(rank, usual[rank.card_model], spans_nodes):
            by_cause[cause][rank] = evidence
    slow = defaultdict(list)
    for affected in by_cause.values():
        if 2 * len(affected) <= len(working):
            for rank, evidence in affected.items():
                slow[rank].append(evidence)
    return {rank: "; ".join(evidence) for rank, evidence in slow.items()}


def is_slowed(card: activity.DeviceActivity) -> bool:
    """Tells whether the driver says that heat or power lowers the card's clock."""
    return any(reason in _SLOWDOWNS or reason == "sw_thermal" for reason in card.clock_reasons)


def _usual_figures(same_model: list[ranks.Rank]) -> _Usual:
    return _Usual(
        peers=len(same_model) - 1,
        clock_mhz=_median(rank.card.sm_clock_mhz for rank in same_model if rank.card),
        power_watts=_median(rank.card.power_watts for rank in same_model if rank.card),
        limit_watts=_median(rank.gpu.power_limit_watts for rank in same_model if rank.gpu),
    )


def _median(figures: Iterable[float | None]) -> float | None:
    values = known(figures)
    return statistics.median_high(values) if values else None


def _causes(rank: ranks.Rank, usual: _Usual, spans_nodes: bool) -> Iterator[tuple[str, str]]:
    """Yields a key and the evidence for each thing that holds the rank back."""
    assert rank.card
    assert rank.gpu
    if evidence := _why_clock_is_low(rank.card, rank.gpu.power_limit_watts, usual):
        yield "clock", evidence
    for fault in (*rank.gpu.serious_faults, *(rank.node_faults if spans_nodes else ())):
        if fault.cause in _SLOW_LINK_CAUSES:
            yield fault.cause, fault.cause
    if (rank.others_percent or 0) >= activity.IDLE_PERCENT:
        busiest = max(rank.other_processes, key=lambda process: process.utilization_percent or 0)
        yield "shared", f"{busiest.owner} takes {rank.others_percent:.0f}% of its card"


def _why_clock_is_low(card: activity.DeviceActivity, limit_watts: float | None, usual: _Usual) -> str | None:
    """Returns the evidence that heat or power holds the card's clock down, or that it is far below its peers'."""
    ratio = card.sm_clock_mhz / usual.clock_mhz if card.sm_clock_mhz and usual.clock_mhz else None
    clocks = f"{card.sm_clock_mhz:.0f} MHz, its peers {usual.clock_mhz:.0f}" if ratio else "its clock was not read"
    for reason, description in _SLOWDOWNS.items():
        if reason in card.clock_reasons:
            return f"its card {description}: {clocks}"
    if ratio and ratio < _LOWER_CLOCK and "sw_thermal" in card.clock_reasons:
        return f"its card is too warm: {clocks}"
    has_lower_limit = limit_watts and limit_watts < _LOWER_POWER * (usual.limit_watts or 0)
    if has_lower_limit and _is_at_power_limit(card, limit_watts):
        return f"its power is capped at {limit_watts:.0f} W, its peers' at {usual.limit_watts:.0f}: {clocks}"
    if ratio and ratio < _MUCH_LOWER_CLOCK and _should_match_peers(card, limit_watts, usual):
        return f"its clock is low: {clocks}"
    return None


def _is_at_power_limit(card: activity.DeviceActivity, limit_watts: float | None) -> bool:
    draws_its_limit = bool(limit_watts and (card.power_watts or 0) >= _AT_POWER_LIMIT * limit_watts)
    return draws_its_limit or "sw_power_cap" in card.clock_reasons


def _should_match_peers(card: activity.DeviceActivity, limit_watts: float | None, usual: _Usual) -> bool:
    """Tells whether the card's own load gives no reason for a clock below that of its peers."""
    # A pipeline stage with more to do reaches the common limit, while the others wait at full clocks.
    draws_more = (usual.power_watts or 0) < _LOWER_POWER * (card.power_watts or 0)
    works_harder = draws_more and _is_at_power_limit(card, limit_watts)
    is_loaded = (card.utilization_percent or 0) >= _LOADED_PERCENT
    return usual.peers >= _LEAST_PEERS and is_loaded and not works_harder
