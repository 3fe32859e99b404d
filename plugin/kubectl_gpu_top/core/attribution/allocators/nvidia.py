"""Matches the IDs of NVIDIA's device plugin: a UUID, followed by `::N` for a time-slicing or MPS replica."""

import re

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base

_OLD_MIG = re.compile(r"MIG-(GPU-[^/]+)/(\d{1,4})/(\d{1,4})")  # Drivers before 470 name a slice like this.


def _match(node: node_sample.NodeSample, resource: str, device_id: str) -> base.Match | None:
    name, replica, _ = device_id.partition("::")
    device = node.by_id.get(name) if name.startswith(("GPU-", "MIG-")) else None
    if device is None and (old := _OLD_MIG.fullmatch(name)):
        device = node.instance(node.by_id.get(old[1]), int(old[2]), int(old[3]))
    if name in ("all", "tegra") and resource.startswith("nvidia.com/"):  # WSL 2 and Jetson have one ID for everything.
        cards = [card for card in node.devices if card.vendor == "nvidia"]
        device = cards[0] if len(cards) == 1 else None
    return base.Match(device, shared=bool(replica)) if device else None


ALLOCATOR = base.Allocator(
    "nvidia",
    match=_match,
    limits_memory=lambda node: node.metadata.labels.get("nvidia.com/gpu.sharing-strategy") == "mps",
)
