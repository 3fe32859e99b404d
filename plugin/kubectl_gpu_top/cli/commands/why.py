"""`why`."""

import dataclasses
from collections.abc import Sequence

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
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Gap, Snapshot
from kubectl_gpu_top.render import text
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
class Options:
    source: sources.Source
    printing: output.Options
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
    """Why GPU work waits, and what would unblock it. It only reads the API, unless you pass --ephemeral.

    NAME is a pod's or a workload's, also as job/NAME, deploy/NAME or pod/NAME.

    Examples:
      # Everything that waits
      kubectl gpu-top why

      # One job, and whether the pods in its way are idle
      kubectl gpu-top why -n research job/pretrain --ephemeral
    """
    source, table = options.source, options.waste.price_table
    if source.name in ("--exec", "--local"):
        raise click.UsageError(f"why needs the cluster's nodes and pods, which {source.name} doesn't read.")
    probes = source.ephemeral or source.dry_run
    if flags.was_typed("duration") and source.name == "--ephemeral" and not probes:
        console.warn(errors.Problem("--duration has no effect without --ephemeral"))

    def in_question(snapshot: Snapshot) -> set[str]:
        return rows.Waiting(Cluster(snapshot), source.selection, source.selection.work).nodes_in_question

    cluster, selection = acquire.cluster(source, waste_flags.window(options.waste, source), probes, in_question)
    snapshot = cluster.snapshot
    if snapshot.source in ("exec", "local"):
        raise errors.GpuTopError(
            f"the snapshot was taken with --{snapshot.source}, and has no pods that wait", _NO_BACKLOG.remedy
        )
    if snapshot.backlog is None:
        snapshot.done_without = [*snapshot.done_without, Gap("backlog", _NO_BACKLOG)]
    named = selection.work
    view = join.view(cluster) if snapshot.probes else None
    if view:
        waste_flags.check_prices_fit(table, view)
    use = pod_use.of_pods(cluster, view, options.waste.rules, table) if view else {}
    nodes = view.nodes if view else [model.NodeStatus(name=name, status="ok") for name in cluster.nodes]
    waiting = rows.Waiting(cluster, selection, named, use)
    result = why_rows.build(waiting.rows, table.currency, view is not None)
    result.warnings += waiting.doubts.warnings
    if snapshot.done_without or snapshot.gaps_that_matter():
        result.empty = "No GPU work was seen to wait."
    result.footer += _not_started(cluster, selection, named)
    if named and not waiting.rows:
        if not (placed := _placed(cluster, selection, named)):
            output.conclude(snapshot, nodes)
            raise _unknown(options, cluster, waiting.things)
        result.empty = placed
    output.show(options.printing, result, snapshot, nodes)
    status = output.conclude(snapshot, nodes)
    return console.PARTIAL if status == console.NO_RESULT else status  # the reasons need no probe


def _bound(cluster: Cluster, selection: Selection, named: Sequence[names.Name]) -> list[objects.Pod]:
    return [
        pod
        for pod in cluster.snapshot.pods
        if pod.spec.node_name and selection.wants_labels(pod.metadata.namespace, pod.metadata.labels)
        if not named or any(each.among(names.of_pod(cluster, pod)) for each in named)
    ]


def _not_started(cluster: Cluster, selection: Selection, named: Sequence[names.Name]) -> list[str]:
    """kubectl calls these Pending too."""
    stuck = [
        f"{'/'.join(pod.metadata.key)} ({pod.why_not_running(set()) or 'Pending'})"
        for pod in _bound(cluster, selection, named)
        if pod.active and pod.status.phase == "Pending" and trimming.wants_gpu(pod)
    ]
    return [f"Given GPUs, but not started: {text.some(stuck)}."] if stuck else []


def _placed(cluster: Cluster, selection: Selection, named: Sequence[names.Name]) -> str | None:
    pods = _bound(cluster, selection, named)
    where = [f"{'/'.join(p.metadata.key)} is {p.status.reason or p.status.phase} on {p.spec.node_name}" for p in pods]
    return f"It doesn't wait for a GPU: {text.some(where)}." if pods else None


def _unknown(options: Options, cluster: Cluster, waiting: list[names.ObjectRef]) -> names.NotFoundError:
    known = [
        *waiting,
        *(each for pod in cluster.snapshot.pods if trimming.wants_gpu(pod) for each in names.of_pod(cluster, pod)),
    ]
    reason = f"no GPU work that waits or runs is named {names.quoted(options.source.selection.work)}"
    return options.source.selection.not_found(reason, options.source.selection.work, known, cluster.snapshot, "why")
