"""Writes data to standard output, and all else to standard error."""

import os
import shutil
import sys
import threading
from typing import TextIO

import click

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.render import shorten, text

COMPLETE, NO_RESULT, USAGE, PARTIAL, FINDINGS = range(5)
_closed = threading.Event()


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def terminal_width() -> int | None:
    """Returns the width of standard output, or None for a pipe, a file, or a terminal that doesn't tell."""
    return (shutil.get_terminal_size((0, 0)).columns or None) if sys.stdout.isatty() else None


def encodable(output: str) -> str:
    """Replaces the ellipsis where the terminal lacks it. An escape in its place would push the columns apart."""
    encoding = sys.stdout.encoding or "utf-8"
    return output if encoding.lower().startswith("utf") else output.replace("…", "~")


def only_once(remark: str) -> str:
    """Returns the remark the first time, and an empty text afterwards. With --watch, a command prints many tables."""
    context = click.get_current_context(silent=True)
    earlier_remarks = context.meta.setdefault("remarks", set()) if context else set()
    is_new = remark not in earlier_remarks
    earlier_remarks.add(remark)
    return remark if is_new else ""


def fail_at_the_end(problem: errors.Problem) -> None:
    """Keeps an error until the command has printed its result."""
    late_errors().append(problem)


def late_errors() -> list[errors.Problem]:
    """Returns the errors that `fail_at_the_end` has kept."""
    problems: list[errors.Problem] = click.get_current_context().meta.setdefault("late errors", [])
    return problems


def data(output: str) -> None:
    """Writes to standard output."""
    try:
        sys.stdout.write(output)
        sys.stdout.flush()
    except OSError as error:
        _closed.set()
        # What is still buffered would fail again when Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # A reader such as head has what it wanted.
            raise errors.GpuTopError(f"can't write the output: {error.strerror}", "Free some space.") from error


def output_closed() -> bool:
    """Tells whether the reader of standard output has gone."""
    return _closed.is_set()


def say(message: str) -> None:
    """Writes a line to standard error, with control characters escaped."""
    _to_stderr(text.inert(message))


def say_under_table(message: str) -> None:
    """Writes to standard error, wrapped at words to the table's width."""
    width = terminal_width() if sys.stderr.isatty() else None
    _to_stderr("\n".join(shorten.wrap_advice(text.inert(message), width or sys.maxsize)))


def _to_stderr(line: str) -> None:
    """Writes a line, and ignores a closed stream, which must not change the exit status."""
    try:
        print(line, file=sys.stderr, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def warn(problem: errors.Problem, label: str = "warning") -> None:
    """Writes the reason after the label, and the remedy under it."""
    colour = "31" if label == "error" else "33"
    head = f"\x1b[{colour}m{label}:\x1b[0m" if wants_colour(sys.stderr) else f"{label}:"
    _to_stderr(head + " " + text.inert(" ".join(problem.reason.split())))
    if problem.remedy:
        say("  " + " ".join(problem.remedy.split()))
