"""The tables of `audit`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec

from kubectl_gpu_top.core.answers import audit, findings
from kubectl_gpu_top.render import finding_groups, listing, text, totals
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    Column("SEVERITY", "severity", order=findings.SEVERITIES),
    Column("CODE", "code", keep="always"),
    Column("NODE", "node"),
    Column("DEVICE", "device", none=text.NONE),
    Column("NAMESPACE", "namespace", shown="wide", none=text.NONE),
    Column("POD", "pod", shown="wide", none=text.NONE),
    Column("UUID", "uuid", shown="wide", none=text.NONE),
    Column("FINDING", "message"),
    Column("EVIDENCE", "evidence", keep="below"),
    Column("REMEDY", "remedy", shown="csv"),
)
INVENTORY_COLUMNS = (
    Column("NODE", "node"),
    Column("DEVICE", "device"),
    Column("GPU", "model", text.model),
    Column("SERIAL", "serial", keep="always"),
    Column("UUID", "uuid", keep="spare"),
    Column("PCI", "pci_address", keep="spare"),
    Column("SLOT", "slot", keep="spare"),
    Column("DRIVER", "driver_version"),
    Column("VBIOS", "vbios", keep="spare"),
    Column("MEM TOTAL", "memory_total_bytes", text.mebibytes, "wide"),
    Column("SLICES", "slices", shown="wide"),
    Column("STATE", "state"),
    Column("HOLDERS", "holders", text.commas),
)
CHECK_COLUMNS = (
    Column("NODE", "node"),
    Column("CHECK", "check", keep="always"),
    Column("RESULT", "result", order=("passed", "unchecked", "failed")),
    Column("REASON", "reason"),
)
_RESULT_TONES: dict[str, listing.Tone] = {"failed": "bad", "unchecked": "warn", "passed": "good"}
_SHORT_INVENTORY = 16  # cards
_SHORT_NAMES = 24  # characters in two nodes' names
_REMEDIES = (Column("FOR", "for"), Column("REMEDY", "remedy"))
_TONES: dict[str, listing.Tone] = {"critical": "bad", "warning": "warn", "info": "dim"}


def rows(result: audit.Audit) -> listing.Listing:
    """A row for each finding, at no cost for the checklist."""
    empty = "No findings in what was read. kubectl gpu-top audit --checks says what could not be checked."
    shown = listing.Listing("audit", "findings", COLUMNS, toned(result.findings), empty)
    shown.totals = lambda: totals.tally("finding", (each.severity for each in result.findings))
    return shown


def build(result: audit.Audit, *, grouped: bool, whole_inventory: bool) -> listing.Listing:
    found = [_as_row(each) for each in finding_groups.group(result.findings)] if grouped else result.findings
    unchecked = sum(each.result == "unchecked" for each in result.checks)
    empty = f"No findings, but {text.plural(unchecked, 'check')} could not run." if unchecked else "No findings."
    shown = listing.Listing("audit", "findings", COLUMNS, toned(found), empty, {"inventory": result.inventory})
    shown.sections = [what_to_do(result.findings)]
    if len(found) < len(result.findings):
        shown.footer.append(f"Like findings share a row; -o wide lists all {len(result.findings):,}.")
    if whole_inventory or len(result.inventory) <= _SHORT_INVENTORY:
        shown.sections.append(listing.Section("Inventory", INVENTORY_COLUMNS, listing.one_row_each(result.inventory)))
    else:
        shown.footer.append(f"--inventory lists the {len(result.inventory):,} cards.")
    shown.footer.append(summary(result))
    shown.warnings = result.unchecked
    return shown


def what_to_do(found: list[findings.Finding]) -> listing.Section:
    return listing.Section("What to do", _REMEDIES, _remedies(found))


def toned(found: list[findings.Finding]) -> list[listing.Group]:
    return listing.one_row_each(found, lambda each: {"severity": _TONES[each.severity]})


def _as_row(group: finding_groups.Alike) -> findings.Finding:
    if len(group.members) == 1:
        return group.first
    node = text.some(group.nodes, 2 if len("".join(group.nodes[:2])) <= _SHORT_NAMES else 1)
    return msgspec.structs.replace(group.first, node=node, device=None, message=group.message, evidence=group.evidence)


def _remedies(found: list[findings.Finding]) -> list[listing.Group]:
    """Each once, and so an opening that several share."""
    openings: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for label, remedy in dict.fromkeys(_labelled(found)):
        sentences = tuple(re.split(r"(?<=\.) (?=[A-Z])", remedy))
        for count in range(1, len(sentences) + 1):
            openings[sentences[:count]][label] = None
    steps = defaultdict(list)
    for opening, labels in openings.items():
        steps[tuple(labels), opening[0]].append(opening[-1])
    return [
        listing.Group([{"for": text.some(list(labels), 4), "remedy": " ".join(own)}], [])
        for (labels, _), own in steps.items()
    ]


def _labelled(found: list[findings.Finding]) -> Iterator[tuple[str, str]]:
    """Each remedy, after the least that tells what it is for: the code, the title, or the code and node."""
    remedies = defaultdict(set)
    for each in found:
        remedies[each.code].add(each.remedy)
        remedies[each.title].add(each.remedy)
    for each in found:
        clear = (label for label in (each.code, each.title) if len(remedies[label]) == 1)
        yield next(clear, f"{each.code} on {each.node}"), each.remedy


def inventory(result: audit.Audit) -> listing.Listing:
    groups, extra = listing.one_row_each(result.inventory), {"findings": result.findings}
    return listing.Listing(
        "audit", "inventory", INVENTORY_COLUMNS, groups, "No card was read.", extra, warnings=result.unchecked
    )


def checks(result: audit.Audit) -> listing.Listing:
    groups = listing.one_row_each(result.checks, lambda each: {"result": _RESULT_TONES[each.result]})
    extra = {"findings": result.findings, "inventory": result.inventory}
    shown = listing.Listing("audit", "checks", CHECK_COLUMNS, groups, "No node was checked.", extra)
    shown.footer, shown.warnings = [summary(result)], result.unchecked
    return shown


def summary(result: audit.Audit) -> str:
    counts = Counter(each.severity for each in result.findings)
    read = sum(node.status in ("ok", "partial") for node in result.view.nodes)
    scope = f"{text.plural(len(result.inventory), 'card')} on {read} of {text.plural(len(result.view.nodes), 'node')}"
    found = ", ".join(f"{counts[severity]} {severity}" for severity in reversed(findings.SEVERITIES))
    unchecked = sum(each.result == "unchecked" for each in result.checks)
    ran = text.plural(len(result.checks) - unchecked, "check")
    return f"{scope}: {found}. {ran} ran, and {unchecked:,} could not (--checks)."
