"""The command `tui` shows a live view in the terminal."""

import sys
from dataclasses import dataclass

import click

from kubectl_gpu_top.cli import command, console, flags, live, sources


@dataclass(frozen=True)
class Options:
    source: sources.Source
    interval: float


@command.define(
    "tui",
    live.INTERVAL,
    *flags.SELECTION,
    *flags.SOURCE,
    *flags.CONNECTION,
    *flags.PROBE,
    needs=sources.Needs(slow_readings=True),
)
def run(options: Options) -> int:
    """Browse a live view of GPUs, pods, nodes and findings.

    Press ? for its keys. Probes run while it is open, and are removed when it closes. --save keeps the last view.

    Examples:
      # Watch the whole cluster
      kubectl gpu-top tui

      # Try it on sample data
      kubectl gpu-top tui --demo
    """
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.UsageError("tui needs a terminal; for logs and pipes, use top --watch.")
    from kubectl_gpu_top.tui import app, frames, terminal

    source = options.source
    with live.opened(source, options.interval) as feed:
        snapshot, selection = feed.latest()
        builder = frames.Builder(selection, feed.unnarrowed)
        title = {"--from": "REPLAY", "--local": "this machine"}.get(source.name) or snapshot.cluster or ""
        title = ("SAMPLE DATA" if snapshot.sample_data else title) + (" (redacted)" if snapshot.redaction else "")
        view = app.LiveView(lambda: builder.build(*feed.latest()), options.interval, title)
        with terminal.forgiving():
            view.run()
    return view.return_code or console.COMPLETE
