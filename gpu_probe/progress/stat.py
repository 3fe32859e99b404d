"""Reads /proc/PID/stat and status, as proc_pid_stat(5) and proc_pid_status(5) describe them."""

import contextlib
import itertools
import os
import re
from pathlib import Path
from typing import NamedTuple

from gpu_probe.procs import cgroups

_MAX_THREADS = 512
_NESTED_PID = re.compile(r"^NSpid:\t\d+\t(\d+)", re.MULTILINE)
Identity = tuple[int, int]  # PIDs are used again, so a process is known by its PID and its start time.


class Stat(NamedTuple):
    identity: Identity
    name: bytes
    state: str
    parent: int
    threads: int
    ticks: int
    faults: int
    reaped_ticks: int  # These two count the children that it has waited for, and their descendants.
    reaped_faults: int
    major_faults: int = 0  # These had to wait for storage. Those of the children that it has waited for are included.


def content(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4096)
    except OSError:
        return None


def text(proc: Path, pid: int, name: str) -> str:
    """Returns a whole file of a process, or nothing. A `Path` for each of thousands would cost megabytes."""
    try:
        with open(f"{proc}/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall().decode(errors="replace")
    except OSError:
        return ""


def read(directory: Path | str, pid: int) -> Stat | None:
    """Returns the figures of a process or thread, or None if it has ended."""
    head, _, tail = (content(f"{directory}/{pid}/stat") or b"").rpartition(b")")  # A name may have brackets in it.
    fields = tail.split(maxsplit=20)
    try:
        return Stat(
            identity=(pid, int(fields[19])),
            name=head.partition(b"(")[2],
            state=fields[0].decode(),
            parent=int(fields[1]),
            threads=int(fields[17]),
            ticks=int(fields[11]) + int(fields[12]),
            faults=int(fields[7]),
            reaped_ticks=int(fields[13]) + int(fields[14]),
            reaped_faults=int(fields[8]),
            major_faults=int(fields[9]) + int(fields[10]),
        )
    except (IndexError, ValueError):
        return None


def table(proc: Path) -> dict[int, Stat]:
    """Returns every process by PID. Not all kernels list a process's children, and that list may skip some."""
    return {int(name): process for name in os.listdir(proc) if name.isdecimal() and (process := read(proc, int(name)))}


def has(processes: dict[int, Stat], identity: Identity) -> bool:
    """Tells whether this very process is in the table, and not just another with its PID."""
    return identity[0] in processes and processes[identity[0]].identity == identity


def container_pid(proc: Path, pid: int) -> int | None:
    """Returns a process's PID in its container, or None if it is in none. With hostPID, that is the node's PID."""
    if nested := _NESTED_PID.search(text(proc, pid, "status")):
        return int(nested[1])
    _, container_id = cgroups.parse(text(proc, pid, "cgroup"))
    return pid if container_id else None


def state(proc: Path, process: Stat) -> str | None:
    """Returns a process's state from those of its threads. The first may have ended while the others go on."""
    letters = {process.state}
    if process.threads > 1:
        tasks = f"{proc}/{process.identity[0]}/task"
        letters = set()
        with contextlib.suppress(OSError), os.scandir(tasks) as entries:
            threads = (read(tasks, int(entry.name)) for entry in itertools.islice(entries, _MAX_THREADS))
            letters = {thread.state for thread in threads if thread}
    if not (alive := letters - {"Z", "X"}):
        return "dead" if letters else None
    if "T" in alive or alive == {"t"}:  # A tracer also stops single threads of a process that goes on.
        return "stopped"
    return "blocked" if "D" in alive else "running" if "R" in alive else "sleeping"
