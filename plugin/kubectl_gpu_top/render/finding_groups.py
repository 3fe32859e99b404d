"""Like findings as one, so that a fleet's fit on a screen."""

import functools
from collections import defaultdict
from dataclasses import dataclass

from kubectl_gpu_top.core.answers import findings
from kubectl_gpu_top.core.facts.cluster import natural
from kubectl_gpu_top.render import text

_FEW = 10  # so many findings are read faster one by one
_SMALLEST_GROUP = 3
_NAME_THE_CULPRIT = ("ungranted-use", "leftover-process")  # so not all of their pods are at risk


@dataclass
class Alike:
    members: list[findings.Finding]

    @property
    def first(self) -> findings.Finding:
        return self.members[0]

    @functools.cached_property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(each.node for each in self.members))

    @property
    def message(self) -> str:
        first, count = self.first, len(self.members)
        if count == 1:
            return first.message
        pause = "," * (len(first.title.split()) > 4)  # else "until the GPU is reset on 5 nodes"
        times = f", {count:,} times" if count > len(self.nodes) else pause
        message = f"{first.title}{times} on {text.plural(len(self.nodes), 'node')}"
        pods = {pod for each in self.members for pod in each.pods}
        at_risk = first.severity != "info" and first.code not in _NAME_THE_CULPRIT
        return message + (f"; {text.plural(len(pods), 'pod')}{' at risk' if at_risk else ''}" if pods else "")

    @property
    def evidence(self) -> str:
        """The first member's."""
        first = self.first
        return first.evidence if len(self.members) == 1 else f"{place(first)}: {first.evidence or first.message}"


def place(finding: findings.Finding) -> str:
    """A device's name is its index or address; any other is that of a part of the node."""
    device = finding.device or ""
    return finding.node + (f" GPU {device}" if device[:1].isdigit() else f" {device}" * (device not in ("", "node")))


def group(found: list[findings.Finding]) -> list[Alike]:
    """Keeps the order of severities and codes."""
    if len(found) <= _FEW:
        return [Alike([each]) for each in found]
    kinds = defaultdict(list)
    for each in found:
        kinds[each.severity, each.code, each.check, each.title, each.remedy].append(each)
    groups = []
    for members in kinds.values():
        members.sort(key=lambda each: natural(each.node))
        groups += [Alike(members)] if len(members) >= _SMALLEST_GROUP else [Alike([each]) for each in members]
    return groups
