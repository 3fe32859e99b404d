"""Lists the marks of an inference server. `--redact` keeps them."""

import re

# KServe, Knative and KubeRay put these labels on the pods that serve requests.
LABELS = frozenset({"serving.kserve.io/inferenceservice", "serving.knative.dev/service", "ray.io/serve"})
# These are the starts of process names, of which the kernel keeps 15 characters.
PROCESS = re.compile(r"vllm|VLLM::|sglang|tritonserver|trtllm-serve|text-generation|ray::Serve")
# These controllers keep a pod running for good. A LeaderWorkerSet's pods belong to StatefulSets.
CONTROLLERS = frozenset({"ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet"})
