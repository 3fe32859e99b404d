"""The table of `procs`."""

from collections import defaultdict
from dataclasses import replace

from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.text import plural
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, text, totals
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    common.NODE,
    common.DEVICE,
    Column("PID", "pid", priority="always"),
    Column("NAME", "name", kind="name", priority="always"),
    common.NAMESPACE,
    common.POD,
    common.CONTAINER,
    common.UTIL,
    common.MEM_USED,
    Column("GRANTED", "granted", text.yes_no, priority="always"),
    Column("VIDEO", "video_percent", text.percent, "wide"),
    replace(common.AGE, shown="wide"),
    replace(common.MODEL, shown="wide"),
    common.UUID,
    Column("COMMAND", "cmdline", shown="wide", none=text.NONE),
    common.NOTES,
)
_MAX_NAMED = 20
_RELATION_NOTES = {
    "ungranted": "its pod was not granted this device",
    "host": "runs on the host, in no pod",
    "leftover": "its pod is gone",
    "system": "system daemon",
}


def warnings(unread: list[model.Gpu]) -> list[str]:
    """Returns a warning that names the devices whose processes could not be listed, if there are any."""
    devices = defaultdict(list)
    for gpu in unread:
        devices[gpu.node].append(gpu.device or text.UNKNOWN)
    places = [f"{node} device {','.join(names)}" for node, names in devices.items()]
    more = [f"and {len(places) - _MAX_NAMED} more nodes, which top names"] if len(places) > _MAX_NAMED else []
    named = "; ".join(places[:_MAX_NAMED] + more)
    return [f"processes may be missing, as their list could not be read on {named}"] if places else []


def build(entries: list[summaries.ProcessUse], unread: list[model.Gpu]) -> listing.Listing:
    groups = listing.one_row_each(entries, _tones)
    for process, group in zip(entries, groups, strict=True):
        row = group.rows[0]
        note = "not in the node's /proc" if process.name is None else _RELATION_NOTES.get(process.relation)
        row["notes"] = [note] if note else []
        if process.name is not None and process.pod_uid is None:
            del row["namespace"], row["pod"], row["container"]
        if process.relation == "system":
            del row["granted"]
    empty = "No GPU process could be listed." if unread else "No GPU process was found."
    result = listing.Listing("procs", "processes", COLUMNS, groups, empty, warnings=warnings(unread))
    unlisted = f"; those of {plural(len(unread), 'device')} could not be listed" if unread else ""
    result.totals = lambda: totals.sum_up_processes(entries) + unlisted
    return result


def _tones(process: summaries.ProcessUse) -> dict[str, listing.Tone]:
    return {"notes": "warn" if process.relation in model.FOREIGN else "dim"}
