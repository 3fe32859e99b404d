"""Works out the HTML report's verdict, and its grid of nodes by checks."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from kubectl_gpu_top.core.answers import audit, checklist, findings
from kubectl_gpu_top.core.answers.checks import coverage
from kubectl_gpu_top.core.facts.cluster import natural
from kubectl_gpu_top.core.facts.snapshot import Snapshot

# Each look of a cell has a sign, and a meaning for the legend. The worst comes first.
LOOKS = {
    "critical": ("\N{MULTIPLICATION SIGN}", "failed, critical"),
    "warning": ("!", "failed, warning"),
    "unchecked": ("?", "could not run"),
    "passed": ("\N{MIDDLE DOT}", "passed"),
}
_MOST_ROWS = 24  # A printed page holds this many.


@dataclass
class GridRow:
    """A row of the grid, for nodes that have the same results."""

    nodes: list[str]
    checks: list[checklist.Check]  # These are the first node's.
    looks: tuple[str, ...]


@dataclass
class Tally:
    """Sums up one check over all nodes."""

    results: Counter[str]
    why_not: dict[str, list[str]]  # This lists the nodes on which it could not run, by reason.


@dataclass
class Grid:
    columns: dict[str, Tally]
    rows: list[GridRow]  # Outliers come first, and the commonest results last.
    further: list[GridRow]  # These are the outliers for which the summary has no room.
    results: Counter[str]
    nodes: Counter[str]  # This counts nodes by their worst result.
    commonest_why_not: str | None


def build(checks: list[checklist.Check]) -> Grid:
    by_node = defaultdict(list)
    for check in checks:
        by_node[check.node].append(check)
    rows = _outliers_first(by_node)
    further = rows[_MOST_ROWS - 1 : -1]
    del rows[_MOST_ROWS - 1 : -1]
    reasons = Counter(check.reason for check in checks if check.result == "unchecked")
    return Grid(
        columns=_tally_by_check(checks),
        rows=rows,
        further=further,
        results=Counter(str(check.result) for check in checks),
        nodes=Counter(map(_worst_result, by_node.values())),
        commonest_why_not=max(reasons, key=reasons.__getitem__, default=None),
    )


def _tally_by_check(checks: list[checklist.Check]) -> dict[str, Tally]:
    tallies: dict[str, Tally] = defaultdict(lambda: Tally(Counter(), defaultdict(list)))
    for check in checks:
        tallies[check.check].results[check.result] += 1
        if check.result == "unchecked":
            tallies[check.check].why_not[check.reason].append(check.node)
    return dict(tallies)


def _outliers_first(by_node: dict[str, list[checklist.Check]]) -> list[GridRow]:
    """Makes a row for each node. If they don't fit on a page, nodes with the same results share a row."""
    rows = [GridRow([node], by_node[node], tuple(map(_look, by_node[node]))) for node in sorted(by_node, key=natural)]
    shared: dict[tuple[str, ...], GridRow] = {}
    for row in rows:
        shared.setdefault(row.looks, GridRow([], row.checks, row.looks)).nodes += row.nodes
    usual = max(shared, key=lambda looks: (len(shared[looks].nodes), looks.count("passed")), default=())

    def rank(row: GridRow) -> tuple[int, ...]:
        unusual = [look for look, other in zip(row.looks, usual, strict=True) if look != other]
        return not unusual, -unusual.count("critical"), -unusual.count("warning"), len(shared[row.looks].nodes)

    return sorted(rows if len(rows) <= _MOST_ROWS else shared.values(), key=rank)


def _worst_result(checks: list[checklist.Check]) -> str:
    return min((check.result for check in checks), key=("failed", "unchecked", "passed").index)


def _look(check: checklist.Check) -> str:
    return str(check.severity if check.result == "failed" else check.result)


def rejected(result: audit.Audit) -> set[str]:
    """Returns the nodes on which something is wrong. That a node was not read says nothing against it."""
    serious = findings.at_least(result.findings, "warning")
    failed = {check.node for check in result.checks if check.result == "failed"}
    return failed | {finding.node for finding in serious if finding.code != coverage.CODE}


def verdict(snapshot: Snapshot, result: audit.Audit) -> Literal["accept", "reject", "incomplete"]:
    """Accepts the nodes only if every check ran and passed, on a snapshot that lacks nothing."""
    if rejected(result):
        return "reject"
    all_passed = result.checks and all(check.result == "passed" for check in result.checks)
    has_gaps = result.unchecked or snapshot.gaps_that_matter() or snapshot.interrupted
    all_read = all(node.status == "ok" and not node.warnings for node in result.view.nodes)
    return "accept" if all_passed and all_read and not has_gaps else "incomplete"
