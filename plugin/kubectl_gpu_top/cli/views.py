"""What `top`, `pods`, `procs` and `nodes` share: they are four views of one joined picture."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import click

from kubectl_gpu_top.cli import console, flags, live, output, sources
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.render import listing

WITH_METRICS = (*flags.TABLE_FORMATS, "prometheus")
WATCH = flags.own("-w --watch", "Print it again and again, from probes that stream.", is_flag=True)
# The view is of every pod: it is judged first, and narrowed afterwards. The result is the exit status.
Draw = Callable[[output.Options, sources.Source, Cluster, model.View], int]


@dataclass(frozen=True)
class Options:
    source: sources.Source
    printing: output.Options
    watch: bool = False
    interval: float = 2.0


@dataclass(frozen=True)
class PodOptions(Options):
    source: sources.PodSource


def run(options: Options, columns: Sequence[listing.Column], draw: Draw) -> int:
    source, printing = options.source, options.printing
    output.sort_column(printing, columns)
    if not options.watch:
        cluster = sources.acquire(source)
        return draw(printing, source, cluster, _joined(cluster))
    if source.dry_run:
        raise click.UsageError("--dry-run can't go with --watch.")

    def again(cluster: Cluster, is_first: bool) -> None:
        if printing.format == "yaml":
            console.data("---\n")
        elif printing.format in ("table", "wide", "markdown") and not printing.no_headers:
            console.data(("" if is_first else "\n") + f"{cluster.snapshot.taken_at:%Y-%m-%dT%H:%M:%SZ}\n")
        has_header = printing.format.startswith(("csv", "custom-columns")) and not is_first
        draw(
            dataclasses.replace(printing, no_headers=True) if has_header else printing,
            source,
            cluster,
            _joined(cluster),
        )

    return live.watch(source, options.interval, again)


def _joined(cluster: Cluster) -> model.View:
    from kubectl_gpu_top.core.attribution import join  # not before the probes are on their way

    return join.view(cluster)


def show(printing: output.Options, result: listing.Listing, cluster: Cluster, view: model.View) -> int:
    output.show(printing, result, cluster.snapshot, view.nodes)
    return output.conclude(cluster.snapshot, view.nodes)
