"""Matches the IDs of Intel's device plugin, which have the form `card<DRM number>-<share>`."""

import re

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import units


def _match(node: node_sample.NodeSample, resource: str, device_id: str) -> base.Match | None:
    parts = re.fullmatch(r"(card\d+)-(\d+)", device_id)
    device = node.device_called(parts[1]) if parts and resource.startswith("gpu.intel.com/") else None
    if not (parts and device):
        return None
    return base.Match(device, shared=parts[2] != "0" or units.meaning(node.node, resource).unit == "replica")


ALLOCATOR = base.Allocator("intel", match=_match)
