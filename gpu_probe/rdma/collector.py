"""Reads RDMA ports from the host's sysfs. A pod's own hides their counters, and in exclusive mode the ports too.

https://www.kernel.org/doc/Documentation/ABI/stable/sysfs-class-infiniband
"""

import re
from pathlib import Path

from gpu_probe import counters, host, options, source, wire
from gpu_probe.gpus.pci import bus
from gpu_probe.rdma import roles

# With the value at which each sticks. A read may query the firmware, so those of traffic and congestion are left out.
_ERRORS = {
    "counters/link_downed": 255,
    "counters/link_error_recovery": 255,
    "counters/symbol_error": 65535,
    "counters/port_rcv_errors": 65535,
    "counters/local_link_integrity_errors": 15,
    "counters/excessive_buffer_overrun_errors": 15,
    "hw_counters/rnr_nak_retry_err": None,
    "hw_counters/local_ack_timeout_err": None,
    "hw_counters/retrans_timeout_events": None,  # EFA has only these three.
    "hw_counters/rdma_read_wr_err": None,
    "hw_counters/rdma_write_wr_err": None,
}
_IFF_UP = 0x1
# Where NCCL looks for GPUDirect's module.
_PEER_MEMORY = ("module/nvidia_peermem", "kernel/mm/memory_peers/nv_mem", "kernel/mm/memory_peers/nv_mem_nc")


class Collector:
    def __init__(self, node: host.Host, flags: options.Options) -> None:
        self._node, self._slow_readings = node, flags.slow_readings
        self._watch = counters.Watch()
        self._roles = roles.Roles(node)

    def collect(self, emit: source.Emit, request: float) -> None:
        sys = self._node.path("/sys")
        if not host.list_directory(sys):
            raise source.SourceAbsentError("the node's /sys is empty")
        ports = {
            directory: self._port(adapter, directory)
            for adapter in host.list_directory(sys / "class/infiniband")
            for directory in host.list_directory(adapter / "ports") or [adapter / "ports/1"]
        }
        rdma = wire.Rdma(list(ports.values()))
        rdma.is_exclusive = host.read_text(sys / "module/ib_core/parameters/netns_mode") in ("N", "0")
        rdma.has_peer_memory = any((sys / module / "version").exists() for module in _PEER_MEMORY)
        emit("rdma", rdma)
        if self._slow_readings and ports:
            for directory, port in ports.items():
                if port.state == "ACTIVE" or not port.parent_address:  # A node may have hundreds of idle functions.
                    port.errors = self._errors(directory)
            emit("rdma", rdma)

    def _port(self, adapter: Path, directory: Path) -> wire.RdmaPort:
        device = adapter / "device"
        port = wire.RdmaPort(adapter.name, int(directory.name))
        port.state, port.physical_state = _state_name(directory / "state"), _state_name(directory / "phys_state")
        port.link_layer = host.read_text(directory / "link_layer") or None
        rate = re.match(r"[\d.]+(?= Gb)", host.read_text(directory / "rate") or "")
        port.rate_gbps = float(rate[0]) or None if rate and port.state == "ACTIVE" else None
        port.model = host.read_text(adapter / "hca_type") or host.read_text(device / "device") or None
        port.board = host.read_text(adapter / "board_id") or None
        port.pci_address, port.parent_address = _address(device), host.link_name(device / "physfn")
        port.is_switched_off = port.link_layer == "Ethernet" and port.state == "DOWN" and _is_set_down(device)
        port.serves = self._roles.role(device, port)
        return port

    def _errors(self, directory: Path) -> dict[str, wire.Counter]:
        seen = {
            Path(name).name: self._watch.see(directory / name, host.read_integer(directory / name), ceiling)
            for name, ceiling in _ERRORS.items()
        }
        return {name: counter for name, counter in seen.items() if counter}


def _is_set_down(device: Path) -> bool:
    """Tells whether all of an adapter's interfaces are set down, as the host-device CNI plugin leaves them."""
    flags = [host.read_text(interface / "flags") or "" for interface in host.list_directory(device / "net")]
    return bool(flags) and all(re.fullmatch("0x[0-9a-f]+", text) and not int(text, 16) & _IFF_UP for text in flags)


def _address(device: Path) -> str | None:
    name = device.resolve().name
    return name if bus.ADDRESS.fullmatch(name) else None


def _state_name(path: Path) -> str | None:
    """Returns the name in a file that says `4: ACTIVE`."""
    return (host.read_text(path) or "").partition(": ")[2] or None
