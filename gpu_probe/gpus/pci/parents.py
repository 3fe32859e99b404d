"""Puts vGPUs under the card that a driver reported, which only the main process knows."""

import dataclasses

from gpu_probe import wire


def merge(from_drivers: list[wire.Device], from_bus: list[wire.Device]) -> list[wire.Device]:
    """The bus names a card by its address. Where a driver reported that card too, the driver's record stands."""
    ids = {each.pci_address: each.id for each in from_drivers if each.pci_address and each.parent_id is None}
    added = [
        dataclasses.replace(each, parent_id=ids.get(each.parent_id or "", each.parent_id))
        for each in from_bus
        if each.pci_address not in ids
    ]
    divided = {each.parent_id for each in added}
    return [dataclasses.replace(d, partitioned=True) if d.id in divided else d for d in (*from_drivers, *added)]
