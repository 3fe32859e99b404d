"""The rule for what fits a MIG slice, applied to a past window."""

import itertools
from collections import defaultdict

from kubectl_gpu_top.core.answers import mig_advice, prices, waste
from kubectl_gpu_top.core.history import past_use
from kubectl_gpu_top.core.history.holdings import OWN_SHARE, Holding


def find(
    past: past_use.History, chosen: list[Holding], rules: waste.Rules, table: prices.Table
) -> list[mig_advice.Fit]:
    """A workload is judged on all its pods, and saves on the chosen ones."""
    teams, wanted = defaultdict(list), set(map(id, chosen))
    for each in past.holdings:
        workload = past.workload(each)
        teams[each.namespace, workload, mig_advice.team(workload, each.pod)].append(each)
    uses = []
    for (namespace, workload, _), members in teams.items():
        is_alone = _one_at_a_time(members)
        for each in members:
            slots, price = sum(each.slots.values()), each.price(table)
            is_whole = each.device.card_fraction == 1 and not each.device.profile
            is_read = sum(each.measured.values()) >= mig_advice.LEAST_READ * slots
            memory = mig_advice.peak(each.peak_used_mebibytes.values(), len(each.slots))
            uses.append(
                mig_advice.Use(
                    namespace=namespace,
                    workload=workload,
                    model=each.device.model,
                    memory_total_bytes=each.memory_total_bytes,
                    is_one_card=is_alone and is_whole and sum(each.shares.values()) >= OWN_SHARE * slots,
                    seconds=slots * past.grid.slot_seconds,
                    mean_percent=each.mean(each.utilization, each.measured),
                    video_percent=each.mean({step: each.video(step) for step in each.encoder | each.decoder}),
                    peak_percent=max(each.peak.values(), default=None) if is_read else None,
                    peak_memory_bytes=None if memory is None else round(memory * 2**20),
                    hourly=price.hourly if price else None,
                    hours=each.hours(past.grid) if id(each) in wanted else 0,
                )
            )
    return mig_advice.proven(mig_advice.find(uses, rules))


def _one_at_a_time(holdings: list[Holding]) -> bool:
    """A move to another card has one step in common with the old one, and a step of its own on either side."""
    spans = sorted((min(each.slots), max(each.slots)) for each in holdings)
    return all(
        end < next_start or start < end == next_start < next_end
        for (start, end), (next_start, next_end) in itertools.pairwise(spans)
    )
