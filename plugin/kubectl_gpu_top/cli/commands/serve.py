"""The command `serve` exports capacity as Prometheus metrics."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import click

from kubectl_gpu_top.cli import command, console, flags, sources
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import capacity
from kubectl_gpu_top.core.answers.selection import NoNodesError, Selection
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot

# A request is tried again until --request-timeout, and may hang as long. The series must not outlive an outage by that.
_LEAST_PATIENCE_SECONDS = 3.0


@dataclass(frozen=True)
class Options:
    source: sources.Source
    address: str
    port: int
    interval: float


@command.define(
    "serve",
    flags.option(
        "--address", "Where to listen (default 127.0.0.1; 0.0.0.0 is everywhere).", default="127.0.0.1", metavar="IP"
    ),
    flags.option("--port", "The port (default 9100).", type=click.IntRange(0, 65535), default=9100, metavar="PORT"),
    flags.time_option("--interval", "The time between reads of the API", "15s", 0.5),
    *flags.NODE_SELECTION,
    *flags.CONNECTION,
    *flags.unlisted(flags.API_ONLY, *flags.PROBE),
)
def run(options: Options) -> int:
    """Serve capacity as Prometheus metrics.

    It answers on /metrics and /healthz, and only reads the API.

    Examples:
      # Listen on every address, as in a pod
      kubectl gpu-top serve --address 0.0.0.0
    """
    from kubectl_gpu_top.collect import once
    from kubectl_gpu_top.services import metrics_server

    client, selection = sources.connect(options.source.connection), options.source.selection
    exporter = _Exporter(lambda: once.Collector(client, selection).from_api(with_owners=False))
    refresher = threading.Thread(target=exporter.refresh_every, args=(options.interval,), daemon=True)
    with metrics_server.Server(options.address, options.port, exporter.text, refresher.is_alive) as server:
        refresher.start()
        console.say(f"Serving /metrics on {options.address} port {server.server_address[1]}")
        try:
            server.serve_forever()
        except KeyboardInterrupt:
            return console.COMPLETE
    return console.NO_RESULT


class _Exporter:
    """Builds all series anew each time, so those of a VM that is gone disappear. In an outage there are none."""

    def __init__(self, read: Callable[[], Snapshot]) -> None:
        self._read = read
        self._text = ""
        self._ready = threading.Event()
        self._overdue_at = math.inf  # At this time the read under way counts as failed.
        self._succeeded_at: float | None = None
        self._warned_of: list[errors.Problem] = []

    def text(self) -> str:
        """Returns the latest metrics, or reports an outage if the read under way is overdue."""
        from kubectl_gpu_top.render import metrics

        if self._ready.wait(5) and time.monotonic() < self._overdue_at:  # Only the first scrapes wait.
            return self._text
        return metrics.exposition(metrics.exporter_gauges(False, [], self._succeeded_at))

    def refresh_every(self, interval_seconds: float) -> None:
        """Reads the API and rebuilds the metrics, for ever."""
        from kubectl_gpu_top.render import metrics

        patience = math.inf
        while True:
            started = time.monotonic()
            self._overdue_at = started + patience
            families, gaps, problems = [], [], []
            try:
                cluster = Cluster(self._read())
                families = metrics.capacity_gauges(capacity.rows(cluster), capacity.instances(cluster, Selection()))
                gaps = [gap.resource for gap in cluster.snapshot.gaps]
                problems = [*(gap.problem for gap in cluster.snapshot.gaps), *cluster.snapshot.notices]
                up = True
            except errors.GpuTopError as error:
                up, problems = isinstance(error, NoNodesError), [error.problem]
            self._succeeded_at = time.time() if up else self._succeeded_at
            self._text = metrics.exposition([*families, *metrics.exporter_gauges(up, gaps, self._succeeded_at)])
            self._overdue_at = math.inf
            self._ready.set()
            if up:  # A read that sat out an outage is no measure of a usual one, so patience at most doubles.
                patience = max(_LEAST_PATIENCE_SECONDS, 2 * min(time.monotonic() - started, patience))
            if problems != self._warned_of:
                for problem in problems:
                    console.warn(problem)
            self._warned_of = problems
            time.sleep(interval_seconds)
