"""The rows of `top`.

A device with one user is one row. Otherwise the device's own row comes first, with the figures that exist only once,
and each holder and each intruder follows with its own.
"""

from collections import defaultdict
from dataclasses import replace

from kubectl_gpu_top.core.answers import stalls
from kubectl_gpu_top.core.attribution import faults, model, node_status, states, usage
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, text, totals
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    common.NODE,
    common.NAMESPACE,
    common.POD,
    common.MODEL,
    common.UTIL,
    common.MEM_USED,
    common.MEM_TOTAL,
    Column("TEMP", "temperature_celsius", text.celsius, priority="spare"),
    common.POWER,
    common.DEVICE,
    replace(common.STATE, shown="wide"),
    Column("SM", "sm_percent", text.percent, "wide"),
    Column("TENSOR", "tensor_percent", text.percent, "wide"),
    Column("VIDEO", "video_percent", text.percent, "wide"),
    replace(common.CONTAINER, shown="wide"),
    replace(common.WORKLOAD, shown="wide"),
    common.UUID,
    Column("DRIVER", "driver_version", shown="wide"),
    common.NOTES,
    Column("ROW", "row", shown="csv"),
)
_DEVICE_KEYS = ("node", "model", "device", "state", "uuid", "driver_version")  # Every row of a device repeats these.
_READINGS = ("utilization_percent", "memory_used_bytes", "memory_total_bytes", "sm_percent", "tensor_percent")
_CARD_READINGS = ("temperature_celsius", "power_watts")  # A slice has none of its own.
_FOREIGN_NOTES = {"ungranted": "no grant", "host": "host process", "leftover": "its pod is gone"}
_LONGEST_REASON = 60


def build(view: model.View) -> listing.Listing:
    groups = [group for node in view.by_node.values() for group in _node_groups(node)]
    return listing.Listing("top", "gpus", COLUMNS, groups, "No GPUs match.", totals=lambda: totals.sum_up_cards(view))


def without_rows(view: model.View) -> listing.Listing:
    """Returns a listing that has only the entries, which is all that unsorted JSON needs."""
    return listing.Listing("top", "gpus", COLUMNS, [listing.Group([], view.gpus)], "")


def _node_groups(node: model.JoinedNode) -> list[listing.Group]:
    """Returns a group for each card with its slices. A node that failed and has no cards gets one row that says why."""
    if not node.gpus and not node_status.is_complete(node.status):
        row: listing.Row = dict.fromkeys(("model", *_READINGS, *_CARD_READINGS))
        row |= {"node": node.status.name, "row": "node", "notes": [_trouble(node.status)]}
        return [listing.Group([row | {listing.TONES: {"notes": "bad"}}], [])]
    groups: list[listing.Group] = []
    for gpu in node.gpus:
        if gpu.parent_id is None or not groups:
            groups.append(listing.Group([], []))
        groups[-1].entries.append(gpu)
        groups[-1].rows += _rows(gpu, node.status)
    return groups


def _rows(gpu: model.Gpu, status: model.NodeStatus) -> list[listing.Row]:
    """Returns the device's row, and unless it has just one user, a row for each holder and each intruder."""
    intruders = defaultdict(list)
    for process in gpu.processes:
        if process.relation in model.FOREIGN:
            intruders[process.owner].append(process)
    row = _device_row(gpu, status, bool(intruders))
    if gpu.sole_user and gpu.grants:
        return [row | _holder(gpu.grants[0]) | {"notes": _vm_note(gpu.grants[0]) + row["notes"]}]
    users = [*map(_holder_row, gpu.grants), *map(_intruder_row, intruders.values())]
    return [row, *({key: row[key] for key in _DEVICE_KEYS} | user for user in users)]


def _device_row(gpu: model.Gpu, status: model.NodeStatus, has_intruders: bool) -> listing.Row:
    row = {key: getattr(gpu, key) for key in _DEVICE_KEYS + _READINGS + (() if gpu.parent_id else _CARD_READINGS)}
    row |= {"row": gpu.kind, "video_percent": usage.video_percent(gpu), "notes": _notes(gpu, status, has_intruders)}
    if gpu.profile:
        row["model"] = gpu.profile
    if gpu.state == "unknown" and not gpu.grants:
        row["namespace"] = row["pod"] = None
    row[listing.TONES] = _tones(gpu, has_intruders)
    return row


def _notes(gpu: model.Gpu, status: model.NodeStatus, has_intruders: bool) -> list[str]:
    notes = list(gpu.notes)
    if gpu.state == "free" and has_intruders:  # The rows below say who they are.
        notes = [states.UNGRANTED_USE if note.startswith(states.UNGRANTED_USE) else note for note in notes]
    elif gpu.state == "free":
        notes.insert(0, "free")
    if gpu.id is None and not node_status.is_complete(status) and not status.read_by_exec:
        return [_trouble(status), *(notes if gpu.kind == "unresolved" else faults.notes(gpu))]
    return notes


def _holder_row(grant: model.Grant) -> listing.Row:
    figures = {key: getattr(grant, key) for key in ("utilization_percent", "memory_used_bytes", "video_percent")}
    return _holder(grant) | figures | {"row": "holder", "notes": [*_vm_note(grant), _share_note(grant)]}


def _holder(grant: model.Grant) -> listing.Row:
    """Returns the cells that name a grant's holder."""
    return {"namespace": grant.namespace, "pod": grant.pod, "container": grant.container, "workload": grant.workload}


def _vm_note(grant: model.Grant) -> list[str]:
    return [f"VM {grant.vm}"] if grant.vm else []


def _share_note(grant: model.Grant) -> str:
    if grant.shared and grant.card_fraction is not None:
        return f"holds {text.percent(100 * grant.card_fraction)}"
    return f"holds {grant.count}" if grant.shared else "holder"


def _intruder_row(processes: list[model.Process]) -> listing.Row:
    """Returns one row for all processes that one owner runs on a device without a grant."""
    first = processes[0]
    busy = usage.total(process.utilization_percent for process in processes)
    row = {
        "row": "process",
        "utilization_percent": None if busy is None else min(100, busy),
        "memory_used_bytes": usage.total(process.memory_used_bytes for process in processes),
        "notes": [_FOREIGN_NOTES[first.relation]],
        listing.TONES: {"notes": "warn"},
    }
    if first.pod_uid:
        row |= {"namespace": first.namespace, "pod": first.pod, "container": first.container}
    return row


def _trouble(status: model.NodeStatus) -> str:
    """Returns a short note that says why a node was not read in full."""
    reason = status.reason or ""
    if len(reason) > _LONGEST_REASON:
        reason = reason[: _LONGEST_REASON - 2].rsplit(" ", 1)[0].rstrip(" .:") + "..."
    return f"{status.status}: {reason}"


def _tones(gpu: model.Gpu, has_intruders: bool) -> dict[str, listing.Tone]:
    if gpu.serious_faults:
        return {"notes": "bad", "state": "bad"}
    if gpu.state in ("unknown", "unavailable") or has_intruders or stalls.is_marked(gpu):
        return {"notes": "warn"}
    return {"notes": "good" if gpu.state == "free" else "dim"}
