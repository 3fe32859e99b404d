"""What a probe would report on a simulated node, in the product's own schema."""

import math

import gpu_probe
from gpu_probe import options, wire
from tests.lab import fleet_objects
from tests.lab.fleet_objects import CARDS, GPU, HOLDERS, IDLE

BUSY_PERCENT = 90
XID_EVERY = 10  # one node in so many has an uncorrected memory error in its kernel log

_MAX_REPORTS = 30
_GIB = 1 << 30
_ROLES = {index: role for role, indexes in HOLDERS.items() for index in indexes}


def schedule(arguments: list[str]) -> list[float]:
    """The seconds after its start at which a probe with these arguments prints a report."""
    chosen = options.parse(arguments)
    steps = math.ceil(chosen.duration / chosen.interval)
    steps = steps if chosen.stream else min(steps, _MAX_REPORTS)
    return [0.0, *(chosen.duration * step / steps for step in range(1, steps + 1))]


def report(number: int, pods: int, taken_at: float, span_seconds: float = 0.0, final: bool = True) -> wire.Report:
    devices = [_card(number, index) for index in range(CARDS)]
    readings = [_reading(number, index, device.id) for index, device in enumerate(devices)]
    holdings = [
        wire.Holding(
            *fleet_objects.pod_key(number, role),
            "main",
            [_ids([devices[index] for index in HOLDERS[role]])] if role in HOLDERS else [],
        )
        for role in fleet_objects.roles(pods)
    ]
    return wire.Report(
        gpu_probe.__version__,
        wire.Sample(taken_at, span_seconds, readings, holdings),
        final,
        sources=[wire.Source(name, "ok") for name in ("nvml", "kubelet", "kmsg", "pci")],
        devices=devices,
        allocatable=[_ids(devices)],
        pci=[wire.PciDevice(_address(index), "nvidia", "2330", "nvidia") for index in range(CARDS)],
        xids=[] if number % XID_EVERY else [wire.Xid(_address(0), 48, age_seconds=60, text="double bit ECC error")],
    )


def _address(index: int) -> str:
    return f"0000:{0x10 + index:02x}:00.0"


def _ids(devices: list[wire.Device]) -> wire.DeviceIds:
    return wire.DeviceIds(GPU, len(devices), {device.id: 1 for device in devices})


def _card(number: int, index: int) -> wire.Device:
    uuid = fleet_objects.card_uuid(number, index)
    return wire.Device(
        uuid,
        "nvidia",
        index,
        uuid,
        model="NVIDIA H100 80GB HBM3",
        serial=f"165{number:09}{index}",
        vbios="96.00.74.00.01",
        pci_address=_address(index),
        minor=index,
        driver="nvidia",
        driver_version="570.148.08",
        memory_total_bytes=80 * _GIB,
        power_limit_watts=700,
        health=wire.Health(0, 0, False, False, False, [], "none"),
    )


def _reading(number: int, index: int, device_id: str) -> wire.Reading:
    role = _ROLES.get(index)
    busy, used = (0, 0) if role is None else (0, _GIB) if role == IDLE else (BUSY_PERCENT, 60 * _GIB)
    processes = []
    if role:
        namespace, pod = fleet_objects.pod_key(number, role)
        process = wire.Process(4100 + index, used, busy, 0, name="python3", age_seconds=86400)
        process.namespace, process.pod = namespace, pod
        process.pod_uid, process.container_id = fleet_objects.uid(pod), fleet_objects.digest(pod)
        processes.append(process)
    return wire.Reading(
        device_id,
        busy,
        encoder_percent=0,
        decoder_percent=0,
        memory_used_bytes=used,
        temperature_celsius=30 + busy / 3,
        power_watts=70 + 6 * busy,
        processes=processes,
    )
