"""Reads whether a card has joined its NVLink switches, on Hopper and later."""

from collections.abc import Iterator

import pynvml

from gpu_probe import wire
from gpu_probe.gpus.nvidia import calls

_STATES = ("unsupported", "not_started", "in_progress", "completed")
_SUMMARIES = {1: "healthy", 2: "unhealthy", 3: "limited"}
# The mask's two-bit fields, in which 0 is unsupported, 1 true and 2 false: each one's shift, and the value that is bad.
_TROUBLES = {
    "degraded_bandwidth": (0, 1),
    "route_recovery": (2, 1),
    "route_unhealthy": (4, 1),
    "access_timeout_recovery": (6, 1),
    "no_partition": (12, 2),
    "global_manager_disconnected": (14, 2),
}
_MISCONFIGURED = {
    2: "wrong_system_guid",
    3: "wrong_chassis_serial",
    4: "no_partition",
    5: "too_few_links",
    6: "wrong_firmware",
    7: "wrong_location",
    8: "wrong_gpu_state",
}


def read(query: calls.DeviceQuery) -> wire.Fabric | None:
    """Returns the card's registration, from the newest version of the call that the driver has."""
    info = (
        query.fill("GpuFabricInfoV", pynvml.c_nvmlGpuFabricInfo_v3_t())
        or query.fill("GpuFabricInfoV", pynvml.c_nvmlGpuFabricInfo_v2_t())
        or query.fill("GpuFabricInfo", pynvml.c_nvmlGpuFabricInfo_t())
    )
    if info is None:
        return None if query.failed else wire.Fabric("unsupported")
    if info.state >= len(_STATES):
        return None
    fabric = wire.Fabric(_STATES[info.state])
    if fabric.state == "completed":
        fabric.status, fabric.health = info.status, _SUMMARIES.get(getattr(info, "healthSummary", 0))
        fabric.troubles = list(dict.fromkeys(_troubles(getattr(info, "healthMask", 0))))
        if any(info.clusterUuid):
            fabric.cluster_uuid, fabric.clique = _uuid(bytes(info.clusterUuid)), info.cliqueId
    return fabric


def _uuid(raw: bytes) -> str:
    return "-".join(part.hex() for part in (raw[:4], raw[4:6], raw[6:8], raw[8:10], raw[10:]))


def _troubles(mask: int) -> Iterator[str]:
    """Yields the name of each fault in the fabric's health mask."""
    yield from (name for name, (shift, bad) in _TROUBLES.items() if mask >> shift & 3 == bad)
    if (code := mask >> 8 & 15) > 1:
        yield _MISCONFIGURED.get(code, "misconfigured")
