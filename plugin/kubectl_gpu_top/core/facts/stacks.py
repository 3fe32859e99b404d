"""Tells the pods of a GPU stack from tenants' pods that imitate them.

A tenant chooses its pods' names, labels and owners, but not its namespace.
"""

import re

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


def role(namespace: str) -> str | None:
    """Returns `reservation` for KAI's namespace, and `stack` for a vendor's. Their pseudonyms end in that word."""
    pseudonym = _PSEUDONYM.fullmatch(namespace)
    return pseudonym[1] if pseudonym else _ROLES.get(namespace)
