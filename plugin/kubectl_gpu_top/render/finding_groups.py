"""Groups similar findings, so that those of a whole fleet fit on a screen."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeVar

from kubectl_gpu_top.core.answers import findings, incidents
from kubectl_gpu_top.core.facts.cluster import natural
from kubectl_gpu_top.core.text import plural

T = TypeVar("T")
_FEW = 10  # Up to this many findings are read faster one by one.
_SMALLEST_GROUP = 3
_NAME_THE_CULPRIT = ("ungranted-use", "leftover-process")  # Their pods include the culprit, who is not at risk.


@dataclass
class Group:
    """Findings that differ only in where they are."""

    members: list[findings.Finding]
    effects: list["Group"] = field(default_factory=list)  # These are the findings that the members explain.

    @property
    def first(self) -> findings.Finding:
        return self.members[0]

    @property
    def severity(self) -> findings.Severity:
        """Returns the worst severity, counting the effects."""
        return min((each.first for each in (self, *self.effects)), key=findings.urgency).severity

    @property
    def size(self) -> int:
        return len(self.members) + sum(effect.size for effect in self.effects)

    @functools.cached_property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(finding.node for finding in self.members))

    @property
    def message(self) -> str:
        """Says what was found, on how many nodes, and how many pods it affects."""
        first, count = self.first, len(self.members)
        if count == 1:
            return first.message
        cases = f"{count:,} cases " if count > len(self.nodes) else ""
        message = f"{first.title} ({cases}on {plural(len(self.nodes), 'node')})"
        pods = {pod for finding in self.members for pod in finding.pods}
        at_risk = first.severity != "info" and first.code not in _NAME_THE_CULPRIT
        return message + (f"; {plural(len(pods), 'pod')}{' at risk' if at_risk else ' involved'}" if pods else "")

    @property
    def with_cause(self) -> str:
        """Returns the message, which for an effect starts by naming its cause."""
        return f"effect of {self.first.caused_by}: {self.message}" if self.first.caused_by else self.message

    @property
    def evidence(self) -> str:
        """Returns the first member's evidence, and in a group of several, where that is from."""
        first = self.first
        return first.evidence if len(self.members) == 1 else f"{location(first)}: {first.evidence or first.message}"


def location(finding: findings.Finding) -> str:
    """Says where a finding is, such as `gpu-1 GPU 3`."""
    device = finding.device or ""
    if device in ("", "node"):
        return finding.node
    is_gpu = device[0].isdigit()  # A GPU is named by its index or address, and other parts of a node by a word.
    return f"{finding.node} GPU {device}" if is_gpu else f"{finding.node} {device}"


def group(reported: list[findings.Finding]) -> list[Group]:
    """Groups the findings that lead, each with its effects, and keeps the order of their severities and codes."""
    kinds = defaultdict(list)
    for position, incident in enumerate(incidents.gather(reported)):
        kinds[(incident.severity, _kind(incident.lead)) if len(reported) > _FEW else position].append(incident)
    return [
        Group([each.lead for each in part], alike([effect for each in part for effect in each.effects]))
        for similar in kinds.values()
        for part in _split_if_few(sorted(similar, key=lambda incident: natural(incident.lead.node)))
    ]


def alike(effects: list[findings.Finding]) -> list[Group]:
    """Groups effects, however few there are in all."""
    kinds = defaultdict(list)
    for effect in sorted(effects, key=findings.urgency):
        kinds[_kind(effect)].append(effect)
    return [Group(part) for similar in kinds.values() for part in _split_if_few(similar)]


def _kind(finding: findings.Finding) -> tuple[str | None, ...]:
    return finding.severity, finding.code, finding.check, finding.title, finding.remedy, finding.caused_by


def _split_if_few(similar: list[T]) -> list[list[T]]:
    return [similar] if len(similar) >= _SMALLEST_GROUP else [[each] for each in similar]
