"""Asks each of the other commands for its verdicts, and puts their items in order."""

from kubectl_gpu_top.core.answers import audit, mig_advice, owners, pod_use, prices, showback, snoozes, waste
from kubectl_gpu_top.core.answers.jobs import lasting, ranks
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.report import actions, drafts, faults, ledger, unseen, vacant, waiting, workloads
from kubectl_gpu_top.core.answers.report.model import Item, Report
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.answers.servers import rows as server_rows
from kubectl_gpu_top.core.attribution.checks.base import SEVERITIES
from kubectl_gpu_top.core.facts.cluster import Cluster, natural


def build(
    cluster: Cluster, selection: Selection, rules: waste.Rules, table: prices.Table, owner_label: str | None = None
) -> Report:
    audited = audit.run(cluster, selection, rules, table)
    view, holdings = audited.joined, audited.holdings
    book = ledger.Ledger(cluster, view, selection, holdings, table)
    jobs = _selected(cluster, selection, audited.jobs or lasting.judge(cluster, view))
    servers = server_rows.from_usages(cluster, view, selection, table, (holding.held for holding in holdings))
    uses = pod_use.judge_pods(cluster, view, rules, table, holdings=holdings)
    waits, unseen_waits = waiting.find(cluster, selection, uses)
    work = workloads.Workloads(cluster, book, jobs, servers, table)
    # A card's cost goes to the first of these items that is about it.
    items = [
        *work.stalled(),
        *work.underused(),
        *work.wasted(),
        *work.slow(),
        *work.oversized(_fits(cluster, holdings, selection, rules, table)),
        *faults.items(cluster, book, audited.findings),
        *vacant.items(cluster, view, book),
        *waiting.items(cluster, waits),
    ]
    waiting.link(items)
    advisor = actions.Actions(cluster, view, holdings, rules)
    known_owners = owners.Owners(cluster, owner_label)
    snoozed = snoozes.until(cluster)
    for item in items:
        pod_names = (pod.metadata.name for pod in item.basis.pods)
        item.snoozed_until = snoozed.of(item.category, item.node, item.namespace, pod_names)
        item.summary = drafts.sentence(item.summary)
        steps = advisor.steps(item)
        item.commands = [step.command for step in steps]
        item.basis.captions = {index: step.caption for index, step in enumerate(steps)}
        item.owner = _owner(known_owners, item)
    problems = [*unseen.find(cluster.snapshot, audited, book, jobs, servers), *unseen_waits]
    return Report(sorted(items, key=_urgency), book.totals(), problems, table.currency, view, audited, work.unjudged())


def _selected(cluster: Cluster, selection: Selection, jobs: list[job_rows.Judged]) -> list[job_rows.Judged]:
    """Selects as `jobs` does, and also by the names of pods and workloads."""

    def is_named(rank: ranks.Rank) -> bool:
        return selection.wants_pod(cluster, rank.namespace, rank.pod.metadata.uid if rank.pod else None, rank.pod_name)

    named = [job for job in jobs if not selection.pods or any(map(is_named, job.group.members))]
    return job_rows.select(cluster, named, selection)


def _fits(
    cluster: Cluster, holdings: list[waste.Judged], selection: Selection, rules: waste.Rules, table: prices.Table
) -> list[mig_advice.Fit]:
    """Returns showback's advice on slices. A short window proves none, which saves looking for it."""
    if all(holding.held.seconds < mig_advice.LEAST_SECONDS / 2 for holding in holdings):
        return []
    return mig_advice.proven(mig_advice.find(showback.uses_for_advice(cluster, holdings, selection, table), rules))


def _owner(known_owners: owners.Owners, item: Item) -> str | None:
    """Returns whom to tell. A fault is its node's owner's, unless it is a pod's use of a card that it was not given."""
    lead = item.basis.incident.lead if item.basis.incident else None
    if lead and lead.code == "ungranted-use":
        at_fault = [pod for pod in item.basis.pods if pod.metadata.key == (lead.namespace, lead.pod)]
        return known_owners.of(lead.namespace, at_fault, item.node)
    pods = item.basis.pods or known_owners.templates.get((item.namespace, item.kind, item.name), [])
    return known_owners.of(item.namespace, pods, item.node)


def _urgency(item: Item) -> tuple[object, ...]:
    """Returns a key that sorts what is critical first, and then the dearest."""
    by_severity = -SEVERITIES.index(item.severity)
    return item.severity != "critical", -(item.hourly_cost or 0), by_severity, -(item.gpus or 0), natural(item.title)
