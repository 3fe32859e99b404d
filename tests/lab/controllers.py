"""Pods that a real controller makes."""

from tests.lab import pods
from tests.lab.cluster import Lab

_NAME_LABEL = "app.kubernetes.io/name"


def start(lab: Lab, kind: str, name: str, *, namespace: str = "default", wait: bool = True, **options) -> dict:
    """Creates a Deployment, StatefulSet, Job or CronJob of one `pod_manifest(name, ...)`. Returns the Pod object."""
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
    owner = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
    lab.api.request("POST", f"/apis/{version}/namespaces/{namespace}/{kind.lower()}s", owner)
    if kind == "CronJob":  # Its schedule would take up to a minute.
        lab.kubectl("create", "job", f"--namespace={namespace}", f"--from=cronjob/{name}", f"{name}-29361600")

    path = f"/api/v1/namespaces/{namespace}/pods?labelSelector={_NAME_LABEL}%3D{name}"
    made = lab.wait_for(lambda: lab.api.get(path)["items"], f"the pod of {kind} {namespace}/{name}")[0]
    return lab.wait_for_pod(made["metadata"]["name"], namespace) if wait else made
