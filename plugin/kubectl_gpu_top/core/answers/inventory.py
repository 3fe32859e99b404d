"""Lists every physical card that a probe saw."""

from collections.abc import Iterator

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.model import Fault, State


class Card(msgspec.Struct, kw_only=True, gc=False):
    node: str
    uuid: str | None = None
    device: str | None = None
    vendor: str | None
    model: str | None
    serial: str | None = None
    pci_address: str | None
    slot: str | None  # This is the chassis's own name for the slot, where the firmware gives one.
    driver: str | None
    driver_version: str | None = None
    vbios: str | None = None
    memory_total_bytes: int | None = None
    memory_used_bytes: int | None = None
    utilization_percent: float | None = None
    state: State = "unknown"
    faults: list[Fault] = []
    slices: int = 0
    holders: list[str] = []  # These pods hold the card or its slices, and are written as namespace/pod.


def families(gpus: list[model.Gpu]) -> list[list[model.Gpu]]:
    """Each probed card of one node, followed by its slices."""
    found: dict[str, list[model.Gpu]] = {}
    for gpu in gpus:
        if gpu.id:
            found.setdefault(gpu.parent_id or gpu.id, []).append(gpu)
    return list(found.values())


def holders(family: list[model.Gpu]) -> list[str]:
    return sorted({grant.holder for gpu in family for grant in gpu.grants})


def cards(node: str, report: wire.Report, gpus: list[model.Gpu]) -> Iterator[Card]:
    devices = {device.id: device for device in report.devices}
    on_bus = {each.address: each for each in report.pci}
    nameless = 0
    for family in families(gpus):
        gpu, device = family[0], devices[family[0].id or ""]
        pci = on_bus.pop(device.pci_address or "", None)
        nameless += device.pci_address is None
        yield Card(
            node=node,
            uuid=gpu.uuid,
            device=gpu.device,
            vendor=gpu.vendor,
            model=gpu.model,
            serial=device.serial,
            pci_address=device.pci_address,
            slot=pci.slot if pci else None,
            driver=device.driver,
            driver_version=device.driver_version,
            vbios=device.vbios,
            memory_total_bytes=gpu.memory_total_bytes,
            memory_used_bytes=gpu.memory_used_bytes,
            utilization_percent=gpu.utilization_percent,
            state=gpu.state,
            faults=gpu.faults,
            slices=len(family) - 1,
            holders=holders(family),
        )
    # Cards that only the bus knows. A lost card that can't tell its address is one of them, and is listed already.
    for pci in list(on_bus.values())[nameless:]:
        yield Card(
            node=node,
            vendor=pci.vendor,
            model=f"{pci.vendor} {pci.device_id}",
            pci_address=pci.address,
            slot=pci.slot,
            driver=pci.driver,
        )
