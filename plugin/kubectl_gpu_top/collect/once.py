"""Takes a snapshot of a cluster."""

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timezone

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.core.attribution import refresh, timing, trimming
from kubectl_gpu_top.core.facts import cluster, dra_reach, gpu_nodes, nodes, objects, snapshot
from kubectl_gpu_top.core.probe_runs import driver_work, settings, short_windows
from kubectl_gpu_top.kube import api, backlog_reader, paging, reader, workers
from kubectl_gpu_top.probing import driver_watch, preflight, probe_spec, sweep

NOT_READY = errors.Problem("the node is not Ready, so no probe was started", "See kubectl describe node.")
_NOT_LINUX = errors.Problem(
    "the probe runs only on Linux", "Leave the node out with --node-selector kubernetes.io/os=linux."
)
_CUT_SHORT = errors.Problem("sampling was interrupted")
_INTERRUPTED = errors.Problem("interrupted before the probe had reported", "Let the command run to its end.")


@dataclass(frozen=True)
class Observer:
    progress: Callable[[settings.Progress], None] = lambda _: None
    warn: Callable[[errors.Problem], None] = lambda _: None
    planned: Callable[[probe_spec.Run], None] = lambda _: None


class _Recorder(sweep.Listener):
    def __init__(self, probes: dict[str, snapshot.Probe], total: int, observer: Observer) -> None:
        self._probes = probes
        self._total = total
        self._observer = observer
        self.pauses = {name: each.problem for name, each in probes.items() if _is_paused(each)}

    def report(self, node: str, report: wire.Report) -> None:
        probe = self._probes[node]
        probe.problem, probe.skipped = None, False  # it may have been paused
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
    def __init__(self, client: api.Api, chosen: selection.Selection, with_backlog: bool = False) -> None:
        """`with_backlog` also reads what holds work back. Work may wait in a cluster that has no GPU node at all."""
        self._client = client
        self._with_backlog = with_backlog
        self._chosen = chosen
        self._reader = reader.Reader(client, chosen.namespace)
        self._has_workloads = False
        self._to_probe: set[str] | None = None
        self._backlog: backlog_reader.Reading | None = None
        self._head_start: preflight.HeadStart | None = None
        self._probes_all = False
        self._first_nodes: set[str] = set()

    def expect_probes(self, options: settings.Options, window: settings.Window, on_all: bool) -> None:
        """Lets `find_nodes` do part of `plan` meanwhile. `on_all` is false if pods will decide where probes go."""
        self._client.expect(preflight.AT_ONCE)
        self._head_start, self._probes_all = preflight.HeadStart(self._client, options, window), on_all

    def from_api(self, with_owners: bool = True) -> snapshot.Snapshot:
        facts = self.find_nodes()
        self.read_workloads(facts, with_owners)
        return facts

    def probe_only(self, facts: snapshot.Snapshot, choose: Callable[[snapshot.Snapshot], Collection[str]]) -> None:
        """The other nodes stay in the snapshot, with what the API says of them."""
        self.read_workloads(facts)
        self._to_probe = set(choose(facts))

    def plan(
        self,
        facts: snapshot.Snapshot,
        options: settings.Options,
        window: settings.Window,
        tolerate_refusal: Callable[[errors.Problem], None] | None = None,
    ) -> probe_spec.Run | None:
        """What would be launched; None if no node can be probed. Those that can't get their reason in `facts`."""
        facts.source = "probes"
        for node in (each for each in facts.nodes if self._to_probe is None or _name(each) in self._to_probe):
            problem = why_not_probed(node)
            facts.probes[node.metadata.name] = snapshot.Probe(problem=problem, skipped=problem is not None)
        names = [name for name, probe in facts.probes.items() if not probe.skipped]
        if not names:
            return None
        start = self._head_start or preflight.HeadStart(self._client, options, window)
        run = start.prepared(names)
        try:
            return start.checked(names)
        except errors.GpuTopError as error:
            if tolerate_refusal is None:
                raise
            tolerate_refusal(error.problem)
            return run

    def with_probes(
        self, facts: snapshot.Snapshot, options: settings.Options, window: settings.Window, observer: Observer
    ) -> snapshot.Snapshot:
        """If a window is interrupted, the result has what was gathered until then."""
        run = self.plan(facts, options, window) or self._plan_the_rest(facts, options, window, observer)
        workloads = workers.Pool(1).submit(self.read_workloads, facts)
        try:
            if run:
                observer.planned(run)
                launch(self._client, run, facts, observer, window, self._reader.nodes_version)
        except KeyboardInterrupt:
            if not any(probe.earlier for probe in facts.probes.values()):
                raise
            for probe in facts.probes.values():
                probe.problem = probe.problem or (None if probe.report else _INTERRUPTED)
            facts.interrupted = True
        try:
            workloads.result()
            if facts.probes and (window.duration_seconds or self._with_backlog):
                self._read_again(facts)
            else:
                self.catch_up(facts)
            if window.duration_seconds and (facts.node_scope or self._chosen.selector or self._chosen.pods):
                facts.distant_pods = self._reader.distant_pods(facts)
        except errors.GpuTopError as error:
            if self._with_backlog:  # Advice on what waits would be stale. Other results are still worth having.
                raise
            facts.gaps = [snapshot.Gap("pods", error.problem), *facts.gaps]
        if window.duration_seconds:
            facts.taken_at = self._now()
        return facts

    def _plan_the_rest(
        self, facts: snapshot.Snapshot, options: settings.Options, window: settings.Window, observer: Observer
    ) -> probe_spec.Run | None:
        """Of a window that began with every node paused, once the first is free again."""
        clock, paused = self._client.clock, {name for name, probe in facts.probes.items() if _is_paused(probe)}
        ends_at, bugs = clock.monotonic() + window.duration_seconds, list[BaseException]()
        drivers = driver_watch.DriverWatch(self._client, facts.nodes)
        drivers.start(bugs.append, driver_watch.POLL_SECONDS)
        try:
            while paused and (seconds := ends_at - clock.monotonic()) > window.interval_seconds:
                if bugs:
                    raise bugs[0]
                if names := sorted(paused - drivers.at_work.keys()):
                    rest = dataclasses.replace(window, duration_seconds=round(seconds, 1))
                    return preflight.check(self._client, preflight.prepare(self._client, names, options, rest))
                observer.progress(settings.Progress(len(paused), 0, 0, "a driver upgrade or MIG change to end"))
                clock.sleep(0.5)
        finally:
            drivers.stop()
        return None

    def find_nodes(self, expect_workloads: bool = True) -> snapshot.Snapshot:
        self._client.expect(reader.AT_ONCE + (backlog_reader.AT_ONCE if self._with_backlog else 0))
        facts = snapshot.new(self._now(), "api")
        facts.context, facts.node_scope = self._client.target.name, self._chosen.node_scope
        discovery = workers.Pool(1).submit(self._reader.expect_slices_and_vmis)
        every = self._reader.nodes()
        # A node that is asked for by name or by label is probed whatever it looks like.
        picked = self._chosen.pick_nodes(every)
        discovery.result()
        self._start_on(self._gpu_nodes(picked, facts), expect_workloads)
        self._read_slices_and_vmis(facts, every)
        facts.nodes = self._gpu_nodes(picked, facts) or sorted(picked if facts.node_scope else [], key=_name)
        self._first_nodes = set(map(_name, facts.nodes))
        if not facts.nodes and not self._with_backlog:
            raise selection.NoNodesError(
                f"none of the {len(every)} nodes of context {facts.context!r} has a GPU resource or a GPU label",
                "Check the context. To probe nodes anyway, name them with --node or --node-selector.",
            )
        if not self._chosen.used_nodes_only:
            return facts
        self.read_workloads(facts, with_owners=bool(self._chosen.pods or self._chosen.job))
        return self._chosen.narrow_to_used_nodes(facts)

    def _gpu_nodes(self, picked: list[objects.Node], facts: snapshot.Snapshot) -> list[objects.Node]:
        return sorted(picked if self._chosen.node else gpu_nodes.marked(picked, facts), key=_name)

    def _start_on(self, known: list[objects.Node], expect_workloads: bool) -> None:
        """Starts what needs only some GPU nodes. Slices and VMs may yet show more, but seldom do."""
        usable = [_name(node) for node in known if why_not_probed(node) is None]
        if self._head_start and self._probes_all and usable:
            # A probe's log uses its connection up, and its deletion needs another.
            self._client.expect(2 * min(len(usable), preflight.MAX_JOBS) + reader.AT_ONCE)
            self._head_start.try_on(usable)
        if known and expect_workloads:
            self._reader.expect_pods(set(map(_name, known)))
        if self._with_backlog:
            self._backlog = backlog_reader.Reading(self._client, self._reader.groups, self._chosen.namespace)

    def read_workloads(self, facts: snapshot.Snapshot, with_owners: bool = True) -> None:
        """The first call reads all but the owners, which any call may ask for."""
        if not self._has_workloads:
            self._has_workloads = True
            self._read_pods_and_claims(facts)
        if with_owners and not self._with_backlog:
            facts.owners += self._reader.owners(pod for pod in facts.pods if trimming.wants_gpu(pod))

    def _read_pods_and_claims(self, facts: snapshot.Snapshot) -> None:
        if facts.resource_slices:
            self._reader.expect_rest_of_dra()
        facts.pods = self._reader.pods({node.metadata.name for node in facts.nodes}, with_waiting=True)
        # Every cluster has the DRA API since 1.34. Where nothing uses it, a missing right to it is no loss.
        uses_dra = facts.resource_slices or any(pod.spec.resource_claims for pod in facts.pods)
        if uses_dra:
            facts.claims = self._reader.resource_claims(facts)
        else:
            self._reader.gaps.pop("resourceslices", None)
        if facts.resource_slices or facts.claims:
            facts.device_classes, facts.taint_rules = self._reader.device_classes(), self._reader.taint_rules()
        facts.gaps = list(self._reader.gaps.values())
        facts.unreadable = list(self._reader.unreadable.values())
        if self._backlog:
            self._backlog.finish(facts)

    def _read_again(self, facts: snapshot.Snapshot) -> None:
        """Brings all that the API said before a window up to date. If that fails, `facts` stays as it was."""
        self._reader = reader.Reader(self._client, self._chosen.namespace)
        latest = snapshot.new(self._now(), "api")
        self._reader.expect_slices_and_vmis()
        every = self._reader.nodes()
        if self._with_backlog:
            self._backlog = backlog_reader.Reading(self._client, self._reader.groups, self._chosen.namespace)
        self._read_slices_and_vmis(latest, every)
        left_out = self._first_nodes - set(map(_name, facts.nodes))
        picked = [node for node in every if self._chosen.wants_node(node) and _name(node) not in left_out]
        kept = self._first_nodes | set(map(_name, self._gpu_nodes(picked, latest)))
        latest.nodes = sorted((node for node in picked if _name(node) in kept), key=_name)
        self._read_pods_and_claims(latest)
        refresh.bring_up_to_date(facts, latest)
        if not self._with_backlog:  # That has listed them all.
            known = {owner.metadata.uid for owner in facts.owners}
            users = timing.gpu_users(cluster.Cluster(facts))
            facts.owners += self._reader.owners(
                pod for pod in users if (owner := pod.metadata.controller) and owner.uid not in known
            )

    def _read_slices_and_vmis(self, facts: snapshot.Snapshot, every: list[objects.Node]) -> None:
        facts.resource_slices = self._reader.resource_slices()
        dra_reach.resolve(facts.resource_slices, every)
        facts.vmis = self._reader.vmis()

    def catch_up(self, facts: snapshot.Snapshot) -> None:
        """Lists pods again on the nodes where some have come or gone since the first list."""
        whole = cluster.Cluster(facts)
        stale = timing.nodes_out_of_step(whole)
        if stale:
            facts.pods = timing.merge_pods(facts.pods, self._reader.pods(stale, with_waiting=False), stale)
            if facts.resource_slices:  # those of pods that are gone stay, as the pods do
                facts.claims = list(
                    {each.metadata.uid: each for each in facts.claims + self._reader.resource_claims(facts)}.values()
                )
            facts.unreadable = list(self._reader.unreadable.values())
            whole = cluster.Cluster(facts)
        if not self._with_backlog:  # which has listed them all
            facts.owners += self._reader.owners(timing.gpu_users(whole))

    def _now(self) -> datetime:
        return datetime.fromtimestamp(int(self._client.clock.now()), timezone.utc)


def launch(
    client: api.Api,
    run: probe_spec.Run,
    facts: snapshot.Snapshot,
    observer: Observer,
    asked: settings.Window | None = None,
    nodes_version: str = paging.FROM_THE_START,
) -> None:
    """Runs the probes, and records what comes of each in `facts`. The run's window may be the rest of one `asked`."""
    recorder, window = _Recorder(facts.probes, len(run.nodes), observer), asked or run.window
    paused = recorder.pauses.keys() - set(run.nodes)
    drivers = driver_watch.DriverWatch(client, (node for node in facts.nodes if _name(node) in paused), nodes_version)
    running = sweep.Sweep(client, run, recorder, drivers, paused)
    # The labels have just been read, and most single samples are over before they need reading again.
    drivers.start(running.crashed, 0 if window.duration_seconds else driver_watch.POLL_SECONDS)
    cause = _CUT_SHORT
    try:
        running.run()
        cause = short_windows.ROTATED
    finally:
        drivers.stop()
        for name, probe in facts.probes.items():
            probe.problem = short_windows.problem(probe, window, recorder.pauses.get(name) or cause)


def why_not_probed(node: objects.Node) -> errors.Problem | None:
    return driver_work.shown_by(node.metadata.labels) or why_unfit(node)


def _is_paused(probe: snapshot.Probe) -> bool:
    return probe.problem is not None and probe.problem.code == driver_work.CODE


def why_unfit(node: objects.Node) -> errors.Problem | None:
    if node.status.node_info.operating_system == "windows":
        return _NOT_LINUX
    return None if nodes.is_ready(node) else NOT_READY


def _name(node: objects.Node) -> str:
    return node.metadata.name
