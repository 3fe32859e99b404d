"""Gives one snapshot after another, for `tui` and `--watch`."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kubectl_gpu_top.cli import acquire, console, flags, notices, sources
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot

if TYPE_CHECKING:
    from kubectl_gpu_top.collect import feeds

INTERVAL = flags.time_option("--interval", "The time between refreshes", "2s", 0.5)
_SETTLE_SECONDS = 10


@dataclass
class ShownFeed:
    """A feed's snapshots, redacted and narrowed as the user asked."""

    source: sources.Source
    feed: "feeds.Feed"
    unnarrowed: Snapshot | None = None  # This is all of a file that --node has cut down.
    last: Snapshot | None = None  # This is what --save writes at the end.

    def latest(self) -> tuple[Snapshot, Selection]:
        """Returns the newest snapshot, and the selection in that snapshot's names."""
        real, redactor = self.source.with_cluster_name(self.feed.latest()), self.source.redactor
        self.last = shown = redactor.snapshot(real)
        selection = redactor.selection(self.source.selection, (real, shown))
        return acquire.without_unused_nodes(self.source, selection, shown), selection


def watch(source: sources.Source, interval_seconds: float, show: Callable[[Cluster, Selection, bool], None]) -> int:
    """Calls `show(cluster, selection, is_first)` at every interval, until interrupted or no longer read."""
    acquire.refuse_exec(source, source.exec)
    with opened(source, interval_seconds) as shown:
        _wait_until_settled(shown.feed)
        is_first = True
        while not console.output_closed():
            started = time.monotonic()
            try:
                snapshot, selection = shown.latest()
            except errors.GpuTopError as error:
                if is_first:
                    raise
                console.warn(error.problem)
            else:
                if is_first:
                    _check_first(shown, snapshot)
                show(Cluster(snapshot, shown.unnarrowed or shown.last), selection, is_first)
            is_first = False
            period_seconds = max(interval_seconds, shown.feed.least_interval_seconds)
            time.sleep(max(0.0, started + period_seconds - time.monotonic()))
    return console.COMPLETE


def _wait_until_settled(feed: "feeds.Feed") -> None:
    """Gives the probes some time to report, so that the first table isn't empty."""
    deadline = time.monotonic() + _SETTLE_SECONDS * max(1, feed.least_interval_seconds)
    while not feed.settled and time.monotonic() < deadline:
        time.sleep(0.1)


def _check_first(shown: ShownFeed, snapshot: Snapshot) -> None:
    """Checks the names in the first snapshot only, since a pod that ends later is no error."""
    acquire.refuse_exec(shown.source, snapshot.read_by_exec)
    if shown.source.named:
        acquire.check_names(shown.source.selection, shown.feed.latest())
    acquire.announce(snapshot)


@contextlib.contextmanager
def opened(source: sources.Source, interval_seconds: float) -> Iterator[ShownFeed]:
    """Opens the source's feed. At the end it removes the probes, and saves the last snapshot if asked to."""
    sources.check_save(source)
    is_stored = source.name in ("--from", "--demo")
    shown = _replay(source) if is_stored else ShownFeed(source, _live_feed(source, interval_seconds))
    try:
        yield shown
    finally:
        try:
            shown.feed.close(source.redactor.warn)
        finally:
            for problem in shown.feed.leftovers():
                source.redactor.warn(problem)
        if shown.last:
            sources.save(source, shown.last)


def _replay(source: sources.Source) -> ShownFeed:
    from kubectl_gpu_top.collect import feeds

    unnarrowed = sources.load(source)
    snapshot = source.selection.narrow_snapshot(unnarrowed)
    acquire.warn_if_no_pod_matches(source.selection, snapshot)
    shown_unnarrowed = None if snapshot is unnarrowed else source.redactor.snapshot(unnarrowed)
    return ShownFeed(source, feeds.Replay(snapshot), shown_unnarrowed)


def _live_feed(source: sources.Source, interval_seconds: float) -> "feeds.Feed":
    from kubectl_gpu_top.collect import feeds

    if source.local:
        return feeds.Local(source.probing, interval_seconds)
    if source.exec:
        collector = acquire.exec_collector(source)
        return feeds.Polled(collector.latest, collector.close)
    from kubectl_gpu_top.collect import once, streaming

    client, selection = sources.connect(source.connection), source.selection
    if selection.pods:
        acquire.check_names_in_cluster(client, selection)
    if source.api_only:
        return feeds.Polled(lambda: once.Collector(client, selection).from_api())
    feed = streaming.Streaming(client, selection, source.probing, interval_seconds)
    notices.announce(feed.first_run, source.redact)
    return feed
