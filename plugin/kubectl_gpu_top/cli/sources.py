"""Gets a command its snapshot, from the source that the flags name.

Collectors, files and redaction are imported where they are needed, so that a run loads only its own source's code.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import click

from kubectl_gpu_top.cli import console, notices, progress
from kubectl_gpu_top.core import errors, shell
from kubectl_gpu_top.core.answers.names import Name, ObjectRef, remedy
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts import backlog, objects
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.kube import kubeconfig
from kubectl_gpu_top.render import formats

if TYPE_CHECKING:
    from kubectl_gpu_top.collect import in_pods as pod_collector
    from kubectl_gpu_top.collect import once
    from kubectl_gpu_top.core.privacy import pseudonyms
    from kubectl_gpu_top.kube import api

NodeChooser = Callable[[Snapshot], Collection[str]]

_SHORTEST_KEY_BYTES = 16
_SAMPLE_DATA = "Sample data: a recording of a test cluster with simulated GPUs, not your cluster."
_REDACTED = "Redacted: names, UUIDs and serials are pseudonyms, and match no real node or card."


@dataclass(frozen=True)
class Source:
    """The flags that say where facts come from, and which of them are wanted."""

    filters: Selection
    connection: kubeconfig.Connection
    probe: settings.Options
    named: tuple[Name, ...] = ()  # the arguments: nodes, pods and workloads
    all_namespaces: bool = False
    ephemeral: bool = False
    api_only: bool = False
    exec: bool = False
    from_file: str | None = None
    local: bool = False
    demo: bool = False
    save: str | None = None
    redact: bool = False
    dry_run: bool = False
    format: str = "table"  # of a dry run's objects
    prices: str | None = None  # one more file that must not be overwritten
    is_about_pods: ClassVar[bool] = False
    shows_findings: ClassVar[bool] = False
    reads_backlog: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.redact:
            _redaction_key()  # A short key is refused now, and not once the probes have run.

    @property
    def name(self) -> str:
        """The one source flag in force."""
        switches = {"--ephemeral": self.ephemeral, "--api-only": self.api_only, "--from": self.from_file is not None}
        switches |= {"--exec": self.exec, "--local": self.local, "--demo": self.demo}
        given = [flag for flag, on in switches.items() if on]
        if len(given) > 1:
            raise click.UsageError(f"{given[0]} and {given[1]} are different sources; choose one.")
        name = given[0] if given else "--ephemeral"
        if self.dry_run and (name != "--ephemeral" or self.save or self.redact):
            other = "--save" if self.save else "--redact" if self.redact else name
            raise click.UsageError(f"--dry-run shows the probes that would be launched, so it can't go with {other}.")
        return name

    @property
    def probing(self) -> settings.Options:
        """Slow readings are taken only if something shows them, as any command may do from a saved file."""
        return dataclasses.replace(self.probe, thorough=self.shows_findings or self.save is not None)

    @functools.cached_property
    def names(self) -> "pseudonyms.Pseudonyms | None":
        """The pseudonyms of a run with --redact."""
        if not self.redact:
            return None
        from kubectl_gpu_top.core.privacy import pseudonyms

        return pseudonyms.Pseudonyms(_redaction_key())

    @property
    def requested(self) -> Selection:
        """The selection, in the real names."""
        wanted = dataclasses.replace(self.filters, namespace=None) if self.all_namespaces else self.filters
        nodes = tuple(each.name for each in self.named if each.is_of_a_node)
        pods = tuple(each for each in self.named if not each.is_of_a_node)
        wanted = dataclasses.replace(wanted, node=wanted.node + nodes, pods=pods)
        used_only = (self.is_about_pods or bool(pods)) and wanted.narrows_pods and self.save is None
        return dataclasses.replace(wanted, used_nodes_only=used_only)

    @property
    def selection(self) -> Selection:
        """The selection, in the names of the snapshot that `acquire` gives."""
        if not self.names:
            return self.requested
        from kubectl_gpu_top.core.privacy import redaction

        return redaction.translate(self.requested, self.names)

    def grouping(self, group_by: str | None) -> str | None:
        """Likewise for --group-by."""
        if self.names and group_by and group_by.startswith("label:"):
            from kubectl_gpu_top.core.privacy import labels

            return "label:" + labels.tenant_key(self.names, group_by.removeprefix("label:"))
        return group_by

    def redacted(self, snapshot: Snapshot) -> Snapshot:
        if not self.names:
            return snapshot
        from kubectl_gpu_top.core.privacy import redaction

        return redaction.redact(snapshot, self.names)

    def warn_of_probes(self, problem: errors.Problem) -> None:
        """About their removal. Only the reason holds names."""
        from kubectl_gpu_top.core.privacy import free_text

        console.warn(errors.Problem(free_text.scrub(problem.reason), problem.remedy) if self.redact else problem)

    def relevant(self, snapshot: Snapshot) -> Snapshot:
        """Once it is saved, a snapshot is cut down to what a live run without --save would have read."""
        return self.selection.narrow_to_used_nodes(snapshot) if self.is_about_pods or self.requested.pods else snapshot


class PodSource(Source):
    """For a command whose rows are pods'. With -n or -l, nodes that have no such pod are none of its concern."""

    is_about_pods = True


class FindingsSource(Source):
    shows_findings = True


def _redaction_key() -> bytes:
    """A redacted file holds the key's fingerprint, against which a short key could be found by trying."""
    key = os.fsencode(os.environ.get("GPU_TOP_REDACT_KEY", "")) or os.urandom(32)
    if len(key) < _SHORTEST_KEY_BYTES:
        raise click.UsageError(
            f"GPU_TOP_REDACT_KEY has fewer than {_SHORTEST_KEY_BYTES} characters, so it could be guessed and the names "
            "recovered. Make one with openssl rand -hex 32."
        )
    return key


def connect(connection: kubeconfig.Connection) -> "api.Api":
    from kubectl_gpu_top.kube import api

    return api.connect(connection)


def acquire(
    source: Source, window: settings.Window | None = None, probes: bool = True, to_probe: NodeChooser | None = None
) -> Cluster:
    """`to_probe` picks, from what the API says and in the real names, the only nodes that a live run probes."""
    name, window = source.name, window or settings.Window()
    check_save(source)
    refuse_exec(source.exec)
    if name in ("--from", "--demo", "--local"):
        everything = _from_this_machine(source.probing, window) if source.local else stored(source)
        refuse_exec(everything.source == "exec")
        snapshot = source.requested.narrow_snapshot(everything)
    elif source.exec:
        collector = in_pods(source)
        with progress.shown(window.duration_seconds, source.redact) as update:
            everything = snapshot = collector.over(window, update)
    else:
        everything = snapshot = _from_cluster(source, window, probes, to_probe)
    check_names(source, snapshot)
    shown = source.redacted(snapshot)
    announce(shown)
    try:
        save(source, shown)
    except errors.GpuTopError as error:  # The result of a long window must not be lost with the file.
        console.fail_at_the_end(error.problem)
    warn_if_no_pod_matches(source.selection, shown)
    return Cluster(source.relevant(shown), shown if snapshot is everything else source.redacted(everything))


def in_pods(source: Source) -> "pod_collector.Collector":
    from kubectl_gpu_top.collect import in_pods as pod_collector

    return pod_collector.Collector(connect(source.connection), source.requested, source.all_namespaces, source.probe)


def refuse_exec(is_used: bool) -> None:
    """In the commands that speak of whole nodes."""
    if is_used and (name := click.get_current_context().command.name) in ("nodes", "audit", "capacity", "diff"):
        raise click.UsageError(
            f"{name} needs whole nodes, and --exec sees only some pods' GPUs. Use top, pods, procs, waste or tui."
        )


def stored(source: Source) -> Snapshot:
    from kubectl_gpu_top.files import snapshots

    return snapshots.demo() if source.from_file is None else snapshots.load(source.from_file, source.reads_backlog)


def announce(*snapshots_shown: Snapshot) -> None:
    """Says so if what follows is not the cluster as it is."""
    if any(each.sample_data for each in snapshots_shown):
        console.say(_SAMPLE_DATA)
    if any(each.redaction for each in snapshots_shown):
        console.say(_REDACTED)
    for each in snapshots_shown:
        if each.source == "exec":
            console.say(f"Read inside the GPU pods of {each.pod_scope}. Other pods and free cards are not seen.")


def _known_work(snapshot: Snapshot) -> list[objects.Metadata]:
    held = snapshot.backlog or backlog.Backlog()
    known = [each.metadata for each in (*snapshot.pods, *snapshot.vmis, *(each.pod for each in held.controllers))]
    known += [objects.Metadata(namespace=each.namespace) for each in held.tickets]
    return known + [objects.Metadata(namespace=each.namespace) for each in held.words]


def any_pod_matches(wanted: Selection, snapshot: Snapshot) -> bool:
    return any(wanted.wants_labels(work.namespace, work.labels) for work in _known_work(snapshot))


def warn_if_no_pod_matches(wanted: Selection, snapshot: Snapshot) -> None:
    """Else a mistyped namespace would read as an all-clear."""
    if wanted.pod_flags and snapshot.knows_pods(wanted.namespace) and not any_pod_matches(wanted, snapshot):
        known = _known_work(snapshot)
        spaces = [
            ObjectRef(None, "Namespace", each.namespace) for each in known if each.namespace and not wanted.redact
        ]
        typed = [Name(wanted.namespace, wanted.namespace)] if wanted.namespace else []
        reason = f"no pod on a GPU node matches {' and '.join(wanted.pod_flags)}"
        console.warn(errors.Problem(reason, remedy(typed, spaces, "Check the spelling.")))


def check_names(source: Source, snapshot: Snapshot) -> None:
    """Of facts in the real names."""
    source.requested.check_names(snapshot)
    for name in source.requested.waiting(snapshot):
        reason = f"{name.text} waits for a node, so it holds no GPU yet"
        why = shell.command("kubectl gpu-top why {}", name.text)
        console.warn(errors.Problem(reason, f"See {why}."))


def find_nodes(client: "api.Api", wanted: Selection) -> Snapshot:
    return _find_nodes(_collector(client, wanted), wanted)


def _collector(client: "api.Api", wanted: Selection, with_backlog: bool = False) -> "once.Collector":
    from kubectl_gpu_top.collect import once

    by_name = wanted.pods or wanted.job
    return once.Collector(
        client, dataclasses.replace(wanted, used_nodes_only=False) if by_name else wanted, with_backlog
    )


def _find_nodes(collector: "once.Collector", wanted: Selection, dry_run: bool = False) -> Snapshot:
    """The nodes to probe. Names are looked up among the pods of all, so that a typo costs no run."""
    snapshot = collector.find_nodes(expect_workloads=not dry_run)
    if not (wanted.pods or wanted.job):
        return snapshot
    collector.read_workloads(snapshot)
    if snapshot.knows_pods(wanted.namespace):  # else a probe may yet find it
        wanted.check_names(snapshot)
        wanted.check_job(snapshot)
    return wanted.narrow_to_used_nodes(snapshot) if wanted.used_nodes_only else snapshot


def check_save(source: Source) -> None:
    if source.save is not None:
        from kubectl_gpu_top.files import snapshots

        check_writable(source, source.save)
        snapshots.check_replaceable(source.save)


def check_writable(source: Source, path: str) -> None:
    from kubectl_gpu_top.files import writing

    writing.check_writable(path, [source.prices, source.from_file, source.connection.kubeconfig])


def save(source: Source, snapshot: Snapshot) -> None:
    if source.save is not None:
        from kubectl_gpu_top.files import snapshots

        snapshots.save(snapshot, source.save)


def _from_this_machine(options: settings.Options, window: settings.Window) -> Snapshot:
    from kubectl_gpu_top.collect import local

    with progress.shown(window.duration_seconds) as update:
        return local.collect(options, window, update)


def _from_cluster(source: Source, window: settings.Window, probes: bool, to_probe: NodeChooser | None) -> Snapshot:
    from kubectl_gpu_top.collect import once
    from kubectl_gpu_top.probing import probe_spec

    wanted = source.requested
    collector, by_name = _collector(connect(source.connection), wanted, source.reads_backlog), wanted.pods or wanted.job
    if not probes or source.api_only:
        return _find_nodes(collector, wanted) if by_name else collector.from_api(probes or source.save is not None)
    # Before the progress bar, as a credential plugin may have to ask for a password.
    collector.expect_probes(source.probing, window, on_all=not (by_name or wanted.used_nodes_only or to_probe))
    snapshot = _find_nodes(collector, wanted, source.dry_run)
    if to_probe:
        collector.probe_only(snapshot, to_probe)
    if source.dry_run:
        run = collector.plan(snapshot, source.probing, window, tolerate_refusal=console.warn)
        if run:
            notices.announce(run)
        objects = list(probe_spec.manifests(run)) if run else []
        as_list = {"apiVersion": "v1", "kind": "List", "items": objects}
        console.data(formats.as_json(as_list) if source.format == "json" else formats.as_yaml(*objects))
        raise click.exceptions.Exit(console.COMPLETE)

    planned = functools.partial(notices.announce, redact=source.redact)
    with progress.shown(window.duration_seconds, source.redact) as update:
        return collector.with_probes(
            snapshot, source.probing, window, once.Observer(update, source.warn_of_probes, planned)
        )
