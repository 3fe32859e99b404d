"""The command `procs` lists the processes on each GPU."""

from kubectl_gpu_top.cli import command, console, flags, live, object_names, output, sources, suggestions, views
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.render import procs as rows


@command.define(
    "procs",
    flags.name_argument("named", suggestions.pods, "Pod", many=True),
    views.WATCH,
    live.INTERVAL,
    *output.table_flags(output.WITH_METRICS, rows.COLUMNS),
    *flags.COLLECTING,
    needs=sources.Needs(only_selected_pods=True),
    rows=output.Rows(rows.COLUMNS, object_names.POD),
    json_fields={"processes": list[summaries.ProcessUse]},
)
def run(options: views.Options) -> int:
    """Show each process on a GPU, and whether its pod holds the GPU.

    Examples:
      # Show what runs on one node, with command lines
      kubectl gpu-top procs --node a100-1 --cmdline -o wide

      # Show what runs in one workload
      kubectl gpu-top procs deploy/coder
    """
    return views.run(options, _show)


def _show(printing: output.Options, selection: Selection, cluster: Cluster, view: model.View) -> int:
    unknown = summaries.devices_with_unknown_processes(view)
    view = selection.narrow_view(cluster, view)
    if printing.format != "prometheus":
        return views.show(printing, rows.build(summaries.processes(view), unknown), cluster, view)
    from kubectl_gpu_top.render import metrics

    console.data(metrics.exposition(metrics.process_gauges(view)))
    for warning in rows.warnings(unknown):
        console.warn(errors.Problem(warning))
    return output.conclude(cluster.snapshot, view.nodes)
