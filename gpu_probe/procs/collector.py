"""Says who each PID is."""

import os
import time
from typing import Any

import psutil

from gpu_probe import host, options, source
from gpu_probe.procs import cgroups

_MAX_NAME = 64
_MAX_CMDLINE = 1024


class Collector:
    def __init__(self, node: host.Host, chosen: options.Options) -> None:
        self._node = node
        self._with_cmdline = chosen.cmdline

    def collect(self, emit: source.Emit, request: list[int]) -> None:
        # The kubelet names each pod's log directory NAMESPACE_POD_UID.
        logs = (path.name.split("_") for path in host.list_directory(self._node.path("/var/log/pods")))
        names = {parts[2]: (parts[0], parts[1]) for parts in logs if len(parts) == 3}
        for pid in request:
            try:
                emit(pid, self._describe(pid, names))
            except (psutil.Error, OSError):
                continue  # it has ended, or its PID is of another namespace: it stays in the report, unidentified

    def _describe(self, pid: int, names: dict[str, tuple[str, str]]) -> dict[str, Any]:
        """Values for the fields of `wire.Process`."""
        process = psutil.Process(pid)
        pod_uid, container_id = cgroups.parse((self._node.proc / str(pid) / "cgroup").read_text(errors="replace"))
        namespace, pod = names.get(pod_uid or "", (None, None))
        with process.oneshot():
            return {
                "name": _text(process.name())[:_MAX_NAME],
                "cmdline": _text(" ".join(process.cmdline()))[:_MAX_CMDLINE] if self._with_cmdline else None,
                "age_seconds": round(max(0.0, time.time() - process.create_time()), 1),
                "pod_uid": pod_uid,
                "container_id": container_id,
                "namespace": namespace,
                "pod": pod,
            }


def _text(value: str) -> str:
    """psutil keeps undecodable bytes as lone surrogates, which JSON can't carry."""
    return os.fsencode(value).decode(errors="replace")
