"""What `top`, `pods`, `procs` and `nodes` share: they are four views of one joined picture."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import click

from kubectl_gpu_top.cli import acquire, console, flags, live, output, sources
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.render import listing

WATCH = flags.option("-w --watch", "Print it again and again, from probes that stream.", is_flag=True)
# This prints a view and returns the exit status. It is given the view of every pod, and narrows that itself.
Draw = Callable[[output.Options, Selection, Cluster, model.View], int]


@dataclass(frozen=True)
class Options:
    source: sources.Source
    printing: output.Options
    watch: bool = False
    interval: float = 2.0


def run(options: Options, draw: Draw) -> int:
    """Draws the view once, or with --watch again and again."""
    source, printing = options.source, options.printing
    if not options.watch:
        cluster, selection = acquire.cluster(source)
        return draw(printing, selection, cluster, _view(cluster))
    if source.dry_run:
        raise click.UsageError("--dry-run can't go with --watch.")

    def draw_next(cluster: Cluster, selection: Selection, is_first: bool) -> None:
        if printing.format == "yaml":
            console.data("---\n")
        elif printing.format in ("table", "wide", "markdown") and not printing.no_headers:
            console.data(("" if is_first else "\n") + f"{cluster.snapshot.taken_at:%Y-%m-%dT%H:%M:%SZ}\n")
        has_printed_headers = printing.format.startswith(("csv", "custom-columns")) and not is_first
        next_printing = dataclasses.replace(printing, no_headers=True) if has_printed_headers else printing
        draw(next_printing, selection, cluster, _view(cluster))

    return live.watch(source, options.interval, draw_next)


def _view(cluster: Cluster) -> model.View:
    from kubectl_gpu_top.core.attribution import join  # The first request need not wait for every check to load.

    return join.view(cluster)


def show(printing: output.Options, result: listing.Listing, cluster: Cluster, view: model.View) -> int:
    """Prints the result and its warnings, and returns the exit status."""
    output.show(printing, result, cluster.snapshot, view.nodes)
    return output.conclude(cluster.snapshot, view.nodes)
