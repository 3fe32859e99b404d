"""Collects the warnings about waiting work whose fit is unknown."""

from collections import defaultdict

from kubectl_gpu_top.core import text

_MAX_WARNINGS = 10


def why_failed(error: Exception) -> str:
    """Describes a bug of ours that was caught for one workload, so that the others keep their rows.

    The error's text is left out, since it may quote the tenant.
    """
    return f"gpu-top failed on it with {type(error).__name__}, which is a bug to report"


class Warnings:
    """Gives one warning for each cause, however many pods or workloads have it."""

    def __init__(self) -> None:
        self._titles_by_cause: dict[str, set[str]] = defaultdict(set)

    def add(self, cause: str, title: str) -> None:
        """Records a cause for the pod or workload that `title` names as namespace/name."""
        self._titles_by_cause[cause].add(title)

    def add_unknown_fit(self, cause: str, title: str) -> None:
        self.add(f"{cause}, so what fits is unknown", title)

    def lines(self) -> list[str]:
        causes = sorted(self._titles_by_cause.items())
        lines = [f"{text.some(sorted(titles), most=1)}: {cause}" for cause, titles in causes[:_MAX_WARNINGS]]
        if len(causes) > _MAX_WARNINGS:
            lines.append(f"{len(causes) - _MAX_WARNINGS} more kinds of request are in doubt")
        return lines
