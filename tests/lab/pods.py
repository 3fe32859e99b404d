"""Workload pods. The simulated driver takes any process with SIM_USE in its environment for a GPU process."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.lab.images import WORKLOAD_IMAGE


def pod_manifest(
    name: str,
    *,
    namespace: str = "default",
    node: str | None = None,
    resources: Mapping[str, int | str] | None = None,
    env: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    process: str | Sequence[str] = "python3",
    command: Sequence[str] | None = None,
    image: str = WORKLOAD_IMAGE,
    claim: str | None = None,
    mounts: Sequence[Path] = (),
) -> dict:
    """A pod whose container `main` is one idle process, shown under `process`: a name, or a whole command line.

    A `command` runs in place of that process. `mounts` are the machine's paths that it can read, at the same place.
    It is pinned by a selector rather than bound, so the real scheduler accounts for it. By default it requests nothing.
    """
    idle = ["sh", "-c", 'exec -a "$0" /bin/hold "$@"', *([process] if isinstance(process, str) else process)]
    container = {
        "name": "main",
        "image": image,
        "command": list(command or idle),
        "env": [{"name": key, "value": value} for key, value in (env or {}).items()],
        "resources": {"limits": {key: str(value) for key, value in (resources or {}).items()}},
    }
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    pinning = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [by_name]}}}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": False}
    if claim:
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": claim}]
        container["resources"]["claims"] = [{"name": "gpu"}]
    for number, path in enumerate(map(str, mounts)):
        name_of_volume = f"mount-{number}"
        spec.setdefault("volumes", []).append({"name": name_of_volume, "hostPath": {"path": path}})
        container.setdefault("volumeMounts", []).append({"name": name_of_volume, "mountPath": path, "readOnly": True})
    if node and len(node) <= 63:
        spec["nodeSelector"] = {"kubernetes.io/hostname": node}
    elif node:  # Too long for a label's value.
        spec["affinity"] = pinning
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": dict(labels or {}),
        "annotations": dict(annotations or {}),
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def is_running(pod: dict) -> bool:
    states = [status["state"] for status in pod["status"].get("containerStatuses", [])]
    return bool(states) and all("running" in state for state in states)
