"""Reads HAMi's grants of NVIDIA's and AMD's cards, whose annotations `slots` parses."""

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
    """Returns the containers that have a part in the annotation. From HAMi 2.9 on, init containers come first."""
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


def _schemes_on(node: objects.Node) -> Iterator[slots.Scheme]:
    """Yields each scheme with the resource's name on this node. A site may rename its vendor's only resource."""
    for scheme in _SCHEMES:
        names = resources.counts(node.status.allocatable) if scheme.register in node.metadata.annotations else {}
        vendor_resources = [name for name in names if name.startswith(f"{scheme.vendor}.com/") and name.islower()]
        yield dataclasses.replace(scheme, resource=vendor_resources[0]) if len(vendor_resources) == 1 else scheme


def _place(node: node_sample.NodeSample) -> Iterator[base.Placement]:
    for scheme in _schemes_on(node.node):
        yield from slots.place(scheme, node, _mig_slices)


def _ledger(node: objects.Node, pods: list[objects.Pod]) -> list[base.Ledger]:
    return [
        slots.ledger(scheme, node, pods) for scheme in _schemes_on(node) if scheme.register in node.metadata.annotations
    ]


def _mig_slices(pod: objects.Pod) -> dict[slots.Position, str]:
    """Returns the UUID of each MIG slice that the pod was given."""
    return {(mig.container, mig.device): mig.uuid for mig in _decode(pod.metadata.annotations.get(_MIG, "[]"))}


def _decode(text: str) -> list[_MigAllocation]:
    try:
        return msgspec.json.decode(text, type=list[_MigAllocation])
    except (msgspec.MsgspecError, RecursionError):
        return []


def _redact_slices(names: base.Names, value: str) -> str:
    redacted = [msgspec.structs.replace(mig, uuid=names.device_name(mig.uuid)) for mig in _decode(value)]
    return msgspec.json.encode(redacted).decode()


ALLOCATOR = base.Allocator(
    "hami",
    limits_memory=lambda node: True,
    match=slots.match_counter,
    place=_place,
    ledger=_ledger,
    card_memory={scheme.memory: scheme.resource for scheme in _SCHEMES},
    annotations={
        **{scheme.allocated: slots.redact_allocated for scheme in _SCHEMES},
        **{scheme.register: slots.redact_register for scheme in _SCHEMES},
        _CORDON: base.as_reference,
        _MIG: _redact_slices,
    },
)
