"""The API objects of a simulated fleet, at the size that real ones have. Names alone decide every UID."""

import hashlib
import uuid
from typing import Any

from tests.lab import network

Manifest = dict[str, Any]

GPU = "nvidia.com/gpu"
CARDS = 8
# The first pods of every node, with the cards that each holds. The notebook does no work, and two cards stay free.
HOLDERS = {"train": (0, 1, 2, 3), "serve": (4,), "notebook": (5,)}
IDLE = "notebook"

_TEAMS = 25
_BORN = "2025-01-01T00:00:00Z"
_TOKEN = {"name": "kube-api-access", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}


def node_name(number: int) -> str:
    return f"sim-{number:05}"


def roles(pods: int) -> list[str]:
    return [*HOLDERS, *(f"web-{number}" for number in range(pods - len(HOLDERS)))]


def pod_key(number: int, role: str) -> tuple[str, str]:
    return f"team-{number % _TEAMS}", f"{role}-{number:05}"


def digest(*names: object) -> str:
    return hashlib.sha256(repr(names).encode()).hexdigest()


def uid(*names: object) -> str:
    return str(uuid.UUID(digest(*names)[:32], version=4))


def card_uuid(number: int, index: int) -> str:
    return f"GPU-{uid(number, index)}"


def node(number: int, fleet_size: int, kubelet_port: int) -> Manifest:
    name = node_name(number)
    labels = {
        **{f"{prefix}kubernetes.io/os": "linux" for prefix in ("", "beta.")},
        **{f"{prefix}kubernetes.io/arch": "amd64" for prefix in ("", "beta.")},
        **{f"feature.node.kubernetes.io/cpu-cpuid.FLAG{flag}": "true" for flag in range(40)},
        "kubernetes.io/hostname": name,
        f"{GPU}.present": "true",
        f"{GPU}.count": str(CARDS),
        f"{GPU}.product": "NVIDIA-H100-80GB-HBM3",
    }
    # What the TTL controller would otherwise write to each node, 20 a second.
    ttl = next((seconds for most, seconds in ((100, 0), (500, 15), (1000, 30)) if fleet_size <= most), 60)
    amounts = {"cpu": "192", "memory": "2Ti", "pods": "110", GPU: str(CARDS)}
    states = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}
    status = {
        "capacity": amounts,
        "allocatable": amounts,
        "conditions": [
            {"type": kind, "status": state, "lastHeartbeatTime": _BORN, "lastTransitionTime": _BORN}
            for kind, state in states.items()
        ],
        "addresses": [{"type": "InternalIP", "address": network.LAB_ADDRESS}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
        "nodeInfo": {"kubeletVersion": "v1.34.0", "operatingSystem": "linux", "architecture": "amd64"},
        "images": [{"names": [f"lab.test/app@sha256:{digest(each)}"], "sizeBytes": 1 << 30} for each in range(25)],
    }
    metadata = _metadata(name, uid(name), labels=labels, annotations={"node.alpha.kubernetes.io/ttl": str(ttl)})
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {}, "status": status}


def lease(number: int, renewed_at: str) -> Manifest:
    name = node_name(number)
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid(name)}
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": _metadata(name, uid(name, "lease"), namespace="kube-node-lease", ownerReferences=[owner]),
        "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": renewed_at},
    }


def pod(number: int, role: str) -> Manifest:
    namespace, name = pod_key(number, role)
    image = f"lab.test/{role}:1.0"
    limits = {"cpu": "2", "memory": "8Gi"} | ({GPU: str(len(HOLDERS[role]))} if role in HOLDERS else {})
    container = {
        "name": "main",
        "image": image,
        "args": ["--config=/etc/app/config.yaml", "--port=8080"],
        "env": [{"name": f"SETTING_{each}", "value": f"{name}.{namespace}.svc/{each}"} for each in range(10)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"limits": limits, "requests": limits},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
        "volumeMounts": [_TOKEN],
    }
    sources = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]
    spec = {
        "nodeName": node_name(number),
        "serviceAccountName": "default",
        "containers": [container],
        "volumes": [{"name": _TOKEN["name"], "projected": {"sources": sources}}],
        "tolerations": [
            {"key": f"node.kubernetes.io/{why}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            for why in ("not-ready", "unreachable")
        ],
    }
    status = pod_status("main", image, digest(name), _BORN) | {"qosClass": "Guaranteed"}
    labels = {"app.kubernetes.io/name": role, "app.kubernetes.io/instance": name, "team": namespace}
    annotations = {"prometheus.io/scrape": "true", "checksum/config": digest(role)}
    metadata = _metadata(name, uid(name), namespace=namespace, labels=labels, annotations=annotations)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def pod_status(container: str, image: str, container_id: str, started: str, finished: str | None = None) -> Manifest:
    ended = {"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": started, "finishedAt": finished}}
    conditions = {"Initialized": True, "PodScheduled": True, "Ready": not finished, "ContainersReady": not finished}
    return {
        "phase": "Succeeded" if finished else "Running",
        "startTime": started,
        "hostIP": network.LAB_ADDRESS,
        "conditions": [
            {"type": kind, "status": str(state), "lastTransitionTime": finished or started}
            for kind, state in conditions.items()
        ],
        "containerStatuses": [
            {
                "name": container,
                "image": image,
                "imageID": f"{image}@sha256:{digest(image)}",
                "containerID": f"containerd://{container_id}",
                "ready": not finished,
                "restartCount": 0,
                "state": ended if finished else {"running": {"startedAt": started}},
            }
        ],
    }


def managed_fields(each: Manifest) -> list[Manifest]:
    """The server's record of who wrote which field. It is a third of what a list transfers."""
    entry = {"operation": "Update", "apiVersion": "v1", "time": _BORN, "fieldsType": "FieldsV1"}
    labels = {"labels": each["metadata"]["labels"]}
    return [
        entry | {"manager": "creator", "fieldsV1": _fields({"metadata": labels, "spec": each["spec"]})},
        entry | {"manager": "kubelet", "subresource": "status", "fieldsV1": _fields({"status": each["status"]})},
    ]


def _fields(value: object) -> Manifest:
    if isinstance(value, dict):
        return {".": {}} | {f"f:{key}": _fields(inner) for key, inner in value.items()}
    items = value if isinstance(value, list) else []
    keyed = ((key, item) for item in items for key in ("name", "type") if isinstance(item, dict) and key in item)
    return {f'k:{{"{key}":"{item[key]}"}}': _fields(item) for key, item in keyed}


def _metadata(name: str, own_uid: str, **fields: object) -> Manifest:
    return {"name": name, "uid": own_uid, "creationTimestamp": _BORN, **fields}
