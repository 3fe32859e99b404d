"""Says what a report could not see, so that its lack of items there is not taken for an all-clear."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers import audit, waste
from kubectl_gpu_top.core.answers.checks import coverage
from kubectl_gpu_top.core.answers.report.ledger import Ledger
from kubectl_gpu_top.core.answers.servers import rows as server_rows
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.errors import Problem
from kubectl_gpu_top.core.facts.snapshot import Snapshot

_SAVE = "To have them in a file, make it with kubectl gpu-top report --save FILE."


def find(
    snapshot: Snapshot, audited: audit.Audit, book: Ledger, servers: Sequence[server_rows.Server]
) -> list[Problem]:
    return [
        *_nodes(audited),
        *_cluster(snapshot),
        *_holdings(book, audited.joined),
        *_servers(snapshot, servers),
    ]


def _nodes(audited: audit.Audit) -> Iterator[Problem]:
    """Yields one problem for all the nodes that were not read for the same reason."""
    nodes = defaultdict(list)
    for finding in audited.findings:
        if finding.code == coverage.CODE:
            nodes[finding.message].append(finding.node)
    for message, names in nodes.items():
        yield Problem(f"{text.some(names)}: {message}", "kubectl gpu-top nodes says why.", "nodes")
    for node in audited.joined.nodes:
        for warning in node.warnings:
            yield Problem(f"{node.name}: {warning}", code="cards")


def _cluster(snapshot: Snapshot) -> Iterator[Problem]:
    yield from (gap.problem for gap in (*snapshot.gaps_that_matter(), *snapshot.done_without))
    if snapshot.interrupted:
        yield Problem("sampling was interrupted, so the window is shorter than was asked for", code="window")
    probes = [probe for probe in snapshot.probes.values() if probe.report]
    if probes and not any(probe.earlier for probe in probes):
        reason = "each card was read only once, which can't show a stalled job or an idle card"
        yield Problem(reason, "Run it with a --duration.", "window")
    if snapshot.backlog is None:
        yield Problem(
            "quotas, queues and events were not read, so work that has no pod yet is not seen", _SAVE, "backlog"
        )


def _holdings(book: Ledger, view: model.View) -> Iterator[Problem]:
    """Yields the workloads whose use of a card is unknown, on the nodes that were read."""
    rows = (share.row for share in book.shares if share.row and share.part == "unknown" and share.is_selected)
    unmeasured = [row for row in rows if view.by_node[row.node].cards and row.detail != waste.ONE_READING]
    if names := list(dict.fromkeys(waste.group_name("workload", row, {}) for row in unmeasured)):
        reason = f"the use of {text.plural(len(unmeasured), 'held device')} is unknown: {text.some(names)}"
        yield Problem(reason, "kubectl gpu-top waste says why.", "use")


def _servers(snapshot: Snapshot, servers: Sequence[server_rows.Server]) -> Iterator[Problem]:
    unknown = [server for server in servers if server.replicas_unread or server.verdict == "unknown"]
    if names := [f"{server.namespace}/{server.name}" for server in unknown]:
        remedy = _SAVE if snapshot.servers is None else "kubectl gpu-top servers says why."
        reason = f"the requests of {text.plural(len(names), 'inference server')} are unknown: {text.some(names)}"
        yield Problem(reason, remedy, "servers")
