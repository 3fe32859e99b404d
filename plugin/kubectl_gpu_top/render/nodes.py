"""The table of `nodes`."""

from dataclasses import replace

from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.core.attribution import node_status
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, text, totals
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    replace(common.NODE, key="name"),
    Column("PROBE", "status", priority="always"),
    common.MODELS,
    common.GPUS,
    Column("ALLOCATED", "allocated", priority="always"),
    Column("FREE", "free", priority="always"),
    common.UTIL,
    replace(common.MEM_USED, priority="useful"),
    replace(common.MEM_TOTAL, priority="spare"),
    common.POWER,
    Column("DRIVER", "driver_versions", text.commas, kind="phrase", priority="spare"),
    Column("UNAVAILABLE", "unavailable", shown="wide"),
    Column("UNKNOWN", "unknown", shown="wide"),
    Column("FAULTY", "faulty", shown="wide"),
    Column("SLICES", "slices", shown="wide"),
    Column("FREE SLICES", "slices_free", shown="wide"),
    Column("MAX TEMP", "max_temperature_celsius", text.celsius, "wide"),
    common.NOTES,
)


def build(entries: list[summaries.NodeUse]) -> listing.Listing:
    groups = listing.one_row_each(entries, _tones)
    return listing.Listing(
        "nodes", "nodes", COLUMNS, groups, "No nodes match.", totals=lambda: totals.sum_up_nodes(entries)
    )


def _tones(node: summaries.NodeUse) -> dict[str, listing.Tone]:
    bad = {"status": not node_status.is_complete(node), "notes": node.faulty}
    tones: dict[str, listing.Tone] = {"notes": "warn"} if node.cordoned else {}
    return tones | {key: "bad" for key, is_bad in bad.items() if is_bad}
