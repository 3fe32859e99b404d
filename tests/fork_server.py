"""Runs the command in a fork of a process that has already imported the client, which saves most of a run's time.

Each run is still a process of its own, with its own arguments, environment, directory and three pipes.
"""

import collections
import concurrent.futures
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

TIMEOUT_SECONDS = 120
# Variables that begin like this take effect when a process starts, so a fork would ignore a change to them.
_READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ")


class Pool:
    """Two servers take turns, so that two runs in a row order their sets differently, as two real starts do."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._idle = collections.deque([None, None] if sys.platform == "linux" else [])

    def run(
        self, command: list[str], environment: dict[str, str], directory: Path, input: str
    ) -> subprocess.CompletedProcess[str] | None:
        """Returns None if this run needs a real start, or if both servers are busy."""
        if _read_at_start(environment) != _read_at_start(self._environment):
            return None
        try:
            server = self._idle.popleft()
        except IndexError:
            return None
        server = server or _Server(self._environment)
        try:
            result = server.run(command, environment, directory, input)
        except BaseException:
            self._idle.append(None)  # A reply may be outstanding, so the next run gets a new server.
            server.close()
            raise
        self._idle.append(server)
        return result

    def close(self) -> None:
        for server in filter(None, self._idle):
            server.close()


def _read_at_start(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


class _Server:
    """Runs one command at a time."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._socket, their_socket = socket.socketpair()
        self._replies = self._socket.makefile()
        with their_socket:
            # Python sets its streams up for what they are at its start, and those of a run will be pipes.
            self._process = subprocess.Popen(
                [sys.executable, "-I", __file__, str(their_socket.fileno())],
                env=environment,
                pass_fds=[their_socket.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )

    def run(
        self, command: list[str], environment: Mapping[str, str], directory: Path, input: str
    ) -> subprocess.CompletedProcess[str]:
        (their_stdin, stdin), (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe(), os.pipe()
        their_streams = [their_stdin, their_stdout, their_stderr]
        socket.send_fds(self._socket, [b"."], their_streams)
        for descriptor in their_streams:
            os.close(descriptor)
        self._socket.sendall(json.dumps([command, environment, str(directory)]).encode() + b"\n")
        with concurrent.futures.ThreadPoolExecutor() as threads:
            written = threads.submit(_write, stdin, input)
            output, messages = threads.map(_read, [stdout, stderr])
            written.result()
        status = int(self._replies.readline())
        if status == -signal.SIGALRM:
            raise subprocess.TimeoutExpired(command, TIMEOUT_SECONDS, output, messages)
        return subprocess.CompletedProcess(command, status, output, messages)

    def close(self) -> None:
        self._replies.close()
        self._socket.close()
        self._process.communicate()


def _write(descriptor: int, text: str) -> None:
    with contextlib.suppress(BrokenPipeError), open(descriptor, "w", encoding="utf-8") as pipe:
        pipe.write(text)


def _read(descriptor: int) -> str:
    with open(descriptor, encoding="utf-8") as pipe:
        return pipe.read()


def _import_the_client() -> None:
    """A module that fails is left out, so that the run which needs it shows the error."""
    package = importlib.import_module("kubectl_gpu_top")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.", onerror=lambda _: None):
        if not module.name.endswith(".__main__"):
            with contextlib.suppress(Exception):
                importlib.import_module(module.name)
    gc.freeze()  # A collection in a fork would otherwise copy all of these pages.


def _serve(connection: socket.socket) -> None:
    """Returns only in a fork, which is then ready to run the command."""
    while streams := socket.recv_fds(connection, 1, 3)[1]:
        with connection.makefile() as requests:
            command, environment, directory = json.loads(requests.readline())
        if (child := os.fork()) == 0:
            connection.close()
            for number, descriptor in enumerate(streams):
                os.dup2(descriptor, number)
                os.close(descriptor)
            sys.argv = command
            os.environ.clear()
            os.environ.update(environment)
            os.chdir(directory)
            signal.alarm(TIMEOUT_SECONDS)
            return
        for descriptor in streams:
            os.close(descriptor)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


if __name__ == "__main__":
    (entry_point,) = metadata.entry_points(group="console_scripts", name="kubectl-gpu_top")
    _import_the_client()
    _serve(socket.socket(fileno=int(sys.argv[1])))
    sys.exit(entry_point.load()())
