"""Matches the IDs of GKE's device plugin: `nvidia<minor>`, then `/gi<N>` for MIG and `/vgpu<N>` for a replica."""

import re

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base

_ID = re.compile(r"nvidia(\d{1,4})(?:/gi(\d{1,4}))?(/vgpu\d+)?")


def _match(node: node_sample.NodeSample, resource: str, device_id: str) -> base.Match | None:
    if not (parts := _ID.fullmatch(device_id)):
        return None
    minor, gpu_instance, replica = parts.groups()
    device = node.card_with_minor(int(minor))
    if gpu_instance:
        device = node.instance(device, int(gpu_instance))
    return base.Match(device, shared=bool(replica)) if device else None


ALLOCATOR = base.Allocator(
    "gke",
    match=_match,
    limits_memory=lambda node: node.metadata.labels.get("cloud.google.com/gke-gpu-sharing-strategy") == "mps",
)
