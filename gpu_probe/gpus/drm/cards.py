"""Lists the cards under /sys/class/drm."""

import re
from dataclasses import dataclass
from pathlib import Path

from gpu_probe import host, wire
from gpu_probe.gpus import names

_NODE = re.compile(r"(card|renderD)\d+")  # This leaves out connectors, such as card0-DP-1.


@dataclass
class DrmCard:
    directory: Path  # This is the PCI device's directory.
    address: str
    vendor_id: str
    device_id: str
    driver: str
    nodes: list[str]

    @property
    def asleep(self) -> bool:
        """Tells whether the card is suspended. Reading a sensor would wake it."""
        return host.read_text(self.directory / "power/runtime_status") in ("suspended", "suspending")

    def sensor(self, *files: str, per_unit: int = 1) -> float | None:
        """Returns the first value in these hwmon files. Monitors of part of a card, such as i915_gt0, are ignored."""
        monitors = host.list_directory(self.directory / "hwmon")
        card_monitors = [monitor for monitor in monitors if host.read_text(monitor / "name") == self.driver]
        values = (host.read_integer(monitor / file) for file in files for monitor in card_monitors)
        return next((value / per_unit for value in values if value), None)  # A sensor that isn't wired up reads 0.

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
    """Tells whether the node has a card of this vendor. It reads only cached files, so no driver can make it hang."""
    return any(host.read_text(entry / "device/vendor") == f"0x{vendor_id}" for entry in nodes_in(_drm_class(node)))


def find(node: host.Host, vendor_id: str, *drivers: str) -> list[DrmCard]:
    """Returns the vendor's cards that are bound to one of these drivers, in PCI order."""
    by_address: dict[str, DrmCard] = {}
    for entry in nodes_in(_drm_class(node)):
        fields = dict(re.findall(r"^(\w+)=(.*)", host.read_text(entry / "device/uevent") or "", re.MULTILINE))
        vendor, _, device_id = fields.get("PCI_ID", "").lower().partition(":")
        if vendor == vendor_id and fields.get("DRIVER") in drivers and (address := fields.get("PCI_SLOT_NAME")):
            card = by_address.setdefault(
                address, DrmCard(entry / "device", address, vendor, device_id, fields["DRIVER"], [])
            )
            card.nodes.append(entry.name)
    return sorted(by_address.values(), key=lambda card: (len(card.address), card.address))


def nodes_in(directory: Path) -> list[Path]:
    """Returns the card and render nodes in a directory."""
    return [entry for entry in host.list_directory(directory) if _NODE.fullmatch(entry.name)]


def _drm_class(node: host.Host) -> Path:
    return node.path("/sys/class/drm")
