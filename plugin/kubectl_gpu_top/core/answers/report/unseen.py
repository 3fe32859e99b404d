"""Says what a report could not see, so that its lack of items there is not taken for an all-clear."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers import audit, waste
from kubectl_gpu_top.core.answers.checks import coverage
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.report.ledger import Ledger
from kubectl_gpu_top.core.answers.servers import rows as server_rows
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.errors import Problem
from kubectl_gpu_top.core.facts.snapshot import Snapshot

SAVE = "To have them in a file, make it with kubectl gpu-top report --save FILE."


def find(
    snapshot: Snapshot,
    audited: audit.Audit,
    book: Ledger,
    jobs: Sequence[job_rows.Judged],
    servers: Sequence[server_rows.Server],
) -> list[Problem]:
    """Returns one problem for each kind of blind spot, the widest first."""
    return [
        *_nodes(audited),
        *_cluster(snapshot),
        *_jobs(jobs),
        *_holdings(book, audited.joined),
        *_health(audited.view),
        *_servers(snapshot, servers),
    ]


def _nodes(audited: audit.Audit) -> Iterator[Problem]:
    """Yields one problem for all the nodes that were not read for the same reason."""
    by_reason = defaultdict(list)
    for finding in audited.findings:
        if finding.code == coverage.CODE:
            by_reason[finding.message].append(finding.node)
    for node in audited.whole_nodes.nodes:
        for warning in node.warnings:
            by_reason[warning].append(node.name)
    for reason, names in by_reason.items():
        yield Problem(f"{text.some(names)}: {reason}", "For more, see kubectl gpu-top nodes.", "nodes")


def _cluster(snapshot: Snapshot) -> Iterator[Problem]:
    yield from (gap.problem for gap in (*snapshot.gaps_that_matter(), *snapshot.done_without))
    if snapshot.interrupted:
        yield Problem("sampling was interrupted, so the window is shorter than was asked for", code="window")
    probes = [probe for probe in snapshot.probes.values() if probe.report]
    if probes and not any(probe.earlier for probe in probes):
        reason = "each card was read only once, which can't show a stalled job or an idle card"
        yield Problem(reason, "Run it with a --duration.", "window")


def _jobs(jobs: Sequence[job_rows.Judged]) -> Iterator[Problem]:
    """Yields the jobs that spin and have no verdict, since any of them may be stalled."""
    in_doubt = [
        "/".join(filter(None, (job.group.namespace, job.group.name)))
        for job in jobs
        for peers, judgement in zip(job.group.rank_groups, job.judgements, strict=True)
        if judgement.verdict == "unknown" and any(rank.activity == "spinning" for rank in peers.members)
    ]
    if names := list(dict.fromkeys(in_doubt)):
        yield Problem(
            f"{text.some(names)} may be stalled, or may only have paused", "Watch with kubectl gpu-top jobs.", "jobs"
        )


def _holdings(book: Ledger, view: model.View) -> Iterator[Problem]:
    """Yields the workloads whose use of a card is unknown, on the nodes that were read."""
    rows = (share.row for share in book.shares if share.row and share.part == "unknown" and share.is_selected)
    unmeasured = [row for row in rows if view.by_node[row.node].cards and row.detail != waste.ONE_READING]
    if names := list(
        dict.fromkeys(f"{row.namespace}/{waste.workload_name(row).partition('/')[2]}" for row in unmeasured)
    ):
        reason = f"the use of {text.plural(len(unmeasured), 'held device')} is unknown: {text.some(names)}"
        yield Problem(reason, "For why, see kubectl gpu-top waste.", "use")


def _health(view: model.View) -> Iterator[Problem]:
    """Yields the cards that a probe found and could not examine, such as those that are bound to VMs."""
    cards = (gpu for gpu in view.gpus if gpu.id and gpu.kind == "card")
    if names := [f"{gpu.node}/{gpu.device}" for gpu in cards if not (gpu.health_known or gpu.serious_faults)]:
        reason = f"the health of {text.plural(len(names), 'card')} is unknown: {text.some(names)}"
        yield Problem(reason, "For why, see kubectl gpu-top audit --checks.", "health")


def _servers(snapshot: Snapshot, servers: Sequence[server_rows.Server]) -> Iterator[Problem]:
    unknown = [server for server in servers if server.replicas_unread or server.verdict == "unknown"]
    if names := [f"{server.namespace}/{server.name}" for server in unknown]:
        remedy = SAVE if snapshot.servers is None else "For why, see kubectl gpu-top servers."
        reason = f"the requests of {text.plural(len(names), 'inference server')} are unknown: {text.some(names)}"
        yield Problem(reason, remedy, "servers")
