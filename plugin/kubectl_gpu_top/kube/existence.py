"""Asks whether the cluster has what a selection names, on any node. The answer is None if the user may not ask."""

from kubectl_gpu_top.core.facts import objects, selectors
from kubectl_gpu_top.kube import api, paging


def has_pod(client: api.Api, namespace: str | None, selector: selectors.Selector | None) -> bool | None:
    query = {"labelSelector": selector.text if selector else None}
    with api.if_allowed():
        pods = paging.items(client, api.list_path("pods", namespace), objects.Object, query)
        return any(selector is None or selector.matches(pod.metadata.labels) for pod in pods)
    return None


def has_namespace(client: api.Api, namespace: str) -> bool | None:
    with api.if_allowed():
        return client.find(f"/api/v1/namespaces/{namespace}", objects.Object) is not None
    return None
