"""The tables of `why`."""

import functools

import msgspec

from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.why import rows
from kubectl_gpu_top.render import listing, text
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    Column("NAMESPACE", "namespace"),
    Column("NAME", "name"),
    Column("KIND", "kind"),
    Column("PODS", "pods"),
    Column("GPUS", "gpus", keep="always"),
    Column("AGE", "age_seconds", text.duration),
    Column("REASON", "reason"),
    Column("BLOCKERS", "blocked_by", text.some, "wide"),
    Column("SCHEDULER", "scheduler_message", shown="csv", none=""),
    Column("MESSAGE", "message", keep="below"),
    Column("REMEDY", "remedy", keep="below"),
)


def _of_blockers(currency: str | None) -> tuple[Column, ...]:
    sign, money = text.currency_sign(currency), functools.partial(text.money, currency=currency)
    return (
        Column("NAMESPACE", "namespace"),
        Column("POD", "pod"),
        Column("NODE", "node"),
        Column("GPUS", "gpus"),
        Column("IDLE", "idle", text.yes_no, keep="always"),
        Column("WINDOW", "window_seconds", text.duration),
        Column(f"EST {sign}/MO", "monthly_cost", money, keep="always"),
        Column("BLOCKS", "blocks", text.some),
    )


def build(waiting: list[rows.Row], currency: str | None, were_probed: bool) -> listing.Listing:
    groups = listing.one_row_each(waiting, lambda row: {"reason": "dim" if row.reason == "other" else "warn"})
    holders: dict[tuple[str, str], listing.Row] = {}
    for group, row in zip(groups, waiting, strict=True):
        group.rows[0]["blocked_by"] = [f"{each.namespace}/{each.pod}" for each in row.blockers]
        for each in row.blockers:
            own = holders.get((each.namespace, each.pod)) or holders.setdefault(
                (each.namespace, each.pod), _holder(each)
            )
            own["blocks"].append(f"{row.namespace}/{row.name}")
    result = listing.Listing("why", "waiting", COLUMNS, groups, "No GPU work waits.", {"currency": currency})
    if were_probed:
        in_the_way = [listing.Group([each], []) for each in holders.values()]
        result.sections = [listing.Section("In the way", _of_blockers(currency), in_the_way)]
    elif any(each["gpus"] for each in holders.values()):
        result.footer = ["Add --ephemeral to see whether the pods in the way use their GPUs."]
    return result


def _holder(blocker: rows.Blocker) -> listing.Row:
    row: listing.Row = msgspec.structs.asdict(blocker) | {"blocks": []}
    if blocker.idle:
        monthly = blocker.hourly_cost and blocker.hourly_cost * prices.HOURS_PER_MONTH
        return row | {"monthly_cost": monthly, listing.TONES: {"idle": "warn"}}
    unknown = ("window_seconds",) if blocker.gpus else ("window_seconds", "idle")
    return {key: value for key, value in row.items() if key not in unknown}
