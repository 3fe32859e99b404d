"""The command `nodes` lists each GPU node's totals."""

from kubectl_gpu_top.cli import command, flags, live, object_names, output, sources, suggestions, views
from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.render import nodes as rows


@command.define(
    "nodes",
    flags.name_argument("named", suggestions.nodes_or_workloads, "Node", many=True),
    views.WATCH,
    live.INTERVAL,
    *output.table_flags(columns=rows.COLUMNS),
    *flags.COLLECTING_WHOLE_NODES,
    needs=sources.Needs(whole_nodes=True),
    rows=output.Rows(rows.COLUMNS, object_names.NODE),
    json_fields={"nodes": list[summaries.NodeUse]},
)
def run(options: views.Options) -> int:
    """Show each GPU node's totals, and how its probe went.

    -n, -l and KIND/NAME choose the nodes on which those pods hold or use a GPU. The totals are still the whole node's.

    Examples:
      # Probe only two nodes
      kubectl gpu-top nodes h100-1 h100-2

      # List the nodes on which a job runs, for kubectl
      kubectl gpu-top nodes job/distill -o name

      # Show the nodes that have a label
      kubectl gpu-top nodes --node-selector nvidia.com/gpu.product=Tesla-T4
    """
    return views.run(options, _show)


def _show(printing: output.Options, selection: Selection, cluster: Cluster, view: model.View) -> int:
    view = selection.narrow_to_nodes(cluster, view)
    return views.show(printing, rows.build(summaries.nodes(cluster, view)), cluster, view)
