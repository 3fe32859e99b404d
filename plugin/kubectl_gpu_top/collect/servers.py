"""Reads the metrics of inference servers in rounds, over the window in which their cards are sampled.

Requests go to a pod's name. So pods are listed before and after each round, to see that it is still the same pod.
"""

import collections
import itertools
import math
import threading
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.answers.servers import grouping
from kubectl_gpu_top.core.facts import objects, server_metrics
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.servers import Endpoint, Reading, Scrapes
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.kube import api, background, pod_ports, pod_routes, reader, scaler_reader

IN_FLIGHT = 24
_MOST_INTERVALS = 60  # A long window is read less often.
_FAILURES_TO_GIVE_UP = 2
# A pod keeps these labels for life, so they can narrow a list without losing it. The narrowest comes first.
_LASTING_LABELS = ("pod-template-hash", "controller-revision-hash", "ray.io/cluster", "app.kubernetes.io/name", "app")
_MOST_LABEL_VALUES = 50  # More would make the URL too long.
_REPLACED = errors.Problem("the pod ended or was replaced while it was being read", code="server-changed")
_NOT_READY = errors.Problem(
    "it was not ready for all or part of the window", "See kubectl describe pod.", "server-changed"
)
_INTERRUPTED = errors.Problem("sampling was interrupted", code="interrupted")


class _RefusedError(errors.GpuTopError):
    """The server's answer would be the same the next time."""


@dataclass
class _Server:
    pod: objects.Pod
    endpoint: Endpoint
    address: pod_ports.Address
    path: str  # A redirect may add a slash to the endpoint's.
    readings: list[Reading] = field(default_factory=list)
    problem: errors.Problem | None = None
    confirmed: int = 0  # The pod was listed again after this many of the readings.
    failures: int = 0  # in a row
    is_given_up: bool = False


class Watch:
    """Reads the selected servers on other threads."""

    def __init__(
        self,
        client: api.Api,
        selection: Selection,
        window: settings.Window,
        show_progress: Callable[[settings.Progress], None],
        follows_probes: bool = False,
    ) -> None:
        self._follows_probes = follows_probes  # It then reads the servers on the probed nodes, whatever is selected.
        self._client = client
        self._selection = selection
        self._window = window
        self._show_progress = show_progress
        self._begun, self._stop = threading.Event(), threading.Event()
        self._ports = pod_ports.Ports(client, self._stop)
        self._routes = pod_routes.Routes(client, self._ports)
        self._servers: list[_Server] = []
        self._running: futures.Future[None] | None = None

    def start(self, snapshot: Snapshot) -> None:
        """Takes the servers from the snapshot's pods. They are read once `progress` or `finish` opens the window."""
        self._servers = self._selected(snapshot)
        if self._servers:
            self._running = background.start(self._run)

    def progress(self, state: settings.Progress) -> None:
        """Passes the probes' progress on, and opens the window when the first of them samples."""
        if state.running:
            self._begun.set()
        self._show_progress(state)

    def finish(self, snapshot: Snapshot) -> Snapshot:
        """Waits for the last round, and adds the readings to the snapshot. Ctrl-C keeps what was read until then."""
        try:
            if self._running and not snapshot.interrupted:
                if not self._begun.is_set():
                    nodes = len({server.pod.spec.node_name for server in self._servers})
                    self.progress(settings.Progress(nodes, 0, nodes, None))
                self._running.result()
        except KeyboardInterrupt:
            if not any(server.readings for server in self._servers):
                raise
            snapshot.interrupted = True
        self.close()
        snapshot.servers = {server.pod.metadata.uid: Scrapes(problem=_NOT_READY) for server in self._selected(snapshot)}
        for server in self._servers:
            problem = server.problem or (None if server.readings else _INTERRUPTED)
            via = self._routes.taken.get(server.address)
            snapshot.servers[server.pod.metadata.uid] = Scrapes(list(server.readings), problem, via)
        snapshot.scalers = scaler_reader.read(self._client, snapshot, self._selection.namespace)
        return snapshot

    def close(self) -> None:
        self._stop.set()
        self._begun.set()

    def _selected(self, snapshot: Snapshot) -> list[_Server]:
        """Returns one server of each workload first, so that a large, silent one doesn't decide for the others."""
        if not any(pod.server for pod in snapshot.pods):
            return []
        uids = self._wanted_uids(snapshot)
        by_owner = collections.defaultdict(list)
        for pod in snapshot.pods:
            if pod.metadata.uid in uids and pod.active and (endpoint := pod.server) and endpoint.port:
                address = pod_ports.Address(*pod.metadata.key, endpoint.port)
                owner = pod.metadata.controller.uid if pod.metadata.controller else pod.metadata.namespace
                by_owner[owner].append(_Server(pod, endpoint, address, endpoint.path))
        return [server for turn in itertools.zip_longest(*by_owner.values()) for server in turn if server]

    def _wanted_uids(self, snapshot: Snapshot) -> set[str]:
        """Returns the pods that the command is about, and the leaders of those that are workers."""
        if self._follows_probes:
            uids = {pod.metadata.uid for pod in snapshot.pods if pod.spec.node_name in snapshot.probes}
        else:
            uids = set(itertools.chain(*self._selection.pod_uids_by_node(snapshot).values()))
        for group in (group for workload in grouping.workloads(Cluster(snapshot)) for group in workload.groups):
            if any(pod.metadata.uid in uids for pod in group.workers):
                uids.add(group.leader.metadata.uid)
        return uids

    def _run(self) -> None:
        """Reads a round at each step of the window, and one at its end. A slow round skips steps."""
        clock, seconds = self._client.clock, self._window.duration_seconds
        steps = min(_MOST_INTERVALS, math.ceil(seconds / self._window.interval_seconds))
        self._begun.wait()
        began = clock.monotonic()
        try:
            with futures.ThreadPoolExecutor(IN_FLIGHT) as pool:
                for step in range(steps + 1):
                    pause = began + seconds * step / max(steps, 1) - clock.monotonic()
                    if 0 < step < steps and pause < 0:
                        continue
                    if all(server.is_given_up for server in self._servers) or clock.wait(self._stop, max(pause, 0)):
                        break
                    list(pool.map(self._read, self._still_there(pool)))
                self._still_there(pool)
        finally:
            self._ports.close()

    def _still_there(self, pool: futures.Executor) -> list[_Server]:
        """Lists the pods again, and returns the servers that may be asked now."""
        by_namespace = collections.defaultdict(list)
        for server in self._servers:
            if not server.is_given_up or server.confirmed < len(server.readings):
                by_namespace[server.address.namespace].append(server)
        ready = set(itertools.chain(*pool.map(self._check, by_namespace, by_namespace.values())))
        return [server for server in self._servers if server.address in ready and not server.is_given_up]

    def _check(self, namespace: str, servers: list[_Server]) -> list[pod_ports.Address]:
        """Returns those that are the same pod, and still ready. A reading that may be another pod's is dropped."""
        if self._stop.is_set():
            return []
        try:
            pods = reader.Reader(self._client).pods_matching(namespace, _selectors([each.pod for each in servers]))
            listed = {pod.metadata.uid: _open_port(pod) for pod in pods}
        except errors.GpuTopError as error:
            for server in servers:
                server.problem = errors.Problem(f"its pod could not be listed again: {error}", code="server-changed")
            return []
        ready = []
        for server in servers:
            if server.pod.metadata.uid not in listed:
                del server.readings[server.confirmed :]
                server.problem, server.is_given_up = _REPLACED, True
            elif listed[server.pod.metadata.uid] == server.address.port:
                ready.append(server.address)
            else:
                server.problem = _NOT_READY
            server.confirmed = len(server.readings)
        return ready

    def _read(self, server: _Server) -> None:
        """Takes one reading. Only a failure that may pass is followed by another request, in the next round."""
        if self._stop.is_set():
            return
        try:
            server.readings.append(self._reading(server))
            server.failures = 0
        except errors.GpuTopError as error:
            if self._stop.is_set():
                return
            server.problem, server.failures = error.problem, server.failures + 1
            # A server that had metrics is hardly the one that refuses now: the user's token may have run out.
            is_final = isinstance(error, (_RefusedError, pod_routes.NoRouteError)) and not server.readings
            server.is_given_up = (
                is_final or isinstance(error, pod_ports.BadAnswerError) or server.failures >= _FAILURES_TO_GIVE_UP
            )

    def _reading(self, server: _Server) -> Reading:
        reply = self._routes.get(server.address, server.path)
        if _only_adds_a_slash(reply, server.path):
            server.path += "/"
            reply = self._routes.get(server.address, server.path)
        if reply.status != 200:
            raise _refusal(reply.status)
        try:
            return server_metrics.parse(server.endpoint.engine, reply.body, self._client.clock.now())
        except errors.GpuTopError as error:
            raise _RefusedError(error.problem.reason, error.problem.remedy, error.problem.code) from error


def _selectors(pods: list[objects.Pod]) -> api.Query:
    """Returns selectors that pick these pods and few others, since a namespace may have thousands."""
    if len(pods) == 1:
        return {"fieldSelector": f"metadata.name={pods[0].metadata.name}"}
    for label in _LASTING_LABELS:
        values = {pod.metadata.labels.get(label, "") for pod in pods}
        if all(values) and len(values) <= _MOST_LABEL_VALUES:
            return {"labelSelector": f"{label} in ({','.join(sorted(values))})"}
    return {}


def _open_port(pod: objects.Pod) -> int | None:
    """Returns the port of the pod's server, if its container is ready and the pod is not on its way out."""
    if pod.server is None or not pod.active or pod.metadata.deletion_timestamp:
        return None
    is_ready = any(status.ready for status in pod.statuses if status.name == pod.server.container)
    return pod.server.port if is_ready else None


def _only_adds_a_slash(reply: pod_ports.Reply, path: str) -> bool:
    """Tells whether the reply redirects /metrics to /metrics/. The host that it names is never used."""
    return 300 <= reply.status < 400 and not path.endswith("/") and reply.location.endswith(f"{path}/")


def _refusal(status: int) -> errors.GpuTopError:
    answered = f"the request for its metrics got HTTP {status}"
    if status in (404, 501):
        return _RefusedError(answered, code="no-metrics")
    if status in (401, 403):
        remedy = "The server may want an API key, or a gateway before the API server may forbid pods/proxy."
        return _RefusedError(answered, remedy, "server-refused")
    if status == 429 or status >= 500:
        return errors.GpuTopError(answered, "Try again.", "server-refused")
    return _RefusedError(answered, "No redirect is followed." if 300 <= status < 400 else None, "server-refused")
