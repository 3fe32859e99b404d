"""Defines a cause for which work waits or fits on no node, and the phrases that such messages share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.facts import clauses, objects

Reason = Literal[
    "no-free-gpu",
    "fragmented",
    "taint",
    "selector",
    "cpu-or-memory",
    "no-such-resource",
    "broken-node",
    "quota",
    "queued",
    "gated",
    "too-large",
    "own-pods",
    "volume",
    "scaling-up",
    "other",
]
_MAX_QUOTE_LENGTH = 400
_MAX_LISTED_PODS = 3


class Cause(NamedTuple):
    reason: Reason
    message: str
    remedy: str  # It says what would help, other than ending the blockers.
    blockers: tuple[objects.Pod, ...] = ()
    lasts: bool = False  # It is True if the obstacle would stay although every other pod had ended.

    def plus(self, remark: str) -> "Cause":
        """Returns a copy with a remark at the end of its message."""
        return self._replace(message=f"{self.message}; {remark}")


def quote(message: str, gpu_places: frozenset[str] = frozenset()) -> str:
    """Puts another program's message on one line and in quotation marks, without its lesser clauses if it is long."""
    message = " ".join(message.split()).rstrip(".")
    return f'"{clauses.shorten(message, _MAX_QUOTE_LENGTH, gpu_places)}"'


def list_pods(pods: Sequence[objects.Pod]) -> str:
    """Returns a phrase such as `ml/a and ml/b`, or `ml/a, ml/b, ml/c and 2 more`."""
    titles = ["/".join(pod.metadata.key) for pod in pods[:_MAX_LISTED_PODS]]
    if len(pods) > _MAX_LISTED_PODS:
        titles.append(f"{len(pods) - _MAX_LISTED_PODS} more")
    *first, last = titles
    return f"{', '.join(first)} and {last}" if first else last


def once_they_end(pods: Sequence[objects.Pod]) -> str:
    """Returns a phrase such as `once ml/a ends`."""
    return f"once {list_pods(pods)} {'end' if len(pods) > 1 else 'ends'}"


def wait_for_termination(pods: Sequence[objects.Pod]) -> str:
    return f"Wait for {list_pods(pods)} to finish terminating."


def either(step: str, remedy: str) -> str:
    """Returns a remedy that offers a step, and then another remedy in its place."""
    return f"{step[0].upper()}{step[1:]}, or {remedy[0].lower()}{remedy[1:]}"


def see(command: str, *arguments: str) -> str:
    """Returns a remedy that only points to a command, for a cause that gpu-top can't look into."""
    return f"See {shell.command(command, *arguments)}."
