"""The cards under /sys/class/drm."""

import re
from dataclasses import dataclass
from pathlib import Path

from gpu_probe import host, wire
from gpu_probe.gpus import names

_NODE = re.compile(r"(card|renderD)\d+")  # not connectors, such as card0-DP-1


@dataclass
class Card:
    directory: Path  # of the PCI device
    address: str
    vendor_id: str
    device_id: str
    driver: str
    nodes: list[str]

    @property
    def asleep(self) -> bool:
        """Reading a sensor would wake it."""
        return host.read_text(self.directory / "power/runtime_status") in ("suspended", "suspending")

    def sensor(self, *files: str, per_unit: int = 1) -> float | None:
        """The first of these hwmon files that has a value. Monitors such as i915_gt0 cover only part of a card."""
        monitors = host.list_directory(self.directory / "hwmon")
        own = [each for each in monitors if host.read_text(each / "name") == self.driver]
        values = (host.read_integer(monitor / file) for file in files for monitor in own)
        return next((value / per_unit for value in values if value), None)  # a sensor that isn't wired up reads 0

    def device(self, node: host.Host, index: int) -> wire.Device:
        return wire.Device(
            id=self.address,
            vendor=names.VENDORS[self.vendor_id],
            index=index,
            model=host.read_text(self.directory / "product_name") or names.model(self.vendor_id, self.device_id),
            pci_address=self.address,
            aliases=list(self.nodes),
            driver=self.driver,
            driver_version=host.read_text(node.path(f"/sys/module/{self.driver}/version")) or None,
        )


def any_from(node: host.Host, vendor_id: str) -> bool:
    """Reads only what the kernel cached when it scanned the bus, so no driver can make this hang."""
    return any(host.read_text(each / "device/vendor") == f"0x{vendor_id}" for each in nodes_in(_class(node)))


def find(node: host.Host, vendor_id: str, *drivers: str) -> list[Card]:
    """In PCI order."""
    found: dict[str, Card] = {}
    for entry in nodes_in(_class(node)):
        fields = dict(re.findall(r"^(\w+)=(.*)", host.read_text(entry / "device/uevent") or "", re.MULTILINE))
        vendor, _, device_id = fields.get("PCI_ID", "").lower().partition(":")
        if vendor == vendor_id and fields.get("DRIVER") in drivers and (address := fields.get("PCI_SLOT_NAME")):
            card = found.setdefault(address, Card(entry / "device", address, vendor, device_id, fields["DRIVER"], []))
            card.nodes.append(entry.name)
    return sorted(found.values(), key=lambda card: (len(card.address), card.address))


def nodes_in(directory: Path) -> list[Path]:
    return [each for each in host.list_directory(directory) if _NODE.fullmatch(each.name)]


def _class(node: host.Host) -> Path:
    return node.path("/sys/class/drm")
