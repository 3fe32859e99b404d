"""What an allocator provides."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gpu_probe import wire
from kubectl_gpu_top.core import objects, scene


@dataclass(frozen=True)
class Match:
    """The device behind one of a device plugin's IDs."""

    device: wire.Device
    shared: bool = False
    counter: bool = False  # the kubelet only counts such IDs: the pod may really be on another card


@dataclass
class Placement:
    """A container's right to a device, or to something that can't be resolved to one."""

    namespace: str
    pod_name: str
    pod: objects.Pod | None
    container: str | None
    resource: str
    device: wire.Device | None
    reference: str  # the allocator's own name for the device
    count: int = 1
    shared: bool = False
    fraction: float | None = None  # of the device, where the allocator states one
    replaces: tuple[str, str] | None = None  # the pod whose device IDs, as the kubelet lists them, mean nothing
    allocator: str | None = None

    @classmethod
    def of(
        cls, pod: objects.Pod, container: str | None, resource: str, device: wire.Device | None, reference: str
    ) -> "Placement":
        return cls(pod.metadata.namespace, pod.metadata.name, pod, container, resource, device, reference)


@dataclass(frozen=True)
class Allocator:
    name: str
    match: Callable[[scene.Scene, str, str], Match | None] | None = None  # from a resource name and one of its IDs
    place: Callable[[scene.Scene], Iterable[Placement]] | None = None  # from API objects
    annotations: tuple[str, ...] = ()  # the ones that it reads; no others are kept, since they may hold secrets
