"""Dynamic Resource Allocation, with devices published the way NVIDIA's driver publishes them."""

from collections.abc import Sequence

from tests.lab.cluster import Lab
from tests.sim import nvml

DRIVER = "gpu.nvidia.com"
FIRST_KUBERNETES = (1, 34)  # Where resource.k8s.io/v1 arrived.
_VERSION = "resource.k8s.io/v1"


def is_available(lab: Lab) -> bool:
    return lab.tools.version >= FIRST_KUBERNETES


def publish(lab: Lab, node: str, cards: Sequence[nvml.Card]) -> None:
    """Starts the driver on a node. The scheduler hands out its cards in this order."""
    lab.node(node).start_dra_plugin(DRIVER)
    devices = [
        {
            "name": f"gpu-{card.minor}",
            "attributes": {
                "type": {"string": "gpu"},
                "uuid": {"string": card.uuid},
                "productName": {"string": card.name},
            },
        }
        for card in cards
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    selectors = [{"cel": {"expression": f"device.driver == '{DRIVER}'"}}]
    device_class = _object("DeviceClass", DRIVER, {"selectors": selectors})
    lab.api.request("POST", f"/apis/{_VERSION}/deviceclasses", device_class, tolerate=409)
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
    lab.api.request("POST", f"/apis/{_VERSION}/resourceslices", _object("ResourceSlice", f"{node}-{DRIVER}", spec))


def claim(lab: Lab, namespace: str, name: str, count: int = 1) -> str:
    """Creates a ResourceClaim, and returns its name for `pod_manifest(claim=...)`."""
    lab.ensure_namespace(namespace)
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": DRIVER, "count": count}}]}}
    path = f"/apis/{_VERSION}/namespaces/{namespace}/resourceclaims"
    lab.api.request("POST", path, _object("ResourceClaim", name, spec))
    return name


def _object(kind: str, name: str, spec: dict) -> dict:
    return {"apiVersion": _VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
