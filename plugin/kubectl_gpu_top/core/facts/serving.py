"""Decides what is an inference server. `--redact` keeps the marks."""

import re

from kubectl_gpu_top.core.facts import objects

ANNOTATION = "gpu-top/server"  # Its value is ENGINE:PORT.
KSERVE_LABEL, RAY_LABEL = "serving.kserve.io/inferenceservice", "ray.io/serve"
KNATIVE_LABEL = "serving.knative.dev/service"
# KServe, Knative and KubeRay put these labels on the pods that serve requests.
LABELS = frozenset({KSERVE_LABEL, KNATIVE_LABEL, RAY_LABEL})
# Dynamo and KServe's LLMInferenceService set these, and undo any change to a count of replicas.
OPERATOR_LABELS = frozenset({"nvidia.com/dynamo-component", "kserve.io/component"})
# These are the starts of process names, of which the kernel keeps 15 characters.
PROCESS = re.compile(r"vllm|VLLM::|sglang|tritonserver|trtllm-serve|text-generation|ray::Serve")
# These controllers keep a pod running for good. A LeaderWorkerSet's pods belong to StatefulSets.
CONTROLLERS = frozenset({"ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet"})


def is_server(pod: objects.Pod | None, process_name: str | None = None) -> bool:
    """Tells whether a pod or its process serves requests. Only a pod's `server` allows any contact with it."""
    is_marked = pod is not None and (pod.server is not None or not LABELS.isdisjoint(pod.metadata.labels))
    return is_marked or bool(PROCESS.match(process_name or ""))
