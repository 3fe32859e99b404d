"""The table of `nodes`."""

from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.core.attribution import node_status
from kubectl_gpu_top.render import listing, text, totals
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    Column("NODE", "name"),
    Column("STATUS", "status"),
    Column("GPU", "models", text.models),
    Column("GPUS", "gpus", keep="always"),
    Column("ALLOCATED", "allocated", keep="always"),
    Column("FREE", "free", keep="always"),
    Column("UTIL", "utilization_percent", text.percent, keep="always"),
    Column("MEM USED", "memory_used_bytes", text.mebibytes),
    Column("MEM TOTAL", "memory_total_bytes", text.mebibytes, keep="spare"),
    Column("POWER", "power_watts", text.watts, keep="spare"),
    Column("DRIVER", "driver_versions", text.commas, keep="spare"),
    Column("UNAVAILABLE", "unavailable", shown="wide"),
    Column("UNKNOWN", "unknown", shown="wide"),
    Column("FAULTY", "faulty", shown="wide"),
    Column("SLICES", "slices", shown="wide"),
    Column("FREE SLICES", "slices_free", shown="wide"),
    Column("MAX TEMP", "max_temperature_celsius", text.celsius, "wide"),
    Column("NOTE", "notes", text.notes),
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
