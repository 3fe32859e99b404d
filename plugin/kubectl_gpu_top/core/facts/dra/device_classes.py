"""Tells which devices a DeviceClass means, and which class serves an extended resource."""

import functools
from collections.abc import Iterable

from kubectl_gpu_top.core.facts import vendors
from kubectl_gpu_top.core.facts.dra import api_objects, cel, published_devices
from kubectl_gpu_top.core.facts.snapshot import Snapshot

IMPLICIT_PREFIX = "deviceclass.resource.kubernetes.io/"
# The drivers' charts install these classes, so they are assumed where no class of that name was read.
# Each has its driver and the kind of device that it selects.
STOCK = {driver: (driver, "card") for driver in vendors.BY_DRA_DRIVER} | {
    "mig.nvidia.com": ("gpu.nvidia.com", "slice"),
    "vfio.gpu.nvidia.com": ("gpu.nvidia.com", "passthrough"),
    "compute-domain-daemon.nvidia.com": ("compute-domain.nvidia.com", "card"),
    "compute-domain-default-channel.nvidia.com": ("compute-domain.nvidia.com", "card"),
}


class Classes:
    def __init__(self, snapshot: Snapshot) -> None:
        classes = snapshot.device_classes
        self.were_read = bool(classes)
        self._by_name = {device_class.metadata.name: device_class for device_class in classes}
        self._damaged = {item.name for item in snapshot.unreadable if item.kind == "DeviceClass" and item.matters}
        # If several classes serve one resource, the scheduler takes the newest.
        oldest_first = sorted(classes, key=lambda device_class: str(device_class.metadata.creation_timestamp or ""))
        self._by_resource = {item.spec.extended_resource_name: item.metadata.name for item in oldest_first}
        self._subjects: dict[int, cel.Subject] = {}  # The key is a device's `id`. The snapshot keeps the device alive.

    def knows(self, name: str) -> bool:
        return name in self._by_name or name in STOCK

    def serving(self, resource: str) -> str | None:
        """Returns the name of the class that serves an extended resource, if one does."""
        if resource.startswith(IMPLICIT_PREFIX):
            return resource.removeprefix(IMPLICIT_PREFIX)
        return self._by_resource.get(resource)

    def selects(
        self,
        name: str | None,
        selectors: Iterable[api_objects.Selector],
        driver: str,
        device: api_objects.SliceDevice | None = None,
    ) -> bool | None:
        """Tells whether a class and further selectors all pick a device. None means that it is unknown.

        Without a device, False means that they pick none of the driver's devices.
        """
        verdict: bool | None = True
        if name in self._damaged or (name is not None and not self.knows(name)):
            verdict = None
        elif name in self._by_name:
            selectors = [*self._by_name[name].spec.selectors, *selectors]
        elif name is not None and not _stock_class_selects(name, driver, device):
            return False
        expressions = [selector.cel.expression for selector in selectors]
        if device is None:
            verdicts = [_selects_driver(expression, driver) for expression in expressions]
        else:
            verdicts = [cel.selects(expression, self.subject(driver, device)) for expression in expressions]
        return cel.every([verdict, *verdicts])

    def subject(self, driver: str, device: api_objects.SliceDevice) -> cel.Subject:
        """Returns a device as selectors see it, and converts each device only once."""
        if id(device) not in self._subjects:
            self._subjects[id(device)] = cel.subject(driver, device)
        return self._subjects[id(device)]


@functools.lru_cache(maxsize=1024)
def _selects_driver(expression: str, driver: str) -> bool | None:
    return cel.selects(expression, cel.subject(driver))


def _stock_class_selects(name: str, driver: str, device: api_objects.SliceDevice | None) -> bool:
    class_driver, kind = STOCK[name]
    return driver == class_driver and (device is None or _kind(device) == kind)


def _kind(device: api_objects.SliceDevice) -> str:
    if published_devices.is_slice(device):
        return "slice"
    return "passthrough" if published_devices.is_passthrough(device) else "card"
