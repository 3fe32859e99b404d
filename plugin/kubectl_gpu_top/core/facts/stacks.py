"""Knows the pods of the GPU stacks, and tells them from tenants' pods that imitate them.

A tenant chooses its pods' names, labels and owners, but not its namespace, and may not reach into the node.
"""

import functools
import re
from typing import NamedTuple

from kubectl_gpu_top.core.facts import objects

# Each stack installs itself in one of these by default.
_ROLES: dict[str, str] = {
    "kai-resource-reservation": "reservation",
    "runai-reservation": "reservation",
    "kube-system": "stack",
    "gke-managed-system": "stack",
    "gpu-operator": "stack",
    "gpu-operator-resources": "stack",
    "nvidia-gpu-operator": "stack",
    "nvidia-device-plugin": "stack",
    "nvidia-dra-driver": "stack",
    "nvidia-dra-driver-gpu": "stack",
    "dra-driver-nvidia-gpu": "stack",
    "kube-amd-gpu": "stack",
    "openshift-amd-gpu": "stack",
    "inteldeviceplugins-system": "stack",
}
_PSEUDONYM = re.compile(r"ns-[0-9a-f]{12}-(reservation|stack)")


class Component(NamedTuple):
    """One kind of pod of a GPU stack."""

    vendor: str
    part: str
    names: str  # This pattern matches the name of its DaemonSet, or else its own name, or one of `_NAME_LABELS`.
    namespaces: str = ".*"  # This narrows names that other devices' operators use too.


DRIVER, FABRIC_MANAGER, TOOLKIT, VALIDATOR = "driver", "Fabric Manager", "container toolkit", "validator"
DEVICE_PLUGIN, DRA_DRIVER, MIG_MANAGER, HELPER = "device plugin", "DRA driver", "MIG manager", "helper"
# Each part needs those before it. Cards work without the last two.
ORDER = (DRIVER, FABRIC_MANAGER, TOOLKIT, VALIDATOR, DEVICE_PLUGIN, DRA_DRIVER, MIG_MANAGER, HELPER)

_AMD_OPERATOR = ".*amd-?gpu.*"
_COMPONENTS = (
    Component("nvidia", DRIVER, r"nvidia-(driver-(daemonset|installer)|v?gpu-driver|vgpu-manager-daemonset)(-.+)?"),
    Component("nvidia", FABRIC_MANAGER, r"(.+-)?nvidia-fabric-?manager(-.+)?"),
    Component("nvidia", TOOLKIT, r"nvidia-container-toolkit(-.+)?"),
    Component("nvidia", VALIDATOR, r"nvidia-(cuda|operator|sandbox)-validator(-.+)?"),
    Component("nvidia", HELPER, r".*nvidia-device-plugin-(gpu-feature-discovery|mps-control-daemon|validat).*"),
    Component("nvidia", HELPER, r".*nvidia-device-plugin-node-feature-discovery.*"),
    Component("nvidia", DEVICE_PLUGIN, r"(.+-)?(nvidia(-gpu|-sandbox)?|hami)-device-plugin(-.+)?"),
    Component("nvidia", DRA_DRIVER, r".*(nvidia.*dra-driver|dra-driver-nvidia).*-kubelet-plugin(-.+)?"),
    Component("nvidia", MIG_MANAGER, r"nvidia-mig-manager(-.+)?"),
    Component("amd", DRIVER, r"kmm-worker-.+", _AMD_OPERATOR),
    Component("amd", DEVICE_PLUGIN, r".+-device-plugin(-.+)?", _AMD_OPERATOR),
    Component("amd", DEVICE_PLUGIN, r"(.+-)?amd-?gpu-(.+-)?(device-plugin|dp)(-.+)?"),
    Component("amd", DRA_DRIVER, r".+-(dra-driver|kubeletplugin)(-.+)?", _AMD_OPERATOR),
    Component("amd", DRA_DRIVER, r".*k8s-gpu-dra-driver-kubeletplugin(-.+)?"),
    Component("intel", DEVICE_PLUGIN, r"intel-gpu-plugin(-.+)?"),
    Component("intel", DRA_DRIVER, r"intel-gpu-resource-driver(-.+)?"),
)
_NAME_LABELS = ("app", "k8s-app", "name")
# These containers do another job than their pod. GKE installs the driver from within its device plugin's pod.
_CONTAINERS = {
    "nvidia-driver-installer": DRIVER,
    "plugin-validation": HELPER,  # It waits for the device plugin, which comes after the validator.
    "nvidia-peermem-ctr": HELPER,
    "nvidia-fs-ctr": HELPER,
    "nvidia-gdrcopy-ctr": HELPER,
    "nvidia-metrics-collector": HELPER,
    "config-manager": HELPER,
    "compute-domains": HELPER,
    "vgpu-monitor": HELPER,
}


def role(namespace: str) -> str | None:
    """Returns `reservation` for KAI's namespace, and `stack` for a vendor's. Their pseudonyms end in that word."""
    pseudonym = _PSEUDONYM.fullmatch(namespace)
    return pseudonym[1] if pseudonym else _ROLES.get(namespace)


def place_by_names(pod: objects.Pod) -> objects.StackPlace | None:
    """Returns the place in a GPU stack that a pod's names claim. Ask only if it is privileged or mounts the host."""
    metadata, owner = pod.metadata, pod.metadata.controller
    own_name = owner.name if owner and owner.kind == "DaemonSet" else metadata.name
    for name in filter(None, (own_name, *map(metadata.labels.get, _NAME_LABELS))):
        if component := _component(metadata.namespace, name):
            others = {status.name: _CONTAINERS[status.name] for status in pod.statuses if status.name in _CONTAINERS}
            return objects.StackPlace(component.vendor, component.part, others)
    return None


@functools.lru_cache(maxsize=1024)
def _component(namespace: str, name: str) -> Component | None:
    """Returns the first row of the table that fits. It is cached, as every node has the same DaemonSets."""
    for component in _COMPONENTS:
        if re.fullmatch(component.namespaces, namespace) and re.fullmatch(component.names, name):
            return component
    return None
