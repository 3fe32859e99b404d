"""Reads the autoscalers of inference servers. Advice can do without them, so a failure only leaves them unknown."""

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import scalers
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.kube import api, paging

_FEW = 8  # Up to this many namespaces are asked for one by one.


def read(client: api.Api, snapshot: Snapshot, namespace: str | None) -> list[scalers.Scaler] | None:
    """Returns the autoscalers beside the servers of one namespace or of all, or None if they can't be listed."""
    pods = [pod for pod in snapshot.pods if namespace in (None, pod.metadata.namespace)]
    namespaces = sorted(scalers.namespaces(pods))
    scopes = namespaces if len(namespaces) <= _FEW else [""]
    paths = (api.list_path("horizontalpodautoscalers", scope, "/apis/autoscaling/v2") for scope in scopes)
    listed = (hpa for path in paths for hpa in paging.items(client, path, scalers.HorizontalPodAutoscaler))
    try:
        return scalers.summarize(listed, pods)
    except errors.GpuTopError:
        return None
