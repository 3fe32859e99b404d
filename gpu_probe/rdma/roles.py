"""Looks for signs that an adapter is there for something other than the GPUs' traffic."""

import functools
from pathlib import Path

from gpu_probe import host, wire
from gpu_probe.gpus.pci import bus


class Roles:
    def __init__(self, node: host.Host) -> None:
        self._node = node
        self._manages_switches = functools.cache(self._read_product_data)

    def role(self, device: Path, port: wire.RdmaPort) -> str | None:
        """Returns the port's other job: nvswitch, default-route or other-socket. None means that no sign shows one."""
        if port.link_layer == "InfiniBand":
            slot = None if port.parent_address else (port.pci_address or "").rpartition(".")[0]
            return "nvswitch" if slot and self._manages_switches(slot) else None
        if any(interface.name in self._routing for interface in host.list_directory(device / "net")):
            return "default-route"
        numa = _numa_node(device)
        return "other-socket" if numa is not None and not self._gpu_sockets & {numa, None} else None

    def _read_product_data(self, slot: str) -> bool:
        """Tells whether the adapter in a slot manages NVSwitches, as on HGX B200 and B300. One function says so."""
        functions = sorted(self._node.path("/sys/bus/pci/devices").glob(f"{slot}.*"))
        if len(functions) < 2:  # That adapter has several, and the file is slow to read.
            return False
        return any("SMDL=SW_MNG" in (host.read_text(function / "vpd") or "") for function in functions)

    @functools.cached_property
    def _gpu_sockets(self) -> set[int | None]:
        return {_numa_node(gpu.directory) for gpu in bus.gpus(self._node)} or {None}

    @functools.cached_property
    def _routing(self) -> set[str]:
        """Returns the interfaces with the host's default route, and those below a bond or VLAN that has it."""
        rows = map(str.split, (host.read_text(self._node.path("/proc/1/net/route")) or "").splitlines())
        names = [row[0] for row in rows if len(row) > 7 and row[1] == row[7] == "00000000"]
        for name in names:
            below = self._node.path(f"/sys/class/net/{name}").glob("lower_*")
            names += {link.name.removeprefix("lower_") for link in below} - set(names)
        return set(names)


def _numa_node(device: Path) -> int | None:
    number = host.read_integer(device / "numa_node")
    return None if number == -1 else number
