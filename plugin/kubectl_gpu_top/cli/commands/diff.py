"""`diff`."""

from dataclasses import dataclass

import click

from kubectl_gpu_top.cli import command, console, flags, output, sources
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import diff
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.privacy import redaction
from kubectl_gpu_top.files import snapshots
from kubectl_gpu_top.render import diff as diff_rows
from kubectl_gpu_top.render import text


@dataclass(frozen=True)
class Options:
    source: sources.Source
    printing: output.Options
    files: tuple[str, ...]


@command.define(
    "diff",
    click.Argument(["files"], nargs=-1, metavar="A B", type=click.Path()),
    *flags.output(),
    *flags.SELECTION,
    flags.Flag("Source", "--demo", "Take the sample data as A, and as B too if no file is given.", is_flag=True),
    flags.REDACT,
    *flags.unlisted(*flags.CONNECTION, *flags.PROBE),
)
def run(options: Options) -> int:
    """What changed between two snapshots: cards, holders, drivers and findings. A is the earlier one.

    A node that either snapshot did not read in full is listed as not compared, and the exit status is 3.

    Examples:
      # Before and after maintenance
      kubectl gpu-top --save before.json.gz
      kubectl gpu-top --save after.json.gz
      kubectl gpu-top diff before.json.gz after.json.gz
    """
    output.sort_column(options.printing, diff_rows.COLUMNS)
    earlier, later = _load(options)
    sources.refuse_exec("exec" in (earlier.source, later.source))
    options.source.requested.pick_nodes([*earlier.nodes, *later.nodes])
    if names := options.source.names:
        earlier, later = (
            each if each.redaction == names.fingerprint() else redaction.redact(each, names)
            for each in (earlier, later)
        )
    sources.announce(earlier, later)
    result = diff.compare(earlier, later, options.source.selection)
    output.show(options.printing, diff_rows.build(result, earlier, later), later, result.nodes)
    for warning in result.warnings:
        console.warn(errors.Problem(warning))
    if not result.not_compared:
        return console.COMPLETE
    skipped = text.some([each.node for each in result.not_compared])
    console.warn(errors.Problem(f"not compared: {skipped}", "Save both with probes, from every node, to compare all."))
    return console.PARTIAL


def _load(options: Options) -> list[Snapshot]:
    paths = options.files
    if options.source.demo and len(paths) > 1:
        raise click.UsageError("--demo is one of the two snapshots, so give at most one file.")
    if not options.source.demo and len(paths) != 2:
        raise click.UsageError(f"diff takes two files written by --save, and got {len(paths)}.")
    if paths.count("-") > 1:
        raise click.UsageError("only one of the files can be standard input.")
    return [snapshots.demo() for _ in range(2 - len(paths))] + [snapshots.load(path) for path in paths]
