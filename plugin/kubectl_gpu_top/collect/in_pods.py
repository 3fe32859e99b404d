"""Takes snapshots by running nvidia-smi in the user's own pods, for --exec."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from concurrent import futures
from datetime import datetime, timezone

import msgspec

import gpu_probe
from gpu_probe import wire
from kubectl_gpu_top.collect import asking, schedule
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import in_pods
from kubectl_gpu_top.core.facts import objects, smi
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Gap, Probe, Snapshot, new
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.kube import api, background, exec, reader

_COMMAND_SECONDS = 20.0
_FRAME_SECONDS = 4.0
_RELIST_SECONDS = 4


class Collector:
    def __init__(self, client: api.Api, selection: Selection, everywhere: bool, options: settings.Options) -> None:
        self._client = client
        self._selection = selection
        self._options = options
        self._namespace = None if everywhere else selection.namespace or client.target.namespace
        self._reader = reader.Reader(client)
        limits = exec.Limits(min(_COMMAND_SECONDS, options.timeout or _COMMAND_SECONDS), smi.MAX_BYTES)
        self._sampling = schedule.Schedule(asking.SmiRunner(client), limits, client.clock)
        self._nodes = self._read_nodes(is_first=True)
        self._owners: list[objects.Object] = []
        self._relisting: futures.Future[Snapshot] | None = None
        self._listed, self._listed_at = self._list(is_first=True), client.clock.monotonic()

    @property
    def listed(self) -> Snapshot:
        """Returns the pods that were listed last, without readings."""
        return self._listed

    def once(self) -> Snapshot:
        return self.over(settings.Window(), lambda _: None)

    def latest(self) -> Snapshot:
        """Returns one frame of a live view, without waiting long for any container. `close` ends what still runs."""
        if self._client.clock.monotonic() - self._listed_at > _RELIST_SECONDS:
            self._listed, self._listed_at = self._list(), self._client.clock.monotonic()
        self._begin(settings.Window())
        self._sampling.run(patience=_FRAME_SECONDS)
        return self._snapshot()

    def close(self) -> None:
        self._sampling.stop()

    def over(self, window: settings.Window, progress: Callable[[settings.Progress], None]) -> Snapshot:
        """Samples a window. If it is interrupted, the result has what was gathered until then."""
        count, interrupted, sampling = len(self._listed.nodes), False, self._sampling

        def during_the_window() -> None:
            progress(settings.Progress(count, 0, count, None))
            self._keep_listing()

        if count:
            progress(settings.Progress(count, 0, 0, "nvidia-smi"))
        self._begin(window)
        try:
            sampling.run(during_the_window if window.duration_seconds else lambda: None)
        except KeyboardInterrupt:
            sampling.stop()
            if not any(series.answered > 1 for series in sampling.series.values()):
                raise
            interrupted = True
        if window.duration_seconds and sampling.series:
            self._read_again()
            sampling.follow(self._listed)
            if not interrupted:
                sampling.run()
        return msgspec.structs.replace(self._snapshot(), interrupted=interrupted)

    def _begin(self, window: settings.Window) -> None:
        self._sampling.begin(window, self._options.timeout_for(len(self._listed.execs)))
        self._sampling.follow(self._listed)

    def _keep_listing(self) -> None:
        """Lists pods on another thread, so that a slow list delays no sample."""
        now = self._client.clock.monotonic()
        if self._relisting is None and now - self._listed_at > _RELIST_SECONDS:
            self._relisting = background.start(self._list)
        elif self._relisting and self._relisting.done():
            with contextlib.suppress(errors.GpuTopError):  # A window outlasts an outage.
                self._listed = self._relisting.result()
                self._sampling.follow(self._listed)
            self._relisting, self._listed_at = None, now

    def _read_again(self) -> None:
        """Lists nodes, pods and claims again, since they may all have changed during a window."""
        futures.wait([self._relisting] if self._relisting else [])
        try:
            self._nodes = self._read_nodes()
            self._listed = self._list()
        except errors.GpuTopError as error:  # The samples are still worth having.
            self._listed = msgspec.structs.replace(self._listed, gaps=[Gap("pods", error.problem)])

    def _read_nodes(self, is_first: bool = False) -> dict[str, objects.Node]:
        """Returns the nodes by name, or none if they may not be listed. They tell whether a resource is shared."""
        try:
            all_nodes = self._reader.nodes()
        except api.ApiError as error:
            if error.status != 403:
                raise
            if self._selection.node_selector:
                raise errors.GpuTopError(
                    "--node-selector needs the right to list nodes", "Use --node or -l."
                ) from error
            return {}
        if is_first:
            self._selection.pick_nodes(all_nodes)  # A mistyped name is an error.
        return {node.metadata.name: node for node in all_nodes}

    def _node(self, name: str) -> objects.Node:
        return self._nodes.get(name) or objects.Node(objects.Metadata(name=name))

    def _pods(self) -> list[objects.Pod]:
        """Returns the active pods that the selection matches, whether they hold GPUs or not."""
        try:
            return [
                pod
                for pod in self._reader.pods_in(self._namespace)
                if pod.active
                and pod.spec.node_name
                and self._selection.wants_labels(pod.metadata.namespace, pod.metadata.labels)
                and self._selection.wants_node(self._node(pod.spec.node_name))
            ]
        except api.ApiError as error:
            if not error.lacks_rights:
                raise
            where = f"namespace {self._namespace}" if self._namespace else "the cluster"
            remedy = "Name a namespace of yours with -n" + ("." if self._namespace else ", in place of -A.")
            raise errors.GpuTopError(f"you may not list pods in {where}", remedy) from error

    def _empty_snapshot(self) -> Snapshot:
        snapshot = new(datetime.now(timezone.utc), "exec")
        snapshot.context, snapshot.node_scope = self._client.target.name, self._selection.node_scope
        snapshot.pod_scope = f"namespace {self._namespace}" if self._namespace else "all namespaces"
        snapshot.pod_scope += " that match --selector" if self._selection.selector else ""
        return snapshot

    def _list(self, is_first: bool = False) -> Snapshot:
        """Returns a snapshot without readings: the selected pods that hold GPUs, and the containers to ask."""
        snapshot, pods = self._empty_snapshot(), self._pods()
        self._reader.gaps.clear()
        if any(pod.spec.resource_claims for pod in pods):
            snapshot.claims = self._reader.resource_claims(snapshot, self._namespace)
        cluster = Cluster(msgspec.structs.replace(snapshot, gaps=list(self._reader.gaps.values())))
        held = [(pod, grants) for pod in pods if (grants := in_pods.grants(cluster, pod))]
        snapshot.pods = [pod for pod, _ in held]
        snapshot.owners = self._owners = self._owners + self._reader.owners(snapshot.pods)
        if is_first:  # A named pod that ends later is no error.
            self._selection.check_names(snapshot)
            self._selection.check_job(snapshot)
        if self._selection.pods:
            cluster = Cluster(snapshot)
            held = [
                (pod, grants)
                for pod, grants in held
                if self._selection.wants_pod(cluster, pod.metadata.namespace, pod.metadata.uid)
            ]
            snapshot.pod_scope = f"{snapshot.pod_scope}, and only those named"
        snapshot.pods, snapshot.execs = [pod for pod, _ in held], [grant for _, grants in held for grant in grants]
        snapshot.nodes = [self._node(name) for name in sorted({pod.spec.node_name or "" for pod in snapshot.pods})]
        snapshot.unreadable = list(self._reader.unreadable.values())
        return snapshot

    def _snapshot(self) -> Snapshot:
        """Returns the latest list of pods, with the samples taken so far as one report for each node."""
        sampling = self._sampling
        node_of = {pod.metadata.uid: pod.spec.node_name or "" for pod in self._listed.pods}
        execs = []
        on_node: dict[str, list[schedule.Series]] = defaultdict(list)
        for held in self._listed.execs:
            measured = on_node[node_of[held.pod_uid]]
            if held.problem:
                execs.append(held)
                continue
            series = sampling.series[held.pod_uid, held.container]
            measured += [series] if series.is_measured else []
            device_ids = [device.id for device in series.devices if series.is_measured]
            execs.append(msgspec.structs.replace(held, device_ids=device_ids, problem=series.problem))
        now, count = self._client.clock.now(), max([1, *(series.answered for series in sampling.series.values())])
        probes = {name: _probe(measured, count, sampling.step_seconds, now) for name, measured in on_node.items()}
        taken_at = datetime.fromtimestamp(int(now), timezone.utc)
        return msgspec.structs.replace(self._listed, taken_at=taken_at, execs=execs, probes=probes)


def _probe(containers: list[schedule.Series], count: int, step_seconds: float, now: float) -> Probe:
    """Merges containers' readings into a node's `count` samples. One with fewer readings is in the last ones only."""
    samples = [wire.Sample(now - back * step_seconds, step_seconds) for back in reversed(range(count))]
    samples[0].span_seconds = 0.0
    for series in containers:
        for sample, readings in zip(reversed(samples), reversed(series.readings), strict=False):
            sample.readings += readings
    devices = [device for series in containers for device in series.devices]
    report = wire.Report(gpu_probe.__version__, samples[-1], devices=devices)
    report.sources = [wire.Source("kmsg", "absent")]
    return Probe(report, samples[:-1])
