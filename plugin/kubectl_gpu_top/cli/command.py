"""Defines a command: its flags, what it needs from its source, and what it prints."""

import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import click

from kubectl_gpu_top.cli import console, flags, output, sources

Run = Callable[[Any], int]
DeclaredRows = output.Rows | Callable[[Any], output.Rows] | None


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of every command that prints rows. One that has more flags adds their fields in a subclass."""

    source: sources.Source
    printing: output.Options


class Command(click.Command):
    """A command whose help groups its flags and shows examples, as kubectl's does."""

    def __init__(
        self,
        name: str,
        run: Run,
        params: Sequence[click.Parameter],
        needs: sources.Needs,
        rows: DeclaredRows,
        json_fields: Mapping[str, Any],
    ) -> None:
        description, _, self.examples = (inspect.getdoc(run) or "").partition("\n\nExamples:\n")
        super().__init__(name, callback=self._call, params=list(params), help=description)
        self.short_help = description.partition("\n\n")[0]  # The list of commands has one line for it.
        self.options = run.__annotations__["options"]
        self.run, self.needs, self.rows, self.json_fields = run, needs, rows, json_fields

    def _call(self, **values: Any) -> int:
        values |= flags.probe_settings(click.get_current_context()) | {"needs": self.needs}
        try:
            status = self.run(self._with_rows(flags.build(self.options, values)))
        finally:
            for problem in console.late_errors():
                console.warn(problem, "error")
        return console.NO_RESULT if console.late_errors() and status < console.FINDINGS else status

    def _with_rows(self, options: Any) -> Any:
        """Checks the output flags against the command's rows, so that a typo costs no run."""
        if self.rows is None:
            return options
        rows = self.rows(options) if callable(self.rows) else self.rows
        printing = dataclasses.replace(options.printing, naming=rows.naming)
        output.check(printing, rows, options.source.selection.namespace)
        return dataclasses.replace(options, printing=printing)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write(self.examples + "\n")
        own_flags = [flag for flag in self.listed_flags if flag.section not in flags.SHARED_SECTIONS]
        write_flags(own_flags, ctx, formatter)
        if own_flags != self.listed_flags:
            formatter.write('\nUse "kubectl gpu-top options" for the connection and probe flags.\n')

    @property
    def listed_flags(self) -> list[flags.Flag]:
        return [param for param in self.params if isinstance(param, flags.Flag) and not param.hidden]


def write_flags(listed: Iterable[flags.Flag], ctx: click.Context, formatter: click.HelpFormatter) -> None:
    """Writes the flags' help under their headings."""
    sections = defaultdict(list)
    for flag in listed:
        if record := flag.get_help_record(ctx):
            sections[flag.section].append(record)
    for section, records in sections.items():
        with formatter.section(section):
            formatter.write_dl(records)


def define(
    name: str,
    *params: click.Parameter,
    needs: sources.Needs = sources.NO_NEEDS,
    rows: DeclaredRows = None,
    json_fields: Mapping[str, Any] | None = None,
) -> Callable[[Run], Command]:
    """Makes a command of a function that takes `options`, a dataclass named after the flags, and returns a status.

    The function's docstring is the help, and ends with an `Examples:` block. `rows` describes the main table, and is
    a function of the options if they change it. `json_fields` gives the type of each field that the command adds to
    `-o json`, or a type and a default for a field that may be missing. The published schema is made from it.
    """
    return lambda run: Command(name, run, params, needs, rows, json_fields or {})
