"""The command `jobs` finds stalled and slow training jobs."""

import dataclasses
from collections.abc import Collection

import click

from kubectl_gpu_top.cli import (
    acquire,
    alert_topics,
    alerts,
    command,
    flags,
    gate,
    object_names,
    output,
    sources,
    stack_flag,
    suggestions,
    views,
    waste_flags,
)
from kubectl_gpu_top.core.answers import names
from kubectl_gpu_top.core.answers.jobs import lasting, rows, verdicts
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.render import jobs as job_rows
from kubectl_gpu_top.render import listing
from kubectl_gpu_top.render import stacks as stack_rows

_FAILURES = verdicts.WORST_FIRST[:4]


@dataclasses.dataclass(frozen=True)
class Options(command.Options):
    waste: waste_flags.Options
    alerting: alerts.Options
    fail_on: verdicts.Verdict | None = None


def _rows(options: Options) -> output.Rows:
    if options.source.probe.stacks:
        return output.Rows(stack_rows.COLUMNS, object_names.KIND_AND_NAME)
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
    stack_flag.FLAG,
    *waste_flags.PRICES,
    *alerts.FLAGS,
    *output.table_flags(columns=job_rows.columns("USD")),
    *flags.COLLECTING,
    needs=sources.Needs(only_selected_pods=True, whole_jobs=True),
    rows=_rows,
    json_fields={"jobs": list[rows.Job], "currency": str | None, "ranks": (list[rows.RankRow], [])},
)
def run(options: Options) -> int:
    """Find stalled and slow training jobs, and the rank to blame.

    With a job's NAME, it prints a row for each of its ranks. Unless you give --duration, a job that seems stalled
    without a hard fault is watched for two minutes in all.

    Examples:
      # List every job, worst first
      kubectl gpu-top jobs

      # Watch one job's ranks for five minutes
      kubectl gpu-top jobs -n research distill --duration 5m

      # Show the line of Python at which each rank is
      kubectl gpu-top jobs -n research distill --stacks

      # Exit with 4 if a job is stalled
      kubectl gpu-top jobs --fail-on stalled
    """
    source, table = options.source, options.waste.price_table
    stack_flag.check_source(source)
    alerter = alerts.Alerter(options.alerting, source, options.waste.rules)
    guard = gate.Gate(source, bool(options.fail_on))
    window = waste_flags.sampling_window(options.waste, source)
    cluster, selection = acquire.cluster(source, window, settles_stalls=not flags.was_typed("duration"))
    view = join.view(cluster)
    guard.check_run(cluster, selection, view)
    waste_flags.check_prices_fit(table, view)
    all_judged = lasting.judge(cluster, view)
    judged = rows.select(cluster, all_judged, selection)
    if selection.job and not judged:
        output.conclude(cluster.snapshot, view.nodes)
        groups = (judged_job.group for judged_job in all_judged)
        known = [ref for group in groups for ref in names.job_refs(group.namespace, group.kind, group.name)]
        raise source.selection.no_such_job(known, cluster.snapshot)
    if source.probe.stacks:
        found = stack_flag.find(source, cluster.unnarrowed)
        judged = [rows.with_stacks(judged_job, found) for judged_job in judged]
    jobs = [rows.job(judged_job, table) for judged_job in judged]
    failures = _FAILURES[: _FAILURES.index(options.fail_on) + 1] if options.fail_on else ()
    if selection.job and not source.probe.stacks:
        result = _rank_listing(judged, jobs, table.currency, failures)
    else:
        result = _job_listing(options, judged, jobs)
        result.may_name = (lambda job: job.verdict in failures) if failures else None
    has_failed = any(job.verdict in failures for job in jobs)
    status = guard.status(has_failed, views.show(options.printing, result, cluster, view))
    topic = alert_topics.of_jobs(alerter.maker(cluster), judged, jobs, source.selection, table.currency)
    return alerter.send(topic, cluster.snapshot, view.nodes) or status


def _job_listing(options: Options, judged: list[rows.Judged], jobs: list[rows.Job]) -> listing.Listing:
    """Returns a row for each job, or with --stacks for each group of its ranks."""
    currency, is_named = options.waste.price_table.currency, bool(options.source.selection.job)
    if not options.source.probe.stacks:
        return job_rows.build(jobs, currency)
    result = stack_rows.build(jobs, currency, with_whole_stacks=is_named or options.printing.format == "wide")
    if is_named:
        result.extra["ranks"] = [rank for judged_job in judged for rank in rows.rank_rows(judged_job)]
    return result


def _rank_listing(
    judged: list[rows.Judged], jobs: list[rows.Job], currency: str | None, failures: Collection[str]
) -> listing.Listing:
    """Returns a row for each rank. With --fail-on, -o name prints only the pods of the jobs that failed."""
    ranks_by_job = [(job, rows.rank_rows(judged_job)) for judged_job, job in zip(judged, jobs, strict=True)]
    result = job_rows.build_ranks(jobs, [rank for _, ranks in ranks_by_job for rank in ranks], currency)
    if failures:
        failed_pods = {rank.pod for job, ranks in ranks_by_job if job.verdict in failures for rank in ranks}
        result.may_name = lambda rank: rank.pod in failed_pods
    return result
