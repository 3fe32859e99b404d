"""Applies the rule for what fits a MIG slice to a past window."""

import itertools
from collections import defaultdict

from kubectl_gpu_top.core.answers import mig_advice, prices, waste
from kubectl_gpu_top.core.history import past_use
from kubectl_gpu_top.core.history.holdings import Holding


def find(
    past: past_use.History, selected: list[Holding], rules: waste.Rules, table: prices.Table
) -> list[mig_advice.Fit]:
    """Returns the workloads that would fit a slice. Each is judged on all its pods, and saves on the selected ones."""
    by_unit, selected_ids = defaultdict(list), set(map(id, selected))
    for held in past.holdings:
        workload = past.workload(held)
        by_unit[held.namespace, workload, mig_advice.cooperating_unit(workload, held.pod)].append(held)
    uses = []
    for members in by_unit.values():
        is_only_device = _one_at_a_time(members)
        uses += [_use(past, held, table, is_only_device, id(held) in selected_ids) for held in members]
    return mig_advice.proven(mig_advice.find(uses, rules))


def _use(
    past: past_use.History, held: Holding, table: prices.Table, is_only_device: bool, is_selected: bool
) -> mig_advice.Use:
    slots = sum(held.slots.values())
    is_whole_card = held.device.card_fraction == 1 and not held.device.profile
    is_read = sum(held.measured.values()) >= mig_advice.LEAST_READ * slots
    peak_mebibytes = mig_advice.peak(held.peak_used_mebibytes.values(), len(held.slots))
    return mig_advice.Use(
        namespace=held.namespace,
        workload=past.workload(held),
        model=held.device.model,
        memory_total_bytes=held.memory_total_bytes,
        is_one_card=is_only_device and is_whole_card and not held.is_shared,
        seconds=slots * past.grid.slot_seconds,
        mean_percent=held.mean(held.utilization, held.measured),
        video_percent=held.mean_video_percent,
        peak_percent=max(held.peak.values(), default=None) if is_read else None,
        peak_memory_bytes=None if peak_mebibytes is None else round(peak_mebibytes * 2**20),
        price=held.price(table),
        hours=held.hours(past.grid) if is_selected else 0,
    )


def _one_at_a_time(holdings: list[Holding]) -> bool:
    """Tells whether the holdings follow each other.

    A move to another card has one step in common with the old one, and a step of its own on either side.
    """
    spans = sorted((min(held.slots), max(held.slots)) for held in holdings)
    return all(
        end < next_start or start < end == next_start < next_end
        for (start, end), (next_start, next_end) in itertools.pairwise(spans)
    )
