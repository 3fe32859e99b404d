"""Tells whether a run has looked where a trouble was. Only then does the lack of it mean that it is gone.

A place is the hash of a node's name. That of a finding goes on with short hashes of its check and its card.
"""

import functools
from collections.abc import Mapping, Sequence

from kubectl_gpu_top.core.answers import checklist, findings
from kubectl_gpu_top.core.answers.alerts.memory import digest
from kubectl_gpu_top.core.attribution import model, node_status
from kubectl_gpu_top.core.facts.snapshot import Snapshot

BACKLOG = "backlog"  # This is the place of work that waits, which is on no node.
WINDOW = "window"  # This is a place of whatever one reading can't show.
_NODE, _CHECK, _CARD = slice(0, 16), slice(16, 20), slice(20, 24)
# The oldest states have the rest of a severity's hash where the check and the card are now.
_WITHOUT_CHECK = {digest(severity)[8:] for severity in findings.SEVERITIES}


def of_node(name: str) -> str:
    return digest(name)


def of_finding(traced: checklist.TracedFinding) -> str:
    return of_node(traced.finding.node) + tag(traced.check.name) + tag(findings.card_name(traced.finding.device))


@functools.lru_cache(maxsize=1024)
def tag(name: str) -> str:
    return digest(name)[:4]


class Sight:
    """Knows what one run has looked at. A node that has left the cluster counts as looked at."""

    def __init__(
        self, snapshot: Snapshot, nodes: Sequence[model.NodeStatus], checked: Mapping[str, checklist.CheckedNode]
    ) -> None:
        damaged = {unreadable.node for unreadable in snapshot.unreadable if unreadable.matters}  # None means any node.
        self._is_blind = bool(snapshot.interrupted or snapshot.gaps_that_matter() or None in damaged)
        self._unread = {
            of_node(node.name) for node in nodes if not node_status.is_complete(node) or node.name in damaged
        }
        if snapshot.backlog is None or snapshot.done_without:
            self._unread.add(BACKLOG)
        if not any(probe.earlier for probe in snapshot.probes.values()):
            self._unread.add(WINDOW)
        self._checked = {of_node(name): node for name, node in checked.items()}

    def covers(self, place: str) -> bool:
        node, check_and_card = place[_NODE], place[_NODE.stop :]
        if self._is_blind or node in self._unread:
            return False
        return not check_and_card or node not in self._checked or _was_checked(self._checked[node], place)


def _was_checked(node: checklist.CheckedNode, place: str) -> bool:
    if place[_NODE.stop :] in _WITHOUT_CHECK:
        return _were_log_and_processes_read(node)
    check = next((name for name in node.results if tag(name) == place[_CHECK]), None)
    unchecked = node.unchecked_places(check) if check else set()
    return unchecked is not None and place[_CARD] not in map(tag, unchecked)


def _were_log_and_processes_read(node: checklist.CheckedNode) -> bool:
    if node.joined.report and node_status.kernel_log_failure(node.joined.report):
        return False
    return node.results["host-process"].checked or not node.joined.cards
