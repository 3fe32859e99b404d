"""Finds the processes that started a GPU process."""

from collections.abc import Iterator
from pathlib import Path

from gpu_probe import host
from gpu_probe.procs import cgroups
from gpu_probe.progress import stat

_MAX_ANCESTORS = 16
# These start or adopt all sorts of programs, so their children need have nothing to do with each other.
_SHELLS = {b"sh", b"bash", b"dash", b"zsh", b"fish", b"ksh", b"tcsh", b"tmux: server", b"screen", b"xargs"}
_SUPERVISORS = {b"init", b"systemd", b"tini", b"docker-init", b"dumb-init", b"supervisord", b"sleep", b"pause"}


def launcher(table: dict[int, stat.Stat], pid: int) -> int | None:
    """Returns the PID of a process's parent, unless that is a shell or a supervisor."""
    parent = table.get(table[pid].parent)
    return parent.identity[0] if parent and parent.name not in _SHELLS | _SUPERVISORS else None


def in_same_pod(proc: Path, table: dict[int, stat.Stat], pid: int) -> Iterator[stat.Identity]:
    """Yields a process's ancestors, nearest first, while they are in its pod. Outside a pod, all are."""

    def pod_of(member: int) -> str | None:
        return cgroups.parse(host.read_text(proc / f"{member}/cgroup") or "")[0]

    pod = pod_of(pid)
    for _ in range(_MAX_ANCESTORS):
        pid = table[pid].parent
        if pid not in table or pod_of(pid) != pod:
            return
        yield table[pid].identity
