"""Asks whether the cluster has what a selection names, on any node. The answer is None if the user may not ask."""

from kubectl_gpu_top.core.facts import objects, selectors
from kubectl_gpu_top.kube import api, paging


def has_pod(client: api.Api, namespace: str | None, selector: selectors.Selector | None) -> bool | None:
    path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
    pods = paging.items(client, path, objects.Object, {"labelSelector": selector.text if selector else None})
    try:
        return any(selector is None or selector.matches(pod.metadata.labels) for pod in pods)
    except api.ApiError as error:
        if error.lacks_rights:
            return None
        raise


def has_namespace(client: api.Api, namespace: str) -> bool | None:
    try:
        client.get(f"/api/v1/namespaces/{namespace}", objects.Object)
    except api.ApiError as error:
        if error.status == 404:
            return False
        if error.lacks_rights:
            return None
        raise
    return True
