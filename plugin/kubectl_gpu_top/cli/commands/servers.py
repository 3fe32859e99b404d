"""The command `servers` shows the load of inference servers, and what their tokens cost."""

import dataclasses

import click

from kubectl_gpu_top.cli import (
    acquire,
    command,
    console,
    flags,
    object_names,
    output,
    sources,
    suggestions,
    waste_flags,
)
from kubectl_gpu_top.core import errors, text
from kubectl_gpu_top.core.answers.servers import grouping, rows
from kubectl_gpu_top.core.attribution import join, model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.render import servers as server_rows

_NOT_ASKED = errors.Problem(
    "this source has no metrics of servers, so their load is unknown",
    "To have them in a file, make it with kubectl gpu-top servers --save FILE.",
)


@dataclasses.dataclass(frozen=True)
class Options(command.Options):
    waste: waste_flags.Options


def _rows(options: Options) -> output.Rows:
    currency = options.waste.price_table.currency
    if options.source.selection.job:
        return output.Rows(server_rows.replica_columns(currency), object_names.POD)
    return output.Rows(server_rows.columns(currency), object_names.KIND_AND_NAME)


@command.define(
    "servers",
    flags.name_argument("job", suggestions.servers),
    *waste_flags.sampling("30s", "5s"),
    *waste_flags.PRICES,
    *output.table_flags(columns=server_rows.columns("USD")),
    *flags.COLLECTING,
    needs=sources.Needs(only_selected_pods=True, whole_jobs=True, names_a_server=True),
    rows=_rows,
    json_fields={"servers": list[rows.Server], "currency": str | None, "replicas": (list[rows.Replica], [])},
)
def run(options: Options) -> int:
    """Show the load of inference servers, and what a token costs.

    It reads the metrics of vLLM, SGLang, TGI, Triton, NIM, TensorRT-LLM and llama.cpp, which takes your own right to
    pods/proxy or pods/portforward. With the NAME of a workload or of one of its pods, it prints a row for each replica.
    A pod that is not recognised as a server needs the annotation gpu-top/server: ENGINE:PORT.

    Examples:
      # List every server, worst first
      kubectl gpu-top servers

      # Watch one team's servers for five minutes
      kubectl gpu-top servers -n serving --duration 5m

      # Find the most expensive tokens, at your own price for a card
      kubectl gpu-top servers --hourly-rate 2.50 --sort-by mtok
    """
    source, table = options.source, options.waste.price_table
    if source.local:
        raise click.UsageError("servers finds and reaches servers through Kubernetes, so it can't go with --local.")
    window = waste_flags.sampling_window(options.waste, source, reads_servers=True)
    to_probe = _nodes_with_servers if source.save is None else None  # Any command may read a saved file.
    cluster, selection = acquire.cluster(source, window, to_probe=to_probe, reads_servers=True)
    view = join.view(cluster)
    servers = rows.find(cluster, view, selection, table)
    if selection.job and not servers:
        raise source.selection.no_such_server(cluster.unnarrowed)
    waste_flags.check_prices_fit(table, view)
    view = view.with_nodes(_nodes_with_servers(cluster.snapshot))
    build = server_rows.build_replicas if selection.job else server_rows.build
    output.show(options.printing, build(servers, table.currency), cluster.snapshot, view.nodes)
    return _conclude(cluster.snapshot, view, servers)


def _nodes_with_servers(snapshot: Snapshot) -> set[str]:
    groups = (group for workload in grouping.workloads(Cluster(snapshot)) for group in workload.groups)
    return {pod.spec.node_name for group in groups for pod in group.pods if pod.spec.node_name}


def _conclude(snapshot: Snapshot, view: model.View, servers: list[rows.Server]) -> int:
    """Warns of all that could not be read, and returns the exit status. Requests without cards are still a result."""
    status = output.conclude(snapshot, view.nodes)
    if snapshot.servers is None:
        if servers:
            console.warn(_NOT_ASKED)
        return status
    if status == console.NO_RESULT and all(server.replicas_unread == server.replicas for server in servers):
        return status
    problems = _unread(snapshot, servers)
    output.warn_of_first(problems, "problems: kubectl gpu-top servers NAME shows each replica.")
    return console.PARTIAL if problems or status != console.COMPLETE else console.COMPLETE


def _unread(snapshot: Snapshot, servers: list[rows.Server]) -> list[errors.Problem]:
    """Names the servers that have an unread replica, whose rows say why, and the replicas that were read in part."""
    unread = [f"{server.namespace}/{server.name}" for server in servers if server.replicas_unread]
    problems = [errors.Problem(f"not every replica's metrics were read: {text.some(unread)}")] if unread else []
    shown = {(replica.namespace, replica.pod) for server in servers for replica in server.pods}
    for pod in snapshot.pods:
        scrapes = (snapshot.servers or {}).get(pod.metadata.uid)
        if scrapes and scrapes.readings and scrapes.problem and pod.metadata.key in shown:
            reason = f"{'/'.join(pod.metadata.key)} was read for only a part of the window: {scrapes.problem.reason}"
            problems.append(errors.Problem(reason, scrapes.problem.remedy))
    return problems
