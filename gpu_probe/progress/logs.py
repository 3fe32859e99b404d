"""Tells how long ago processes last wrote to their logs, from the files' times. No log is opened."""

import contextlib
import functools
import os
import time
from stat import S_ISREG

from gpu_probe import host
from gpu_probe.gpus import threads
from gpu_probe.procs import cgroups
from gpu_probe.progress import stat

_SECONDS = 0.5


class Reader:
    """Works on a thread, because a process's own log may lie on a network file system that hangs."""

    def __init__(self, node: host.Host) -> None:
        self._node = node
        self._threads = threads.Threads()

    def sample(self, pids: list[int]) -> dict[int, float]:
        """Returns the seconds of silence for each PID whose log was found in time."""
        silences: dict[int, float] = {}
        self._threads.run({"logs": functools.partial(self._read, pids, silences)}, time.monotonic() + _SECONDS)
        return dict(silences)

    def _read(self, pids: list[int], silences: dict[int, float]) -> None:
        # The kubelet links each container's current log as POD_NAMESPACE_CONTAINER-ID.log.
        links = host.list_directory(self._node.path("/var/log/containers"))
        names = {link.stem.rpartition("-")[2]: link.name for link in links}
        for pid in pids:
            _, container_id = cgroups.parse(stat.text(self._node.proc, pid, "cgroup"))
            with contextlib.suppress(OSError):
                if (written_at := self._written_at(pid, names.get(container_id or ""))) is not None:
                    silences[pid] = round(max(0.0, time.time() - written_at), 1)

    def _written_at(self, pid: int, container_log: str | None) -> float | None:
        """Returns when standard output or error was last written. One that is no file leads to the container's log."""
        streams = [os.stat(f"{self._node.proc}/{pid}/fd/{number}") for number in (1, 2)]
        files = [stream for stream in streams if S_ISREG(stream.st_mode)]
        if container_log:
            files.append(self._node.path(f"/var/log/containers/{container_log}").stat())
        elif len(files) < len(streams):
            return None
        return max(file.st_mtime for file in files)
