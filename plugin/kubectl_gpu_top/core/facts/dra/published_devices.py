"""What a published device's attributes say: what it is, and which physical card it is on."""

import re
from collections.abc import Mapping

from kubectl_gpu_top.core.facts import vendors
from kubectl_gpu_top.core.facts.dra import api_objects

Key = tuple[str, str, str]  # driver, pool, device

_GPU_DRIVER = re.compile(r"gpu(?!direct)", re.IGNORECASE)
_GPU_VALUE = re.compile(r"(GPU|MIG)-[0-9a-f]{8}-.*|v?gpu")


def is_slice(device: api_objects.SliceDevice) -> bool:
    return device.attribute("type") in ("mig", "amdgpu-partition", "vf")


def is_passthrough(device: api_objects.SliceDevice) -> bool:
    """NVIDIA's driver publishes a card a second time for passthrough."""
    return device.attribute("type") == "vfio"


def model(device: api_objects.SliceDevice) -> str | None:
    name, profile = device.attribute("productName") or device.attribute("model"), device.attribute("profile")
    return f"{name or 'NVIDIA'} MIG {profile}" if profile and device.attribute("type") == "mig" else name


def address(device: api_objects.SliceDevice) -> str | None:
    found = next(filter(None, map(device.attribute, ("pciBusID", "pciAddr", "pciAddress"))), None)
    return found and found.lower()[-12:]


def cards(devices: Mapping[Key, api_objects.SliceDevice]) -> dict[Key, str | None]:
    """A name for the physical card of each of one node's devices."""
    addresses = {uuid: at for each in devices.values() if (uuid := each.attribute("uuid")) and (at := address(each))}

    def card(key: Key, device: api_objects.SliceDevice) -> str | None:
        if not is_slice(device):
            uuid = device.attribute("uuid")
            return address(device) or addresses.get(uuid or "") or uuid or "/".join(key)
        if parent := device.attribute("parentUUID"):
            return addresses.get(parent, parent)
        return None if device.attribute("type") == "vf" else address(device)  # a function has its own address

    return {key: card(key, device) for key, device in devices.items()}


def is_named_for_gpus(driver: str) -> bool:
    return bool(_GPU_DRIVER.search(driver))


def has_unknown_gpu_driver(published: api_objects.ResourceSlice) -> bool:
    """Whether its driver is unknown, and seems to offer GPUs."""
    spec = published.spec
    if spec.driver in vendors.BY_DRA_DRIVER:
        return False
    values = (device.attribute(name) or "" for device in spec.devices or () for name in ("uuid", "parentUUID", "type"))
    return is_named_for_gpus(spec.driver) or any(map(_GPU_VALUE.fullmatch, values))
