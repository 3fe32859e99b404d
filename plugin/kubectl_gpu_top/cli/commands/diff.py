"""The command `diff` compares two snapshots."""

from dataclasses import dataclass
from typing import Any

import click

from kubectl_gpu_top.cli import acquire, command, console, flags, object_names, output, sources
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import diff
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import some
from kubectl_gpu_top.files import snapshots
from kubectl_gpu_top.render import diff as diff_rows


@dataclass(frozen=True)
class Options(command.Options):
    files: tuple[str, ...]


@command.define(
    "diff",
    click.Argument(["files"], nargs=-1, metavar="A B", type=click.Path()),
    *output.table_flags(columns=diff_rows.COLUMNS),
    *flags.SELECTION,
    flags.Flag("Source", "--demo", "Take the sample data as A, and as B too if no file is given.", is_flag=True),
    flags.REDACT,
    *flags.unlisted(*flags.CONNECTION, *flags.PROBE),
    needs=sources.Needs(whole_nodes=True),
    rows=output.Rows(diff_rows.COLUMNS, object_names.ITS_NODE),
    json_fields={"changes": list[diff.Change], "not_compared": list[diff.NotCompared], "compared_with": dict[str, Any]},
)
def run(options: Options) -> int:
    """Compare two snapshots: cards, holders, drivers and findings.

    A is the earlier one. A node that either did not read in full is listed as not compared, and the exit status is 3.

    Examples:
      # See what maintenance changed
      kubectl gpu-top --save before.json.gz
      kubectl gpu-top --save after.json.gz
      kubectl gpu-top diff before.json.gz after.json.gz
    """
    source, real = options.source, list(map(options.source.with_cluster_name, _load(options)))
    acquire.refuse_exec(source, any(snapshot.read_by_exec for snapshot in real))
    source.selection.pick_nodes([node for snapshot in real for node in snapshot.nodes])
    earlier, later = shown = [_redacted_once(source, snapshot) for snapshot in real]
    acquire.announce(earlier, later)
    result = diff.compare(earlier, later, source.redactor.selection(source.selection, *zip(real, shown, strict=True)))
    output.show(options.printing, diff_rows.build(result, earlier, later), later, result.nodes)
    for warning in result.warnings:
        console.warn(errors.Problem(warning))
    if not result.not_compared:
        return console.COMPLETE
    skipped = some([entry.node for entry in result.not_compared])
    console.warn(errors.Problem(f"not compared: {skipped}", "Save both with probes, from every node, to compare all."))
    return console.PARTIAL


def _redacted_once(source: sources.Source, snapshot: Snapshot) -> Snapshot:
    """Leaves a file alone that was already redacted with this key, so that its pseudonyms match the other's."""
    pseudonyms = source.redactor.pseudonyms
    is_redacted = pseudonyms and snapshot.redaction == pseudonyms.fingerprint()
    return snapshot if is_redacted else source.redactor.snapshot(snapshot)


def _load(options: Options) -> list[Snapshot]:
    """Returns the earlier snapshot and the later one."""
    paths = options.files
    if options.source.demo and len(paths) > 1:
        raise click.UsageError("--demo is one of the two snapshots, so give at most one file.")
    if not options.source.demo and len(paths) != 2:
        raise click.UsageError(f"diff takes two files written by --save, and got {len(paths)}.")
    if paths.count("-") > 1:
        raise click.UsageError("only one of the files can be standard input.")
    return [snapshots.demo() for _ in range(2 - len(paths))] + [snapshots.load(path) for path in paths]
