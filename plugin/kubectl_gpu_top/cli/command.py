"""A command whose help groups its flags and ends with examples, as kubectl's does."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import click

from kubectl_gpu_top.cli import console, flags, format_flag

Run = Callable[[Any], int]


class Command(click.Command):
    def __init__(self, name: str, run: Run, params: Sequence[click.Parameter]) -> None:
        description, _, self.examples = (inspect.getdoc(run) or "").partition("\n\nExamples:\n")
        self.options = run.__annotations__["options"]
        self._run = run
        super().__init__(name, callback=self._call, params=list(params), help=description)
        self.short_help = description.partition("\n\n")[0]  # click would cut it off at the end of the line

    def _call(self, **values: Any) -> int:
        format_flag.require_one_namespace(self.name, values)
        try:
            status = self._run(flags.build(self.options, values))
        finally:
            for problem in console.late_errors():
                console.warn(problem, "error")
        return console.NO_RESULT if console.late_errors() and status < console.FINDINGS else status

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
    """The function takes `options`, a dataclass that `flags.build` fills, and returns the exit status.

    Its docstring is the help, with a closing `Examples:` block.
    """
    return lambda run: Command(name, run, params)
