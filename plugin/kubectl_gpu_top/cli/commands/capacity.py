"""The command `capacity` counts the GPUs that are free, and the pods that wait for them."""

from kubectl_gpu_top.cli import acquire, command, console, flags, object_names, output, sources
from kubectl_gpu_top.core.answers import capacity, demand
from kubectl_gpu_top.render import capacity as capacity_rows

_SOURCES = (
    flags.API_ONLY,
    flags.FROM,
    flags.DEMO,
    flags.SAVE,
    flags.REDACT,
    *flags.unlisted(flags.EPHEMERAL, flags.EXEC, *flags.PROBE),
)


@command.define(
    "capacity",
    *output.table_flags(output.WITH_METRICS, capacity_rows.COLUMNS),
    *flags.SELECTION,
    *_SOURCES,
    *flags.CONNECTION,
    needs=sources.Needs(whole_nodes=True),
    rows=output.Rows(capacity_rows.COLUMNS, object_names.ITS_NODE),
    json_fields={
        "rows": list[capacity.Row],
        "totals": list[capacity.Total],
        "pending": list[demand.Demand],
        "instances": list[capacity.Instance],
    },
)
def run(options: command.Options) -> int:
    """Count the free and reserved GPUs, and the pods that wait.

    It only reads the API. -n and -l narrow the pending pods and the VMs. What is free depends on every namespace.

    Examples:
      # See whether a pod with 8 GPUs would fit anywhere
      kubectl gpu-top capacity

      # Print metrics for node_exporter's textfile collector
      kubectl gpu-top capacity -o prometheus
    """
    cluster, selection = acquire.cluster(options.source, probes=False)
    rows, nodes = capacity.count(cluster)
    instances = capacity.instances(cluster, selection)
    if options.printing.format == "prometheus":
        from kubectl_gpu_top.render import metrics

        console.data(metrics.exposition(metrics.capacity_gauges(rows, instances)))
    else:
        pending = demand.pending(cluster, rows, selection)
        result = capacity_rows.build(rows, pending.demands, instances)
        result.warnings += pending.warnings
        output.show(options.printing, result, cluster.snapshot, nodes)
    return output.conclude(cluster.snapshot, nodes, needs_vmis=True)
