"""`nodes`."""

from kubectl_gpu_top.cli import command, flags, live, output, sources, suggestions, views
from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.render import nodes as rows


@command.define(
    "nodes",
    flags.named("named", suggestions.nodes, "Node", many=True),
    views.WATCH,
    live.INTERVAL,
    *flags.output(columns=rows.COLUMNS),
    *flags.OF_WHOLE_NODES,
)
def run(options: views.Options) -> int:
    """Each GPU node's totals, and how its probe went.

    -n, -l and KIND/NAME choose the nodes on which those pods hold or use a GPU. The totals are still the whole node's.

    Examples:
      # Two nodes; no other is probed
      kubectl gpu-top nodes gpu-7 gpu-8

      # Where a job runs, for kubectl
      kubectl gpu-top nodes job/finetune -o name

      # One node pool
      kubectl gpu-top nodes --node-selector pool=training
    """
    return views.run(options, rows.COLUMNS, _show)


def _show(printing: output.Options, source: sources.Source, cluster: Cluster, view: model.View) -> int:
    view = source.selection.narrow_to_nodes(cluster, view)
    return views.show(printing, rows.build(summaries.nodes(cluster, view)), cluster, view)
