"""Raises and shares out the limit on open files. Each followed log needs one, and macOS starts a process with 256."""

import contextlib
import sys

if sys.platform != "win32":
    import resource

REMEDY = "Raise the hard limit (ulimit -Hn), or choose fewer nodes with --node-selector."
_WANTED = (10240, 65536)  # macOS may refuse more than the first, whatever its hard limit says.
_FOR_OTHER_REQUESTS = 96


def raise_limit() -> None:
    if sys.platform != "win32":
        for wanted in _WANTED:
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            if 0 <= soft < wanted:
                with contextlib.suppress(ValueError, OSError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < wanted else wanted, hard))


def for_streams() -> int:
    """Returns how many connections may stay open, with enough left to create and delete."""
    soft = -1
    if sys.platform != "win32":
        soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return soft - min(_FOR_OTHER_REQUESTS, soft * 3 // 4) if soft >= 0 else sys.maxsize
