"""The command `pods` lists the pods that hold or use a GPU."""

from dataclasses import dataclass

import click

from kubectl_gpu_top.cli import (
    command,
    flags,
    object_names,
    output,
    showback,
    sources,
    suggestions,
    views,
    waste_flags,
)
from kubectl_gpu_top.core.answers import mig_advice, summaries
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.answers.showback import Group
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.render import pods as rows
from kubectl_gpu_top.render import showback as group_rows


@dataclass(frozen=True, kw_only=True)
class Options(views.Options):
    waste: waste_flags.Options


def _rows(options: Options) -> output.Rows:
    if group_by := options.source.redactor.grouping(options.waste.group_by):
        return output.Rows(
            group_rows.columns(options.waste.price_table.currency, group_by), object_names.by_group(group_by)
        )
    return output.Rows(rows.COLUMNS, object_names.POD)


@command.define(
    "pods",
    flags.name_argument("named", suggestions.pods, "Pod", many=True),
    views.WATCH,
    *showback.FLAGS,
    *output.table_flags(columns=rows.COLUMNS),
    *flags.COLLECTING,
    needs=sources.Needs(only_selected_pods=True),
    rows=_rows,
    json_fields={
        "pods": list[summaries.PodUse],
        "groups": (list[Group], []),
        "total": (Group | None, None),
        "group_by": (str, ""),
        "mig_fits": (list[mig_advice.Fit], []),
        "window_seconds": (float, 0),
        "currency": (str | None, "USD"),
        "hours_per_month": (int, 0),
        "price_sources": (list[str], []),
    },
)
def run(options: Options) -> int:
    """Each pod that holds or uses a GPU, with its workload.

    A NAME is a pod's, or KIND/NAME for all the pods of a workload. Only their nodes are probed.

    Examples:
      # The largest users of GPU memory
      kubectl gpu-top pods --sort-by mem-used

      # Two workloads, again and again
      kubectl gpu-top pods deploy/chat job/finetune --watch

      # Columns of your own
      kubectl gpu-top pods -o custom-columns=POD:.pod,GPUS:.gpus,UTIL:.utilization_percent

      # Who holds what, without starting a probe
      kubectl gpu-top pods --api-only

      # What each team holds, uses and wastes, and what it costs, over a minute
      kubectl gpu-top pods --group-by label:team
    """
    if options.waste.group_by:
        if options.watch:
            raise click.UsageError("--group-by can't go with --watch.")
        return showback.run(options.source, options.printing, options.waste)
    showback.refuse_flags(options.watch)
    return views.run(options, _show)


def _show(printing: output.Options, selection: Selection, cluster: Cluster, view: model.View) -> int:
    view = selection.narrow_view(cluster, view)
    result = rows.build(summaries.pods(cluster, view))
    if selection.pods:
        result.empty = "No such pod holds or uses a GPU."
    return views.show(printing, result, cluster, view)
