"""The page of `describe`: the thing's own fields, then the other commands' tables, cut down to it."""

from collections.abc import Sequence

import msgspec

from kubectl_gpu_top.core.answers import describe, drain, pod_use, summaries
from kubectl_gpu_top.core.facts import nodes as node_facts
from kubectl_gpu_top.render import audit, listing, nodes, pods, procs, text, top
from kubectl_gpu_top.render.listing import Column

_IN_JSON = ("nodes", "cards", "links", "ports", "pods", "processes", "findings", "checks", "drain", "deleted_pods")
_USE = Column("USE", "use", none=text.NONE, keep="always")
_SUMMARY = Column("Findings", "summary")
_NOTES = Column("Notes", "notes", text.notes)
_READINGS = (
    Column("Utilisation", "utilization_percent", text.percent),
    Column("Memory used", "memory_used_bytes", text.mebibytes),
)
_FIELDS = {
    "node": (
        Column("Node", "name"),
        Column("Probe", "status"),
        Column("Takes new pods", "open"),
        Column("Instance type", "instance_type"),
        Column("Pool", "pool"),
        Column("Model", "models", text.models),
        Column("GPUs", "counts"),
        Column("Driver", "driver_versions", text.commas),
        *_READINGS,
        Column("Power", "power_watts", text.watts),
        Column("A drain", "drain"),
    ),
    "pod": (
        Column("Pod", "pod"),
        Column("Namespace", "namespace"),
        Column("Workload", "workload", none="none"),
        Column("Node", "node", none="none yet"),
        Column("Phase", "phase"),
        Column("Age", "age_seconds", text.duration),
        Column("Cards held", "card_fraction", text.number),
        Column("Use", "use"),
        *_READINGS,
    ),
    "gpu": (
        Column("GPU", "name"),
        Column("Model", "model", text.model),
        Column("UUID", "uuid"),
        Column("Serial", "serial"),
        Column("PCI address", "pci_address"),
        Column("Slot", "slot"),
        Column("Driver", "driver_version"),
        Column("VBIOS", "vbios"),
        Column("State", "state"),
    ),
}
_LINKS = (
    Column("NODE", "node"),
    Column("DEVICE", "device"),
    Column("PCIE WIDTH", "pcie_width", "x{}".format),
    Column("MAX WIDTH", "pcie_max_width", "x{}".format),
    Column("PCIE GEN", "pcie_generation"),
    Column("MAX GEN", "pcie_max_generation"),
    Column("NVLINKS UP", "nvlinks_up"),
    Column("DOWN", "nvlinks_down"),
    Column("FABRIC", "fabric"),
)
_PORTS = (
    Column("NODE", "node"),
    Column("ADAPTER", "adapter"),
    Column("PORT", "port"),
    Column("STATE", "state"),
    Column("LINK LAYER", "link_layer"),
    Column("RATE", "rate_gbps", "{:g} Gb/s".format),
)
_ENDINGS = (
    Column("NAMESPACE", "namespace"),
    Column("POD", "pod"),
    Column("WORKLOAD", "workload", none=text.NONE, keep="spare"),
    Column("DEVICES", "devices", text.commas),
    _USE,
    Column("FITS ELSEWHERE", "fits", keep="always"),
    Column("NOTE", "notes", text.notes),
)


def build(page: describe.Page) -> listing.Listing:
    summary = {"summary": _summary(page)}
    rows = [row | summary for row in {"node": _nodes, "pod": _pods, "gpu": _cards}[page.kind](page)]
    extra = {"describes": page.kind, "gpus": page.view.gpus} | {name: getattr(page, name) for name in _IN_JSON}
    key = {"node": "nodes", "pod": "pods", "gpu": "cards"}[page.kind]
    columns = (*_FIELDS[page.kind], _NOTES, _SUMMARY)
    groups = [listing.Group(rows, getattr(page, key))]
    shown = listing.Listing("describe", key, columns, groups, "", extra, as_fields=True)
    shown.warnings = procs.warnings(page.unread)
    holders = pods.build(page.pods).groups if page.kind != "pod" else []
    for row in (group.rows[0] for group in holders):
        row["use"] = page.uses.get((row["namespace"], row["pod"]), pod_use.Use()).activity
    spare = {"node"} if len(page.nodes) == 1 else set()
    shown.sections = [
        _section("Cards", top.COLUMNS, top.build(page.view).groups, spare),
        _section("Links", _LINKS, listing.one_row_each(page.links), spare),
        _section("RDMA ports", _PORTS, listing.one_row_each(page.ports), spare),
        _section("Holders", (*pods.COLUMNS[:-1], _USE, pods.COLUMNS[-1]), holders, {*spare, "models"}),
        _section("Processes", procs.COLUMNS, procs.build(page.processes, []).groups, spare),
        _section("Findings", audit.COLUMNS, audit.toned(page.findings), spare),
        audit.what_to_do(page.findings),
    ]
    if page.drain:
        shown.sections.append(listing.Section("A drain would end", _ENDINGS, list(map(_ending, page.drain.ends))))
    probes = page.cluster.snapshot.probes.values()
    if page.uses and any(probe.report for probe in probes) and not any(probe.earlier for probe in probes):
        shown.footer.append("One reading can't tell that a pod is idle, or that it hangs. Add --duration 60s.")
    return shown


def _section(title: str, columns: Sequence[Column], groups: list[listing.Group], spare: set[str]) -> listing.Section:
    return listing.Section(title, [each for each in columns if each.key not in spare], groups)


def _summary(page: describe.Page) -> str:
    unchecked = sum(each.result == "unchecked" for each in page.checks)
    if not page.checks:
        return f"{len(page.findings)}" if page.findings else "nothing was checked"
    checks = f"{text.plural(len(page.checks) - unchecked, 'check')} of the node ran, and {unchecked} could not"
    return f"{len(page.findings) or 'none'}; {checks} (see audit --checks)"


def _nodes(page: describe.Page) -> list[listing.Row]:
    [use] = page.nodes
    node, row = page.cluster.nodes[use.name], nodes.build([use]).rows[0]
    counts = {name: row[name] for name in ("allocated", "free", "unavailable", "unknown", "faulty")}
    named = [f"{_known(count)} {name}" for name, count in counts.items() if count or name in ("allocated", "free")]
    closed = page.cluster.why_closed(node)
    row |= {"counts": f"{_known(use.gpus)}: {', '.join(named)}", "open": f"no: {closed}" if closed else "yes"}
    if page.drain:
        row["drain"] = _drain(page.drain)
    return [row | {"instance_type": node_facts.instance_type(node) or "", "pool": node_facts.pool(node) or ""}]


def _known(count: int | None) -> str:
    return text.UNKNOWN if count is None else str(count)


def _drain(result: drain.Drain) -> str:
    said = f"would end {text.plural(len(result.ends), 'pod')} with GPU work"
    if result.other_pods is None:
        return f"{said} at least: not all pods could be listed"
    said += f" and {result.other_pods} without" if result.other_pods else ""
    return said + (f", and leave {text.some(result.stays)}" if result.stays else "")


def _pods(page: describe.Page) -> list[listing.Row]:
    rows = {(each.namespace, each.pod): msgspec.structs.asdict(each) for each in page.pods}
    was_read = {each.name for each in page.nodes if each.status == "ok"} if not page.unread else set()
    for pod in sorted(page.named_pods, key=lambda pod: pod.gone):  # A pod that took over a name has the row.
        node = pod.spec.node_name
        note = "it holds and uses no GPU" if node in was_read else "it holds no GPU, and may use one unseen"
        row = rows.setdefault(
            pod.metadata.key,
            {
                "pod": pod.metadata.name,
                "namespace": pod.metadata.namespace,
                "workload": page.cluster.workload(pod),
                "node": node,
                "phase": pod.status.phase,
                "age_seconds": summaries.age_seconds(pod, page.view.taken_at),
                "notes": [] if pod.gone else [note if node else "it waits for a node"],
                "pod_uid": pod.metadata.uid,
            },
        )
        if pod.gone and row["pod_uid"] == pod.metadata.uid:
            row |= {"phase": "Deleted", "notes": ["it was deleted during this run", *row["notes"]]}
        elif pod.gone:
            row["notes"] = ["it replaces a pod of this name that was deleted during this run", *row["notes"]]
    return [row | {"use": page.uses[key].activity if key in page.uses else ""} for key, row in rows.items()]


def _cards(page: describe.Page) -> list[listing.Row]:
    return [msgspec.structs.asdict(each) | {"name": f"{each.node}/{each.device}"} for each in page.cards]


def _ending(each: drain.Ending) -> listing.Group:
    fits = None if each.fits_elsewhere is None else f"yes: {each.fits_on}" if each.fits_elsewhere else "no"
    notes = each.notes
    if job := each.job:
        notes = [f"stops {job.kind} {job.name}: {text.plural(job.gpus, 'GPU')} on {len(job.nodes)} nodes", *notes]
    tones = {"fits": "good" if each.fits_elsewhere else "warn"}
    return listing.Group([msgspec.structs.asdict(each) | {"fits": fits, "notes": notes, listing.TONES: tones}], [each])
