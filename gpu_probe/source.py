"""What every source of facts looks like."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol

# Hands a fact to the main process at once, so that it survives a later hang. A fact replaces an earlier one of the same
# key, which lets a source report a card early and again when it knows more.
Emit = Callable[[Hashable, Any], None]


class SourceError(Exception):
    status = "failed"


class SourceAbsentError(SourceError):
    status = "absent"


class SourceTimeoutError(SourceError):
    status = "timeout"


class Collector(Protocol):
    def collect(self, emit: Emit, request: Any) -> None:
        """Take one sample. It is called again for each further one, so it may keep handles and counters."""
