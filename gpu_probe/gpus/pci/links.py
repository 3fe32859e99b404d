"""Reads the PCIe links between the processor and each GPU or RDMA adapter, whoever made it."""

import functools
import re
import struct
from pathlib import Path

from gpu_probe import counters, host, options, source, wire
from gpu_probe.gpus.pci import bus

_GENERATIONS = {"2.5": 1, "5": 2, "8": 3, "16": 4, "32": 5, "64": 6, "128": 7}
_WIDTHS = (1, 2, 4, 8, 12, 16, 32)  # A link that is down or emulated reads 0, 63 or 255.
_INFINIBAND_CLASS = "0x0207"
_VIRTUAL = re.compile(r"QEMU|KVM|VMware|Virtual|Xen|OpenStack|Google Compute|Amazon EC2(?!.*metal)")
_ACS, _ACS_REDIRECTS, _EXTENDED_CAPABILITIES = 0x000D, 0x4 | 0x8, 0x100


class Collector:
    def __init__(self, node: host.Host, flags: options.Options) -> None:
        self._node, self._slow_readings = node, flags.slow_readings
        self._watch = counters.Watch()
        self._redirects = functools.cache(_redirects)
        maker = (
            host.read_text(node.path(f"/sys/class/dmi/id/{name}")) or "" for name in ("sys_vendor", "product_name")
        )
        self._is_virtual = bool(_VIRTUAL.search(" ".join(maker)))
        self._cards = [gpu.directory for gpu in bus.gpus(node) if gpu.card_address is None]
        self._adapters = [
            device for device in host.list_directory(node.path("/sys/bus/pci/devices")) if _is_adapter(device)
        ]
        has_two_ends = len(self._cards) + len(self._adapters) > 1
        self._reads_acs = (flags.slow_readings or flags.ranks) and has_two_ends and not self._is_virtual

    def collect(self, emit: source.Emit, request: float) -> None:
        paths = [self._path(card, is_adapter=False) for card in self._cards]
        emit("pcie", paths + [self._path(adapter, is_adapter=True) for adapter in self._adapters])

    def _path(self, device: Path, is_adapter: bool) -> wire.PciePath:
        """Returns the links from a device up to the processor."""
        path = wire.PciePath(device.name, is_adapter=is_adapter, in_vm=self._is_virtual)
        path.iommu = _iommu_mode(device)
        path.is_asleep = host.read_text(device / "power/runtime_status") in ("suspended", "suspending")
        if path.is_asleep:  # Reading its link would wake it.
            return path
        real = device.resolve()
        above = [real, *(parent for parent in real.parents if bus.ADDRESS.fullmatch(parent.name))]
        # A switch shows as two bridges, with no link between them.
        for lower, port in zip(above[::2], [*above[1::2], None], strict=False):
            link = wire.PcieLink(lower.name) if is_adapter else self._link(lower, port)
            if port and self._reads_acs:
                link.redirects = self._redirects(port)
            path.links.append(link)
        return path

    def _link(self, lower: Path, port: Path | None) -> wire.PcieLink:
        """Returns the width, generation and errors of the link between a port and the device below it."""
        link = wire.PcieLink(lower.name)
        link.width, link.generation = _width(lower / "current_link_width"), _generation(lower / "current_link_speed")
        link.max_width, link.max_generation = _width(lower / "max_link_width"), _generation(lower / "max_link_speed")
        if port and not self._is_virtual:
            link.port_width, link.port_generation = (
                _width(port / "max_link_width"),
                _generation(port / "max_link_speed"),
            )
        if self._slow_readings:
            for kind in ("correctable", "nonfatal", "fatal"):
                totals = [total for end in (lower, port) if end and (total := _errors(end, kind)) is not None]
                if counter := self._watch.see((lower, kind), sum(totals) if totals else None):
                    link.errors[kind] = counter
        return link


def _is_adapter(device: Path) -> bool:
    """Tells whether a PCI device is a physical RDMA adapter."""
    is_rdma = (device / "infiniband").is_dir() or (host.read_text(device / "class") or "").startswith(_INFINIBAND_CLASS)
    return is_rdma and not (device / "physfn").is_symlink()


def _iommu_mode(device: Path) -> str | None:
    """Returns how the IOMMU treats a device's addresses."""
    return host.read_text(device / "iommu_group/type") if bus.iommu_group(device) else "off"


def _width(path: Path) -> int | None:
    width = host.read_integer(path)
    return width if width in _WIDTHS else None


def _generation(path: Path) -> int | None:
    """Returns the PCIe generation from a file that says `16.0 GT/s PCIe`, `16 GT/s` or `Unknown`."""
    return _GENERATIONS.get((host.read_text(path) or "").partition(" ")[0].removesuffix(".0"))


def _errors(device: Path, kind: str) -> int | None:
    """Returns a device's total of one kind of AER error."""
    total = re.search(r"^TOTAL_ERR_\w+ (\d+)", host.read_text(device / f"aer_dev_{kind}") or "", re.MULTILINE)
    return int(total[1]) if total else None


def _redirects(port: Path) -> bool | None:
    """Tells whether a port's ACS sends traffic between devices up to the processor.

    ACS has no file. Each word of `config` is a request to the port, so only the capabilities' headers are read.
    """
    offset, seen = _EXTENDED_CAPABILITIES, set()
    try:
        with (port / "config").open("rb", buffering=0) as config:
            while offset >= _EXTENDED_CAPABILITIES and offset not in seen:
                seen.add(offset)
                config.seek(offset)
                kind, following, _, control = struct.unpack("<4H", config.read(8))
                if kind == _ACS:
                    return bool(control & _ACS_REDIRECTS)
                offset = following >> 4 & ~3
    except (OSError, struct.error):  # Only root is shown more than 64 bytes.
        return None
    return False
