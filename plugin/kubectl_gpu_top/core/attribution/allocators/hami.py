"""HAMi, for NVIDIA's and AMD's cards. `slots` reads its annotations."""

import dataclasses
from collections.abc import Iterator

import msgspec

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base, slots
from kubectl_gpu_top.core.facts import objects, resources

_MIG, _CORDON = "hami.io/vgpu-mig-allocations", "hami.io/device-cordon"


class _MigAllocation(msgspec.Struct):
    container: int = msgspec.field(name="containerIndex", default=0)
    device: int = msgspec.field(name="deviceIndex", default=0)
    uuid: str = msgspec.field(name="migUUID", default="")


def _containers(pod: objects.Pod, parts: int) -> list[objects.Container]:
    """From HAMi 2.9, init containers have a part too, and come first."""
    return (pod.spec.init_containers if parts > len(pod.spec.containers) else []) + pod.spec.containers


_SCHEMES = [
    slots.Scheme(
        resource=f"{vendor}.com/gpu",
        vendor=vendor,
        register=f"hami.io/node-{vendor}-register",
        allocated=allocated,
        containers=_containers,
        memory=f"{vendor}.com/gpumem",
        cores=f"{vendor}.com/gpucores",
        cordon=_CORDON,
    )
    for vendor, allocated in (("nvidia", "hami.io/vgpu-devices-allocated"), ("amd", "hami.io/amd-devices-allocated"))
]


def _on(node: objects.Node) -> Iterator[slots.Scheme]:
    """A site may rename the resource. It is then the only one of its vendor's that the node offers."""
    for scheme in _SCHEMES:
        names = resources.counts(node.status.allocatable) if scheme.register in node.metadata.annotations else {}
        own = [name for name in names if name.startswith(f"{scheme.vendor}.com/") and name.islower()]
        yield dataclasses.replace(scheme, resource=own[0]) if len(own) == 1 else scheme


def _place(node: node_sample.NodeSample) -> Iterator[base.Placement]:
    for scheme in _on(node.node):
        yield from slots.place(scheme, node, _slices)


def _ledger(node: objects.Node, pods: list[objects.Pod]) -> list[base.Ledger]:
    return [slots.ledger(each, node, pods) for each in _on(node) if each.register in node.metadata.annotations]


def _slices(pod: objects.Pod) -> dict[tuple[int, int], str]:
    return {(each.container, each.device): each.uuid for each in _decode(pod.metadata.annotations.get(_MIG, "[]"))}


def _decode(text: str) -> list[_MigAllocation]:
    try:
        return msgspec.json.decode(text, type=list[_MigAllocation])
    except (msgspec.MsgspecError, RecursionError):
        return []


def _redact_slices(names: base.Names, value: str) -> str:
    found = [msgspec.structs.replace(each, uuid=names.reference(each.uuid)) for each in _decode(value)]
    return msgspec.json.encode(found).decode()


ALLOCATOR = base.Allocator(
    "hami",
    match=slots.match_counter,
    place=_place,
    ledger=_ledger,
    annotations={
        **{each.allocated: slots.redact_records for each in _SCHEMES},
        **{each.register: slots.redact_register for each in _SCHEMES},
        _CORDON: base.as_reference,
        _MIG: _redact_slices,
    },
)
