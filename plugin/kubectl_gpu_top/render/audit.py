"""The tables of `audit`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from kubectl_gpu_top.core.answers import audit, findings, incidents
from kubectl_gpu_top.core.text import plural, some
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import finding_groups, listing, text, totals
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    Column("SEVERITY", "severity", priority="always", order=findings.SEVERITIES),
    Column("CODE", "code", priority="always"),
    common.NODE,
    replace(common.DEVICE, none=text.NONE),
    replace(common.NAMESPACE, shown="wide", none=text.NONE),
    replace(common.POD, shown="wide", none=text.NONE),
    replace(common.UUID, none=text.NONE),
    Column("FINDING", "message", kind="sentence", priority="always"),
    Column("EVIDENCE", "evidence", kind="phrase", priority="below"),
    replace(common.REMEDY, shown="csv"),
    Column("CAUSED BY", "caused_by", shown="wide", none=text.NONE),
)
INVENTORY_COLUMNS = (
    common.NODE,
    common.DEVICE,
    common.MODEL,
    Column("SERIAL", "serial", priority="always"),
    Column("UUID", "uuid", priority="spare"),
    Column("PCI", "pci_address", priority="spare"),
    Column("SLOT", "slot", priority="spare"),
    Column("DRIVER", "driver_version"),
    Column("VBIOS", "vbios", priority="spare"),
    replace(common.MEM_TOTAL, shown="wide"),
    Column("SLICES", "slices", shown="wide"),
    common.STATE,
    Column("HOLDERS", "holders", text.commas, kind="phrase"),
)
CHECK_COLUMNS = (
    common.NODE,
    Column("CHECK", "check", priority="always"),
    Column("RESULT", "result", priority="always", order=("passed", "unchecked", "failed")),
    common.REASON,
)
_RESULT_TONES: dict[str, listing.Tone] = {"failed": "bad", "unchecked": "warn", "passed": "good"}
_SHORT_INVENTORY = 16  # Up to this many cards are listed without being asked for.
_SHORT_NAMES = 24  # A group's row names two nodes only if their names together are no longer than this.
_REMEDIES = (Column("FOR", "for", kind="phrase", priority="always"), common.REMEDY)
_TONES: dict[str, listing.Tone] = {"critical": "bad", "warning": "warn", "info": "dim"}


def rows(result: audit.Audit) -> listing.Listing:
    """Returns a row for each finding. It leaves the checklist alone, which takes long to make."""
    empty = "No findings in what was read. kubectl gpu-top audit --checks says what could not be checked."
    shown = listing.Listing("audit", "findings", COLUMNS, finding_rows(result.findings), empty)
    shown.totals = lambda: totals.tally("finding", (finding.severity for finding in result.findings))
    return shown


def build(result: audit.Audit, *, grouped: bool, whole_inventory: bool) -> listing.Listing:
    """Returns the findings, followed by what to do about them and by the inventory."""
    listed = _grouped(result.findings) if grouped else result.findings
    unchecked = result.verdicts["unchecked"]
    empty = f"No findings, but {plural(unchecked, 'check')} could not run." if unchecked else "No findings."
    shown = listing.Listing("audit", "findings", COLUMNS, finding_rows(listed), empty, {"inventory": result.inventory})
    shown.sections = [what_to_do(result.findings)]
    if len(listed) < len(result.findings):
        shown.footer.append(f"Similar findings share a row; -o wide lists all {len(result.findings):,}.")
    if whole_inventory or len(result.inventory) <= _SHORT_INVENTORY:
        shown.sections.append(listing.Section("Inventory", INVENTORY_COLUMNS, listing.one_row_each(result.inventory)))
    else:
        shown.footer.append(f"--inventory lists the {len(result.inventory):,} cards.")
    shown.footer += [*stalled(result), summary(result)]
    shown.warnings = result.unchecked
    return shown


def what_to_do(reported: list[findings.Finding]) -> listing.Section:
    """Returns the table of remedies for these findings. An effect has none of its own."""
    return listing.Section("What to do", _REMEDIES, _remedies([each.lead for each in incidents.gather(reported)]))


def finding_rows(reported: list[findings.Finding]) -> list[listing.Group]:
    """Returns a row for each finding, coloured by its severity. A cause is followed by its effects."""
    return listing.one_row_each(incidents.in_order(reported), lambda finding: {"severity": _TONES[finding.severity]})


def rows_with_causes(reported: list[findings.Finding]) -> list[listing.Group]:
    """Returns a row for each finding, in which an effect says what caused it."""
    return finding_rows([_as_row(finding_groups.Group([finding])) for finding in reported])


def _grouped(reported: list[findings.Finding]) -> list[findings.Finding]:
    """Returns the table's rows in their final order, for which they need no tie to an incident any more."""
    groups = (each for group in finding_groups.group(reported) for each in (group, *group.effects))
    return [msgspec.structs.replace(_as_row(group), incident=None) for group in groups]


def _as_row(group: finding_groups.Group) -> findings.Finding:
    """Returns one finding that stands for a whole group in the table."""
    if len(group.members) == 1:
        return msgspec.structs.replace(group.first, message=group.with_cause)
    node = some(group.nodes, 2 if len("".join(group.nodes[:2])) <= _SHORT_NAMES else 1)
    message, evidence = group.with_cause, group.evidence
    return msgspec.structs.replace(group.first, node=node, device=None, message=message, evidence=evidence)


def _remedies(reported: list[findings.Finding]) -> list[listing.Group]:
    """Returns a row for each remedy. Opening sentences that several remedies share get one row for all."""
    openings: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for label, remedy in dict.fromkeys(_labelled(reported)):
        sentences = tuple(re.split(r"(?<=\.) (?=[A-Z])", remedy))
        for count in range(1, len(sentences) + 1):
            openings[sentences[:count]][label] = None
    steps = defaultdict(list)
    for opening, labels in openings.items():
        steps[tuple(labels), opening[0]].append(opening[-1])
    return [
        listing.Group([{"for": some(list(labels), 4), "remedy": " ".join(step)}], [])
        for (labels, _), step in steps.items()
    ]


def _labelled(reported: list[findings.Finding]) -> Iterator[tuple[str, str]]:
    """Yields each remedy after the shortest label that tells what it is for: code, title, or code and node."""
    remedies = defaultdict(set)
    for finding in reported:
        remedies[finding.code].add(finding.remedy)
        remedies[finding.title].add(finding.remedy)
    for finding in reported:
        clear = (label for label in (finding.code, finding.title) if len(remedies[label]) == 1)
        yield next(clear, f"{finding.code} on {finding.node}"), finding.remedy


def inventory(result: audit.Audit) -> listing.Listing:
    groups, extra = listing.one_row_each(result.inventory), {"findings": result.findings}
    return listing.Listing(
        "audit", "inventory", INVENTORY_COLUMNS, groups, "No card was read.", extra, warnings=result.unchecked
    )


def checks(result: audit.Audit) -> listing.Listing:
    groups = listing.one_row_each(result.checks, lambda check: {"result": _RESULT_TONES[check.result]})
    extra = {"findings": result.findings, "inventory": result.inventory}
    shown = listing.Listing("audit", "checks", CHECK_COLUMNS, groups, "No node was checked.", extra)
    shown.footer, shown.warnings = [*stalled(result), summary(result)], result.unchecked
    return shown


def stalled(result: audit.Audit) -> list[str]:
    """Returns a sentence that names the stalled jobs, if there are any. They fail no check, and must not be missed."""
    jobs = [f"{job} (on {some(nodes)})" for job, nodes in result.stalled_jobs.items()]
    count = plural(len(jobs), "stalled job")
    return [f"{count}: {some(jobs)}. A stall fails no check. For the cause: kubectl gpu-top jobs."] if jobs else []


def summary(result: audit.Audit) -> str:
    """Returns the sentences that count the cards, the findings and the checks."""
    counts = Counter(finding.severity for finding in result.findings)
    read = sum(node.status in ("ok", "partial") for node in result.view.nodes)
    scope = f"{plural(len(result.inventory), 'card')} on {read} of {plural(len(result.view.nodes), 'node')}"
    by_severity = ", ".join(f"{counts[severity]} {severity}" for severity in reversed(findings.SEVERITIES))
    unchecked = result.verdicts["unchecked"]
    ran = plural(result.verdicts.total() - unchecked, "check")
    if not unchecked:
        return f"{scope}: {by_severity}. {ran} ran."
    return f"{scope}: {by_severity}. {ran} ran, and {unchecked:,} could not; --checks says why. Some need --duration."
