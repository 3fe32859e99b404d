"""Asks each of the other commands for its verdicts, and puts their items in order."""

from kubectl_gpu_top.core import errors, shell
from kubectl_gpu_top.core.answers import audit, mig_advice, owners, pod_use, prices, showback, waste
from kubectl_gpu_top.core.answers.jobs import lasting
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.report import actions, drafts, faults, ledger, unseen, vacant, waiting, workloads
from kubectl_gpu_top.core.answers.report.model import Item, Report
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.answers.servers import rows as server_rows
from kubectl_gpu_top.core.answers.why import rows as why_rows
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks.base import SEVERITIES
from kubectl_gpu_top.core.facts.cluster import Cluster, natural


def build(
    cluster: Cluster, selection: Selection, rules: waste.Rules, table: prices.Table, owner_label: str | None = None
) -> Report:
    audited = audit.run(cluster, selection, rules, table)
    view = audited.joined
    holdings = list(waste.judge_all(cluster, view, rules, table))
    book = ledger.Ledger(cluster, view, selection, holdings, table)
    jobs = job_rows.select(cluster, lasting.judge(cluster, view), selection)
    servers = server_rows.from_usages(cluster, view, selection, table, (holding.held for holding in holdings))
    waits = why_rows.Waiting(cluster, selection, use=pod_use.judge_pods(cluster, view, rules, table, holdings=holdings))
    work = workloads.Workloads(cluster, book, jobs, servers, table)
    # A card's cost goes to the first of these items that is about it.
    items = [
        *work.stalled(),
        *work.underused(),
        *work.wasted(),
        *work.slow(),
        *work.oversized(_fits(cluster, view, selection, rules, table)),
        *faults.items(cluster, book, audited.findings),
        *vacant.items(cluster, view, book),
        *waiting.items(cluster, waits.rows),
    ]
    waiting.link(items)
    steps = actions.Actions(cluster, view, holdings, rules)
    known_owners = owners.Owners(cluster, owner_label)
    for item in items:
        item.summary = drafts.sentence(item.summary)
        item.commands = _commands(steps, item)
        item.owner = known_owners.of(item.namespace, item.basis.pods, item.node)
    problems = [*unseen.find(cluster.snapshot, audited, book, servers), *map(errors.Problem, waits.warnings)]
    return Report(sorted(items, key=_urgency), book.totals(), problems, table.currency, view)


def _fits(
    cluster: Cluster, view: model.View, selection: Selection, rules: waste.Rules, table: prices.Table
) -> list[mig_advice.Fit]:
    return mig_advice.proven(showback.bill(cluster, view, selection, "namespace", rules, table).fits)


def _commands(steps: actions.Actions, item: Item) -> list[str]:
    basis = item.basis
    if basis.incident:
        return steps.for_fault(basis.incident.members)
    if basis.judged:
        return steps.for_job(basis.judged)
    if basis.wasted:
        return steps.for_waste(basis.wasted, basis.server)
    if basis.server:
        return steps.for_server(basis.server)
    if basis.waiting:
        return steps.for_waiting(basis.waiting)
    if basis.fit:
        template = "kubectl gpu-top pods -n {} --group-by workload --duration 30m"
        return [shell.command(template, basis.fit.namespace)]
    return steps.for_unheld(item.name)


def _urgency(item: Item) -> tuple[object, ...]:
    """Returns a key that sorts what is critical first, and then the dearest."""
    by_severity = -SEVERITIES.index(item.severity)
    return item.severity != "critical", -(item.hourly_cost or 0), by_severity, -(item.gpus or 0), natural(item.title)
