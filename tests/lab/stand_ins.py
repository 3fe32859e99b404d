"""Nodes that exist only in the API, for tests of the real scheduler and controllers. No container runs on them."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from typing import TypeVar

from tests.lab import fleet_objects, pods
from tests.lab.api import MERGE_PATCH
from tests.lab.cluster import Lab
from tests.lab.fleet_objects import GPU, Manifest

T = TypeVar("T")
POOL, ZONE = "example.com/pool", "topology.kubernetes.io/zone"
CORES = 32
_HEARTBEAT_SECONDS = 15  # A node that is silent for 40 is not Ready.


class Pool:
    """A namespace, and the nodes that its pods select. The pool plays their kubelets while its owner waits."""

    def __init__(self, lab: Lab, name: str):
        self.lab, self.name = lab, name
        self.nodes: dict[str, int] = {}  # It has each node's number of GPUs.
        self.path = f"/api/v1/namespaces/{name}"
        lab.ensure_namespace(name)

    def add_node(self, gpus: int, zone: str = "east", taints: list[Manifest] | None = None) -> str:
        name = f"{self.name}-{len(self.nodes)}"
        amounts = {"cpu": str(CORES), "memory": "256Gi", "pods": "110", GPU: str(gpus)}
        labels = {"kubernetes.io/hostname": name, POOL: self.name, ZONE: zone}
        status = {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]}
        self.lab.api.request("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
        # This also lifts the taint that the API server gives to every new node.
        self.lab.api.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})
        self.nodes[name] = gpus
        return name

    def template(self, app: str, gpus: int, cores: int = 1, **more: object) -> Manifest:
        """Returns a pod template that selects this pool, with `more` in its spec."""
        spec = pods.pod_manifest(app, resources={"cpu": cores} | ({GPU: gpus} if gpus else {}))["spec"]
        return {"metadata": {"labels": {"app": app}}, "spec": spec | {"nodeSelector": {POOL: self.name}} | more}

    def create(self, kind: str, name: str, template: Manifest, **more: object) -> None:
        """Creates a Pod, or a Job, Deployment or StatefulSet with `more` in its spec."""
        if kind == "Pod":
            pod = template | {"metadata": template["metadata"] | {"name": name}}
            self.lab.api.request("POST", f"{self.path}/pods", pod)
            return
        if kind == "Job":
            group, spec = "batch", {"template": template | {"spec": template["spec"] | {"restartPolicy": "Never"}}}
        else:
            group, spec = "apps", {"template": template, "selector": {"matchLabels": template["metadata"]["labels"]}}
        path = f"/apis/{group}/v1/namespaces/{self.name}/{kind.lower()}s"
        self.lab.api.request("POST", path, {"metadata": {"name": name}, "spec": spec | more})

    def pods(self, app: str | None = None) -> list[Manifest]:
        return self.lab.api.get(f"{self.path}/pods" + (f"?labelSelector=app%3D{app}" if app else ""))["items"]

    def wait_for(self, predicate: Callable[[], T], what: str) -> T:
        def start_pods_and_look() -> T:
            for pod in self.pods():
                if pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                    self.report(pod["metadata"]["name"], _running(pod))
            return predicate()

        return self.lab.wait_for(start_pods_and_look, f"{what} in {self.name}", timeout=30)

    def report(self, pod: str, status: Manifest) -> None:
        self.lab.api.request("PATCH", f"{self.path}/pods/{pod}/status", {"status": status}, MERGE_PATCH, tolerate=404)


@contextlib.contextmanager
def kept_ready(lab: Lab) -> Iterator[None]:
    """Sends the heartbeats of all pools' nodes, without which a controller would taint them."""
    ended = threading.Event()

    def send_heartbeats() -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            status = {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": _now()}]}
            for node in lab.api.get(f"/api/v1/nodes?labelSelector={POOL}")["items"]:
                lab.api.patch(f"/api/v1/nodes/{node['metadata']['name']}/status", {"status": status})

    with ThreadPoolExecutor(1) as background:
        sender = background.submit(send_heartbeats)
        try:
            yield
        finally:
            ended.set()
            sender.result()


def _running(pod: Manifest) -> Manifest:
    (container,) = pod["spec"]["containers"]
    status = fleet_objects.pod_status(container["name"], container["image"], pod["metadata"]["uid"], _now())
    resources = container["resources"]
    status["containerStatuses"][0] |= {"resources": resources, "allocatedResources": resources["requests"]}
    return status


def _now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
