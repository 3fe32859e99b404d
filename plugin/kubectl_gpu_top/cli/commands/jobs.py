"""`jobs`."""

import dataclasses

import click

from kubectl_gpu_top.cli import (
    acquire,
    alerts,
    command,
    flags,
    gate,
    object_names,
    output,
    sources,
    suggestions,
    waste_flags,
)
from kubectl_gpu_top.core.answers import names
from kubectl_gpu_top.core.answers.jobs import rows, verdicts
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.render import jobs as job_rows

_FAILURES = verdicts.WORST_FIRST[:4]


@dataclasses.dataclass(frozen=True)
class Options:
    source: sources.Source
    printing: output.Options
    waste: waste_flags.Options
    alerting: alerts.Options
    fail_on: verdicts.Verdict | None = None


def _rows(options: Options) -> output.Rows:
    if options.source.selection.job:
        return output.Rows(job_rows.RANK_COLUMNS, object_names.POD)
    return output.Rows(job_rows.columns(options.waste.price_table.currency), object_names.KIND_AND_NAME)


@command.define(
    "jobs",
    flags.name_argument("job", suggestions.jobs),
    *waste_flags.sampling("15s", "3s"),
    flags.option(
        "--fail-on",
        f"Exit with 4 on a verdict this bad, or worse: {', '.join(_FAILURES)}.",
        type=click.Choice(_FAILURES, case_sensitive=False),
        metavar="VERDICT",
    ),
    *waste_flags.PRICES,
    *alerts.FLAGS,
    *output.table_flags(columns=job_rows.columns("USD")),
    *flags.COLLECTING,
    needs=sources.Needs(only_selected_pods=True, whole_jobs=True),
    rows=_rows,
    json_fields={"jobs": list[rows.Job], "currency": str | None, "ranks": (list[rows.RankRow], [])},
)
def run(options: Options) -> int:
    """Which training job is stalled or slow, and which rank is to blame. With a name, a row for each of its ranks.

    Examples:
      # Every job, worst first
      kubectl gpu-top jobs

      # One job's ranks, with better evidence
      kubectl gpu-top jobs -n research pretrain --duration 5m

      # In a script
      kubectl gpu-top jobs --fail-on stalled
    """
    source, table = options.source, options.waste.price_table
    name = source.filters.job
    alerter = alerts.Alerter(options.alerting, source, options.waste.rules)
    guard = gate.Gate(source, bool(options.fail_on))
    cluster, selection = acquire.cluster(source, waste_flags.window(options.waste, source))
    view = join.view(cluster)
    guard.check_run(cluster, selection, view)
    waste_flags.check_prices_fit(table, view)
    every = rows.judge(cluster, view)
    judged = rows.chosen_ones(cluster, every, selection)
    jobs = [rows.job(each, table) for each in judged]
    if name and not jobs:
        output.conclude(cluster.snapshot, view.nodes)
        known = [job for each in every for job in names.of_job(each.group.namespace, each.group.kind, each.group.name)]
        raise source.selection.no_such_job(known, cluster.snapshot)
    ranks = [rank for each in judged for rank in rows.of_ranks(each)] if name else []
    result = job_rows.build_ranks(jobs, ranks, table.currency) if name else job_rows.build(jobs, table.currency)
    failures = _FAILURES[: _FAILURES.index(options.fail_on) + 1] if options.fail_on else ()
    failed = [found for found, job in zip(judged, jobs, strict=True) if job.verdict in failures]
    if options.fail_on and name:
        failed_pods = {rank.pod for found in failed for rank in rows.of_ranks(found)}
        result.may_name = lambda rank: rank.pod in failed_pods
    elif options.fail_on:
        result.may_name = lambda job: job.verdict in failures
    output.show(options.printing, result, cluster.snapshot, view.nodes)
    status = guard.status(bool(failed), output.conclude(cluster.snapshot, view.nodes))
    return alerter.jobs(jobs, table.currency, cluster.snapshot, view.nodes) or status
