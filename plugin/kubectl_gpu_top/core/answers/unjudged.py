"""What is said of waiting work whose fit is unknown."""

from collections import defaultdict
from collections.abc import Iterable

_MAX_WARNINGS = 10


def why_failed(error: Exception) -> str:
    """For the guard around one workload, which keeps a bug of ours from costing the others their rows.

    The error's own text is left out, since it may quote the tenant.
    """
    return f"gpu-top failed on it with {type(error).__name__}, which is a bug to report"


class Doubts:
    """Gathers one warning for each cause, however many pods or workloads have it."""

    def __init__(self) -> None:
        self._titles: dict[str, set[str]] = defaultdict(set)

    def add(self, cause: str, titles: Iterable[str]) -> None:
        self._titles[cause].update(titles)

    def add_unknown_fit(self, cause: str, titles: Iterable[str]) -> None:
        self.add(f"{cause}, so what fits is unknown", titles)

    @property
    def warnings(self) -> list[str]:
        lines = [
            f"{min(titles)}{f' and {len(titles) - 1} more' if len(titles) > 1 else ''}: {cause}"
            for cause, titles in sorted(self._titles.items())
        ]
        more = len(lines) - _MAX_WARNINGS
        return lines[:_MAX_WARNINGS] + ([f"{more} more kinds of request are in doubt"] if more > 0 else [])
