"""Prints a result, says what it lacks, and gives the exit status."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import click

from kubectl_gpu_top.cli import console, format_flag, tables
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import model, node_status
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.render import formats, listing, text

_MAX_WARNINGS = 10


@dataclasses.dataclass(frozen=True)
class Options:
    format: str = "table"
    sort_by: str | None = None
    no_headers: bool = False


def sort_column(options: Options, columns: Sequence[listing.Column]) -> listing.Column | None:
    """Call it before collecting, so that a typo costs no run."""
    try:
        return listing.find_column(columns, options.sort_by) if options.sort_by is not None else None
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--sort-by") from error


def show(options: Options, result: listing.Listing, snapshot: Snapshot, nodes: Sequence[model.NodeStatus]) -> None:
    if column := sort_column(options, result.columns):
        result.sort(column)
    kind, headers = options.format, not options.no_headers
    if kind in ("json", "yaml"):
        document = formats.document(result, snapshot, nodes)
        for piece in formats.as_json_pieces(document) if kind == "json" else [formats.as_yaml(document)]:
            console.data(piece)
    elif kind.startswith(format_flag.PICKING):
        from kubectl_gpu_top.render import kubectl_formats

        picker = kubectl_formats.parse(kind)
        document = formats.document(result, snapshot, nodes)
        if kind == "name" and result.may_name:
            document[result.key] = list(filter(result.may_name, document[result.key]))
        console.data(picker.write(document, result.key, headers))
        result.warnings = [*result.warnings, *picker.warnings()]
    elif kind == "csv":
        console.data(formats.comma_separated(result, headers))
    else:
        console.data(tables.for_people(result, kind, headers))
    if kind not in ("json", "yaml"):
        partial = snapshot.gaps_that_matter() or any(
            node.warnings or not node_status.is_complete(node) for node in nodes
        )
        empty = result.empty + (" But not everything could be read." if partial else "")
        for line in ([] if result.groups else [empty]) + result.footer:
            console.say_under_table(line)
    for warning in result.warnings:
        console.warn(errors.Problem(warning))


def conclude(snapshot: Snapshot, nodes: Sequence[model.NodeStatus], needs_vmis: bool = False) -> int:
    """Nodes with the same trouble share a warning."""
    troubled = defaultdict(list)
    for node in nodes:
        if not node_status.is_complete(node):
            troubled[node.reason, node.remedy].append(node.name)
    for (reason, remedy), names in list(troubled.items())[:_MAX_WARNINGS]:
        console.warn(errors.Problem(f"{text.some(names)}: {reason}", remedy))
    if len(troubled) > _MAX_WARNINGS:
        console.say(f"{len(troubled) - _MAX_WARNINGS} more problems: kubectl gpu-top nodes lists every node's.")
    doubts = formats.node_warnings(nodes)
    for doubt in doubts[:_MAX_WARNINGS]:
        console.warn(errors.Problem(doubt))
    if len(doubts) > _MAX_WARNINGS:
        console.say(f"{len(doubts) - _MAX_WARNINGS} more warnings: -o json lists them all.")
    gaps = snapshot.gaps_that_matter(needs_vmis)
    for gap in gaps:
        console.warn(gap.problem)
    for notice in snapshot.notices:
        console.warn(notice)
    if snapshot.interrupted:
        console.warn(errors.Problem("sampling was interrupted, so the window is shorter than was asked for"))
    if troubled and not any(
        probe.report and (probe.report.devices or probe.report.sample.holdings is not None)
        for probe in snapshot.probes.values()
    ):
        return console.NO_RESULT
    return console.PARTIAL if troubled or gaps or snapshot.interrupted else console.COMPLETE
