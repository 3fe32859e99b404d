"""Puts off an interruption until the code can take it.

Python raises KeyboardInterrupt between any two instructions: between creating a Job and noting that it exists, say.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType

TERMINATIONS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_SIGNALS = [signal.SIGINT, *TERMINATIONS]


@contextlib.contextmanager
def deferred(notify: Callable[[KeyboardInterrupt], None]) -> Iterator[None]:
    """Hands the first interruption to `notify`, and raises it after the block unless the block has raised.

    A second one is raised at once, so a user can get out. `notify` runs in a signal handler, and must not block.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()  # No other thread gets signals.
    handlers = {
        number: handler for number in _SIGNALS if on_main_thread and callable(handler := signal.getsignal(number))
    }
    held: list[KeyboardInterrupt] = []

    def hold(number: int, frame: FrameType | None) -> None:
        try:
            handlers[number](number, frame)
        except KeyboardInterrupt as interruption:
            if held:
                raise
            held.append(interruption)
            notify(interruption)

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is hold:  # A handler may have replaced itself.
                signal.signal(number, handler)
    if held:
        raise held[0]


def finish(clean_up: Callable[[], None]) -> None:
    """Runs the last step of a command that is ending anyway, so that a first interruption asks for nothing new.

    A second one is raised at once. If an interruption is why the command ends, that was the first.
    """
    if isinstance(sys.exc_info()[1], KeyboardInterrupt):
        clean_up()
        return
    finished = False
    try:
        with deferred(lambda _: None):
            clean_up()
            finished = True
    except KeyboardInterrupt:
        if not finished:
            raise
