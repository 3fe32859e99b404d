"""Matches the IDs of devices for VMs: an IOMMU group's number, a PCI address, or a mediated device's UUID."""

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base


def _match(node: node_sample.NodeSample, resource: str, device_id: str) -> base.Match | None:
    # The administrator names the resource, so any name may be a GPU's. But other plugins number their IDs too.
    if device_id.isdecimal() and (resource.startswith("devices.kubevirt.io/") or _counts_from_zero(node, resource)):
        return None
    device = node.device_called(device_id)
    return base.Match(device) if device and (device.driver or "").startswith("vfio") else None


def _counts_from_zero(node: node_sample.NodeSample, resource: str) -> bool:
    """Tells whether a resource's IDs only number its devices, and so are no IOMMU groups."""
    offered = next((offer.ids for offer in node.report.allocatable or () if offer.resource == resource), {})
    return "0" in offered and node.device_called("0") is None


ALLOCATOR = base.Allocator("kubevirt", match=_match)
