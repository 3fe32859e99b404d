"""The flags that say where a command's snapshot comes from, and where it is saved."""

import contextlib
import dataclasses
import os
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING

import click
import msgspec

from kubectl_gpu_top.cli import flags
from kubectl_gpu_top.cli.redactor import Redactor
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.names import Name
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts.snapshot import Snapshot, new
from kubectl_gpu_top.core.facts.snapshot import Source as Origin
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.kube import kubeconfig

if TYPE_CHECKING:
    from kubectl_gpu_top.kube import api


@dataclass(frozen=True)
class Needs:
    """What a command needs from its source."""

    whole_nodes: bool = False  # It refuses --exec, which sees only some pods' GPUs.
    only_selected_pods: bool = False  # Nodes that have no pod that -n or -l selects are none of its concern.
    slow_readings: bool = False  # It shows findings, which depend on them.
    whole_jobs: bool = False  # It needs the ranks of processes, and all the pods of a selected pod's job.
    names_a_server: bool = False  # Its argument names an inference server, and no other job.
    backlog: bool = False  # It needs quotas, queues and events.
    snoozes: bool = False  # It shows snoozes even without a webhook.


NO_NEEDS = Needs()


@dataclass
class Source:
    """The flags that say where a snapshot comes from, and which part of it is wanted."""

    filters: Selection
    connection: kubeconfig.Connection
    probe: settings.Options
    needs: Needs = NO_NEEDS
    named: tuple[Name, ...] = ()  # The arguments name nodes, pods and workloads.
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
    format: str = "table"  # A dry run prints its objects in this format.
    prices: str | None = None  # This is one more file that must not be overwritten.
    cluster_name: str | None = None
    webhook: str | None = dataclasses.field(default=None, repr=False)  # Alerts need the snoozes.

    def __post_init__(self) -> None:
        self.redactor = Redactor(self.redact)  # A short key is refused now, and not once the probes have run.

    @property
    def name(self) -> str:
        """Returns the one source flag that is in force, and refuses flags that contradict each other."""
        switches = {"--ephemeral": self.ephemeral, "--api-only": self.api_only, "--from": self.from_file is not None}
        switches |= {"--exec": self.exec, "--local": self.local, "--demo": self.demo}
        given = [flag for flag, is_on in switches.items() if is_on]
        if len(given) > 1:
            raise click.UsageError(f"{given[0]} and {given[1]} are different sources; choose one.")
        name = given[0] if given else "--ephemeral"
        if self.dry_run and (name != "--ephemeral" or self.save or self.redact):
            other = "--save" if self.save else "--redact" if self.redact else name
            raise click.UsageError(f"--dry-run shows the probes that would be launched, so it can't go with {other}.")
        return name

    @property
    def probing(self) -> settings.Options:
        """Returns the probes' settings. A saved file gets the slow readings, since any command may read it later."""
        slow_readings = self.needs.slow_readings or self.save is not None
        return dataclasses.replace(self.probe, slow_readings=slow_readings, ranks=self.needs.whole_jobs)

    @property
    def reads_snoozes(self) -> bool:
        """Tells whether a live run lists the controllers that are of use only for their snoozes."""
        return self.needs.snoozes or self.webhook is not None or self.save is not None

    def with_cluster_name(self, snapshot: Snapshot) -> Snapshot:
        """Applies --cluster-name. The variable serves every run, so it leaves a named or redacted file alone."""
        if self.cluster_name in (None, "", snapshot.cluster_name):
            return snapshot
        if (snapshot.cluster_name or snapshot.redaction) and not flags.was_typed("cluster_name"):
            return snapshot
        return msgspec.structs.replace(snapshot, cluster_name=self.cluster_name)

    @property
    def selection(self) -> Selection:
        """Returns what the flags and the arguments select, in the real names."""
        selection = dataclasses.replace(
            self.filters,
            namespace=None if self.all_namespaces else self.filters.namespace,
            node=self.filters.node + tuple(name.name for name in self.named if name.is_a_node),
            pods=tuple(name for name in self.named if not name.is_a_node),
            whole_jobs=self.needs.whole_jobs,
            job_is_a_server=self.needs.names_a_server,
        )
        skips_nodes = selection.pods or selection.job or (self.needs.only_selected_pods and selection.narrows_pods)
        return dataclasses.replace(selection, used_nodes_only=bool(skips_nodes) and self.save is None)


def connect(connection: kubeconfig.Connection) -> "api.Api":
    from kubectl_gpu_top.kube import api

    return api.connect(connection)


def load(source: Source) -> Snapshot:
    """Returns the snapshot that --from or --demo names."""
    from kubectl_gpu_top.files import snapshots

    stored = snapshots.demo() if source.from_file is None else snapshots.load(source.from_file, source.needs.backlog)
    return source.with_cluster_name(stored)


def envelope(source: Source, origin: Origin) -> Snapshot:
    """Returns an empty snapshot that says when and where a result is from, for a command that takes none."""
    snapshot = new(datetime.now(timezone.utc), origin)
    with contextlib.suppress(errors.GpuTopError):  # `doctor` has a result even without a usable kubeconfig.
        snapshot.context = kubeconfig.choose(source.connection, os.environ).name
    return source.with_cluster_name(snapshot)


def save(source: Source, snapshot: Snapshot) -> None:
    """Writes the snapshot to the file that --save names, if it names one."""
    if source.save is not None:
        from kubectl_gpu_top.files import snapshots

        snapshots.save(snapshot, source.save)


def check_save(source: Source) -> None:
    """Refuses a --save that would fail, or would replace anything but a snapshot."""
    if source.save is not None:
        from kubectl_gpu_top.files import snapshots

        check_writable(source, source.save)
        snapshots.check_replaceable(source.save)


def check_writable(source: Source, path: str) -> None:
    """Refuses a path that can't be written, or that is one of the run's own inputs."""
    from kubectl_gpu_top.files import writing

    writing.check_writable(path, [source.prices, source.from_file, source.connection.kubeconfig])
