"""Failures that a user can act on."""

import msgspec


class Problem(msgspec.Struct, frozen=True, omit_defaults=True):
    """What went wrong, and what to try."""

    reason: str
    remedy: str | None = None
    code: str | None = None  # Programs compare this and never the reason, and --redact shows a fixed sentence for it.


class GpuTopError(Exception):
    """Ends the command with a message, never with a traceback."""

    def __init__(self, reason: str, remedy: str | None = None, code: str | None = None) -> None:
        super().__init__(reason)
        self.problem = Problem(reason, remedy, code)


def root_cause(error: BaseException) -> BaseException:
    """Returns the innermost error. urllib3 wraps a cause in its arguments as often as it chains one."""
    while inner := error.__cause__ or next((arg for arg in error.args if isinstance(arg, BaseException)), None):
        error = inner
    return error
