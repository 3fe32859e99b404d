"""The rows of `top`.

A device with one user is one row. Otherwise the device's own row comes first, with the figures that exist only once,
and each holder and each intruder follows with its own.
"""

from collections import defaultdict
from collections.abc import Iterator

from kubectl_gpu_top.core.attribution import model, node_status, usage
from kubectl_gpu_top.render import listing, text, totals
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    Column("NODE", "node"),
    Column("NAMESPACE", "namespace"),
    Column("POD", "pod"),
    Column("GPU", "model", text.model),
    Column("UTIL", "utilization_percent", text.percent, keep="always"),
    Column("MEM USED", "memory_used_bytes", text.mebibytes, keep="always"),
    Column("MEM TOTAL", "memory_total_bytes", text.mebibytes),
    Column("TEMP", "temperature_celsius", text.celsius, keep="spare"),
    Column("POWER", "power_watts", text.watts, keep="spare"),
    Column("DEVICE", "device"),
    Column("STATE", "state", shown="wide"),
    Column("SM", "sm_percent", text.percent, "wide"),
    Column("TENSOR", "tensor_percent", text.percent, "wide"),
    Column("VIDEO", "video_percent", text.percent, "wide"),
    Column("CONTAINER", "container", shown="wide"),
    Column("WORKLOAD", "workload", shown="wide", none=text.NONE),
    Column("UUID", "uuid", shown="wide"),
    Column("DRIVER", "driver_version", shown="wide"),
    Column("NOTE", "notes", text.notes),
    Column("ROW", "row", shown="csv"),
)
_OF_DEVICE = ("node", "model", "device", "state", "uuid", "driver_version")
_READINGS = ("utilization_percent", "memory_used_bytes", "memory_total_bytes", "sm_percent", "tensor_percent")
_OF_CARD = ("temperature_celsius", "power_watts")
_FOREIGN_NOTES = {"ungranted": "no grant", "host": "host process", "leftover": "its pod is gone"}


def build(view: model.View) -> listing.Listing:
    groups: dict[str, list[listing.Group]] = defaultdict(list)
    statuses = {status.name: status for status in view.nodes}
    for gpu in view.gpus:
        if gpu.parent_id is None or not groups[gpu.node]:
            groups[gpu.node].append(listing.Group([], []))
        groups[gpu.node][-1].entries.append(gpu)
        groups[gpu.node][-1].rows += _rows(gpu, statuses[gpu.node])
    for status in view.nodes:
        if not groups[status.name] and not node_status.is_complete(status):
            unknown = dict.fromkeys(("model", *_READINGS, *_OF_CARD))
            row = {**unknown, "node": status.name, "row": "node", "notes": [_trouble(status)]}
            groups[status.name].append(listing.Group([row | {listing.TONES: {"notes": "bad"}}], []))
    in_order = [group for each in view.nodes for group in groups[each.name]]
    return listing.Listing("top", "gpus", COLUMNS, in_order, "No GPUs match.", totals=lambda: totals.sum_up_cards(view))


def without_rows(view: model.View) -> listing.Listing:
    """For JSON in the usual order, which needs none."""
    return listing.Listing("top", "gpus", COLUMNS, [listing.Group([], view.gpus)], "")


def _rows(gpu: model.Gpu, status: model.NodeStatus) -> Iterator[listing.Row]:
    row = {key: getattr(gpu, key) for key in _OF_DEVICE + _READINGS + (() if gpu.parent_id else _OF_CARD)}
    row |= {"row": gpu.kind, "video_percent": usage.video_percent(gpu), "notes": list(gpu.notes)}
    if gpu.profile:
        row["model"] = gpu.profile
    intruded = any(each.relation in model.FOREIGN for each in gpu.processes)
    if intruded and gpu.state == "free":  # the rows below say by whom
        row["notes"] = [note.partition(" by ")[0] if "without a grant" in note else note for note in gpu.notes]
    elif gpu.state == "free":
        row["notes"].insert(0, "free")
    if gpu.id is None and not gpu.faults and not node_status.is_complete(status) and status.code != "exec":
        row["notes"] = [_trouble(status), *(row["notes"] if gpu.kind == "unresolved" else ())]
    if gpu.state == "unknown" and not gpu.grants:
        row["namespace"] = row["pod"] = None
    row[listing.TONES] = _tones(gpu)
    if gpu.sole_user and gpu.grants:
        yield row | _holder(gpu.grants[0]) | {"notes": _vm(gpu.grants[0]) + row["notes"]}
        return
    yield row
    shared = {key: row[key] for key in _OF_DEVICE}
    for grant in gpu.grants:
        figures = {key: getattr(grant, key) for key in ("utilization_percent", "memory_used_bytes", "video_percent")}
        yield shared | _holder(grant) | figures | {"row": "holder", "notes": [*_vm(grant), _share(grant)]}
    foreign = defaultdict(list)
    for process in gpu.processes:
        if process.relation in model.FOREIGN:
            foreign[process.owner].append(process)
    for processes in foreign.values():
        yield shared | _intruder(processes)


def _holder(grant: model.Grant) -> listing.Row:
    return {"namespace": grant.namespace, "pod": grant.pod, "container": grant.container, "workload": grant.workload}


def _vm(grant: model.Grant) -> list[str]:
    return [f"VM {grant.vm}"] if grant.vm else []


def _share(grant: model.Grant) -> str:
    if grant.shared and grant.card_fraction is not None:
        return f"holds {text.percent(100 * grant.card_fraction)}"
    return f"holds {grant.count}" if grant.shared else "holder"


def _intruder(processes: list[model.Process]) -> listing.Row:
    first = processes[0]
    busy = usage.total(process.utilization_percent for process in processes)
    row = {
        "row": "process",
        "utilization_percent": None if busy is None else min(100, busy),
        "memory_used_bytes": usage.total(process.memory_used_bytes for process in processes),
        "notes": [_FOREIGN_NOTES[first.relation]],
        listing.TONES: {"notes": "warn"},
    }
    return row | (
        {"namespace": first.namespace, "pod": first.pod, "container": first.container} if first.pod_uid else {}
    )


def _trouble(status: model.NodeStatus) -> str:
    reason = status.reason or ""
    return f"{status.status}: {reason if len(reason) <= 60 else reason[:58].rsplit(' ', 1)[0].rstrip(' .:') + '...'}"


def _tones(gpu: model.Gpu) -> dict[str, listing.Tone]:
    if gpu.serious_faults:
        return {"notes": "bad", "state": "bad"}
    if gpu.state in ("unknown", "unavailable") or any(each.relation in model.FOREIGN for each in gpu.processes):
        return {"notes": "warn"}
    return {"notes": "good" if gpu.state == "free" else "dim"}
