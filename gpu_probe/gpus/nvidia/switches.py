"""The NVSwitches on the bus, and whether Fabric Manager, which configures them, runs."""

import re
from pathlib import Path

from gpu_probe import host, wire
from gpu_probe.procs import cgroups

_MANAGER = "nv-fabricmanage"  # the kernel keeps 15 characters of a name
# Processes that only the node's own PID namespace has.
_OF_THE_NODE = ("kthreadd", "kubelet")
_SYS_ADMIN = 1 << 21
_ALL_USERS = ["0", "0", "4294967295"]  # the map of the node's own user namespace


class Watcher:
    def __init__(self, node: host.Host) -> None:
        self._node = node
        self._count: int | None = None
        self._manager: Path | None = None

    def read(self) -> wire.Switches | None:
        if self._count is None:
            if not (functions := host.list_directory(self._node.path("/sys/bus/pci/devices"))):
                return None
            self._count = sum(map(_is_switch, functions))
        uptime = (host.read_text(self._node.path("/proc/uptime")) or "").partition(".")[0]
        runs = self._manager_runs() if self._count else None
        return wire.Switches(self._count, runs, int(uptime) if uptime.isdecimal() else None)

    def _manager_runs(self) -> bool | None:
        if self._manager and host.read_text(self._manager) == _MANAGER:
            return True
        sees_all = False
        for process in host.list_directory(self._node.proc):
            name = host.read_text(process / "comm") if process.name.isdecimal() else None
            if name == _MANAGER and _is_no_tenants(process):
                self._manager = process / "comm"
                return True
            sees_all |= name in _OF_THE_NODE
        return False if sees_all else None


def _is_no_tenants(process: Path) -> bool:
    """Anyone can name a process. The real one runs on the host, or in the driver's privileged container."""
    if cgroups.parse(host.read_text(process / "cgroup") or "")[0] is None:
        return True
    capabilities = re.search(r"^CapBnd:\s+([0-9a-f]+)$", host.read_text(process / "status") or "", re.MULTILINE)
    is_admin = capabilities is not None and bool(int(capabilities[1], 16) & _SYS_ADMIN)
    return is_admin and (host.read_text(process / "uid_map") or "").split() == _ALL_USERS


def _is_switch(function: Path) -> bool:
    """One that is passed to a VM is that VM's to manage."""
    return (
        (host.read_text(function / "class") or "").startswith("0x0680")
        and host.read_text(function / "vendor") == "0x10de"
        and "vfio" not in (host.link_name(function / "driver") or "")
    )
