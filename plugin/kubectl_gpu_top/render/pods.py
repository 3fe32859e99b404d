"""The table of `pods`."""

from dataclasses import replace

from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, text, totals
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    common.NAMESPACE,
    common.POD,
    common.WORKLOAD,
    replace(common.NODE, priority="useful"),
    common.MODELS,
    common.GPUS,
    Column("SLICES", "slices", priority="always"),
    Column("REPLICAS", "replicas", priority="always"),
    common.UTIL,
    common.MEM_USED,
    replace(common.AGE, priority="spare"),
    Column("CARD SHARE", "card_fraction", text.number, "wide", priority="always"),
    Column("DEVICES", "devices", text.commas, "wide"),
    Column("PROCS", "processes", shown="wide"),
    Column("PHASE", "phase", shown="wide"),
    common.NOTES,
)


def build(entries: list[summaries.PodUse]) -> listing.Listing:
    groups = listing.one_row_each(entries, _tones)
    unused = [key for key in ("slices", "replicas") if not any(getattr(pod, key) for pod in entries)]
    columns = [replace(column, priority="spare") if column.key in unused else column for column in COLUMNS]
    return listing.Listing(
        "pods", "pods", columns, groups, "No pod holds or uses a GPU.", totals=lambda: totals.sum_up_pods(entries)
    )


def _tones(pod: summaries.PodUse) -> dict[str, listing.Tone]:
    return {"notes": "bad" if any(fault.is_serious for fault in pod.faults) else "warn"}
