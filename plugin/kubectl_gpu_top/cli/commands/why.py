"""The command `why` explains why GPU work waits."""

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
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import names, pod_use
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.answers.why import rows
from kubectl_gpu_top.core.attribution import join, model, trimming
from kubectl_gpu_top.core.facts import admission, objects
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Gap, Snapshot
from kubectl_gpu_top.core.text import some
from kubectl_gpu_top.render import why as why_rows

_EPHEMERAL = flags.Flag(
    "Source", "--ephemeral", "Also probe the nodes in question, to see which pods in the way are idle.", is_flag=True
)
_SOURCES = (flags.FROM, flags.DEMO, flags.SAVE, flags.REDACT, *flags.unlisted(flags.API_ONLY, flags.EXEC, flags.LOCAL))
_NO_BACKLOG = errors.Problem(
    "the snapshot has no quotas, queues or events, so work that has no pod yet is not seen",
    "Save one with kubectl gpu-top why --save FILE.",
)


@dataclasses.dataclass(frozen=True)
class Options(command.Options):
    waste: waste_flags.Options


@command.define(
    "why",
    flags.name_argument("work", suggestions.waiting),
    *waste_flags.sampling("10s", "2s"),
    waste_flags.UTIL_THRESHOLD,
    *waste_flags.PRICES,
    *output.table_flags(columns=why_rows.COLUMNS),
    *flags.SELECTION,
    _EPHEMERAL,
    *_SOURCES,
    *flags.CONNECTION,
    *flags.PROBE,
    flags.DRY_RUN,
    needs=sources.Needs(backlog=True),
    rows=output.Rows(why_rows.COLUMNS, object_names.KIND_AND_NAME),
    json_fields={"waiting": list[rows.Row], "currency": str | None},
)
def run(options: Options) -> int:
    """Explain why GPU work waits, and what would unblock it.

    It only reads the API, unless you pass --ephemeral. NAME is a pod's or a workload's, also as KIND/NAME.

    Examples:
      # Explain everything that waits
      kubectl gpu-top why

      # Explain one job, and check whether the pods in its way are idle
      kubectl gpu-top why -n research pretrain --ephemeral
    """
    table = options.waste.price_table
    cluster, selection = _read(options)
    snapshot = cluster.snapshot
    view = join.view(cluster) if snapshot.probes else None
    if view:
        waste_flags.check_prices_fit(table, view)
    use = pod_use.judge_pods(cluster, view, options.waste.rules, table) if view else {}
    nodes = view.nodes if view else [model.NodeStatus(name=name, status="ok") for name in cluster.nodes]
    waiting = rows.Waiting(cluster, selection, selection.work, use)
    result = why_rows.build(waiting.rows, table.currency, view is not None)
    result.warnings += waiting.warnings
    if snapshot.done_without or snapshot.gaps_that_matter():
        result.empty = "No GPU work was seen to wait."
    if not snapshot.knows_nodes:
        result.footer = []  # It suggests --ephemeral, which needs the nodes.
    result.footer += _namespaces_seen(snapshot, selection)
    result.footer += _not_started(cluster, selection)
    if selection.work and not waiting.rows:
        if not (placed := _why_not_waiting(cluster, selection)):
            output.conclude(snapshot, nodes)
            raise _no_such_work(options.source.selection, cluster, waiting.known_objects)
        result.empty = placed
    output.show(options.printing, result, snapshot, nodes)
    status = output.conclude(snapshot, nodes)
    return console.PARTIAL if status == console.NO_RESULT else status  # The reasons need no probe.


def _read(options: Options) -> tuple[Cluster, Selection]:
    """Gets the snapshot. With --ephemeral it probes only the nodes whose pods are in some waiting work's way."""
    source = options.source
    if source.name in ("--exec", "--local"):
        raise click.UsageError(f"why needs the cluster's nodes and pods, which {source.name} doesn't read.")
    probes = source.ephemeral or source.dry_run
    if flags.was_typed("duration") and source.name == "--ephemeral" and not probes:
        console.warn(errors.Problem("--duration has no effect without --ephemeral"))

    def nodes_to_probe(real: Snapshot) -> set[str]:
        return rows.Waiting(Cluster(real), source.selection, source.selection.work).nodes_with_blockers

    window = waste_flags.sampling_window(options.waste, source)
    reads_servers = probes and waste_flags.reads_servers(options.waste, source)
    cluster, selection = acquire.cluster(
        source, window, probes, nodes_to_probe, reads_servers=reads_servers, servers_follow_probes=True
    )
    snapshot = cluster.snapshot
    if snapshot.source in ("exec", "local"):
        reason = f"the snapshot was taken with --{snapshot.source}, and has no pods that wait"
        raise errors.GpuTopError(reason, _NO_BACKLOG.remedy)
    _check_sees_pods(snapshot, selection)
    if probes and not snapshot.knows_nodes:
        remedy = "To see whether your own pods use their GPUs, run kubectl gpu-top waste --exec."
        console.warn(errors.Problem("no node could be listed, so none was probed", remedy))
    if snapshot.backlog is None:
        snapshot.done_without = [*snapshot.done_without, Gap("backlog", _NO_BACKLOG)]
    return cluster, selection


def _check_sees_pods(snapshot: Snapshot, selection: Selection) -> None:
    """Raises if the cluster showed neither nodes nor the pods in question, since an empty answer would mislead."""
    gap = snapshot.gap("pods")
    if snapshot.knows_nodes or gap is None or not snapshot.context:  # A dump has no context, and may well lack pods.
        return
    if not gap.listed_namespaces or (selection.namespace and not snapshot.knows_pods(selection.namespace)):
        where = selection.namespace or "your context's namespace"
        example = f", such as {gap.listed_namespaces[0]}" if gap.listed_namespaces else ""
        raise errors.GpuTopError(
            f"you may list neither nodes nor the pods of {where}", f"Name a namespace of yours with -n{example}."
        )


def _namespaces_seen(snapshot: Snapshot, selection: Selection) -> list[str]:
    """Returns a footer that says which namespaces the answer covers, if the user asked about all and got only some."""
    gap = snapshot.gap("pods")
    if selection.namespace or not (gap and gap.listed_namespaces):
        return []
    return [f"Only the pods of {some(gap.listed_namespaces)} were seen. Choose another namespace with -n."]


def _scheduled_pods(cluster: Cluster, selection: Selection) -> list[objects.Pod]:
    """Returns the selected pods that have a node."""
    return [
        pod
        for pod in cluster.snapshot.pods
        if pod.spec.node_name and selection.wants_labels(pod.metadata.namespace, pod.metadata.labels)
        if not selection.work or names.any_match(selection.work, names.pod_refs(cluster, pod))
    ]


def _not_started(cluster: Cluster, selection: Selection) -> list[str]:
    """Returns a footer about the pods that have their GPUs and have not started, which kubectl calls Pending too."""
    stuck = [
        f"{'/'.join(pod.metadata.key)} ({pod.why_not_running(set()) or 'Pending'})"
        for pod in _scheduled_pods(cluster, selection)
        if pod.active and pod.status.phase == "Pending" and trimming.wants_gpu(pod)
        if admission.was_admitted(pod) or pod.spec.node_name not in cluster.refused_on
    ]
    return [f"Given GPUs, but not started: {some(stuck)}."] if stuck else []


def _why_not_waiting(cluster: Cluster, selection: Selection) -> str | None:
    """Says where the named work's pods are, if they have a node."""
    whereabouts = [
        f"{'/'.join(pod.metadata.key)} is {pod.status.reason or pod.status.phase} on {pod.spec.node_name}"
        for pod in _scheduled_pods(cluster, selection)
    ]
    return f"It doesn't wait for a GPU: {some(whereabouts)}." if whereabouts else None


def _no_such_work(typed: Selection, cluster: Cluster, waiting: list[names.ObjectRef]) -> names.NotFoundError:
    gpu_pods = filter(trimming.wants_gpu, cluster.snapshot.pods)
    known = [*waiting, *(ref for pod in gpu_pods for ref in names.pod_refs(cluster, pod))]
    reason = f"no GPU work that waits or runs is named {names.quoted(typed.work)}"
    return typed.not_found(reason, typed.work, known, cluster.snapshot, "why")
