"""Lets the view end in order when its terminal has closed."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any


def is_gone() -> bool:
    """Tells whether the terminal has closed. Under nohup no signal says so, and Textual would go on reading."""
    return not os.isatty(0)


class _Screen(io.TextIOWrapper):
    """A stream that ignores the errors of a closed terminal."""

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError):
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            super().flush()


@contextlib.contextmanager
def forgiving() -> Iterator[None]:
    """Makes writes to a closed terminal do nothing.

    Textual draws on `sys.__stderr__` from a thread. If a failed write ended that thread, the app would block for ever.
    """
    system: Any = sys
    real = system.__stderr__
    screen = system.__stderr__ = _Screen(os.fdopen(os.dup(real.fileno()), "wb"), real.encoding, real.errors)
    try:
        yield
    finally:
        system.__stderr__ = real
        with contextlib.suppress(OSError):
            screen.close()
