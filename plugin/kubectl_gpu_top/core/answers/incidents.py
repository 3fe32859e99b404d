"""Puts each finding that explains others together with its effects. `attribution/cause_rules.py` has the rules."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kubectl_gpu_top.core.answers import checklist, findings
from kubectl_gpu_top.core.attribution import cause_rules, causes
from kubectl_gpu_top.core.facts.snapshot import Probe


class Incident(NamedTuple):
    """What one remedy is for. Most incidents are a single finding."""

    lead: findings.Finding  # This is the cause or, if that is not among the findings at hand, its worst effect.
    effects: list[findings.Finding]

    @property
    def members(self) -> list[findings.Finding]:
        return [self.lead, *self.effects]

    @property
    def severity(self) -> findings.Severity:
        """Returns the worst severity of all members, since a cause may be milder than its effect."""
        return min(self.members, key=findings.urgency).severity


def link(traced: Sequence[checklist.TracedFinding], probe: Probe | None) -> None:
    """Marks the effects among all findings of one node, and gives each the remedy of its cause."""
    if len(traced) < 2:
        return
    roots = causes.root_causes([cause_rules.Advised(entry.defect, entry.finding.remedy) for entry in traced], probe)
    for entry, root in zip(traced, roots, strict=True):
        if root is not None:
            effect, cause = entry.finding, traced[root].finding
            effect.incident = cause.incident = "/".join(cause.identity).rstrip("/")
            effect.caused_by, effect.remedy = cause.code, cause.remedy


def detach_from_ignored(ignored: Iterable[findings.Finding], kept: Iterable[findings.Finding]) -> None:
    """Lets the effects of an ignored cause stand alone. They keep its remedy, since their own would still not help."""
    ignored_causes = {cause.incident: cause for cause in ignored if cause.incident and not cause.caused_by}
    for finding in kept:
        if cause := ignored_causes.get(finding.incident or ""):
            finding.evidence = "; ".join(filter(None, (finding.evidence, f"ignored cause: {cause.message}")))
            finding.caused_by = finding.incident = None


def gather(reported: Iterable[findings.Finding]) -> list[Incident]:
    """Groups findings that are sorted worst first. Each incident comes where its worst finding was."""
    by_incident = defaultdict(list)
    for position, finding in enumerate(reported):
        by_incident[finding.incident or position].append(finding)
    causes_first = (sorted(members, key=lambda each: each.caused_by is not None) for members in by_incident.values())
    return [Incident(lead, effects) for lead, *effects in causes_first]


def in_order(reported: Iterable[findings.Finding]) -> list[findings.Finding]:
    """Lists the findings so that each cause is followed by its effects."""
    return [finding for incident in gather(reported) for finding in incident.members]
