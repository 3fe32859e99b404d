"""Pods that a real controller makes."""

from collections.abc import Sequence

from tests.lab import pods
from tests.lab.cluster import Lab

_NAME_LABEL = "app.kubernetes.io/name"
_HOST_LABEL = "kubernetes.io/hostname"


def create(lab: Lab, kind: str, name: str, *, namespace: str = "default", more: dict | None = None, **options) -> None:
    """Creates a Deployment, StatefulSet, Job or CronJob of one `pod_manifest(name, ...)`, with `more` in its spec."""
    lab.ensure_namespace(namespace)
    pod = pods.pod_manifest(name, namespace=namespace, **options)
    metadata = {"labels": pod["metadata"]["labels"] | {_NAME_LABEL: name}}
    template = {"metadata": metadata | {"annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]}
    if kind in ("Job", "CronJob"):
        pod["spec"]["restartPolicy"] = "Never"
        version, spec = "batch/v1", {"template": template}
    else:
        version, spec = "apps/v1", {"template": template, "selector": {"matchLabels": {_NAME_LABEL: name}}}
    if kind == "CronJob":
        spec = {"schedule": "@daily", "suspend": True, "jobTemplate": {"spec": spec}}
    owner = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec | (more or {})}
    lab.api.request("POST", f"/apis/{version}/namespaces/{namespace}/{kind.lower()}s", owner)


def limit(lab: Lab, namespace: str, resource: str, amount: int) -> None:
    """Gives a namespace the quota `gpus`, and returns once that is in force."""
    lab.ensure_namespace(namespace)
    path = f"/api/v1/namespaces/{namespace}/resourcequotas"
    lab.api.request("POST", path, {"metadata": {"name": "gpus"}, "spec": {"hard": {f"requests.{resource}": amount}}})
    lab.wait_for(lambda: lab.api.get(f"{path}/gpus")["status"].get("used"), "the quota to be counted")


def start(lab: Lab, kind: str, name: str, *, namespace: str = "default", wait: bool = True, **options) -> dict:
    """Does as `create`, and returns the Pod object."""
    create(lab, kind, name, namespace=namespace, **options)
    if kind == "CronJob":  # Its schedule would take up to a minute.
        lab.kubectl("create", "job", f"--namespace={namespace}", f"--from=cronjob/{name}", f"{name}-29361600")

    made = _pods_of(lab, namespace, name, 1)[0]
    return lab.wait_for_pod(made["metadata"]["name"], namespace) if wait else made


def start_indexed(lab: Lab, pod: dict, nodes: Sequence[str]) -> list[dict]:
    """Creates an Indexed Job with one such pod on each node. Index 0 is made first, and prefers the first node."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    lab.ensure_namespace(namespace)
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    among = {"matchExpressions": [{"key": _HOST_LABEL, "operator": "In", "values": list(nodes)}]}
    apart = {"topologyKey": _HOST_LABEL, "labelSelector": {"matchLabels": {_NAME_LABEL: name}}}
    first = {"matchExpressions": [{"key": _HOST_LABEL, "operator": "In", "values": [nodes[0]]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": first}]}
    affinity = {
        "nodeAffinity": {required: {"nodeSelectorTerms": [among]}, **preferred},
        "podAntiAffinity": {required: [apart]},
    }
    template = {
        "metadata": {"labels": pod["metadata"]["labels"] | {_NAME_LABEL: name}},
        "spec": pod["spec"] | {"restartPolicy": "Never", "affinity": affinity},
    }
    spec = {"completionMode": "Indexed", "completions": len(nodes), "parallelism": len(nodes), "template": template}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}
    lab.api.request("POST", f"/apis/batch/v1/namespaces/{namespace}/jobs", job)
    made = _pods_of(lab, namespace, name, len(nodes))
    return [lab.wait_for_pod(each["metadata"]["name"], namespace) for each in made]


def create_daemon_set(lab: Lab, pod: dict) -> None:
    """Creates a DaemonSet of this pod, under its name. The pod's labels are the selector."""
    name, namespace, labels = (pod["metadata"][key] for key in ("name", "namespace", "labels"))
    lab.ensure_namespace(namespace)
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod["spec"]}}
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec}
    lab.api.request("POST", f"/apis/apps/v1/namespaces/{namespace}/daemonsets", owner)


def _pods_of(lab: Lab, namespace: str, name: str, count: int) -> list[dict]:
    path = f"/api/v1/namespaces/{namespace}/pods?labelSelector={_NAME_LABEL}%3D{name}"
    return lab.wait_for(
        lambda: made if len(made := lab.api.get(path)["items"]) >= count else [], f"the pods of {namespace}/{name}"
    )
