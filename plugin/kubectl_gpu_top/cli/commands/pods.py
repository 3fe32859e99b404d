"""The command `pods` lists the pods that hold or use a GPU."""

from dataclasses import dataclass

import click

from kubectl_gpu_top.cli import command, flags, object_names, output, sources, suggestions, views, waste_flags
from kubectl_gpu_top.core.answers import mig_advice, showback, summaries
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.render import pods as rows
from kubectl_gpu_top.render import showback as group_rows

_ONLY_WITH_GROUPS = [
    flags.time_option("--duration", "With --group-by: how long to sample", waste_flags.WASTE_WINDOW),
    flags.option(
        "--interval",
        "The time between samples (default 5s), or with --watch between refreshes (default 2s).",
        type=flags.duration(0.2),
    ),
    waste_flags.UTIL_THRESHOLD,
    *waste_flags.PRICES,
]


@dataclass(frozen=True, kw_only=True)
class Options(views.Options):
    waste: waste_flags.Options


def _rows(options: Options) -> output.Rows:
    if group_by := options.source.redactor.grouping(options.waste.group_by):
        columns = group_rows.columns(options.waste.price_table.currency, group_by)
        return output.Rows(columns, object_names.by_group(group_by))
    return output.Rows(rows.COLUMNS, object_names.POD)


@command.define(
    "pods",
    flags.name_argument("named", suggestions.pods, "Pod", many=True),
    views.WATCH,
    waste_flags.group_by("Show GPUs held, used and wasted, and their cost, by"),
    *_ONLY_WITH_GROUPS,
    *output.table_flags(columns=rows.COLUMNS),
    *flags.COLLECTING,
    needs=sources.Needs(only_selected_pods=True),
    rows=_rows,
    json_fields={
        "pods": list[summaries.PodUse],
        "groups": (list[showback.Group], []),
        "total": (showback.Group | None, None),
        "group_by": (str, ""),
        "mig_fits": (list[mig_advice.Fit], []),
        "window_seconds": (float, 0),
        "currency": (str | None, "USD"),
        "hours_per_month": (int, 0),
        "price_sources": (list[str], []),
    },
)
def run(options: Options) -> int:
    """Show each pod that holds or uses a GPU, or totals by team.

    A NAME is a pod's, or KIND/NAME for all the pods of a workload. Only their nodes are probed.

    Examples:
      # Show the largest users of GPU memory first
      kubectl gpu-top pods --sort-by mem-used

      # Keep watching two workloads
      kubectl gpu-top pods sts/chat job/finetune --watch

      # Choose the columns
      kubectl gpu-top pods -o custom-columns=POD:.pod,GPUS:.gpus,UTIL:.utilization_percent

      # Show what each team holds, uses and wastes over a minute, and the cost
      kubectl gpu-top pods --group-by label:team
    """
    if options.waste.group_by:
        if options.watch:
            raise click.UsageError("--group-by can't go with --watch.")
        return _show_groups(options.source, options.printing, options.waste)
    unused = {flag.name for flag in _ONLY_WITH_GROUPS}
    flags.refuse(unused - {"interval"} if options.watch else unused, "needs --group-by")
    return views.run(options, _show)


def _show_groups(source: sources.Source, printing: output.Options, options: waste_flags.Options) -> int:
    """Samples for a window, and prints what each group holds, uses and wastes."""
    table, group_by = options.price_table, source.redactor.grouping(options.group_by) or ""
    cluster, selection, view = waste_flags.sample(options, source)
    bill = showback.bill(cluster, view, selection, group_by, options.rules, table)
    view = selection.narrow_view(cluster, view)
    result = group_rows.build(bill, summaries.pods(cluster, view), group_by, table.currency)
    return views.show(printing, result, cluster, view)


def _show(printing: output.Options, selection: Selection, cluster: Cluster, view: model.View) -> int:
    view = selection.narrow_view(cluster, view)
    result = rows.build(summaries.pods(cluster, view))
    if selection.pods:
        result.empty = "No such pod holds or uses a GPU."
    return views.show(printing, result, cluster, view)
