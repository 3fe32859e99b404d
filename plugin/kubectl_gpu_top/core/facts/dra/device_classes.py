"""Which devices a DeviceClass means, and which class serves an extended resource."""

import functools
from collections.abc import Iterable

from kubectl_gpu_top.core.facts import vendors
from kubectl_gpu_top.core.facts.dra import api_objects, cel, published_devices
from kubectl_gpu_top.core.facts.snapshot import Snapshot

IMPLICIT_PREFIX = "deviceclass.resource.kubernetes.io/"
# What the drivers' charts install, for where the classes were not read: the driver, and the kind of device.
STOCK = {driver: (driver, "card") for driver in vendors.BY_DRA_DRIVER} | {
    "mig.nvidia.com": ("gpu.nvidia.com", "slice"),
    "vfio.gpu.nvidia.com": ("gpu.nvidia.com", "twin"),
    "compute-domain-daemon.nvidia.com": ("compute-domain.nvidia.com", "card"),
    "compute-domain-default-channel.nvidia.com": ("compute-domain.nvidia.com", "card"),
}


class Classes:
    def __init__(self, snapshot: Snapshot) -> None:
        self._by_name = {each.metadata.name: each for each in snapshot.device_classes}
        self._damaged = {each.name for each in snapshot.unreadable if each.kind == "DeviceClass" and each.matters}
        by_age = sorted(snapshot.device_classes, key=lambda each: str(each.metadata.creation_timestamp or ""))
        self._by_resource = {each.spec.extended_resource_name: each.metadata.name for each in by_age}  # the newest
        self._subjects: dict[int, cel.Subject] = {}  # by the identity of a device, which the snapshot keeps alive
        self.were_read = bool(snapshot.device_classes)

    def knows(self, name: str) -> bool:
        return name in self._by_name or name in STOCK

    def serving(self, resource: str) -> str | None:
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
        """Of a class and further selectors. Without a device, False means none of that driver's."""
        verdict: bool | None = True
        if name in self._damaged or (name is not None and not self.knows(name)):
            verdict = None
        elif name in self._by_name:
            selectors = [*self._by_name[name].spec.selectors, *selectors]
        elif name is not None:
            verdict = STOCK[name] == (driver, _kind(device) if device else STOCK[name][1])
        expressions = [each.cel.expression for each in selectors]
        if verdict is False or not expressions:
            return verdict
        if device is None:
            return cel.every([verdict, *(_selects_driver(each, driver) for each in expressions)])
        return cel.every([verdict, *(cel.selects(each, self.subject(driver, device)) for each in expressions)])

    def subject(self, driver: str, device: api_objects.SliceDevice) -> cel.Subject:
        if id(device) not in self._subjects:
            self._subjects[id(device)] = cel.subject(driver, device)
        return self._subjects[id(device)]


@functools.lru_cache(maxsize=1024)
def _selects_driver(expression: str, driver: str) -> bool | None:
    return cel.selects(expression, cel.subject(driver))


def _kind(device: api_objects.SliceDevice) -> str:
    return (
        "slice"
        if published_devices.is_slice(device)
        else "twin"
        if published_devices.is_passthrough(device)
        else "card"
    )
