"""A command whose help groups its flags and ends with examples, as kubectl's does."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence

import click

from kubectl_gpu_top.cli import flags

Run = Callable[[flags.Values], int]


class Command(click.Command):
    def __init__(self, name: str, run: Run, params: Sequence[click.Parameter]) -> None:
        description, _, self.examples = (inspect.getdoc(run) or "").partition("\n\nExamples:\n")
        super().__init__(name, callback=lambda **values: run(values), params=list(params), help=description)
        self.short_help = description.partition("\n\n")[0]  # click would cut it off at the end of the line

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write(self.examples + "\n")
        sections = defaultdict(list)
        for param in self.params:
            if isinstance(param, flags.Flag) and (record := param.get_help_record(ctx)):
                sections[param.section].append(record)
        for section, records in sections.items():
            from_environment = section in ("Connection", "Probe")
            with formatter.section(f"{section} (also as GPU_TOP_* variables)" if from_environment else section):
                formatter.write_dl(records)


def define(name: str, *params: click.Parameter) -> Callable[[Run], Command]:
    """The function returns the exit status. Its docstring is the help, with a closing `Examples:` block."""
    return lambda run: Command(name, run, params)
