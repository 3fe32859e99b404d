"""Groups similar findings, so that those of a whole fleet fit on a screen."""

import functools
from collections import defaultdict
from dataclasses import dataclass

from kubectl_gpu_top.core.answers import findings
from kubectl_gpu_top.core.facts.cluster import natural
from kubectl_gpu_top.core.text import plural

_FEW = 10  # Up to this many findings are read faster one by one.
_SMALLEST_GROUP = 3
_NAME_THE_CULPRIT = ("ungranted-use", "leftover-process")  # Their pods include the culprit, who is not at risk.


@dataclass
class Group:
    """Findings that differ only in where they are."""

    members: list[findings.Finding]

    @property
    def first(self) -> findings.Finding:
        return self.members[0]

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
    """Groups the findings, and keeps the order of their severities and codes."""
    if len(reported) <= _FEW:
        return [Group([finding]) for finding in reported]
    kinds = defaultdict(list)
    for finding in reported:
        kinds[finding.severity, finding.code, finding.check, finding.title, finding.remedy].append(finding)
    groups = []
    for members in kinds.values():
        members.sort(key=lambda finding: natural(finding.node))
        groups += [Group(members)] if len(members) >= _SMALLEST_GROUP else [Group([finding]) for finding in members]
    return groups
