"""Failures that a user can act on."""

import msgspec


class Problem(msgspec.Struct, frozen=True, omit_defaults=True):
    """What went wrong, and what to try."""

    reason: str
    remedy: str | None = None


class GpuTopError(Exception):
    """Ends the command with a message, never with a traceback."""

    def __init__(self, reason: str, remedy: str | None = None) -> None:
        super().__init__(reason)
        self.problem = Problem(reason, remedy)
