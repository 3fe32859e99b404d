"""One snapshot after another, for `tui` and `--watch`."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kubectl_gpu_top.cli import console, flags, notices, sources
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot

if TYPE_CHECKING:
    from kubectl_gpu_top.collect import feeds

INTERVAL = flags.own("--interval", "The time between refreshes (default 2s).", type=flags.duration(0.5), default="2s")
_SETTLE_SECONDS = 10


@dataclass
class Shown:
    """A feed as the user asked to see it."""

    source: sources.Source
    feed: "feeds.Feed"
    unnarrowed: Snapshot | None = None  # all of a file that --node has cut down
    last: Snapshot | None = None

    def latest(self) -> Snapshot:
        self.last = self.source.redacted(self.feed.latest())
        return self.source.relevant(self.last)


def watch(source: sources.Source, interval_seconds: float, show: Callable[[Cluster, bool], None]) -> int:
    """Calls `show(whole, is_first)` at every interval, until interrupted or no longer read."""
    sources.refuse_exec(source.exec)
    with opened(source, interval_seconds) as shown:
        deadline = time.monotonic() + _SETTLE_SECONDS * max(1, shown.feed.least_interval_seconds)
        while not shown.feed.settled and time.monotonic() < deadline:
            time.sleep(0.1)
        first = True
        while not console.output_closed():
            started = time.monotonic()
            try:
                snapshot = shown.latest()
            except errors.GpuTopError as error:
                if first:
                    raise
                console.warn(error.problem)
            else:
                if first:
                    sources.refuse_exec(snapshot.source == "exec")
                    if source.named:  # one that ends later is no error
                        sources.check_names(source, shown.feed.latest())
                    sources.announce(snapshot)
                show(Cluster(snapshot, shown.unnarrowed or shown.last), first)
            first = False
            time.sleep(
                max(0.0, max(interval_seconds, shown.feed.least_interval_seconds) - (time.monotonic() - started))
            )
    return console.COMPLETE


@contextlib.contextmanager
def opened(source: sources.Source, interval_seconds: float) -> Iterator[Shown]:
    from kubectl_gpu_top.collect import feeds

    sources.check_save(source)
    if source.name in ("--from", "--demo"):
        everything = sources.stored(source)
        snapshot = source.requested.narrow_snapshot(everything)
        sources.warn_if_no_pod_matches(source.requested, snapshot)
        shown = Shown(source, feeds.Replay(snapshot), None if snapshot is everything else source.redacted(everything))
    else:
        shown = Shown(source, _live_feed(source, interval_seconds))
    try:
        yield shown
    finally:
        try:
            shown.feed.close(source.warn_of_probes)
        finally:
            for problem in shown.feed.leftovers():
                source.warn_of_probes(problem)
        if shown.last:
            sources.save(source, shown.last)


def _live_feed(source: sources.Source, interval_seconds: float) -> "feeds.Feed":
    from kubectl_gpu_top.collect import feeds

    if source.local:
        return feeds.Local(source.probing, interval_seconds)
    if source.exec:
        collector = sources.in_pods(source)
        return feeds.Polled(collector.latest, collector.close)
    from kubectl_gpu_top.collect import once, streaming

    client = sources.connect(source.connection)
    if source.requested.pods:
        sources.find_nodes(client, source.requested)
    if source.api_only:
        return feeds.Polled(lambda: once.Collector(client, source.requested).from_api())
    feed = streaming.Streaming(client, source.requested, source.probing, interval_seconds)
    notices.announce(feed.first_run, source.redact)
    return feed
