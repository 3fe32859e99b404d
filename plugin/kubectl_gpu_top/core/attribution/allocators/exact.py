"""The devices that the kubelet names outright. A tenant can write any annotation, so none may hide one of these."""

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import amd, gke, intel, kubevirt, nvidia
from kubectl_gpu_top.core.facts import objects

_ALLOCATORS = (nvidia.ALLOCATOR, gke.ALLOCATOR, amd.ALLOCATOR, intel.ALLOCATOR, kubevirt.ALLOCATOR)


def device_ids(node: node_sample.NodeSample, pod: objects.Pod, resource: str) -> set[str]:
    holdings = (each for each in node.sample.holdings or () if (each.namespace, each.pod) == pod.metadata.key)
    given = (each for holding in holdings for each in holding.devices if each.resource == resource)
    return {
        match.device.id
        for each in given
        for name in each.ids
        for allocator in _ALLOCATORS
        if allocator.match and (match := allocator.match(node, each.resource, name))
    }
