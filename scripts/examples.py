"""Runs the client on its sample data, and refreshes the output that the manual's examples show."""

import contextlib
import io
import multiprocessing
import os
import re
import shlex
import time
from concurrent.futures import ProcessPoolExecutor

from kubectl_gpu_top.cli import console, main

COLUMNS = 120
STATUSES_WITH_A_RESULT = (console.COMPLETE, console.PARTIAL, console.FINDINGS)
# This matches a command after a prompt, and the lines of output that the page shows under it.
_EXAMPLE = re.compile(r"(?P<prompt>^\$ kubectl gpu-top(?P<arguments>.*)\n)(?P<shown>(?:(?!```|\$ ).*\n)*)", re.M)
_CUT = "...\n"


class _Terminal(io.StringIO):
    def isatty(self) -> bool:
        return True


def client_process() -> ProcessPoolExecutor:
    """Returns one process for many runs, so that the client is imported once and sees nobody's GPU_TOP_* settings."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _replace_environment)


def _replace_environment() -> None:
    os.environ.clear()
    os.environ.update(COLUMNS=str(COLUMNS), TZ="UTC", TERM="dumb")  # A dumb terminal gets no colours.
    time.tzset()


def output(arguments: str) -> str:
    """Returns what the client prints on standard output, if that is a terminal. Call it in `client_process`."""
    with contextlib.redirect_stdout(_Terminal()) as screen, contextlib.redirect_stderr(io.StringIO()) as messages:
        status = main.run(shlex.split(arguments, comments=True))
    if status not in STATUSES_WITH_A_RESULT:
        raise RuntimeError(f"kubectl gpu-top {arguments.strip()} exited with {status}: {messages.getvalue()}")
    return screen.getvalue()


def refreshed(page: str, client: ProcessPoolExecutor) -> str:
    """Returns the page with today's output under each example. An example always runs on --demo."""

    def refresh(example: re.Match[str]) -> str:
        lines = client.submit(output, f"--demo {example['arguments']}").result().splitlines(keepends=True)
        return example["prompt"] + "".join(excerpt(lines, example["shown"].splitlines(keepends=True)))

    return _EXAMPLE.sub(refresh, page)


def excerpt(lines: list[str], shown: list[str]) -> list[str]:
    """Returns as many lines as the page shows. If it begins with dots, they skip to the line that follows them."""
    if shown[:1] == [_CUT]:
        words = [line.split() for line in lines]
        if shown[1].split() not in words:
            raise RuntimeError(f"An example skips to a line that its command no longer prints: {shown[1]}")
        lines = [_CUT, *lines[words.index(shown[1].split()) :]]
    end = len(shown)
    while end < len(lines) and lines[end].startswith(" " * 8):  # A row that wraps is shown whole.
        end += 1
    return lines[:end]
