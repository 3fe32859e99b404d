"""The HTML report's verdict, and its grid of nodes by checks."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from kubectl_gpu_top.core.answers import audit, checklist
from kubectl_gpu_top.core.facts.cluster import natural
from kubectl_gpu_top.core.facts.snapshot import Snapshot

# By look, worst first: a cell's sign, and its meaning in the legend.
LOOKS = {
    "critical": ("\N{MULTIPLICATION SIGN}", "failed, critical"),
    "warning": ("!", "failed, warning"),
    "unchecked": ("?", "could not run"),
    "passed": ("\N{MIDDLE DOT}", "passed"),
}
_MOST_ROWS = 24  # what a printed page holds


@dataclass
class Row:
    """Nodes with the same results."""

    nodes: list[str]
    checks: list[checklist.Check]  # the first node's
    looks: tuple[str, ...]


@dataclass
class Tally:
    """One check on every node."""

    results: Counter[str]
    why_not: dict[str, list[str]]  # the nodes on which it could not run, by reason


@dataclass
class Grid:
    columns: dict[str, Tally]
    rows: list[Row]  # outliers first, and the commonest results last
    further: list[Row]  # the outliers for which the summary has no room
    results: Counter[str]
    nodes: Counter[str]  # by their worst result
    commonest_why_not: str | None


def build(checks: list[checklist.Check]) -> Grid:
    columns: dict[str, Tally] = defaultdict(lambda: Tally(Counter(), defaultdict(list)))
    of_node = defaultdict(list)
    for each in checks:
        of_node[each.node].append(each)
        columns[each.check].results[each.result] += 1
        if each.result == "unchecked":
            columns[each.check].why_not[each.reason].append(each.node)
    rows = [Row([node], of_node[node], tuple(map(_look, of_node[node]))) for node in sorted(of_node, key=natural)]
    alike: dict[tuple[str, ...], Row] = {}
    for row in rows:
        alike.setdefault(row.looks, Row([], row.checks, row.looks)).nodes += row.nodes
    usual = max(alike, key=lambda looks: (len(alike[looks].nodes), looks.count("passed")), default=())

    def rank(row: Row) -> tuple[int, ...]:
        unusual = [look for look, other in zip(row.looks, usual, strict=True) if look != other]
        return not unusual, *(-unusual.count(look) for look in ("critical", "warning")), len(alike[row.looks].nodes)

    rows = sorted(rows if len(rows) <= _MOST_ROWS else alike.values(), key=rank)
    further = rows[_MOST_ROWS - 1 : -1]
    del rows[_MOST_ROWS - 1 : -1]
    reasons = Counter(each.reason for each in checks if each.result == "unchecked")
    why_not = max(reasons, key=reasons.__getitem__, default=None)
    worst: Counter[str] = Counter(
        min((each.result for each in own), key=("failed", "unchecked", "passed").index) for own in of_node.values()
    )
    return Grid(dict(columns), rows, further, Counter(str(each.result) for each in checks), worst, why_not)


def _look(check: checklist.Check) -> str:
    return str(check.severity if check.result == "failed" else check.result)


def rejected(result: audit.Audit) -> set[str]:
    """The nodes on which something is wrong. That a node was not read says nothing against it."""
    serious = (each for each in result.findings if each.severity != "info" and each.code != "node-not-probed")
    return {each.node for each in serious} | {each.node for each in result.checks if each.result == "failed"}


def verdict(snapshot: Snapshot, result: audit.Audit) -> Literal["accept", "reject", "incomplete"]:
    if rejected(result):
        return "reject"
    is_whole = result.checks and all(each.result == "passed" for each in result.checks)
    doubts = result.unchecked or snapshot.gaps_that_matter() or snapshot.interrupted
    is_read = all(node.status == "ok" and not node.warnings for node in result.view.nodes)
    return "accept" if is_whole and is_read and not doubts else "incomplete"
