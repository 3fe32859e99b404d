"""A stand-in for the kubelet's pod-resources server.

It encodes replies by hand from the field numbers in k8s.io/kubelet/pkg/apis/podresources/v1/api.proto, so that it
checks the product's decoder instead of sharing its definitions.
"""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass, field
from pathlib import Path

import grpc

Devices = Mapping[str, Sequence[str]]  # Resource name to device ids.


@dataclass
class Claim:
    """One device of a DRA claim. Kubelets before 1.31 send no driver, pool or device: leave them empty for that."""

    name: str
    driver: str = "gpu.nvidia.com"
    pool: str = "node-1"
    device: str = "gpu-0"
    cdi_devices: Sequence[str] = ()
    share_id: str = ""


@dataclass
class Container:
    name: str = "main"
    devices: Devices = field(default_factory=dict)
    claims: Sequence[Claim] = ()


@dataclass
class Pod:
    namespace: str
    name: str
    containers: Sequence[Container] = ()


@dataclass
class Kubelet:
    """A running server. Changes to its fields show in the next reply."""

    socket: Path
    pods: Sequence[Pod]
    allocatable: Devices | None
    calls: list[str] = field(default_factory=list)


def pod(name: str, *ids: str, resource: str = "nvidia.com/gpu", claims: Sequence[Claim] = ()) -> Pod:
    """Shorthand for a pod, named as "namespace/name", with one container."""
    namespace, _, pod_name = name.partition("/")
    return Pod(namespace, pod_name, [Container(devices={resource: ids}, claims=claims)])


@contextlib.contextmanager
def serve(
    root: Path | str,
    pods: Sequence[Pod] = (),
    allocatable: Devices | None = None,
    *,
    numa_nodes: Sequence[int] = (0,),
    reject_first: int = 0,
    hang: bool = False,
    v1alpha1_only: bool = False,
    has_allocatable: bool = True,
) -> Iterator[Kubelet]:
    """Serve `<root>/pod-resources/kubelet.sock`. Like a real kubelet, it repeats each device for each NUMA node."""
    kubelet = Kubelet(Path(root, "pod-resources", "kubelet.sock"), pods, allocatable)
    stopping = threading.Event()

    def handler(method, reply):
        def answer(_request: bytes, context: grpc.ServicerContext) -> bytes:
            kubelet.calls.append(method)
            if len(kubelet.calls) <= reject_first:
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
            if hang:
                stopping.wait()
            return reply()

        return grpc.unary_unary_rpc_method_handler(answer)

    replies = {"List": lambda: b"".join(_field(1, _pod(each, numa_nodes, v1alpha1_only)) for each in kubelet.pods)}
    if has_allocatable and not v1alpha1_only:
        replies["GetAllocatableResources"] = lambda: _devices(1, kubelet.allocatable or {}, numa_nodes) + _cpus(2)
    service = f"{'v1alpha1' if v1alpha1_only else 'v1'}.PodResourcesLister"
    handlers = {method: handler(method, reply) for method, reply in replies.items()}

    kubelet.socket.parent.mkdir(parents=True, exist_ok=True)
    with futures.ThreadPoolExecutor(max_workers=8) as pool, _bindable(kubelet.socket) as address:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler(service, handlers)])
        server.add_insecure_port(f"unix:{address}")
        server.start()
        try:
            yield kubelet
        finally:
            stopping.set()
            server.stop(grace=None).wait(timeout=10)


@contextlib.contextmanager
def _bindable(socket: Path) -> Iterator[str]:
    """Socket addresses hold 107 bytes, which a test's directory can exceed."""
    if len(os.fsencode(socket)) <= 107:
        yield str(socket)
        return
    directory = os.open(socket.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{directory}/{socket.name}"
    finally:
        os.close(directory)


def _pod(pod: Pod, numa_nodes: Sequence[int], v1alpha1: bool) -> bytes:
    message = _text(1, pod.name) + _text(2, pod.namespace)
    for container in pod.containers:
        body = _text(1, container.name) + _devices(2, container.devices, () if v1alpha1 else numa_nodes)
        if not v1alpha1:
            memory = _text(1, "memory") + _integer(2, 8 << 30) + _topology(3, 0)
            body += _cpus(3) + _field(4, memory)
            body += b"".join(_field(5, _claim(claim, pod.namespace)) for claim in container.claims)
        message += _field(3, body)
    return message


def _devices(number: int, devices: Devices, numa_nodes: Sequence[int]) -> bytes:
    topologies = [_topology(3, node) for node in numa_nodes] or [b""]
    return b"".join(
        _field(number, _text(1, resource) + _text(2, device_id) + topology)
        for resource, ids in devices.items()
        for device_id in ids
        for topology in topologies
    )


def _claim(claim: Claim, namespace: str) -> bytes:
    resource = b"".join(_field(1, _text(1, name)) for name in claim.cdi_devices)
    resource += _text(2, claim.driver) + _text(3, claim.pool) + _text(4, claim.device) + _text(5, claim.share_id)
    return _text(2, claim.name) + _text(3, namespace) + _field(4, resource)


def _topology(number: int, node: int) -> bytes:
    return _field(number, _field(1, _integer(1, node)))


def _cpus(number: int) -> bytes:
    return _field(number, b"".join(map(_varint, (2, 3, 130))))


# proto3 leaves out scalars that have their default value, so NUMA node 0 is an empty message.
def _text(number: int, value: str) -> bytes:
    return _field(number, value.encode()) if value else b""


def _integer(number: int, value: int) -> bytes:
    return _varint(number << 3) + _varint(value) if value else b""


def _field(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
