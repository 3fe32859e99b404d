"""Takes a snapshot of a cluster."""

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timezone

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.selection import NoNodesError, Selection
from kubectl_gpu_top.core.attribution import refresh, stale_pods, trimming
from kubectl_gpu_top.core.facts import driver_work, gpu_nodes, nodes, objects
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra import device_nodes
from kubectl_gpu_top.core.facts.snapshot import Gap, Probe, Snapshot, new
from kubectl_gpu_top.core.probe_runs import settings, short_windows
from kubectl_gpu_top.kube import api, background, backlog_reader, paging, reader, volume_reader
from kubectl_gpu_top.probing import driver_watch, preflight, probe_run, probe_spec

NOT_READY = errors.Problem(
    "the node is not Ready, so no probe was started", "See kubectl describe node.", code="not-ready"
)
_NOT_LINUX = errors.Problem(
    "the probe runs only on Linux", "Leave the node out with --node-selector kubernetes.io/os=linux.", code="not-linux"
)
_CUT_SHORT = errors.Problem("sampling was interrupted", code="interrupted")
_INTERRUPTED = errors.Problem(
    "interrupted before the probe had reported", "Let the command run to its end.", code="interrupted"
)


@dataclass(frozen=True)
class Observer:
    """The callbacks by which a command hears how its probes are doing."""

    progress: Callable[[settings.Progress], None] = lambda _: None
    warn: Callable[[errors.Problem], None] = lambda _: None
    planned: Callable[[probe_spec.Run], None] = lambda _: None
    listed: Callable[[Snapshot], None] = lambda _: None  # The snapshot has its pods now. This runs on another thread.


class _Recorder(probe_run.Listener):
    """Writes the reports and problems of a run into a snapshot's probes."""

    def __init__(self, probes: dict[str, Probe], total: int, observer: Observer) -> None:
        self._probes = probes
        self._total = total
        self._observer = observer
        self.pauses = {name: probe.problem for name, probe in probes.items() if _is_paused(probe)}

    def report(self, node: str, report: wire.Report) -> None:
        probe = self._probes[node]
        probe.problem, probe.skipped = None, False  # It may have been paused.
        probe.add(report)

    def problem(self, node: str, problem: errors.Problem) -> None:
        self._probes[node].problem, self._probes[node].skipped = problem, False

    def paused(self, node: str, problem: errors.Problem) -> None:
        probe = self._probes[node]
        probe.problem = self.pauses[node] = problem
        probe.skipped = probe.report is None

    def progress(self, done: int, running: int, waiting_for: str | None) -> None:
        self._observer.progress(settings.Progress(self._total, done, running, waiting_for))

    def removing(self, problem: errors.Problem) -> None:
        self._observer.warn(problem)

    def leftovers(self, problem: errors.Problem) -> None:
        self._observer.warn(problem)


class Collector:
    """Reads the nodes, then launches probes and reads the workloads side by side."""

    def __init__(self, client: api.Api, selection: Selection, with_backlog: bool = False) -> None:
        """With `with_backlog`, it also reads what holds work back, even in a cluster that has no GPU node."""
        self._client = client
        self._with_backlog = with_backlog
        self._selection = selection
        self._reader = reader.Reader(client, selection.namespace)
        self._has_workloads = False
        self._to_probe: set[str] | None = None
        self._backlog: backlog_reader.Reading | None = None
        self._head_start: preflight.HeadStart | None = None
        self._probes_all = False
        self._first_nodes: set[str] = set()

    def expect_probes(self, options: settings.Options, window: settings.Window, on_all: bool) -> None:
        """Lets `find_nodes` do part of `plan` meanwhile. `on_all` is false if pods will decide where probes go."""
        self._client.log_in()
        if not options.stacks:  # Those probes' arguments depend on pods, which are not known yet.
            self._head_start, self._probes_all = preflight.HeadStart(self._client, options, window), on_all

    def from_api(self, with_owners: bool = True) -> Snapshot:
        """Returns a snapshot of what the API knows, without probes."""
        snapshot = self.find_nodes()
        self.read_workloads(snapshot, with_owners)
        return snapshot

    def probe_only(self, snapshot: Snapshot, choose: Callable[[Snapshot], Collection[str]]) -> None:
        """Limits probes to the nodes that `choose` picks. The others stay, with what the API says of them."""
        self.read_workloads(snapshot)
        self._to_probe = set(choose(snapshot))

    def plan(
        self,
        snapshot: Snapshot,
        options: settings.Options,
        window: settings.Window,
        tolerate_refusal: Callable[[errors.Problem], None] | None = None,
    ) -> probe_spec.Run | None:
        """Returns the run to launch, or None if no node can be probed. The snapshot gets each skipped node's reason."""
        snapshot.source = "probes"
        for node in (node for node in snapshot.nodes if self._to_probe is None or _name(node) in self._to_probe):
            problem = why_not_probed(node)
            snapshot.probes[node.metadata.name] = Probe(problem=problem, skipped=problem is not None)
        names = [name for name, probe in snapshot.probes.items() if not probe.skipped]
        if not names:
            return None
        start = self._head_start or preflight.HeadStart(self._client, self._with_stack_pods(snapshot, options), window)
        run = start.prepared(names)
        try:
            return start.checked(names)
        except errors.GpuTopError as error:
            if tolerate_refusal is None:
                raise
            tolerate_refusal(error.problem)
            return run

    def _with_stack_pods(self, snapshot: Snapshot, options: settings.Options) -> settings.Options:
        """Limits stacks to the selected jobs' pods, so that no neighbour's memory is read."""
        if not (options.stacks and (self._selection.narrows_pods or self._selection.job)):
            return options
        self.read_workloads(snapshot, with_owners=False)
        return dataclasses.replace(options, stack_pods=self._selection.pod_uids_by_node(snapshot))

    def with_probes(
        self, snapshot: Snapshot, options: settings.Options, window: settings.Window, observer: Observer
    ) -> Snapshot:
        """Adds reports and workloads to the snapshot. An interrupted window keeps what was gathered until then."""
        run = self.plan(snapshot, options, window) or self._plan_the_rest(snapshot, options, window, observer)

        def list_workloads() -> None:
            self.read_workloads(snapshot)
            observer.listed(snapshot)

        workloads = background.start(list_workloads)
        try:
            if run:
                observer.planned(run)
                launch(self._client, run, snapshot, observer, window, self._reader.nodes_version)
        except KeyboardInterrupt:
            if not any(probe.earlier for probe in snapshot.probes.values()):
                raise
            _mark_interrupted(snapshot)
        try:
            workloads.result()
            self._read_after_probes(snapshot, window)
        except errors.GpuTopError as error:
            if self._with_backlog:  # Advice on what waits would be stale. Other results are still worth having.
                raise
            snapshot.gaps = [Gap("pods", error.problem), *snapshot.gaps]
        if window.duration_seconds:
            snapshot.taken_at = self._now()
        return snapshot

    def probe_again(
        self, snapshot: Snapshot, options: settings.Options, window: settings.Window, observer: Observer
    ) -> None:
        """Probes all of the snapshot's nodes in a new run, and leaves what the API said as it is."""
        self._head_start = self._to_probe = None
        if run := self.plan(snapshot, options, window):
            launch(self._client, run, snapshot, observer, window, self._reader.nodes_version)

    def _read_after_probes(self, snapshot: Snapshot, window: settings.Window) -> None:
        """Reads what has changed in the API while the probes ran."""
        if snapshot.probes and (window.duration_seconds or self._with_backlog):
            self._read_again(snapshot)
        else:
            self.catch_up(snapshot)
        if window.duration_seconds and (snapshot.node_scope or self._selection.selector or self._selection.pods):
            snapshot.distant_pods = self._reader.distant_pods(snapshot)

    def _plan_the_rest(
        self, snapshot: Snapshot, options: settings.Options, window: settings.Window, observer: Observer
    ) -> probe_spec.Run | None:
        """Waits until one of the paused nodes is free again, and returns a run for the rest of the window."""
        clock, paused = self._client.clock, {name for name, probe in snapshot.probes.items() if _is_paused(probe)}
        ends_at, bugs = clock.monotonic() + window.duration_seconds, list[BaseException]()
        drivers = driver_watch.DriverWatch(self._client, snapshot.nodes)
        drivers.start(bugs.append, driver_watch.RETRY_SECONDS)
        try:
            while paused and (seconds := ends_at - clock.monotonic()) > window.interval_seconds:
                if bugs:
                    raise bugs[0]
                if names := sorted(paused - drivers.at_work.keys()):
                    options = self._with_stack_pods(snapshot, options)
                    rest = dataclasses.replace(window, duration_seconds=round(seconds, 1))
                    return preflight.check(self._client, preflight.prepare(self._client, names, options, rest))
                observer.progress(settings.Progress(len(paused), 0, 0, "a driver upgrade or MIG change to end"))
                clock.sleep(0.5)
        finally:
            drivers.stop()
        return None

    def find_nodes(self, expect_workloads: bool = True) -> Snapshot:
        """Returns a snapshot of the selected GPU nodes, and starts the reads that can go on meanwhile."""
        self._client.log_in()
        snapshot = new(self._now(), "api")
        snapshot.context, snapshot.node_scope = self._client.target.name, self._selection.node_scope
        discovery = background.start(self._reader.expect_slices_and_vmis)
        can_do_without = self._with_backlog and not snapshot.node_scope
        all_nodes = self._reader.nodes_if_allowed() if can_do_without else self._reader.nodes()
        # A node that is asked for by name or by label is probed whatever it looks like.
        picked = self._selection.pick_nodes(all_nodes)
        discovery.result()
        self._start_on(self._gpu_nodes(picked, snapshot), expect_workloads)
        self._read_slices_and_vmis(snapshot, all_nodes)
        snapshot.nodes = self._gpu_nodes(picked, snapshot) or sorted(picked if snapshot.node_scope else [], key=_name)
        self._first_nodes = set(map(_name, snapshot.nodes))
        if not snapshot.nodes and not self._with_backlog:
            raise NoNodesError(
                f"none of the {len(all_nodes)} nodes of context {snapshot.context!r} has a GPU resource or a GPU label",
                "Check the context. To probe nodes anyway, name them with --node or --node-selector.",
            )
        if not self._selection.used_nodes_only:
            return snapshot
        self.read_workloads(snapshot, with_owners=bool(self._selection.pods or self._selection.job))
        return self._selection.narrow_to_used_nodes(snapshot)

    def _gpu_nodes(self, picked: list[objects.Node], snapshot: Snapshot) -> list[objects.Node]:
        return sorted(picked if self._selection.node else gpu_nodes.marked(picked, snapshot), key=_name)

    def _start_on(self, known: list[objects.Node], expect_workloads: bool) -> None:
        """Starts what needs only some GPU nodes. Slices and VMs may yet show more, but seldom do."""
        usable = [_name(node) for node in known if why_not_probed(node) is None]
        if self._head_start and self._probes_all and usable:
            self._head_start.try_on(usable)
        if known and expect_workloads:
            self._reader.expect_pods(set(map(_name, known)))
        if self._with_backlog:
            self._backlog = backlog_reader.Reading(self._client, self._reader.groups, self._selection.namespace)

    def read_workloads(self, snapshot: Snapshot, with_owners: bool = True) -> None:
        """Adds pods and claims to the snapshot at the first call, and their owners at any call that asks for them."""
        if not self._has_workloads:
            self._has_workloads = True
            self._read_pods_and_claims(snapshot)
        if with_owners and not self._with_backlog:
            snapshot.owners += self._reader.owners(pod for pod in snapshot.pods if trimming.wants_gpu(pod))

    def _read_pods_and_claims(self, snapshot: Snapshot) -> None:
        if snapshot.resource_slices:
            self._reader.expect_rest_of_dra()
        snapshot.pods = self._reader.pods({node.metadata.name for node in snapshot.nodes}, with_waiting=True)
        # Every cluster has the DRA API since 1.34. Where nothing uses it, a missing right to it is no loss.
        uses_dra = snapshot.resource_slices or any(pod.spec.resource_claims for pod in snapshot.pods)
        if uses_dra:
            snapshot.claims = self._reader.resource_claims(snapshot)
        else:
            self._reader.gaps.pop("resourceslices", None)
        if snapshot.resource_slices or snapshot.claims:
            snapshot.device_classes, snapshot.taint_rules = self._reader.device_classes(), self._reader.taint_rules()
        snapshot.gaps = list(self._reader.gaps.values())
        snapshot.unreadable = list(self._reader.unreadable.values())
        if self._backlog:
            volume_reader.read(self._client, snapshot, self._selection.namespace)
            self._backlog.finish(snapshot)

    def _read_again(self, snapshot: Snapshot) -> None:
        """Brings all that the API said before a window up to date. If that fails, the snapshot stays as it was."""
        self._reader = reader.Reader(self._client, self._selection.namespace)
        latest = new(self._now(), "api")
        self._reader.expect_slices_and_vmis()
        all_nodes = self._reader.nodes()
        if self._with_backlog:
            self._backlog = backlog_reader.Reading(self._client, self._reader.groups, self._selection.namespace)
        self._read_slices_and_vmis(latest, all_nodes)
        left_out = self._first_nodes - set(map(_name, snapshot.nodes))
        picked = [node for node in all_nodes if self._selection.wants_node(node) and _name(node) not in left_out]
        kept = self._first_nodes | set(map(_name, self._gpu_nodes(picked, latest)))
        latest.nodes = sorted((node for node in picked if _name(node) in kept), key=_name)
        self._read_pods_and_claims(latest)
        refresh.bring_up_to_date(snapshot, latest)
        if not self._with_backlog:  # That has listed them all.
            known = {owner.metadata.uid for owner in snapshot.owners}
            users = stale_pods.gpu_users(Cluster(snapshot))
            snapshot.owners += self._reader.owners(
                pod for pod in users if (owner := pod.metadata.controller) and owner.uid not in known
            )

    def _read_slices_and_vmis(self, snapshot: Snapshot, all_nodes: list[objects.Node]) -> None:
        snapshot.resource_slices = self._reader.resource_slices()
        device_nodes.resolve(snapshot.resource_slices, all_nodes)
        snapshot.vmis = self._reader.vmis()

    def catch_up(self, snapshot: Snapshot) -> None:
        """Lists pods again on the nodes where some have come or gone since the first list."""
        cluster = Cluster(snapshot)
        stale = stale_pods.nodes_out_of_step(cluster)
        if stale:
            snapshot.pods = stale_pods.merge_pods(snapshot.pods, self._reader.pods(stale, with_waiting=False), stale)
            if snapshot.resource_slices:  # The claims of pods that are gone stay, as the pods do.
                claims = snapshot.claims + self._reader.resource_claims(snapshot)
                snapshot.claims = list({claim.metadata.uid: claim for claim in claims}.values())
            snapshot.unreadable = list(self._reader.unreadable.values())
            cluster = Cluster(snapshot)
        if not self._with_backlog:  # Reading the backlog has listed all owners already.
            snapshot.owners += self._reader.owners(stale_pods.gpu_users(cluster))

    def _now(self) -> datetime:
        return datetime.fromtimestamp(int(self._client.clock.now()), timezone.utc)


def launch(
    client: api.Api,
    run: probe_spec.Run,
    snapshot: Snapshot,
    observer: Observer,
    asked: settings.Window | None = None,
    nodes_version: str = paging.FROM_THE_START,
) -> None:
    """Runs the probes, and records what comes of each in the snapshot. The run may cover only the rest of `asked`."""
    recorder, window = _Recorder(snapshot.probes, len(run.nodes), observer), asked or run.window
    paused = recorder.pauses.keys() - set(run.nodes)
    paused_nodes = [node for node in snapshot.nodes if _name(node) in paused]
    drivers = driver_watch.DriverWatch(client, paused_nodes, nodes_version)
    running = probe_run.ProbeRun(client, run, recorder, drivers, paused)
    # The labels have just been read, and most single samples are over before they need reading again.
    drivers.start(running.crashed, 0 if window.duration_seconds else driver_watch.RETRY_SECONDS)
    cause = _CUT_SHORT
    try:
        running.run()
        cause = short_windows.ROTATED
    finally:
        drivers.stop()
        for name, probe in snapshot.probes.items():
            probe.problem = short_windows.problem(probe, window, recorder.pauses.get(name) or cause)


def _mark_interrupted(snapshot: Snapshot) -> None:
    snapshot.interrupted = True
    for probe in snapshot.probes.values():
        probe.problem = probe.problem or (None if probe.report else _INTERRUPTED)


def why_not_probed(node: objects.Node) -> errors.Problem | None:
    """Returns why a node gets no probe now, or None if it gets one."""
    return driver_work.reason_to_pause(node.metadata.labels) or why_unfit(node)


def _is_paused(probe: Probe) -> bool:
    return probe.problem is not None and probe.problem.code == driver_work.CODE


def why_unfit(node: objects.Node) -> errors.Problem | None:
    """Returns why a probe could not run on the node at all."""
    if node.status.node_info.operating_system == "windows":
        return _NOT_LINUX
    return None if nodes.is_ready(node) else NOT_READY


def _name(node: objects.Node) -> str:
    return node.metadata.name
