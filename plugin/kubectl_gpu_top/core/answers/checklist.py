"""Holds the result of every check on a node, and says whether each passed, failed or could not run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from kubectl_gpu_top.core.answers import findings
from kubectl_gpu_top.core.answers.checks import holders
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.text import plural, some

Verdict = Literal["passed", "failed", "unchecked"]


class Check(msgspec.Struct, kw_only=True, gc=False):
    """One row of `audit --checks`."""

    node: str
    check: str
    result: Verdict
    reason: str
    code: str  # This is the code of its findings.
    severity: findings.Severity | None = None  # This is the severity of its worst finding.
    applies: bool = True  # This is False if it is unchecked only because the node lacks such hardware, or peers.


class TracedFinding(NamedTuple):
    """A finding, with the check and the defect from which it came."""

    finding: findings.Finding
    check: base.Check[Any]
    defect: base.Defect


@dataclass
class CheckedNode:
    joined: model.JoinedNode
    results: dict[str, base.Result]  # The keys are the names of checks.
    traced: list[TracedFinding] = field(default_factory=list)
    stalled_jobs: list[str] = field(default_factory=list)  # They are named as namespace/job.

    def unchecked_places(self, check: str) -> set[str] | None:
        """Names the cards and ports that a check could not judge. None means that it judged nothing on the node."""
        result = self.results.get(check)
        if result is None or not (result.checked or result.missed):
            return None
        if result.checked:
            return set()
        names = {gpu.id: gpu.device for gpu in self.joined.gpus}
        return {names.get(place) or place for place in result.missed}

    def could_find(self, check: str, device: str | None) -> bool:
        """Tells whether a check ran on this device, so that the lack of a finding there means something."""
        places = self.unchecked_places(check)
        return places is not None and findings.card_name(device) not in places

    def verdicts(self, checks: Iterable[base.Check[Any]]) -> Iterator[Verdict]:
        """Yields the `result` of each of `rows`, at no cost for their words."""
        failed = self._failed_rows()
        return (_verdict(self.results[check.name], check.name in failed) for check in checks)

    def rows(self, checks: Iterable[base.Check[Any]]) -> Iterator[Check]:
        failed, by_row = self._failed_rows(), defaultdict(list)
        for finding in sorted((traced.finding for traced in self.traced), key=findings.urgency):
            by_row[finding.check or finding.code].append(finding)
        for check in checks:
            result, in_row = self.results[check.name], by_row[check.name]
            verdict = _verdict(result, check.name in failed)
            yield Check(
                node=self.joined.name,
                check=check.name,
                result=verdict,
                reason=self._reason(result, verdict, in_row) + self._remark_on_stalls(check),
                code=check.code,
                severity=in_row[0].severity if in_row else None,
                applies=result.applies,
            )

    def _failed_rows(self) -> set[str]:
        """Names the rows that have a serious finding. One that is only `info` fails no check."""
        return {
            finding.check or finding.code
            for finding, _, defect in self.traced
            if defect.fault.is_serious and not defect.only_says_unchecked
        }

    def _remark_on_stalls(self, check: base.Check[Any]) -> str:
        """Returns a clause for the check on holders. A stalled job fails no check, as the node may be sound."""
        return f"; stalled here: {some(self.stalled_jobs)}" if self.stalled_jobs and check is holders.IDLE else ""

    def _reason(self, result: base.Result, verdict: Verdict, worst_first: list[findings.Finding]) -> str:
        if verdict == "failed":
            return _sum_up(worst_first)
        if verdict == "passed" and worst_first:
            return f"no warning or critical finding; audit lists {plural(len(worst_first), 'info finding')}"
        return result.reason or self.joined.status.reason or "no card was read on the node"


def _verdict(result: base.Result, has_failed: bool) -> Verdict:
    if has_failed:
        return "failed"
    return "passed" if result.checked else "unchecked"


def _sum_up(worst_first: list[findings.Finding]) -> str:
    worst, *others = worst_first
    words = worst.message if worst.evidence in worst.message else f"{worst.message}: {worst.evidence}"
    return words + (f"; and {plural(len(others), 'more finding')}" if others else "")
