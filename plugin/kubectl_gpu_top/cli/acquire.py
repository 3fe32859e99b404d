"""Gets a command its snapshot, from the source that the flags name.

Collectors are imported where they are needed, so that a run loads only its own source's code.
"""

import contextlib
import dataclasses
import functools
import gc
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, NoReturn

import click

from kubectl_gpu_top.cli import console, notices, progress, sources
from kubectl_gpu_top.core import errors, shell, text
from kubectl_gpu_top.core.answers import names
from kubectl_gpu_top.core.answers.selection import Selection, known_work
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.render import formats

if TYPE_CHECKING:
    from kubectl_gpu_top.collect import in_pods, once, second_look, servers
    from kubectl_gpu_top.kube import api
    from kubectl_gpu_top.probing import probe_spec

NodeChooser = Callable[[Snapshot], Collection[str]]


@dataclasses.dataclass(frozen=True)
class _Plan:
    """What a live run does. `cluster` explains the fields."""

    window: settings.Window
    probes: bool
    to_probe: NodeChooser | None
    settles_stalls: bool
    reads_servers: bool
    servers_follow_probes: bool


@dataclasses.dataclass(frozen=True)
class _NoWatch:
    """Stands in for `servers.Watch` in a run that reads no server, which spares it that module's imports."""

    progress: Callable[[settings.Progress], None]

    def start(self, snapshot: Snapshot) -> None:
        pass

    def finish(self, snapshot: Snapshot) -> Snapshot:
        return snapshot


_SAMPLE_DATA = "Sample data: a recording of a test cluster with simulated GPUs, not your cluster."
_REDACTED = "Redacted: names, UUIDs and serials are pseudonyms, and match no real node or card."


def cluster(
    source: sources.Source,
    window: settings.Window | None = None,
    probes: bool = True,
    to_probe: NodeChooser | None = None,
    settles_stalls: bool = False,
    reads_servers: bool = False,
    servers_follow_probes: bool = False,
) -> tuple[Cluster, Selection]:
    """Collects, redacts and saves a snapshot. Returns it with the selection, which is in the same names.

    `to_probe` picks the only nodes that a live run probes, from what the API says and in the real names.
    With `settles_stalls`, a live run watches on where a job seems stalled; `jobs.lasting.judge` reads both looks.
    With `reads_servers`, a live run also reads the selected inference servers' metrics, over the same window.
    With `servers_follow_probes` too, it reads all those on the probed nodes instead.
    """
    if source.from_file is not None:
        _collect_garbage_rarely()
    plan = _Plan(window or settings.Window(), probes, to_probe, settles_stalls, reads_servers, servers_follow_probes)
    unnarrowed, real = _collect(source, plan)
    check_names(source.selection, real)
    shown = source.redactor.snapshot(real)
    shown_unnarrowed = shown if real is unnarrowed else source.redactor.snapshot(unnarrowed)
    selection = source.redactor.selection(source.selection, (unnarrowed, shown_unnarrowed))
    announce(shown)
    if reads_servers:
        _announce_forwarding(shown)
    try:
        sources.save(source, shown)
    except errors.GpuTopError as error:  # The result of a long window must not be lost with the file.
        console.fail_at_the_end(error.problem)
    warn_if_no_pod_matches(selection, shown)
    return Cluster(without_unused_nodes(source, selection, shown), shown_unnarrowed), selection


def _collect_garbage_rarely() -> None:
    """Raises the garbage collector's threshold until the command ends. Nearly all that a replay makes stays alive."""
    click.get_current_context().call_on_close(functools.partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(1_000_000)


def _collect(source: sources.Source, plan: _Plan) -> tuple[Snapshot, Snapshot]:
    """Returns all that was read, and the part of it that is on the selected nodes."""
    name = source.name
    sources.check_save(source)
    refuse_exec(source, source.exec)
    if name in ("--from", "--demo", "--local"):
        snapshot = (
            _from_this_machine(source, plan.window, plan.settles_stalls) if source.local else sources.load(source)
        )
        refuse_exec(source, snapshot.read_by_exec)
        _check_has_nodes(source, snapshot)
        return snapshot, source.selection.narrow_snapshot(snapshot)
    client = sources.connect(source.connection)
    # --exec lacks the readings that show a card spinning, so with it no job ever seems stalled.
    snapshot = source.with_cluster_name((_from_pods if source.exec else _from_cluster)(source, client, plan))
    if source.reads_snoozes:
        from kubectl_gpu_top.kube import outer_reader

        outer_reader.read(client, snapshot)
    return snapshot, snapshot


def _check_has_nodes(source: sources.Source, snapshot: Snapshot) -> None:
    """Refuses a file without nodes, unless the command is `why` and no flag picks nodes."""
    if not snapshot.knows_nodes and (source.selection.node_scope or not source.needs.backlog):
        raise errors.GpuTopError("the file has no nodes", "Only why can use it, without --node or --node-selector.")


def without_unused_nodes(source: sources.Source, selection: Selection, snapshot: Snapshot) -> Snapshot:
    """Cuts a snapshot down to the nodes that a live run without --save would have read."""
    return selection.narrow_to_used_nodes(snapshot) if source.needs.only_selected_pods or selection.pods else snapshot


def refuse_exec(source: sources.Source, is_from_exec: bool) -> None:
    if is_from_exec and source.needs.whole_nodes:
        command = click.get_current_context().command.name
        raise click.UsageError(
            f"{command} needs whole nodes, and --exec sees only some pods' GPUs. Use top, pods, procs, waste or tui."
        )


def announce(*snapshots: Snapshot) -> None:
    """Says so if what follows is not the cluster as it is."""
    if any(snapshot.sample_data for snapshot in snapshots):
        console.say(_SAMPLE_DATA)
    if any(snapshot.redaction for snapshot in snapshots):
        console.say(_REDACTED)
    for snapshot in snapshots:
        if snapshot.read_by_exec:
            console.say(f"Read inside the GPU pods of {snapshot.pod_scope}. Other pods and free cards are not seen.")


def _announce_forwarding(snapshot: Snapshot) -> None:
    if count := sum(scrapes.via == "portforward" for scrapes in (snapshot.servers or {}).values()):
        console.say(f"Reached {text.plural(count, 'pod')} through pods/portforward, as pods/proxy could not be used.")


def warn_if_no_pod_matches(selection: Selection, snapshot: Snapshot) -> None:
    """Warns if -n and -l match nothing, since a mistyped namespace would else read as an all-clear."""
    if not selection.pod_flags or not snapshot.knows_pods(selection.namespace) or selection.matches_any_work(snapshot):
        return
    namespaces = [] if selection.redact else [work.namespace for work in known_work(snapshot) if work.namespace]
    remedy = names.suggest(selection.namespace, "Namespace", namespaces, "Check the spelling.")
    console.warn(errors.Problem(f"no pod on a GPU node matches {' and '.join(selection.pod_flags)}", remedy))


def check_names(selection: Selection, real: Snapshot) -> None:
    """Raises if the name of a pod or a workload matches nothing, and warns if its pods all wait for a node."""
    selection.check_names(real)
    for name in selection.waiting(real):
        why = shell.command("kubectl gpu-top why {}", name.text)
        console.warn(errors.Problem(f"{name.text} waits for a node, so it holds no GPU yet", f"See {why}."))


def _from_this_machine(source: sources.Source, window: settings.Window, settles_stalls: bool) -> Snapshot:
    from kubectl_gpu_top.collect import local

    with progress.shown(window.duration_seconds) as update:
        snapshot = local.collect(source.probing, window, update)
    if settles_stalls:
        _look_again(source, snapshot, window, functools.partial(local.probe_again, source.probing))
    return source.with_cluster_name(snapshot)


def _look_again(
    source: sources.Source, snapshot: Snapshot, window: settings.Window, sample: "second_look.Sampler"
) -> None:
    """Adds a second look at the selected jobs that seem stalled, and tells the user what the wait is for."""
    from kubectl_gpu_top.collect import second_look

    look = second_look.SecondLook(snapshot, source.selection)
    if not look.jobs or snapshot.interrupted:
        return
    titles = ["/".join(filter(None, (job.group.namespace, job.group.name))) for job in look.jobs]
    subject = text.plural(len(titles), "job") if source.redact else text.some(titles)
    console.say(
        f"{subject} may be stalled, or only pausing. Watching {text.plural(len(look.nodes), 'node')} for up to "
        f"{text.duration(look.seconds)} more; Ctrl-C shows what is known."
    )
    with progress.shown(look.seconds, source.redact) as update:
        look.take(sample, window, update)


def exec_collector(source: sources.Source, client: "api.Api | None" = None) -> "in_pods.Collector":
    from kubectl_gpu_top.collect import in_pods

    client = client or sources.connect(source.connection)
    return in_pods.Collector(client, source.selection, source.all_namespaces, source.probe)


@contextlib.contextmanager
def _sampling(source: sources.Source, client: "api.Api", plan: _Plan) -> Iterator["servers.Watch | _NoWatch"]:
    """Shows the progress of a window, and reads the servers during it if the plan says so."""
    with progress.shown(plan.window.duration_seconds, source.redact) as update:
        if not plan.reads_servers:
            yield _NoWatch(update)
            return
        from kubectl_gpu_top.collect import servers

        watch = servers.Watch(client, source.selection, plan.window, update, plan.servers_follow_probes)
        with contextlib.closing(watch):
            yield watch


def _from_pods(source: sources.Source, client: "api.Api", plan: _Plan) -> Snapshot:
    collector = exec_collector(source, client)
    with _sampling(source, client, plan) as watch:
        watch.start(collector.listed)
        return watch.finish(collector.over(plan.window, watch.progress))


def check_names_in_cluster(client: "api.Api", selection: Selection) -> None:
    """Raises if a name matches nothing in the cluster."""
    _find_nodes(_collector(client, selection), selection)


def _collector(client: "api.Api", selection: Selection, with_backlog: bool = False) -> "once.Collector":
    from kubectl_gpu_top.collect import once

    if selection.pods or selection.job:  # A name is looked up among the pods of all nodes.
        selection = dataclasses.replace(selection, used_nodes_only=False)
    return once.Collector(client, selection, with_backlog)


def _find_nodes(collector: "once.Collector", selection: Selection, dry_run: bool = False) -> Snapshot:
    """Returns a snapshot of the nodes to probe. Names are checked first, so that a typo costs no run."""
    snapshot = collector.find_nodes(expect_workloads=not dry_run)
    if not (selection.pods or selection.job):
        return snapshot
    collector.read_workloads(snapshot)
    if snapshot.knows_pods(selection.namespace):  # Otherwise a probe may yet find the name.
        selection.check_names(snapshot)
        selection.check_job(snapshot)
    return selection.narrow_to_used_nodes(snapshot) if selection.used_nodes_only else snapshot


def _from_cluster(source: sources.Source, client: "api.Api", plan: _Plan) -> Snapshot:
    from kubectl_gpu_top.collect import once

    selection, window, to_probe = source.selection, plan.window, plan.to_probe
    has_names = selection.pods or selection.job
    collector = _collector(client, selection, source.needs.backlog)
    if not plan.probes or source.api_only:
        with_owners = plan.probes or source.save is not None
        snapshot = _find_nodes(collector, selection) if has_names else collector.from_api(with_owners)
        return _with_servers(source, client, plan, snapshot) if plan.reads_servers and not source.dry_run else snapshot
    # This comes before the progress bar, as a credential plugin may have to ask for a password.
    collector.expect_probes(source.probing, window, on_all=not (has_names or selection.used_nodes_only or to_probe))
    snapshot = _find_nodes(collector, selection, source.dry_run)
    if to_probe:
        collector.probe_only(snapshot, to_probe)
    if source.dry_run:
        _print_and_exit(collector.plan(snapshot, source.probing, window, tolerate_refusal=console.warn), source.format)
    planned = functools.partial(notices.announce, redact=source.redact)
    with _sampling(source, client, plan) as watch:
        observer = once.Observer(watch.progress, source.redactor.warn, planned, watch.start)
        snapshot = watch.finish(collector.with_probes(snapshot, source.probing, window, observer))

    def probe_again(watched: Snapshot, rest: settings.Window, update: "second_look.OnProgress") -> None:
        collector.probe_again(watched, source.probing, rest, once.Observer(update, source.redactor.warn))

    if plan.settles_stalls:
        _look_again(source, snapshot, window, probe_again)
    return snapshot


def _with_servers(source: sources.Source, client: "api.Api", plan: _Plan, snapshot: Snapshot) -> Snapshot:
    """Reads the servers over a window in which no card is sampled."""
    with _sampling(source, client, plan) as watch:
        watch.start(snapshot)
        return watch.finish(snapshot)


def _print_and_exit(run: "probe_spec.Run | None", output_format: str) -> NoReturn:
    """Prints the objects that a run would create."""
    from kubectl_gpu_top.probing import probe_spec

    if run:
        notices.announce(run)
    manifests = list(probe_spec.manifests(run)) if run else []
    as_list = {"apiVersion": "v1", "kind": "List", "items": manifests}
    console.data(formats.as_json(as_list) if output_format == "json" else formats.as_yaml(*manifests))
    raise click.exceptions.Exit(console.COMPLETE)
