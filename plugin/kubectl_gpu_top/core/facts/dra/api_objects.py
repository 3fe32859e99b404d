"""Declares DRA's API objects, from v1alpha3 to v1, with only the fields that gpu-top uses."""

# ruff: noqa: RUF012 (msgspec copies an empty default, and ruff can't see that these are its structs)

from typing import Any

import msgspec
from msgspec import field

from gpu_probe.text_kinds import DeviceName, DriverName, Dropped, NodeName, PodName, ResourceName, Uid
from kubectl_gpu_top.core.facts import objects


class AllocatedDevice(objects.Raw):
    driver: DriverName = ""
    pool: NodeName = ""
    device: DeviceName = ""
    admin_access: bool | None = None
    share_id: Uid | None = field(default=None, name="shareID")
    consumed_capacity: objects.Quantities = {}


class AllocatedDevices(objects.Raw):
    results: list[AllocatedDevice] = []


class Allocation(objects.Raw):
    devices: AllocatedDevices = field(default_factory=AllocatedDevices)


class Consumer(objects.Raw):
    resource: str = ""
    name: PodName = ""
    uid: Uid = ""


class ClaimStatus(objects.Raw):
    allocation: Allocation | None = None
    reserved_for: list[Consumer] = []


class Cel(objects.Raw):
    expression: Dropped = ""


class Selector(objects.Raw):
    cel: Cel = field(default_factory=Cel)


class Taint(objects.Raw):
    key: str = ""
    value: str = ""
    effect: str = ""


class Toleration(Taint):
    operator: str = "Equal"


class CapacityRequests(objects.Raw):
    requests: objects.Quantities = {}


class ExactRequest(objects.Raw):
    device_class_name: DriverName = ""
    count: int = 1
    allocation_mode: str = "ExactCount"
    admin_access: bool | None = None
    selectors: list[Selector] = []
    tolerations: list[Toleration] = []
    capacity: CapacityRequests = field(default_factory=CapacityRequests)

    @property
    def shape(self) -> bytes:
        """Returns a key that is equal for requests that the same devices would serve."""
        parts = self.device_class_name, self.selectors, self.tolerations, self.capacity, self.allocation_mode
        return msgspec.json.encode(parts, order="sorted")


class DeviceRequest(ExactRequest):
    exactly: ExactRequest | None = None  # From v1beta2 on, the fields are nested here.
    first_available: list[ExactRequest] = []

    @property
    def alternatives(self) -> list[ExactRequest]:
        return self.first_available or [self.exactly or self]


class DeviceRequests(objects.Raw):
    requests: list[DeviceRequest] = []
    constraints: list[objects.Raw] = []  # Only whether there are any matters.


class ClaimSpec(objects.Raw):
    devices: DeviceRequests = field(default_factory=DeviceRequests)


class ResourceClaim(objects.Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)

    @property
    def alternatives(self) -> list[ExactRequest]:
        """Returns the alternatives of all of its requests."""
        return [alternative for request in self.spec.devices.requests for alternative in request.alternatives]

    @property
    def has_constraints_between_devices(self) -> bool:
        """Tells whether the claim wants several devices that must, for instance, agree in an attribute."""
        devices = self.spec.devices
        if not devices.constraints:
            return False
        return len(devices.requests) > 1 or any(
            request.count > 1 or request.allocation_mode == "All" for request in self.alternatives
        )

    @property
    def results(self) -> list[AllocatedDevice]:
        """Returns the devices that were allocated to it."""
        return self.status.allocation.devices.results if self.status.allocation else []


class Amount(objects.Raw):
    value: objects.Quantity = 0


class Range(objects.Raw):
    min: objects.Quantity = 0
    max: objects.Quantity | None = None
    step: objects.Quantity | None = None


class RequestPolicy(objects.Raw):
    default: objects.Quantity | None = None
    valid_values: list[objects.Quantity] = []
    valid_range: Range | None = None


class Capacity(Amount):
    request_policy: RequestPolicy | None = None


class CounterSet(objects.Raw):
    name: str = ""
    counters: dict[str, Amount] = {}


class Consumption(objects.Raw):
    counter_set: str = ""
    counters: dict[str, Amount] = {}


class Bound(objects.Raw, kw_only=True):
    """Says which nodes a slice or a device is offered to."""

    node_name: NodeName | None = None
    node_selector: objects.NodeSelector | None = None
    all_nodes: bool | None = None
    reach: list[NodeName] | None = None  # `device_nodes.resolve` adds the nodes that the last two mean.


class BasicDevice(Bound):
    attributes: dict[str, dict[str, Any]] = {}
    capacity: dict[str, Capacity | objects.Quantity] = {}  # v1alpha3 has bare quantities.
    taints: list[Taint] = []
    consumes_counters: list[Consumption] = []
    allow_multiple_allocations: bool = False


class SliceDevice(BasicDevice):
    name: DeviceName = ""
    basic: BasicDevice | None = None  # Up to v1beta1, the fields are nested here.

    @property
    def body(self) -> BasicDevice:
        """Returns the object that has the device's fields, whichever version of the API wrote it."""
        return self.basic or self

    @property
    def capacities(self) -> dict[str, Capacity]:
        return {
            name: given if isinstance(given, Capacity) else Capacity(given)
            for name, given in self.body.capacity.items()
        }

    def attribute(self, name: str) -> str | None:
        """Returns an attribute's value as text, whatever domain its name has."""
        for key, value in self.body.attributes.items():
            if key.rpartition("/")[2] == name and value:
                return str(next(iter(value.values())))
        return None


class Pool(objects.Raw):
    name: NodeName = ""
    generation: int = 0
    resource_slice_count: int = 0


class SliceSpec(Bound):
    driver: DriverName = ""
    pool: Pool = field(default_factory=Pool)
    devices: list[SliceDevice] | None = None
    shared_counters: list[CounterSet] = []
    per_device_node_selection: bool | None = None


class ResourceSlice(objects.Object):
    spec: SliceSpec = field(default_factory=SliceSpec)


class ClassSpec(objects.Raw):
    selectors: list[Selector] = []
    extended_resource_name: ResourceName | None = None


class DeviceClass(objects.Object):
    spec: ClassSpec = field(default_factory=ClassSpec)


class RuleSelector(objects.Raw):
    driver: DriverName | None = None
    pool: NodeName | None = None
    device: DeviceName | None = None
    device_class_name: DriverName | None = None  # This field and the next exist only up to Kubernetes 1.34.
    selectors: list[Selector] = []


class RuleSpec(objects.Raw):
    device_selector: RuleSelector | None = None
    taint: Taint = field(default_factory=Taint)


class DeviceTaintRule(objects.Object):
    spec: RuleSpec = field(default_factory=RuleSpec)
