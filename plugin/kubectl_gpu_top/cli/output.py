"""Prints a result in the format that the flags ask for, says what it lacks, and gives the exit status."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import click
from click.shell_completion import CompletionItem

from kubectl_gpu_top.cli import console, flags, object_names, tables
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import model, node_status
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import some
from kubectl_gpu_top.render import formats, listing

FORMATS = ("table", "wide", "json", "yaml", "csv", "markdown")
WITH_METRICS = (*FORMATS, "prometheus")
_TEMPLATE_FORMATS = ("jsonpath=", "custom-columns=")
_MAX_WARNINGS = 10


@dataclass(frozen=True)
class Rows:
    """What a command's main table holds, which is known before anything is collected."""

    columns: Sequence[listing.Column]
    naming: object_names.Naming | None  # It is None where the rows are objects of many kinds.


@dataclass(frozen=True)
class Options:
    format: str = "table"
    sort_by: str | None = None
    no_headers: bool = False
    naming: object_names.Naming | None = None  # The command declares this.


class _Format(click.Choice):  # type: ignore[type-arg]
    """The value of -o: one of a command's formats, or one of kubectl's templates."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        kind, _, template = str(value).partition("=")
        if (prefix := kind.lower() + "=") not in _TEMPLATE_FORMATS:
            return super().convert(value, param, ctx)
        from kubectl_gpu_top.render import kubectl_formats

        try:
            kubectl_formats.parse(prefix + template)  # It is parsed now, so that a typo costs no run.
        except ValueError as error:
            self.fail(str(error), param, ctx)
        return prefix + template

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        """Offers the templates, which need more typing, only once the word rules the other formats out."""
        offers = super().shell_complete(ctx, param, incomplete)
        return [offer for offer in offers if not offer.value.endswith("=")] or offers


def format_flag(choices: Sequence[str], with_names: bool = True) -> flags.Flag:
    listed = (*choices, "name") if with_names else choices
    return flags.Flag(
        "Output",
        "-o --output format",
        f"One of {', '.join(listed)}, jsonpath=TEMPLATE, custom-columns=HEADER:PATH,...",
        type=_Format((*listed, *_TEMPLATE_FORMATS), case_sensitive=False),
        default="table",
        metavar="FORMAT",
    )


def table_flags(
    choices: Sequence[str] = FORMATS, columns: Sequence[listing.Column] = (), with_names: bool = True
) -> list[flags.Flag]:
    """Returns -o, --sort-by and --no-headers. The help and Tab completion offer `columns` for --sort-by."""
    column_name = flags.Parsed("COLUMN", str, (column.name for column in columns))
    usual = ", ".join(column.name for column in columns if column.shown == "always")
    sort_help = f"One of {usual}, or another column." if usual else "A column's header, with - for a space."
    return [
        format_flag(choices, with_names),
        flags.Flag("Output", "--sort-by", sort_help, type=column_name),
        flags.Flag("Output", "--no-headers", "Leave out the header line.", is_flag=True),
    ]


def check(options: Options, rows: Rows, namespace: str | None) -> None:
    """Refuses a --sort-by that names no column, and an -o name whose names could be from several namespaces."""
    if options.format == "name" and rows.naming and rows.naming.is_namespaced and not namespace:
        raise click.UsageError(
            "-o name prints no namespace, so a name could be taken for another namespace's. Choose one with -n, and "
            "leave out -A. For all of them, use -o custom-columns or -o json."
        )
    _sort_column(options, rows.columns)


def _sort_column(options: Options, columns: Sequence[listing.Column]) -> listing.Column | None:
    try:
        return listing.find_column(columns, options.sort_by) if options.sort_by is not None else None
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--sort-by") from error


def show(options: Options, result: listing.Listing, snapshot: Snapshot, nodes: Sequence[model.NodeStatus]) -> None:
    """Prints the data to standard output, and the remarks and warnings about it to standard error."""
    if column := _sort_column(options, result.columns):
        result.sort(column)
    for piece in _formatted(options, result, snapshot, nodes):
        console.data(piece)
    if options.format not in ("json", "yaml"):
        for line in ([] if result.groups else [_why_empty(result, snapshot, nodes)]) + result.footer:
            console.say_under_table(line)
    for warning in result.warnings:
        console.warn(errors.Problem(warning))


def _formatted(
    options: Options, result: listing.Listing, snapshot: Snapshot, nodes: Sequence[model.NodeStatus]
) -> Iterable[str]:
    """Returns the output in pieces. A template that names unknown fields adds to the result's warnings."""
    kind, headers = options.format, not options.no_headers
    if kind == "csv":
        return [formats.comma_separated(result, headers)]
    if kind in ("table", "wide", "markdown"):
        return [tables.for_people(result, kind, headers)]
    document = formats.document(result, snapshot, nodes)
    if kind == "json":
        return formats.as_json_pieces(document)
    if kind == "yaml":
        return [formats.as_yaml(document)]
    from kubectl_gpu_top.render import kubectl_formats

    if kind == "name":
        assert options.naming
        entries = [entry for entry in document[result.key] if not result.may_name or result.may_name(entry)]
        return [kubectl_formats.names(entries, options.naming.name)]
    template = kubectl_formats.parse(kind)
    filled = template.write(document, result.key, headers)
    result.warnings = [*result.warnings, *template.warnings()]
    return [filled]


def _why_empty(result: listing.Listing, snapshot: Snapshot, nodes: Sequence[model.NodeStatus]) -> str:
    is_partial = snapshot.gaps_that_matter() or any(
        node.warnings or not node_status.is_complete(node) for node in nodes
    )
    return result.empty + (" But not everything could be read." if is_partial else "")


def conclude(snapshot: Snapshot, nodes: Sequence[model.NodeStatus], needs_vmis: bool = False) -> int:
    """Warns of all that could not be read, and returns the exit status that follows from it."""
    unread = [node for node in nodes if not node_status.is_complete(node)]
    warn_of_first(_shared_problems(unread), "problems: kubectl gpu-top nodes lists every node's.")
    warn_of_first(list(map(errors.Problem, formats.node_warnings(nodes))), "warnings: -o json lists them all.")
    gaps = snapshot.gaps_that_matter(needs_vmis)
    for problem in (*(gap.problem for gap in gaps), *snapshot.notices):
        console.warn(problem)
    if snapshot.interrupted:
        console.warn(errors.Problem("sampling was interrupted, so the window is shorter than was asked for"))
    if unread and not _has_any_reading(snapshot):
        return console.NO_RESULT
    return console.PARTIAL if unread or gaps or snapshot.interrupted else console.COMPLETE


def _shared_problems(unread: Sequence[model.NodeStatus]) -> list[errors.Problem]:
    """Returns one problem for all the nodes that have the same trouble."""
    by_trouble = defaultdict(list)
    for node in unread:
        by_trouble[node.reason, node.remedy].append(node.name)
    return [errors.Problem(f"{some(names)}: {reason}", remedy) for (reason, remedy), names in by_trouble.items()]


def warn_of_first(problems: Sequence[errors.Problem], about_the_rest: str) -> None:
    for problem in problems[:_MAX_WARNINGS]:
        console.warn(problem)
    if len(problems) > _MAX_WARNINGS:
        console.say(f"{len(problems) - _MAX_WARNINGS} more {about_the_rest}")


def _has_any_reading(snapshot: Snapshot) -> bool:
    reports = (probe.report for probe in snapshot.probes.values() if probe.report)
    return any(report.devices or report.sample.holdings is not None for report in reports)
