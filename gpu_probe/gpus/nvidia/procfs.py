"""Reads what the kernel module says of itself under /proc, for when NVML can't."""

import re

from gpu_probe import host, wire


def module_version(node: host.Host) -> str | None:
    match = re.search(r"\s(\d{3,}\.\d+(?:\.\d+)?)\s", host.read_text(node.path("/proc/driver/nvidia/version")) or "")
    return match[1] if match else None


def cards(node: host.Host) -> list[wire.Device]:
    devices = []
    for directory in host.list_directory(node.path("/proc/driver/nvidia/gpus")):
        lines = (line.partition(":") for line in (host.read_text(directory / "information") or "").splitlines())
        fields = {key: value.strip() for key, _, value in lines if "?" not in value}  # A dead card's UUID is GPU-????
        minor = fields.get("Device Minor", "")
        devices.append(
            wire.Device(
                id=fields.get("GPU UUID") or directory.name,
                vendor="nvidia",
                uuid=fields.get("GPU UUID"),
                model=fields.get("Model"),
                pci_address=directory.name,
                minor=int(minor) if minor.isdecimal() else None,
                driver="nvidia",
                driver_version=module_version(node),
            )
        )
    return devices
