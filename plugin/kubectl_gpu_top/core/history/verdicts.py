"""The waste rules, applied to a past window."""

from kubectl_gpu_top.core.answers import prices, waste
from kubectl_gpu_top.core.answers.jobs import verdicts as job_verdicts
from kubectl_gpu_top.core.history import past_use
from kubectl_gpu_top.core.history.holdings import OWN_SHARE, Holding, Steps


def find(past: past_use.History, holdings: list[Holding], rules: waste.Rules, table: prices.Table) -> list[waste.Row]:
    """A pod that has left costs nothing more, so only those present at the end are judged, each on its own time."""
    rows = [row for each in holdings if each.final_share and (row := _judge(past, each, rules, table))]
    return waste.dearest_first(rows)


def grouped(past: past_use.History, rows: list[waste.Row], by: str) -> list[waste.Total]:
    return waste.totals(rows, by, lambda row: past.owners.labels(row.namespace, row.pod))


def _own_slots(held: Holding) -> Steps:
    """The measured slots of the steps whose load is the pod's own: split by the exporter, or on a device of its own."""
    return {
        step: count
        for step, count in held.measured.items()
        if step in held.device_utilization or held.shares.get(step, 0) >= OWN_SHARE * held.slots.get(step, 0)
    }


def _judge(past: past_use.History, held: Holding, rules: waste.Rules, table: prices.Table) -> waste.Row | None:
    slots = sum(held.slots.values())
    is_shared = sum(held.shares.values()) < OWN_SHARE * slots
    own = _own_slots(held) if held.device_utilization else {}
    is_split = 2 * sum(own.values()) >= slots
    judged = own if is_split else held.measured
    measured = sum(judged.values())
    utilization = held.mean(held.utilization, judged) if 2 * measured >= slots else None
    video = held.mean({step: held.video(step) for step in held.encoder | held.decoder})
    own_memory = {step: value for step, value in held.used_mebibytes.items() if step in held.device_used_mebibytes}
    used, total_bytes = held.mean((is_shared and own_memory) or held.used_mebibytes), held.memory_total_bytes
    memory = None if used is None else round(used * 2**20)
    memory_percent = 100 * memory / total_bytes if memory is not None and total_bytes else None
    peak = max((value for step, value in held.peak.items() if step in judged), default=None)
    reason = waste.verdict(rules, utilization, video, memory_percent)
    detail = "no utilisation reading" if reason == "unmeasured" else None
    if is_shared and reason is None:
        if is_split and waste.verdict(rules, utilization, None, None) is None:
            return None
        reason, detail = "unmeasured", "no utilisation per holder"
        utilization = video = peak = memory = memory_percent = None
    elif is_shared and not detail and not (is_split and own_memory):
        whose = "the load is" if own_memory else "the memory is" if is_split else "the figures are"
        detail = f"shared; {whose} the whole device's"
    if reason is None:
        return None
    device, created = held.device, past.created.get((held.namespace, held.pod))
    age = None if created is None else past.grid.end - created
    if reason != "unmeasured" and measured < 2:
        reason, detail = "unmeasured", waste.ONE_READING
    elif reason != "unmeasured" and age is not None and (why := job_verdicts.why_starting([], age)):
        reason, detail = "unmeasured", f"starting: {why}"
    fraction = device.card_fraction and device.card_fraction * (held.final_share or 0)
    price = held.price(table) if reason != "unmeasured" else None
    hourly = price.hourly * fraction if price and fraction is not None else None
    return waste.Row(
        node=device.node,
        uuid=device.uuid,
        namespace=held.namespace,
        pod=held.pod,
        reason=reason,
        mean_utilization_percent=waste.rounded(utilization, 2),
        peak_utilization_percent=waste.rounded(peak, 2),
        hourly_cost=waste.rounded(hourly, 6),
        monthly_cost=waste.rounded(hourly and hourly * prices.HOURS_PER_MONTH, 4),
        detail=detail,
        pod_uid=None,
        workload=past.owners.workload(held.namespace, held.pod),
        device=device.name,
        model=device.model,
        profile=device.profile,
        card_fraction=fraction,
        mean_video_percent=waste.rounded(video, 2),
        mean_memory_used_bytes=memory,
        mean_memory_percent=waste.rounded(memory_percent, 2),
        window_seconds=(slots if reason == "unmeasured" else measured) * past.grid.slot_seconds,
        pod_age_seconds=age,
        price_source=price.source if price and hourly is not None else None,
    )
