"""The columns of `pods`, `procs` and `nodes`."""

from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.core.attribution import coverage, model
from kubectl_gpu_top.render import listing, text
from kubectl_gpu_top.render.listing import Column

POD_COLUMNS = (
    Column("NAMESPACE", "namespace"),
    Column("POD", "pod"),
    Column("WORKLOAD", "workload", none=text.NONE),
    Column("NODE", "node"),
    Column("GPU", "models", text.models),
    Column("GPUS", "gpus"),
    Column("SLICES", "slices"),
    Column("REPLICAS", "replicas"),
    Column("UTIL", "utilization_percent", text.percent),
    Column("MEM USED", "memory_used_bytes", text.mebibytes),
    Column("AGE", "age_seconds", text.duration),
    Column("CARD SHARE", "card_fraction", text.number, "wide"),
    Column("DEVICES", "devices", text.commas, "wide"),
    Column("PROCS", "processes", shown="wide"),
    Column("PHASE", "phase", shown="wide"),
    Column("NOTE", "notes", text.notes),
)
PROCESS_COLUMNS = (
    Column("NODE", "node"),
    Column("DEVICE", "device"),
    Column("PID", "pid"),
    Column("NAME", "name"),
    Column("NAMESPACE", "namespace"),
    Column("POD", "pod"),
    Column("CONTAINER", "container"),
    Column("UTIL", "utilization_percent", text.percent),
    Column("MEM USED", "memory_used_bytes", text.mebibytes),
    Column("GRANTED", "granted", text.yes_no),
    Column("VIDEO", "video_percent", text.percent, "wide"),
    Column("AGE", "age_seconds", text.duration, "wide"),
    Column("GPU", "model", text.model, "wide"),
    Column("UUID", "uuid", shown="wide"),
    Column("COMMAND", "cmdline", shown="wide", none=text.NONE),
    Column("NOTE", "notes", text.notes),
)
NODE_COLUMNS = (
    Column("NODE", "name"),
    Column("STATUS", "status"),
    Column("GPU", "models", text.models),
    Column("GPUS", "gpus"),
    Column("ALLOCATED", "allocated"),
    Column("FREE", "free"),
    Column("UTIL", "utilization_percent", text.percent),
    Column("MEM USED", "memory_used_bytes", text.mebibytes),
    Column("MEM TOTAL", "memory_total_bytes", text.mebibytes),
    Column("POWER", "power_watts", text.watts),
    Column("DRIVER", "driver_versions", text.commas),
    Column("UNAVAILABLE", "unavailable", shown="wide"),
    Column("UNKNOWN", "unknown", shown="wide"),
    Column("SLICES", "slices", shown="wide"),
    Column("FREE SLICES", "slices_free", shown="wide"),
    Column("MAX TEMP", "max_temperature_celsius", text.celsius, "wide"),
    Column("NOTE", "notes", text.notes),
)
_RELATION_NOTES = {
    "ungranted": "its pod was not granted this device",
    "host": "runs on the host, in no pod",
    "leftover": "its pod is gone",
    "system": "system daemon",
}


def pods(entries: list[summaries.PodUse]) -> listing.Listing:
    groups = listing.one_row_each(entries, lambda _: {"notes": "warn"})
    return listing.Listing("pods", "pods", POD_COLUMNS, groups, "No pod holds or uses a GPU.")


def processes(entries: list[summaries.ProcessUse]) -> listing.Listing:
    groups = listing.one_row_each(entries, lambda each: {"notes": "warn" if each.relation in model.FOREIGN else "dim"})
    for process, group in zip(entries, groups, strict=True):
        row = group.rows[0]
        note = "not in the node's /proc" if process.name is None else _RELATION_NOTES.get(process.relation)
        row["notes"] = [note] if note else []
        if process.name is not None and process.pod_uid is None:
            del row["namespace"], row["pod"], row["container"]
        if process.relation == "system":
            del row["granted"]
    return listing.Listing("procs", "processes", PROCESS_COLUMNS, groups, "No GPU process was found.")


def nodes(entries: list[summaries.NodeUse]) -> listing.Listing:
    groups = listing.one_row_each(entries, lambda each: {} if coverage.is_complete(each) else {"status": "bad"})
    return listing.Listing("nodes", "nodes", NODE_COLUMNS, groups, "No nodes match.")
