"""Matches the IDs of AMD's device plugin.

A card or its first partition is named by its PCI address, and the other partitions by `amdgpu_xcp_N`.
"""

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base


def _match(node: node_sample.NodeSample, resource: str, device_id: str) -> base.Match | None:
    if device_id.isdecimal():  # A number is an IOMMU group, which KubeVirt hands out.
        return None
    device = node.device_called(device_id.replace("amdgpu_xcp.", "amdgpu_xcp_"))
    if device and device.vendor == "amd" and device.driver != "vfio-pci" and resource.startswith("amd.com/"):
        return base.Match(device)
    return None


ALLOCATOR = base.Allocator("amd", match=_match)
