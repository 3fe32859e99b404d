"""Reports every GPU on the bus, and as devices those that only a VM can read."""

import functools
from collections import defaultdict

from gpu_probe import host, options, source, wire
from gpu_probe.gpus import names
from gpu_probe.gpus.pci import bus, vgpus


class Collector:
    def __init__(self, node: host.Host, flags: options.Options) -> None:
        self._node = node
        self._model = functools.cache(functools.partial(names.look_up, node))

    def collect(self, emit: source.Emit, request: float) -> None:
        functions = bus.gpus(self._node)
        if not functions:
            raise source.SourceAbsentError("the PCI bus lists no GPU")
        slots = bus.slots(self._node)
        virtual = defaultdict(list)
        for function in functions:
            for device in vgpus.find(function):
                virtual[device.parent_id].append(device)
        for card in (function for function in functions if function.card_address is None):
            vendor, slot = names.VENDORS[card.vendor_id], slots.get(card.address.rpartition(".")[0])
            emit(("pci", card.address), wire.PciDevice(card.address, vendor, card.device_id, card.driver, slot))
            if card.driver != bus.VFIO and not virtual[card.address]:
                continue
            parent = wire.Device(card.address, vendor, pci_address=card.address, driver=card.driver)
            parent.model = self._model(card.vendor_id, card.device_id)
            parent.aliases = bus.iommu_group(card.directory) if card.driver == bus.VFIO else []
            emit(("device", parent.id), parent)
            for index, device in enumerate(virtual[card.address]):
                device.index, device.model = index, device.model or f"{parent.model} vGPU"
                emit(("device", device.id), device)
