"""Turns the verdicts of `jobs`, `servers` and `waste` into items."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers import mig_advice, prices, waste
from kubectl_gpu_top.core.answers.jobs import notes, ranks
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.report import drafts, ledger
from kubectl_gpu_top.core.answers.report.ledger import Ledger, Share
from kubectl_gpu_top.core.answers.report.model import Category, Item
from kubectl_gpu_top.core.answers.servers import rows as server_rows
from kubectl_gpu_top.core.attribution.model import Severity
from kubectl_gpu_top.core.facts.cluster import Cluster, natural


class Workloads:
    """Makes the items of workloads. A card's cost goes to the first item that is made about it."""

    def __init__(
        self,
        cluster: Cluster,
        book: Ledger,
        jobs: Sequence[job_rows.Judged],
        servers: Sequence[server_rows.Server],
        table: prices.Table,
    ) -> None:
        self._cluster, self._book, self._servers = cluster, book, servers
        self._jobs = [(judged, job_rows.job(judged, table)) for judged in jobs]
        self._with_verdict: dict[str, dict[drafts.Subject, server_rows.Server]] = defaultdict(dict)
        for server in servers:
            self._with_verdict[server.verdict][_name(server)] = server
        self._held: dict[tuple[str, str], list[Share]] = defaultdict(list)  # The key is a namespace and Kind/name.
        for share in book.shares:
            if share.grant:
                self._held[share.grant.namespace, waste.workload_name(share.grant)].append(share)

    def unjudged(self) -> list[drafts.Subject]:
        """Lists the jobs and servers whose lack of an item is no all-clear."""
        servers = (server for server in self._servers if server.replicas_unread or server.verdict == "unknown")
        return [*(_name(job) for _, job in self._jobs if job.verdict == "unknown"), *map(_name, servers)]

    def stalled(self) -> Iterator[Item]:
        """Yields the stalled jobs, and the servers whose engine stands still."""
        for server in self._with_verdict["stuck"].values():
            stuck = [replica for replica in server.pods if replica.verdict == "stuck"]
            yield self._of_server("stalled", "critical", server, stuck, f"The server is stuck: {server.evidence}")
        for judged, job in self._jobs:
            if job.verdict == "stalled" and _name(job) not in self._with_verdict["stuck"]:
                opening = "The job seems stalled" if job.needs_longer_look else "The job is stalled"
                yield self._of_job("stalled", "critical", judged, job, f"{opening}: {job.evidence}")

    def slow(self) -> Iterator[Item]:
        """Yields the jobs that one rank or their input holds back, and the servers that can't keep up."""
        for server in self._with_verdict["saturated"].values():
            summary = f"The server is saturated: {server.evidence}"
            yield self._of_server("slow", "warning", server, server.pods, summary)
        for judged, job in self._jobs:
            if _name(job) in self._with_verdict["saturated"]:
                continue
            if job.verdict == "straggler":
                yield self._of_job("slow", "warning", judged, job, f"The job is held back: {job.evidence}")
            elif job.verdict == "working" and (note := _why_slow(judged)):
                yield self._of_job("slow", "info", judged, job, f"The job works, but {note}")

    def wasted(self) -> Iterator[Item]:
        """Yields an item for each workload that wastes a card which is in no item yet."""
        servers = {(server.namespace, f"{server.kind}/{server.name}"): server for server in self._servers}
        for key, held in self._held.items():
            server = servers.get(key)
            shares = ledger.uncharged(share for share in held if share.part == "wasted" and share.is_selected)
            if server and _spare_replicas(server):  # It has an item, and it needs the replicas that are left.
                shares = [share for share in shares if share.row and share.row.may_be_ended]
            if shares:
                yield self._of_waste(_workload(*key), shares, held, server)

    def underused(self) -> Iterator[Item]:
        """Yields the servers that have more replicas than they use. Such an item costs only what those replicas do."""
        for server in self._servers:
            if spare := _spare_replicas(server):
                summary = f"The server is lightly used: {server.replicas_needed} of its {server.replicas} replicas"
                summary += f" would have carried its peak in {text.duration(server.window_seconds or 0)}"
                least_used = sorted(server.pods, key=lambda replica: replica.utilization_percent or 0)
                yield self._of_server("underused", "info", server, least_used[:spare], summary)
            elif starved := [replica for replica in server.pods if replica.mark == "starved"]:
                summary = f"Almost no request reaches {len(starved)} of the server's {server.replicas} replicas"
                yield self._of_server("underused", "info", server, starved, summary)

    def oversized(self, fits: Iterable[mig_advice.Fit]) -> Iterator[Item]:
        """Yields the workloads that would fit a slice and have no item yet. Such an item costs what it would save."""
        for fit in fits:
            held = self._held[fit.namespace, fit.workload]
            if not any(share.is_charged for share in held):
                shares = [share for share in held if share.is_selected and share.card.model == fit.model]
                summary = f"It holds {drafts.gpus(ledger.cards(shares))}, and each pod's peak in"
                summary += f" {text.duration(fit.window_seconds)} would fit a {fit.profile} MIG slice"
                workload = _workload(fit.namespace, fit.workload)
                item = drafts.about(self._cluster, "underused", "info", workload, shares, summary)
                item.hourly_cost = item.hourly_cost and round(item.hourly_cost * (1 - fit.card_fraction), 6)
                item.basis.fit = fit
                yield item

    def _of_job(
        self, category: Category, severity: Severity, judged: job_rows.Judged, job: job_rows.Job, summary: str
    ) -> Item:
        """Makes an item of the ranks that have the job's verdict. Its other replicas may be well."""
        pairs = zip(judged.group.rank_groups, judged.judgements, strict=True)
        members = [rank for peers, judgement in pairs if judgement.verdict == job.verdict for rank in peers.members]
        shares = [share for rank in members for share in self._shares_of(rank)]
        summary += f"; {job.fault}" if job.fault else ""
        item = drafts.about(self._cluster, category, severity, _name(job), shares, summary)
        item.basis.job, item.basis.judged = job, judged
        item.basis.nodes = sorted(filter(None, {rank.node for rank in members}), key=natural)
        item.node = drafts.only(suspect.node for suspect in job.suspects) or drafts.only(item.basis.nodes)
        return item

    def _shares_of(self, rank: ranks.Rank) -> Iterable[Share]:
        """Returns what a rank's pod holds of its device. Without a grant, that is what no pod holds of it."""
        held = self._book.of_pod.get(f"{rank.namespace}/{rank.pod_name}", [])
        if not (rank.gpu and rank.gpu.id):
            return held
        on_device = [share for share in self._book.on_node.get(rank.gpu.node, ()) if share.gpu.id == rank.gpu.id]
        return [share for share in on_device if share in held] or [share for share in on_device if not share.grant]

    def _of_server(
        self,
        category: Category,
        severity: Severity,
        server: server_rows.Server,
        replicas: Sequence[server_rows.Replica],
        summary: str,
    ) -> Item:
        shares = self._held_by(replicas)
        item = drafts.about(self._cluster, category, severity, _name(server), shares, summary)
        item.basis.server = server
        return item

    def _held_by(self, replicas: Sequence[server_rows.Replica]) -> list[Share]:
        pods = (f"{replica.namespace}/{pod}" for replica in replicas for pod in (replica.pod, *replica.workers))
        return [share for pod in pods for share in self._book.of_pod.get(pod, ())]

    def _of_waste(
        self, workload: drafts.Subject, shares: list[Share], held: list[Share], server: server_rows.Server | None
    ) -> Item:
        """Makes the item of a workload's wasted shares. `held` has all that it holds."""
        rows = [share.row for share in shares if share.row]
        severity: Severity = "warning" if any(row.may_be_ended for row in rows) else "info"
        item = drafts.about(self._cluster, "waste", severity, workload, shares, _how_wasted(rows, shares, held))
        item.basis.wasted, item.basis.server = rows, server
        return item


def _name(work: job_rows.Job | server_rows.Server) -> drafts.Subject:
    return work.namespace, work.kind, work.name


def _workload(namespace: str, kind_and_name: str) -> drafts.Subject:
    kind, _, name = kind_and_name.partition("/")
    return namespace, kind, name


def _spare_replicas(server: server_rows.Server) -> int:
    return server.replicas - (server.replicas_needed or server.replicas)


def _why_slow(judged: job_rows.Judged) -> str | None:
    """Returns what `jobs` notes about a job that works, if anything."""
    working = next(judgement for judgement in judged.judgements if judgement.verdict == "working")
    return next((note.evidence for note in notes.find(judged.group, working, has_stacks=False) if note.evidence), None)


def _how_wasted(rows: list[waste.Row], shares: list[Share], held: list[Share]) -> str:
    amount = drafts.gpus(ledger.cards(shares))
    if len(shares) < len(held):
        amount = f"{len(shares):,} of its {len(held):,} GPUs"
    if all(row.reason == "not-running" for row in rows):
        return f"It is not running ({rows[0].detail}), and holds {amount} for nothing"
    if all(row.never_served for row in rows):
        return f"It holds {amount} for a server that nobody has used"
    window = text.duration(min(row.window_seconds or 0 for row in rows if row.reason != "not-running"))
    if all(row.has_served for row in rows):
        return f"The server barely used {amount} in {window}, and may be between requests"
    return (
        f"It {'only spun' if all(row.reason == 'spinning' for row in rows) else 'did no work'} on {amount} in {window}"
    )
