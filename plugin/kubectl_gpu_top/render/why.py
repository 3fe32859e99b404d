"""The tables of `why`."""

from dataclasses import replace

import msgspec

from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.why import rows
from kubectl_gpu_top.core.text import some
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, text
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    common.NAMESPACE,
    Column("NAME", "name", kind="subject", priority="always"),
    Column("KIND", "kind"),
    Column("PODS", "pods"),
    common.GPUS,
    common.AGE,
    common.REASON,
    Column("BLOCKERS", "blocked_by", some, "wide"),
    Column("SCHEDULER", "scheduler_message", shown="csv", none=""),
    Column("MESSAGE", "message", kind="sentence", priority="below"),
    replace(common.REMEDY, priority="below"),
)


def _blocker_columns(currency: str | None) -> tuple[Column, ...]:
    return (
        common.NAMESPACE,
        common.POD,
        common.NODE,
        replace(common.GPUS, priority="useful"),
        Column("IDLE", "idle", text.yes_no, priority="always"),
        common.WINDOW,
        common.estimated_monthly_cost(currency),
        Column("BLOCKS", "blocks", some, kind="phrase"),
        Column("IF IT ENDS", "loss", kind="sentence", priority="below"),
    )


def build(waiting: list[rows.Row], currency: str | None, were_probed: bool) -> listing.Listing:
    groups = listing.one_row_each(waiting, lambda row: {"reason": "dim" if row.reason == "other" else "warn"})
    holders: dict[str, listing.Row] = {}
    for group, row in zip(groups, waiting, strict=True):
        names = group.rows[0]["blocked_by"] = [f"{blocker.namespace}/{blocker.pod}" for blocker in row.blockers]
        for name, blocker in zip(names, row.blockers, strict=True):
            if name not in holders:
                holders[name] = _blocker_row(blocker)
            holders[name]["blocks"].append(f"{row.namespace}/{row.name}")
    result = listing.Listing("why", "waiting", COLUMNS, groups, "No GPU work waits.", {"currency": currency})
    if were_probed:
        in_the_way = [listing.Group([holder], []) for holder in holders.values()]
        result.sections = [listing.Section("In the way", _blocker_columns(currency), in_the_way)]
    elif any(holder["gpus"] for holder in holders.values()):
        result.footer = ["Add --ephemeral to see whether the pods in the way use their GPUs."]
    return result


def _blocker_row(blocker: rows.Blocker) -> listing.Row:
    """Returns the row of a pod that is in the way. Only an idle one has a window and a cost."""
    row: listing.Row = msgspec.structs.asdict(blocker) | {"blocks": []}
    if blocker.idle:
        monthly = blocker.hourly_cost and blocker.hourly_cost * prices.HOURS_PER_MONTH
        return row | {"monthly_cost": monthly, listing.TONES: {"idle": "warn"}}
    unknown = ("window_seconds",) if blocker.gpus else ("window_seconds", "idle")
    return {key: value for key, value in row.items() if key not in unknown}
