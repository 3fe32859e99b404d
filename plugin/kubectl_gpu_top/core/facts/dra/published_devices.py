"""Reads a published device's attributes, which tell what it is and which physical card it is on."""

import re
from collections.abc import Mapping

from kubectl_gpu_top.core.facts import vendors
from kubectl_gpu_top.core.facts.dra import api_objects

Key = tuple[str, str, str]  # A device is named by its driver, its pool and its name in the pool.

_GPU_DRIVER = re.compile(r"gpu(?!direct)", re.IGNORECASE)
_GPU_VALUE = re.compile(r"(GPU|MIG)-[0-9a-f]{8}-.*|v?gpu")


def is_slice(device: api_objects.SliceDevice) -> bool:
    return device.attribute("type") in ("mig", "amdgpu-partition", "vf")


def is_passthrough(device: api_objects.SliceDevice) -> bool:
    """Tells whether this is the second entry that NVIDIA's driver publishes for a card, to pass it to a VM."""
    return device.attribute("type") == "vfio"


def model(device: api_objects.SliceDevice) -> str | None:
    name, profile = device.attribute("productName") or device.attribute("model"), device.attribute("profile")
    return f"{name or 'NVIDIA'} MIG {profile}" if profile and device.attribute("type") == "mig" else name


def address(device: api_objects.SliceDevice) -> str | None:
    """Returns the PCI address in the form 0000:3b:00.0. Each vendor has another name for the attribute."""
    written = next(filter(None, map(device.attribute, ("pciBusID", "pciAddr", "pciAddress"))), None)
    return written and written.lower()[-12:]


def cards(devices: Mapping[Key, api_objects.SliceDevice]) -> dict[Key, str | None]:
    """Returns a name for the physical card of each of one node's devices, or None where the card is unknown."""
    address_by_uuid = {
        uuid: pci_address
        for device in devices.values()
        if (uuid := device.attribute("uuid")) and (pci_address := address(device))
    }
    return {key: _card_name(key, device, address_by_uuid) for key, device in devices.items()}


def _card_name(key: Key, device: api_objects.SliceDevice, address_by_uuid: dict[str, str]) -> str | None:
    """Prefers the PCI address, which a card's passthrough entry has too."""
    if not is_slice(device):
        uuid = device.attribute("uuid")
        return address(device) or address_by_uuid.get(uuid or "") or uuid or "/".join(key)
    if parent := device.attribute("parentUUID"):
        return address_by_uuid.get(parent, parent)
    return None if device.attribute("type") == "vf" else address(device)  # A virtual function has its own address.


def is_named_for_gpus(driver: str) -> bool:
    return bool(_GPU_DRIVER.search(driver))


def has_unknown_gpu_driver(published: api_objects.ResourceSlice) -> bool:
    """Tells whether a slice's driver is unknown to us, and seems to offer GPUs."""
    spec = published.spec
    if spec.driver in vendors.BY_DRA_DRIVER:
        return False
    values = (device.attribute(name) or "" for device in spec.devices or () for name in ("uuid", "parentUUID", "type"))
    return is_named_for_gpus(spec.driver) or any(map(_GPU_VALUE.fullmatch, values))
