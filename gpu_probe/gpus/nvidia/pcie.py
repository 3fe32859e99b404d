"""A card's PCIe link, as the driver tells it. In a VM, sysfs may show only a virtual one."""

from gpu_probe import counters, wire
from gpu_probe.gpus.nvidia import calls


def read(ask: calls.DeviceQuery, device: wire.Device, watch: counters.Watch) -> wire.DriverPcie:
    return wire.DriverPcie(
        width=ask("CurrPcieLinkWidth") or None,
        max_width=ask("MaxPcieLinkWidth") or None,
        generation=ask("CurrPcieLinkGeneration") or None,
        max_generation=ask("MaxPcieLinkGeneration") or None,
        replays=watch.see((device.id, "pcie"), ask("PcieReplayCounter")),
    )
