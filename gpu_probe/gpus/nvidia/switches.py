"""Counts the NVSwitches on the bus, and looks whether Fabric Manager, which configures them, runs."""

import re
from pathlib import Path

from gpu_probe import host, wire
from gpu_probe.procs import cgroups

_MANAGER = "nv-fabricmanage"  # The kernel keeps 15 characters of a name.
# Processes that only the node's own PID namespace has.
_NODE_PROCESSES = ("kthreadd", "kubelet")
_SYS_ADMIN = 1 << 21
_ALL_USERS = ["0", "0", "4294967295"]  # This is the map of the node's own user namespace.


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
        """Tells whether Fabric Manager runs. It returns None if the node's processes are hidden from the probe."""
        if self._manager and host.read_text(self._manager) == _MANAGER:
            return True
        sees_the_node = False
        for process in host.list_directory(self._node.proc):
            name = host.read_text(process / "comm") if process.name.isdecimal() else None
            if name == _MANAGER and _is_trusted(process):
                self._manager = process / "comm"
                return True
            sees_the_node |= name in _NODE_PROCESSES
        return False if sees_the_node else None


def _is_trusted(process: Path) -> bool:
    """Tells whether a process is on the host or in a privileged container. Any tenant can copy a process's name."""
    if cgroups.parse(host.read_text(process / "cgroup") or "")[0] is None:
        return True
    capabilities = re.search(r"^CapBnd:\s+([0-9a-f]+)$", host.read_text(process / "status") or "", re.MULTILINE)
    is_admin = capabilities is not None and bool(int(capabilities[1], 16) & _SYS_ADMIN)
    return is_admin and (host.read_text(process / "uid_map") or "").split() == _ALL_USERS


def _is_switch(function: Path) -> bool:
    """Tells whether a PCI function is an NVSwitch of this node. One that is passed to a VM is that VM's to manage."""
    return (
        (host.read_text(function / "class") or "").startswith("0x0680")
        and host.read_text(function / "vendor") == "0x10de"
        and "vfio" not in (host.link_name(function / "driver") or "")
    )
