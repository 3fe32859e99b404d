"""Finds virtual GPUs: mediated devices, and SR-IOV functions that are set up for a VM."""

import re
from collections.abc import Iterator

from gpu_probe import host, wire
from gpu_probe.gpus import names
from gpu_probe.gpus.pci import bus

_DRIVER = "vfio-mdev"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def find(function: bus.Function) -> list[wire.Device]:
    """Returns the vGPUs of a PCI function, each with its card's PCI address as `parent_id`."""
    mediated = list(_mediated(function))
    if mediated or function.card_address is None:
        return mediated
    device = _device(function, function.address, bus.iommu_group(function.directory))
    # From Linux 6.8 find, NVIDIA's functions stay with its own driver, and a type is written to them.
    if kind := host.read_integer(function.directory / "nvidia/current_vgpu_type"):
        offered = host.read_text(function.directory / "nvidia/creatable_vgpu_types") or ""
        name = re.search(rf"^\s*{kind}\s*: (.+)", offered, re.MULTILINE)
        device.model = name[1].strip() if name else None
        device.profile = device.model or f"nvidia-{kind}"
    elif function.driver != bus.VFIO:
        return []
    elif device.vendor != "nvidia" and (count := host.read_integer(function.directory / "physfn/sriov_numvfs")):
        device.fraction = 1 / count  # NVIDIA enables all of a card's functions, whatever their size.
    return [device]


def _mediated(function: bus.Function) -> Iterator[wire.Device]:
    """Yields the mediated devices of a PCI function."""
    for directory in host.list_directory(function.directory):
        if _UUID.fullmatch(directory.name):
            kind = directory / "mdev_type"
            device = _device(function, directory.name, [directory.name, *bus.iommu_group(directory)])
            device.uuid = directory.name
            device.model = host.read_text(kind / "name") or None
            device.profile = device.model or host.link_name(kind)
            description = host.read_text(kind / "description") or ""
            if most := re.search(r"max_instance=([1-9]\d*)", description):
                device.fraction = 1 / int(most[1])
            if memory := re.search(r"framebuffer=(\d+)M", description):
                device.memory_total_bytes = int(memory[1]) << 20
            yield device


def _device(function: bus.Function, device_id: str, aliases: list[str]) -> wire.Device:
    return wire.Device(
        id=device_id,
        vendor=names.VENDORS[function.vendor_id],
        parent_id=function.card_address or function.address,
        aliases=[*aliases, function.address] if function.card_address else aliases,
        driver=_DRIVER,
    )
