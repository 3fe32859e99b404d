"""A real Kubernetes cluster on one machine, for tests and benchmarks.

etcd, the API server, the controllers, the scheduler, and each node's kubelet and containerd are the real programs.
They run in private namespaces with no route out, while the caller stays outside and reaches in through `Lab`.
Nothing here imports the product: the lab meets it only as an executable and as a Dockerfile.
"""

from tests.lab.cluster import Lab
from tests.lab.errors import LabError
from tests.lab.images import CLI_IMAGE, PROBE_IMAGE, STOCK_IMAGE, WORKLOAD_IMAGE
from tests.lab.network import LAB_ADDRESS
from tests.lab.node import DRIVER_DIRECTORY, Node
from tests.lab.node_config import NodeSpec
from tests.lab.pods import pod_manifest
from tests.lab.tools import unsupported_reason

__all__ = [
    "CLI_IMAGE",
    "DRIVER_DIRECTORY",
    "LAB_ADDRESS",
    "PROBE_IMAGE",
    "STOCK_IMAGE",
    "WORKLOAD_IMAGE",
    "Lab",
    "LabError",
    "Node",
    "NodeSpec",
    "pod_manifest",
    "unsupported_reason",
]
