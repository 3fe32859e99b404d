"""Lists the GPUs on the PCI bus, from what the kernel cached. It touches no card, so a sleeping one stays asleep."""

import re
from dataclasses import dataclass
from pathlib import Path

from gpu_probe import host
from gpu_probe.gpus import names

VFIO = "vfio-pci"
ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


@dataclass
class Function:
    """A PCI function that is a GPU, or a virtual function of one."""

    directory: Path
    address: str
    vendor_id: str
    device_id: str
    driver: str | None
    card_address: str | None  # A virtual function has its physical function's address here.


def gpus(node: host.Host) -> list[Function]:
    functions = []
    for directory in host.list_directory(node.path("/sys/bus/pci/devices")):
        kind = _hex(directory / "class")[:2]
        if kind not in ("03", "12"):  # These are display controllers and processing accelerators.
            continue
        vendor_id = _hex(directory / "vendor")
        if vendor_id in names.VENDORS and (kind == "03" or names.VENDORS[vendor_id] == "amd"):
            driver = host.link_name(directory / "driver")
            if driver and "vfio" in driver:  # There are variants, such as nvgrace_gpu_vfio_pci.
                driver = VFIO
            card = host.link_name(directory / "physfn")
            functions.append(Function(directory, directory.name, vendor_id, _hex(directory / "device"), driver, card))
    return functions


def slots(node: host.Host) -> dict[str, str]:
    """Returns the slots' names, by PCI address without the function."""
    listed = host.list_directory(node.path("/sys/bus/pci/slots"))
    return {address: slot.name for slot in listed if (address := host.read_text(slot / "address"))}


def iommu_group(directory: Path) -> list[str]:
    """Returns a device's IOMMU group as a list of aliases, which is empty if it has none."""
    return [group] if (group := host.link_name(directory / "iommu_group")) else []


def _hex(path: Path) -> str:
    return (host.read_text(path) or "").removeprefix("0x")
