"""Finds the rank of a working job that something measured holds back. Load that merely differs blames nobody."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kubectl_gpu_top.core.answers.jobs import activity, ranks

_SLOWDOWNS = {"hw_thermal": "overheats", "hw_power_brake": "has its power brake on", "hw_slowdown": "is slowed down"}
_NARROW = ("narrow PCIe link", "slow PCIe link", "NVLink down")
_NARROW_ON_NODE = ("slow RDMA port", "RDMA port down", "RDMA port missing")
_LOWER, _MUCH_LOWER = 0.97, 0.85
_CAPPED = 0.9
_LEAST_PEERS = 3  # for a low clock with no reason given
_LOADED_PERCENT = 50  # a card with less to do lowers its clock by itself


@dataclass
class _Usual:
    """Among a job's working cards of one model. Of two, it is the better."""

    peers: int
    clock_mhz: float | None
    power_watts: float | None
    limit_watts: float | None


def find(working: list[ranks.Rank]) -> dict[ranks.Rank, str]:
    """With the evidence. What holds back more than half of them singles out nobody."""
    by_model = defaultdict(list)
    for rank in working:
        by_model[rank.card_model].append(rank)
    usual = {
        name: _Usual(
            len(alike) - 1,
            _median(alike, lambda rank: rank.card.sm_clock_mhz if rank.card else None),
            _median(alike, lambda rank: rank.card.power_watts if rank.card else None),
            _median(alike, lambda rank: rank.gpu.power_limit_watts if rank.gpu else None),
        )
        for name, alike in by_model.items()
    }
    spans_nodes = len({rank.node for rank in working}) > 1
    by_cause: dict[str, dict[ranks.Rank, str]] = defaultdict(dict)
    for rank in working:
        for cause, evidence in _causes(rank, usual[rank.card_model], spans_nodes):
            by_cause[cause][rank] = evidence
    found = defaultdict(list)
    for held in by_cause.values():
        for rank, evidence in held.items() if 2 * len(held) <= len(working) else ():
            found[rank].append(evidence)
    return {rank: "; ".join(evidence) for rank, evidence in found.items()}


def is_slowed(card: activity.Card) -> bool:
    return any(reason in _SLOWDOWNS or reason == "sw_thermal" for reason in card.clock_reasons)


def _causes(rank: ranks.Rank, usual: _Usual, spans_nodes: bool) -> Iterator[tuple[str, str]]:
    assert rank.card
    assert rank.gpu
    if evidence := _held_clock(rank.card, rank.gpu.power_limit_watts, usual):
        yield "clock", evidence
    for fault in (*rank.gpu.serious_faults, *(rank.node_faults if spans_nodes else ())):
        if fault.cause in _NARROW + _NARROW_ON_NODE:
            yield fault.cause, fault.cause
    if (rank.strangers_percent or 0) >= activity.IDLE_PERCENT:
        other = max(rank.strangers, key=lambda each: each.utilization_percent or 0)
        yield "shared", f"{other.owner} takes {rank.strangers_percent:.0f}% of its card"


def _held_clock(card: activity.Card, limit_watts: float | None, usual: _Usual) -> str | None:
    share = card.sm_clock_mhz / usual.clock_mhz if card.sm_clock_mhz and usual.clock_mhz else None
    clocks = f"{card.sm_clock_mhz:.0f} MHz, its peers {usual.clock_mhz:.0f}" if share else "its clock was not read"
    is_lower = share is not None and share < _LOWER
    for reason, words in _SLOWDOWNS.items():
        if reason in card.clock_reasons:
            return f"its card {words}: {clocks}"
    if is_lower and "sw_thermal" in card.clock_reasons:
        return f"its card is too warm: {clocks}"
    is_at_cap = "sw_power_cap" in card.clock_reasons or (card.power_watts or 0) >= _LOWER * (limit_watts or 1e9)
    if is_at_cap and limit_watts and usual.limit_watts and limit_watts < _CAPPED * usual.limit_watts:
        return f"its power is capped at {limit_watts:.0f} W, its peers' at {usual.limit_watts:.0f}: {clocks}"
    # A pipeline stage with more to do reaches the common cap, while the others wait at full clocks.
    works_harder = is_at_cap and (usual.power_watts or 0) < _CAPPED * (card.power_watts or 0)
    is_loaded = (card.utilization_percent or 0) >= _LOADED_PERCENT
    if share and share < _MUCH_LOWER and usual.peers >= _LEAST_PEERS and is_loaded and not works_harder:
        return f"its clock is low: {clocks}"
    return None


def _median(alike: list[ranks.Rank], figure: Callable[[ranks.Rank], float | None]) -> float | None:
    known = [value for rank in alike if (value := figure(rank)) is not None]
    return statistics.median_high(known) if known else None
