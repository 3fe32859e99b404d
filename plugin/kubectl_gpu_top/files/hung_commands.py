"""Remembers, from one run to the next, the containers in which a command of ours could not be ended.

Each has a file in the user's cache, with the times of its first and its last hang. A run works without the cache.
"""

import contextlib
import hashlib
import os
from pathlib import Path

import msgspec

_SHORTEST_REST_SECONDS = 300
_KEPT_SECONDS = 30 * 86400


class Record:
    def __init__(self, container: str) -> None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        self._path = cache / "gpu-top" / "hung" / hashlib.sha256(container.encode()).hexdigest()

    def rest_left(self, now: float) -> float:
        """Returns for how many more seconds the container must be left alone.

        It rests for as long as it has hung, so that a month of runs leaves only some fifteen commands in it.
        """
        if not (hangs := self._hangs()):
            return 0
        first, last = hangs
        return max(0, last + max(_SHORTEST_REST_SECONDS, last - first) - now)

    def note(self, now: float) -> None:
        """Records a hang, and deletes the records that are a month old."""
        first, _ = self._hangs() or (now, now)
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.write_bytes(msgspec.json.encode((first, now)))
            for path in self._path.parent.iterdir():
                if path.stat().st_mtime < now - _KEPT_SECONDS:
                    path.unlink()

    def forget(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()

    def _hangs(self) -> tuple[float, float] | None:
        """Returns the times of the first and the last hang, if there was one."""
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=tuple[float, float])
        except (OSError, msgspec.MsgspecError):
            return None
