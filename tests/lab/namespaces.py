"""Starts processes inside the lab's namespaces while the caller stays outside them."""

import contextlib
import ctypes
import os
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from tests.lab.errors import LabError, checked
from tests.lab.waiting import wait_for

Environment = Mapping[str, str | None]


@contextlib.contextmanager
def entered(pid: int, kind: str) -> Iterator[None]:
    """Moves the calling thread into a process's `net` namespace, or its future children into the `pid` one."""
    with open(f"/proc/thread-self/ns/{kind}", "rb") as original, open(f"/proc/{pid}/ns/{kind}", "rb") as target:
        _setns(target.fileno())
        try:
            yield
        finally:
            _setns(original.fileno())


def _setns(descriptor: int) -> None:
    # os.setns arrived in Python 3.12.
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def unsharing(hold: Path, *flags: str) -> list[str]:
    """A command that keeps new mount and PID namespaces alive, and any others that the flags name."""
    return ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", *flags, str(hold)]


def init_pid(unshare: subprocess.Popen) -> int:
    """The outside PID of the first process in the namespaces of `unsharing`, once they are ready."""

    def started() -> int | None:
        if unshare.poll() is not None:
            raise LabError("cannot create namespaces; in a container, the lab needs it to be privileged")
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(unshare.pid).children():
                if child.name() == "hold":
                    return child.pid
        return None

    return wait_for(started, "new namespaces")


class Entrance:
    """Runs commands in some of one process's namespaces.

    Every wrapper replaces itself with the next, so a `Popen` is the command itself and gets its signals. That is why
    the PID namespace is entered here: `nsenter --pid` would fork.
    """

    def __init__(self, pid: int, kinds: Sequence[str], environment: Mapping[str, str], prefix: Sequence[str] = ()):
        self._pid = pid
        self._enters_pid = "pid" in kinds
        self._prefix = [*prefix, "nsenter", f"--target={pid}", *(f"--{kind}" for kind in kinds if kind != "pid"), "--"]
        self._environment = environment
        self._started: list[subprocess.Popen[str]] = []

    def popen(self, *argv: object, env: Environment | None = None, **options) -> subprocess.Popen[str]:
        """`env` is added to the usual variables, and None removes one. Output goes to text pipes by default."""
        variables = {
            name: str(value) for name, value in {**self._environment, **(env or {})}.items() if value is not None
        }
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = list(map(str, argv))
        with entered(self._pid, "pid") if self._enters_pid else contextlib.nullcontext():
            process = subprocess.Popen([*self._prefix, *command], env=variables, **{**defaults, **options})
        process.args = command
        self._started.append(process)
        return process

    def run(
        self, *argv: object, input: str | None = None, timeout: float = 120, check: bool = False, **options
    ) -> subprocess.CompletedProcess[str]:
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.popen(*argv, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout)
            finally:
                process.kill()
        result = subprocess.CompletedProcess(process.args, process.returncode, stdout or "", stderr or "")
        return checked(result) if check else result

    def run_all(self, commands: Iterable[Sequence[object]]) -> None:
        """Runs the commands in turn until one fails, entering the namespaces only once."""
        self.run("sh", "-ex", input="\n".join(shlex.join(map(str, command)) for command in commands), check=True)

    def daemon(self, log: Path, *argv: object, **options) -> subprocess.Popen[str]:
        """Starts a server in a session of its own, where a Ctrl-C that is meant for something else cannot reach it."""
        with log.open("a") as file:
            return self.popen(*argv, **{"stdout": file, "stderr": file, "start_new_session": True, **options})

    def stop_all(self) -> None:
        """Ends what was started here. A PID namespace cannot end while it holds a child that we have not reaped."""
        while self._started:
            stop(self._started.pop())


def stop(process: subprocess.Popen) -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
        with contextlib.suppress(BrokenPipeError):
            pipe.close()
