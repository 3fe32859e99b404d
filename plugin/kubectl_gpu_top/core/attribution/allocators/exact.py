"""Finds the devices that the kubelet names outright. A tenant can write any annotation, so none may hide these."""

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import amd, gke, intel, kubevirt, nvidia
from kubectl_gpu_top.core.facts import objects

_ALLOCATORS = (nvidia.ALLOCATOR, gke.ALLOCATOR, amd.ALLOCATOR, intel.ALLOCATOR, kubevirt.ALLOCATOR)


def device_ids(node: node_sample.NodeSample, pod: objects.Pod, resource: str) -> set[str]:
    """Returns the IDs of the probed devices that the kubelet lists for a pod under one resource."""
    holdings = (
        holding for holding in node.sample.holdings or () if (holding.namespace, holding.pod) == pod.metadata.key
    )
    given = (devices for holding in holdings for devices in holding.devices if devices.resource == resource)
    return {
        match.device.id
        for devices in given
        for device_id in devices.ids
        for allocator in _ALLOCATORS
        if allocator.match and (match := allocator.match(node, resource, device_id))
    }
