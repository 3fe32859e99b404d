"""What every source of facts looks like."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol

from gpu_probe import wire

# Hands a fact to the main process at once, so that it survives a later hang. A fact replaces an earlier one of the same
# key, which lets a source report a card early and again when it knows more.
Emit = Callable[[Hashable, Any], None]
# The key of the name of the source whose work a collector is doing, once its own is done.
SEQUEL = "sequel"


class SourceError(Exception):
    status = "failed"


class SourceAbsentError(SourceError):
    status = "absent"


class SourceTimeoutError(SourceError):
    status = "timeout"


class Collector(Protocol):
    def collect(self, emit: Emit, request: Any) -> None:
        """Take one sample. It is called again for each further one, so it may keep handles and counters."""


def attempt(name: str, work: Callable[[], None]) -> wire.Source:
    try:
        work()
    except SourceError as error:
        return wire.Source(name, error.status, str(error))
    except Exception as error:
        return wire.Source(name, "failed", f"{type(error).__name__}: {error}")
    return wire.Source(name, "ok")


def substep(emit: Emit, name: str, work: Callable[[], None]) -> None:
    """Does another source's work, which is too costly to start in a second process. Even a crash is that source's."""

    def announced() -> None:
        emit(SEQUEL, name)
        work()

    emit((SEQUEL, name), attempt(name, announced))
