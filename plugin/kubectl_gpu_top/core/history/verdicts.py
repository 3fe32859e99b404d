"""Applies the waste rules to a past window."""

from kubectl_gpu_top.core.answers import prices, waste
from kubectl_gpu_top.core.answers.arithmetic import rounded
from kubectl_gpu_top.core.answers.jobs import verdicts as job_verdicts
from kubectl_gpu_top.core.history import past_use
from kubectl_gpu_top.core.history.holdings import OWN_SHARE, Holding, Steps


def find(past: past_use.History, holdings: list[Holding], rules: waste.Rules, table: prices.Table) -> list[waste.Row]:
    """Judges the pods that were present at the end, each on its own time. A pod that has left costs nothing more."""
    rows = [row for held in holdings if held.final_share and (row := _judge(past, held, rules, table))]
    return waste.dearest_first(rows)


def grouped(past: past_use.History, rows: list[waste.Row], by: str) -> list[waste.Total]:
    """Returns a total for each group of `--group-by`, with the labels that the pods had last."""
    return waste.totals(rows, by, lambda row: past.owners.labels(row.namespace, row.pod))


def _judge(past: past_use.History, held: Holding, rules: waste.Rules, table: prices.Table) -> waste.Row | None:
    """Returns the holding's row, or None if it worked."""
    judged_slots = _slots_with_pod_load(held) or held.measured
    load = _load(held, judged_slots)
    reason = waste.verdict(rules, load.utilization_percent, load.video_percent, load.memory_percent)
    if reason is not None:
        detail = "no utilisation reading" if reason == "unmeasured" else _which_figures_are_shared(held)
    elif _is_own_work(held, load, rules):
        return None
    else:
        reason, detail, load = "unmeasured", "no utilisation per holder", waste.Load()
    subject = _subject(past, held)
    if reason != "unmeasured" and (why := _why_too_early(judged_slots, subject.pod_age_seconds)):
        reason, detail = "unmeasured", why
    load.seconds = sum((held.slots if reason == "unmeasured" else judged_slots).values()) * past.grid.slot_seconds
    return waste.make_row(subject, load, reason, detail, held.price(table))


def _slots_with_pod_load(held: Holding) -> Steps:
    """Returns the slots whose load is the pod's own, if the exporter splits loads by pod and they cover half its time.

    In such a slot the exporter gave the pod's own load, or the pod had the device to itself.
    """
    if not held.device_utilization:
        return {}
    slots = {
        step: count
        for step, count in held.measured.items()
        if step in held.device_utilization or held.shares.get(step, 0) >= OWN_SHARE * held.slots.get(step, 0)
    }
    return slots if _covers_half(held, slots) else {}


def _covers_half(held: Holding, slots: Steps) -> bool:
    return 2 * sum(slots.values()) >= sum(held.slots.values())


def _pod_mebibytes(held: Holding) -> Steps:
    """Returns the used memory in the steps for which the exporter split it by pod."""
    return {step: value for step, value in held.used_mebibytes.items() if step in held.device_used_mebibytes}


def _load(held: Holding, judged_slots: Steps) -> waste.Load:
    mebibytes = held.mean((held.is_shared and _pod_mebibytes(held)) or held.used_mebibytes)
    memory, total_memory = None if mebibytes is None else round(mebibytes * 2**20), held.memory_total_bytes
    return waste.Load(
        utilization_percent=held.mean(held.utilization, judged_slots) if _covers_half(held, judged_slots) else None,
        peak_percent=rounded(max((peak for step, peak in held.peak.items() if step in judged_slots), default=None), 2),
        video_percent=held.mean_video_percent,
        memory_bytes=memory,
        memory_percent=100 * memory / total_memory if memory is not None and total_memory else None,
    )


def _is_own_work(held: Holding, load: waste.Load, rules: waste.Rules) -> bool:
    """Tells whether a working device's load is surely this pod's. That of the video engines is never split by pod."""
    if not held.is_shared:
        return True
    return bool(_slots_with_pod_load(held)) and waste.verdict(rules, load.utilization_percent) is None


def _which_figures_are_shared(held: Holding) -> str | None:
    """Returns a note on the figures of a shared device that are not the pod's own, or None if all are."""
    has_pod_load, has_pod_memory = _slots_with_pod_load(held), _pod_mebibytes(held)
    if not held.is_shared or (has_pod_load and has_pod_memory):
        return None
    if has_pod_memory or has_pod_load:
        return f"shared; the {'load' if has_pod_memory else 'memory'} is the whole device's"
    return "shared; the figures are the whole device's"


def _why_too_early(judged_slots: Steps, pod_age_seconds: float | None) -> str | None:
    """Returns why a low load proves no waste yet, or None if it does."""
    if sum(judged_slots.values()) < 2:
        return waste.ONE_READING
    why = None if pod_age_seconds is None else job_verdicts.why_starting([], pod_age_seconds)
    return why and f"starting: {why}"


def _subject(past: past_use.History, held: Holding) -> waste.Subject:
    device, created = held.device, past.created.get((held.namespace, held.pod))
    return waste.Subject(
        node=device.node,
        uuid=device.uuid,
        device=device.name,
        model=device.model,
        profile=device.profile,
        card_fraction=device.card_fraction and device.card_fraction * (held.final_share or 0),
        namespace=held.namespace,
        pod=held.pod,
        pod_uid=None,
        workload=past.owners.workload(held.namespace, held.pod),
        pod_age_seconds=None if created is None else past.grid.end - created,
    )
