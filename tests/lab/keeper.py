"""The process that owns a lab's namespaces, control groups and directory.

It is separate from the lab's user so that it outlives it: its standard input closes however the user ends, even by
SIGKILL, and it then removes everything.
"""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from tests.lab import cache, cgroups, namespaces
from tests.lab.errors import LabError


@dataclasses.dataclass(frozen=True)
class Grounds:
    """What a lab is built on."""

    pid: int
    home: Path
    cgroup: cgroups.Cgroup


@contextlib.contextmanager
def grounds(hold: Path, locks: Sequence[int]) -> Iterator[Grounds]:
    """Starts a keeper. It inherits the locks, so that the next lab also waits for the clean-up."""
    with subprocess.Popen(
        [sys.executable, "-c", f"import {__name__} as keeper; keeper.keep({str(hold)!r})"],
        cwd=cache.PROJECT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=locks,
        start_new_session=True,
    ) as process:
        if not (line := process.stdout.readline()):
            raise LabError("cannot create the lab's namespaces and control groups; the cause is on standard error")
        pid, home, directories = json.loads(line)
        yield Grounds(pid, Path(home), cgroups.Cgroup({name: Path(path) for name, path in directories.items()}))


def keep(hold: str) -> None:
    user = os.getppid()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with contextlib.ExitStack() as undo:
        home = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="gpu-top-lab-")))
        cgroup = cgroups.create_for_lab(home.name, undo)
        command = ["setpriv", "--pdeathsig=KILL", *namespaces.unsharing(Path(hold), "--net")]
        unshare = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        pid = namespaces.init_pid(unshare)
        undo.callback(unshare.wait)
        undo.callback(os.kill, pid, signal.SIGTERM)
        undo.callback(_end_visitors, pid, spared={user, unshare.pid, pid})
        print(json.dumps([pid, home, cgroup.directories], default=str), flush=True)
        sys.stdin.read()


def _end_visitors(pid: int, spared: set[int]) -> None:
    """Commands that entered only the lab's network would survive the end of its PID namespace."""
    network = os.readlink(f"/proc/{pid}/ns/net")
    for other in set(psutil.pids()) - spared:
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{other}/ns/net") == network:
                os.kill(other, signal.SIGKILL)
