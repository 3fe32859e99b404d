"""The table of `pods`."""

import dataclasses

from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.render import listing, text, totals
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    Column("NAMESPACE", "namespace"),
    Column("POD", "pod"),
    Column("WORKLOAD", "workload", none=text.NONE, keep="spare"),
    Column("NODE", "node", keep="useful"),
    Column("GPU", "models", text.models),
    Column("GPUS", "gpus", keep="always"),
    Column("SLICES", "slices", keep="always"),
    Column("REPLICAS", "replicas", keep="always"),
    Column("UTIL", "utilization_percent", text.percent, keep="always"),
    Column("MEM USED", "memory_used_bytes", text.mebibytes, keep="always"),
    Column("AGE", "age_seconds", text.duration, keep="spare"),
    Column("CARD SHARE", "card_fraction", text.number, "wide"),
    Column("DEVICES", "devices", text.commas, "wide"),
    Column("PROCS", "processes", shown="wide"),
    Column("PHASE", "phase", shown="wide"),
    Column("NOTE", "notes", text.notes),
)


def build(entries: list[summaries.PodUse]) -> listing.Listing:
    groups = listing.one_row_each(entries, _tones)
    unused = [key for key in ("slices", "replicas") if not any(getattr(pod, key) for pod in entries)]
    columns = [dataclasses.replace(each, keep="spare") if each.key in unused else each for each in COLUMNS]
    return listing.Listing(
        "pods", "pods", columns, groups, "No pod holds or uses a GPU.", totals=lambda: totals.sum_up_pods(entries)
    )


def _tones(pod: summaries.PodUse) -> dict[str, listing.Tone]:
    return {"notes": "bad" if any(each.is_serious for each in pod.faults) else "warn"}
