"""`pods`."""

from dataclasses import dataclass

import click

from kubectl_gpu_top.cli import command, flags, output, showback, sources, suggestions, views, waste_flags
from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.render import pods as rows


@dataclass(frozen=True, kw_only=True)
class Options(views.PodOptions):
    waste: waste_flags.Options


@command.define(
    "pods",
    flags.named("named", suggestions.pods, "Pod", many=True),
    views.WATCH,
    *showback.FLAGS,
    *flags.output(columns=rows.COLUMNS),
    *flags.COLLECTING,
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
    return views.run(options, rows.COLUMNS, _show)


def _show(printing: output.Options, source: sources.Source, cluster: Cluster, view: model.View) -> int:
    view = source.selection.narrow_view(cluster, view)
    result = rows.build(summaries.pods(cluster, view))
    if source.named:
        result.empty = "No such pod holds or uses a GPU."
    return views.show(printing, result, cluster, view)
