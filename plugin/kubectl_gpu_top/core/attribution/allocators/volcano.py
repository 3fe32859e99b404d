"""Reads the grants of Volcano's vGPU plugin, whose annotations `slots` parses."""

from kubectl_gpu_top.core.attribution.allocators import base, slots
from kubectl_gpu_top.core.facts import objects, quantities, resources

_RESOURCE = "volcano.sh/vgpu-number"


def _containers(pod: objects.Pod, parts: int) -> list[objects.Container]:
    """Returns the containers that have a part in the annotation: as a rule, those that ask for a vGPU."""
    asking = [container for container in pod.spec.containers if _RESOURCE in resources.container_request(container)]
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
    # The register stays on a node after the plugin is removed, so the resource decides.
    is_offered = _RESOURCE in node.status.capacity and quantities.count(node.status.capacity[_RESOURCE])
    return [slots.ledger(_SCHEME, node, pods)] if is_offered else []


ALLOCATOR = base.Allocator(
    "volcano",
    limits_memory=lambda node: True,
    place=lambda node: slots.place(_SCHEME, node, lambda _: {}),
    ledger=_ledger,
    card_memory={_SCHEME.memory: _RESOURCE},
    annotations={_SCHEME.allocated: slots.redact_allocated, _SCHEME.register: slots.redact_register},
)
