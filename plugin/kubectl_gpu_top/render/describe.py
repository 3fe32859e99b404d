"""The page of `describe`: the fields of a node, pod or GPU, then the other commands' rows about it."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from kubectl_gpu_top.core.answers import describe, drain, openers, pod_use, summaries
from kubectl_gpu_top.core.facts import nodes as node_facts
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.text import plural, some
from kubectl_gpu_top.render import audit, listing, nodes, pods, procs, servers, text, top
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render.listing import Column

_IN_JSON = ("nodes", "cards", "links", "ports", "pods", "processes", "findings", "checks", "drain", "deleted_pods")
_USE = Column("USE", "use", priority="always", none=text.NONE)
_NOT_OF_LOAD = {"node", "gpus", "utilization_percent", "hourly_cost", "cost_per_million_tokens", "mark"}
_SUMMARY = Column("Findings", "summary")
_NOTES = replace(common.NOTES, header="Notes")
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
    common.NODE,
    common.DEVICE,
    Column("PCIE WIDTH", "pcie_width", "x{}".format),
    Column("MAX WIDTH", "pcie_max_width", "x{}".format),
    Column("PCIE GEN", "pcie_generation"),
    Column("MAX GEN", "pcie_max_generation"),
    Column("NVLINKS UP", "nvlinks_up"),
    Column("DOWN", "nvlinks_down"),
    Column("FABRIC", "fabric", kind="phrase"),
)
_PORTS = (
    common.NODE,
    Column("ADAPTER", "adapter", priority="always"),
    Column("PORT", "port"),
    common.STATE,
    Column("LINK LAYER", "link_layer"),
    Column("RATE", "rate_gbps", "{:g} Gb/s".format),
)
_OPENERS = (
    common.NODE,
    Column("DEVICES", "devices", text.commas, kind="phrase"),
    Column("PID", "pid", priority="always"),
    Column("PROCESS", "name", priority="always"),
    replace(common.NAMESPACE, none=text.NONE),
    replace(common.POD, none=text.NONE),
    Column("AFTER A DRAIN", "survives_drain", lambda survives: "stays" if survives else "ends"),
)
_ENDINGS = (
    common.NAMESPACE,
    common.POD,
    common.WORKLOAD,
    Column("DEVICES", "devices", text.commas, kind="phrase"),
    _USE,
    Column("FITS ELSEWHERE", "fits", kind="phrase", priority="always"),
    common.NOTES,
)


def build(page: describe.Page) -> listing.Listing:
    summary = {"summary": _summary(page)}
    rows = [row | summary for row in {"node": _nodes, "pod": _pods, "gpu": _cards}[page.kind](page)]
    extra = {"describes": page.kind, "gpus": page.view.gpus} | {name: getattr(page, name) for name in _IN_JSON}
    extra |= {"openers": page.openers, "replicas": page.replicas}
    key = {"node": "nodes", "pod": "pods", "gpu": "cards"}[page.kind]
    columns = (*_FIELDS[page.kind], _NOTES, _SUMMARY)
    groups = [listing.Group(rows, getattr(page, key))]
    shown = listing.Listing("describe", key, columns, groups, "", extra, as_fields=True)
    shown.warnings = procs.warnings(page.unread) + (openers.warnings(page.view) if page.kind != "pod" else [])
    shown.sections = _sections(page)
    probes = page.cluster.snapshot.probes.values()
    if page.uses and any(probe.report for probe in probes) and not any(probe.earlier for probe in probes):
        shown.footer.append("One reading can't tell that a pod is idle, or that it hangs. Add --duration 60s.")
    return shown


def _sections(page: describe.Page) -> list[listing.Section]:
    """Returns the tables under the fields. A page about one node doesn't repeat its name in every row."""
    holders = pods.build(page.pods).groups if page.kind != "pod" else []
    for row in (group.rows[0] for group in holders):
        row["use"] = page.uses.get((row["namespace"], row["pod"]), pod_use.Use()).activity
    omitted = {"node"} if len(page.nodes) == 1 else set()
    sections = [
        _section("Server", servers.replica_columns(None), listing.one_row_each(page.replicas), _NOT_OF_LOAD),
        _section("Cards", top.COLUMNS, top.build(page.view).groups, omitted),
        _section("Links", _LINKS, listing.one_row_each(page.links), omitted),
        _section("RDMA ports", _PORTS, listing.one_row_each(page.ports), omitted),
        _section("Holders", (*pods.COLUMNS[:-1], _USE, pods.COLUMNS[-1]), holders, {*omitted, "models"}),
        _section("Processes", procs.COLUMNS, procs.build(page.processes, []).groups, omitted),
        _section("Also open in", _OPENERS, listing.one_row_each(page.openers), omitted),
        _section("Findings", audit.COLUMNS, audit.rows_with_causes(page.findings), omitted),
        audit.what_to_do(page.findings),
    ]
    if page.drain:
        sections.append(listing.Section("A drain would end", _ENDINGS, list(map(_ending, page.drain.ends))))
    return sections


def _section(title: str, columns: Sequence[Column], groups: list[listing.Group], omitted: set[str]) -> listing.Section:
    return listing.Section(title, [column for column in columns if column.key not in omitted], groups)


def _summary(page: describe.Page) -> str:
    """Counts the findings, and the checks that ran and that could not."""
    unchecked = sum(check.result == "unchecked" for check in page.checks)
    if not page.checks:
        return f"{len(page.findings)}" if page.findings else "nothing was checked"
    checks = f"{plural(len(page.checks) - unchecked, 'check')} of the node ran, and {unchecked} could not"
    return f"{len(page.findings) or 'none'}; {checks} (see audit --checks)"


def _nodes(page: describe.Page) -> list[listing.Row]:
    """Returns the fields of the described node, as a list of one row."""
    [use] = page.nodes
    node, row = page.cluster.nodes[use.name], nodes.build([use]).rows[0]
    counts = {name: row[name] for name in ("allocated", "free", "unavailable", "unknown", "faulty")}
    if not use.gpus:  # What is faulty is then the node, as its notes say.
        del counts["faulty"]
    named = [f"{_count_text(count)} {name}" for name, count in counts.items() if count or name in ("allocated", "free")]
    row |= {"counts": f"{_count_text(use.gpus)}: {', '.join(named)}", "open": describe.takes_new_pods(page)}
    if page.drain:
        row["drain"] = _drain(page.drain)
    return [row | {"instance_type": node_facts.instance_type(node) or "", "pool": node_facts.pool(node) or ""}]


def _count_text(count: int | None) -> str:
    return text.UNKNOWN if count is None else str(count)


def _drain(result: drain.Drain) -> str:
    """Says which pods a drain of the node would end, and which it would leave."""
    effect = f"would end {plural(len(result.ends), 'pod')} with GPU work"
    if result.other_pods is None:
        return f"{effect} at least: not all pods could be listed"
    effect += f" and {result.other_pods} without" if result.other_pods else ""
    return effect + (f", and leave {some(result.stays)}" if result.stays else "")


def _pods(page: describe.Page) -> list[listing.Row]:
    """Returns the fields of each pod that has the described name."""
    rows = {(use.namespace, use.pod): msgspec.structs.asdict(use) for use in page.pods}
    for pod in sorted(page.named_pods, key=lambda pod: pod.gone):  # A pod that took over a name has the row.
        row = rows.setdefault(pod.metadata.key, _pod_without_gpus(page, pod))
        if pod.gone and row["pod_uid"] == pod.metadata.uid:
            row |= {"phase": "Deleted", "notes": ["it was deleted during this run", *row["notes"]]}
        elif pod.gone:
            row["notes"] = ["it replaces a pod of this name that was deleted during this run", *row["notes"]]
    return [row | {"use": page.uses[key].activity if key in page.uses else ""} for key, row in rows.items()]


def _pod_without_gpus(page: describe.Page, pod: objects.Pod) -> listing.Row:
    """Returns the fields of a pod that was not seen on any GPU."""
    node = pod.spec.node_name
    if not node:
        note = "it waits for a node"
    elif not page.unread and any(use.name == node and use.status == "ok" for use in page.nodes):
        note = "it holds and uses no GPU"
    else:
        note = "it holds no GPU, and may use one unseen"
    return {
        "pod": pod.metadata.name,
        "namespace": pod.metadata.namespace,
        "workload": page.cluster.workload(pod),
        "node": node,
        "phase": pod.status.phase,
        "age_seconds": summaries.age_seconds(pod, page.view.taken_at),
        "notes": [] if pod.gone else [note],
        "pod_uid": pod.metadata.uid,
    }


def _cards(page: describe.Page) -> list[listing.Row]:
    return [msgspec.structs.asdict(card) | {"name": f"{card.node}/{card.device}"} for card in page.cards]


def _ending(ending: drain.Ending) -> listing.Group:
    """Returns the row of a pod that a drain would end."""
    fits = None if ending.fits_elsewhere is None else f"yes: {ending.fits_on}" if ending.fits_elsewhere else "no"
    notes = ending.notes
    if job := ending.job:
        notes = [f"stops {job.kind} {job.name}: {plural(job.gpus, 'GPU')} on {len(job.nodes)} nodes", *notes]
    tones = {"fits": "good" if ending.fits_elsewhere else "warn"}
    row = msgspec.structs.asdict(ending) | {"fits": fits, "notes": notes, listing.TONES: tones}
    return listing.Group([row], [ending])
