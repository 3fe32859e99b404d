"""Volcano's vGPU plugin. `slots` reads its annotations."""

from kubectl_gpu_top.core.attribution.allocators import base, slots
from kubectl_gpu_top.core.facts import objects, quantities, resources

_RESOURCE = "volcano.sh/vgpu-number"


def _containers(pod: objects.Pod, parts: int) -> list[objects.Container]:
    """Only those that ask have a part, and init containers never."""
    asking = [each for each in pod.spec.containers if _RESOURCE in resources.container_request(each)]
    return pod.spec.containers if parts > len(asking) else asking


_SCHEME = slots.Scheme(
    resource=_RESOURCE,
    vendor="nvidia",
    register="volcano.sh/node-vgpu-register",
    allocated="volcano.sh/vgpu-ids-new",
    containers=_containers,
    memory="volcano.sh/vgpu-memory",
    cores="volcano.sh/vgpu-cores",
)


def _ledger(node: objects.Node, pods: list[objects.Pod]) -> list[base.Ledger]:
    """Its register outlives it, so the resource decides."""
    is_offered = _RESOURCE in node.status.capacity and quantities.count(node.status.capacity[_RESOURCE])
    return [slots.ledger(_SCHEME, node, pods)] if is_offered else []


ALLOCATOR = base.Allocator(
    "volcano",
    place=lambda node: slots.place(_SCHEME, node, lambda _: {}),
    ledger=_ledger,
    annotations={_SCHEME.allocated: slots.redact_records, _SCHEME.register: slots.redact_register},
)
