"""Finds each PID's name, age, pod and container, and who can open or has opened the cards' files."""

import contextlib
import functools
import os
import time
from typing import Any

from gpu_probe import host, options, source, wire
from gpu_probe.procs import access, cgroups, openers
from gpu_probe.progress import stat

_MAX_NAME = 64
_MAX_CMDLINE = 1024
_KERNEL_NAME_BYTES = 15  # The kernel cuts a name off here.
_BATCH = 100


class Collector:
    def __init__(self, node: host.Host, flags: options.Options) -> None:
        self._node = node
        self._with_cmdline = flags.cmdline
        self._with_openers = flags.slow_readings

    def collect(self, emit: source.Emit, request: list[int]) -> None:
        """Emits maps from PIDs to values for the fields of `wire.Process`. A later one adds to an earlier one.

        It also emits `wire.Access` and `wire.Openers`, since a source of their own would cost a process's memory.
        """
        # The kubelet names each pod's log directory NAMESPACE_POD_UID.
        logs = (path.name.split("_") for path in host.list_directory(self._node.path("/var/log/pods")))
        names = {parts[2]: (parts[0], parts[1]) for parts in logs if len(parts) == 3}
        described = {}
        for start in range(0, len(request), _BATCH):
            batch = {}
            for pid in request[start : start + _BATCH]:
                # A process that has ended, or is in another PID namespace, stays in the report unidentified.
                with contextlib.suppress(OSError):
                    batch[pid] = self._describe(pid, names)
            emit(start, batch)
            described.update(batch)
        emit("access", access.read(self._node))
        if self._with_openers:
            emit("openers", self._openers(names))
        # These come last: they read the process's memory, and so block while it is stuck in a driver.
        for pid, fields in described.items():
            if self._with_cmdline or len(fields["name"].encode()) >= _KERNEL_NAME_BYTES:
                with contextlib.suppress(OSError):
                    emit(("command", pid), {pid: self._command(pid, fields["name"])})

    def _openers(self, names: dict[str, tuple[str, str]]) -> wire.Openers:
        minors_by_pid, is_complete = openers.find(self._node.proc, probe_pid=os.getppid())
        found = wire.Openers(is_complete=is_complete)
        for pid, minors in minors_by_pid.items():
            with contextlib.suppress(OSError):
                found.processes.append(wire.Opener(wire.Process(pid, **self._describe(pid, names)), minors))
        return found

    def _describe(self, pid: int, names: dict[str, tuple[str, str]]) -> dict[str, Any]:
        # psutil would read stat twice and the node's /proc/stat once for each PID, at three times the cost.
        if (process := stat.read(self._node.proc, pid)) is None:
            raise ProcessLookupError
        started = process.identity[1] / os.sysconf("SC_CLK_TCK")
        pod_uid, container_id = cgroups.parse(self._read(pid, "cgroup").decode(errors="replace"))
        namespace, pod = names.get(pod_uid or "", (None, None))
        return {
            "name": _text(process.name)[:_MAX_NAME],
            "age_seconds": round(max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - started), 1),
            "pod_uid": pod_uid,
            "container_id": container_id,
            "namespace": namespace,
            "pod": pod,
        }

    def _command(self, pid: int, name: str) -> dict[str, Any]:
        """Returns a process's full name, and its command line if that was asked for."""
        if psutil := _psutil():
            try:
                process = psutil.Process(pid)
                name, arguments = process.name(), process.cmdline()
            except psutil.Error as error:
                raise ProcessLookupError from error
        else:
            arguments = _split_cmdline(os.fsdecode(self._read(pid, "cmdline")))
            program = os.path.basename(arguments[0])
            if len(name.encode()) >= _KERNEL_NAME_BYTES and program.startswith(name):
                name = program
        return {
            "name": _text(name)[:_MAX_NAME],
            "cmdline": _text(" ".join(arguments))[:_MAX_CMDLINE] if self._with_cmdline else None,
        }

    def _read(self, pid: int, name: str) -> bytes:
        with open(f"{self._node.proc}/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()


@functools.cache
def _psutil() -> Any:
    """Returns psutil, or None in the stock image. Most samples meet no name that is cut off, and never import it."""
    try:
        import psutil
    except ImportError:  # The stock image has no psutil.
        return None
    return psutil


def _split_cmdline(cmdline: str) -> list[str]:
    """Splits a command line. A process that sets its own title leaves one string, with spaces in it."""
    arguments = cmdline.removesuffix("\0").split("\0")
    return arguments if len(arguments) > 1 else arguments[0].split(" ")


def _text(value: str | bytes) -> str:
    """Returns text that JSON can carry, with undecodable bytes replaced."""
    return os.fsencode(value).decode(errors="replace")
