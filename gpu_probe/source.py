"""Defines what every source looks like, and how its failures are reported."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol

from gpu_probe import wire

# Hands a fact to the main process at once, so that it survives a later hang. A fact replaces an earlier one of the same
# key, which lets a source report a card early and again when it knows more.
Emit = Callable[[Hashable, Any], None]
# Under this key, a collector announces the name of the `substep` that it is about to do.
SUBSTEP = "substep"


class SourceError(Exception):
    status = "failed"


class SourceAbsentError(SourceError):
    status = "absent"


class SourceTimeoutError(SourceError):
    status = "timeout"


class Collector(Protocol):
    def collect(self, emit: Emit, request: Any) -> None:
        """Takes one sample. It is called again for each further one, so it may keep handles and counters."""


def attempt(name: str, work: Callable[[], None]) -> wire.Source:
    """Does the work, and returns how it went as the status of the source `name`."""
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
        emit(SUBSTEP, name)
        work()

    emit((SUBSTEP, name), attempt(name, announced))
