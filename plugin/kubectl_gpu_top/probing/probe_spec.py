"""Builds the objects that carry a probe to a node. Plain functions of their input: nothing is sent from here."""

import base64
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.probing import probe_zip

CONTAINER = "probe"
LABELS = {"app.kubernetes.io/name": "gpu-top", "app.kubernetes.io/component": "probe"}
RUN_LABEL = "app.kubernetes.io/instance"
NUMBER_LABEL = "gpu-top/probe"  # This label lets any set of direct pods be deleted in one request.
SELECTOR = ",".join(f"{key}={value}" for key, value in LABELS.items())
# Stands in for the first Job's UID until the server has given it one.
NO_UID = "00000000-0000-0000-0000-000000000000"
BUILT_COMMAND = ["python3", "-m", "gpu_probe"]

# A client reads a log within moments of the probe's end. Deadline and TTL only matter when the client has died.
_TTL_SECONDS = 30
_GRACE_SECONDS = 5

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """One launch of probes. The Job for its first node, the owner Job, owns whatever has no TTL of its own."""

    id: str
    namespace: str
    nodes: tuple[str, ...]
    options: settings.Options
    window: settings.Window
    direct_pods: bool = False

    @property
    def selector(self) -> str:
        return f"{SELECTOR},{RUN_LABEL}={self.id}"

    @property
    def prefix(self) -> str:
        return f"gpu-top-{self.id}"

    @property
    def jobs_path(self) -> str:
        return f"/apis/batch/v1/namespaces/{self.namespace}/jobs"

    @property
    def pods_path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods"

    def name(self, number: int) -> str:
        """Returns the name of a node's Job or pod. Node names can be too long for that, so nodes are numbered."""
        return f"{self.prefix}-{number}"

    @property
    def timeout_seconds(self) -> float:
        return self.options.timeout_for(len(self.nodes), self.direct_pods)

    @property
    def deadline_seconds(self) -> int:
        return math.ceil(self.timeout_seconds + self.window.duration_seconds) + _GRACE_SECONDS


def manifests(run: Run) -> Iterator[Manifest]:
    """Yields everything that the run creates, in order."""
    yield job(run, 0)
    if run.options.image is None:
        yield config_map(run, NO_UID)
    for number in range(1, len(run.nodes)):
        yield pod(run, number, NO_UID) if run.direct_pods else job(run, number)


def job(run: Run, number: int) -> Manifest:
    owns_others = number == 0 and (run.direct_pods or run.options.image is None)
    read_late = run.window.duration_seconds > 0  # Its log may have to wait for a free connection.
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": _metadata(run, run.name(number)),
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": run.deadline_seconds,
            # The owner Job's own probe may fail in its first second, so its TTL must outlast the whole run.
            "ttlSecondsAfterFinished": (
                run.deadline_seconds if owns_others else math.ceil(run.timeout_seconds) if read_late else _TTL_SECONDS
            ),
            "template": {"metadata": _pod_metadata(run), "spec": _pod_spec(run, number)},
        },
    }


def pod(run: Run, number: int, owner_job_uid: str) -> Manifest:
    metadata = _metadata(run, run.name(number), owner_job_uid) | _pod_metadata(run)
    metadata["labels"][NUMBER_LABEL] = str(number)
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"activeDeadlineSeconds": run.deadline_seconds} | _pod_spec(run, number),
    }


def config_map(run: Run, owner_job_uid: str) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": _metadata(run, run.prefix, owner_job_uid),
        "immutable": True,
        "binaryData": {probe_zip.NAME: base64.b64encode(probe_zip.packed().content).decode()},
    }


def stock_command() -> list[str]:
    """Returns the stock image's command. -I and -S keep out all that the image has but its standard library."""
    code = probe_zip.packed()
    return _literal(["python3", "-I", "-S", "-c", code.loader, f"/code/{probe_zip.NAME}", code.sha256])


def _metadata(run: Run, name: str, owner_job_uid: str | None = None) -> Manifest:
    metadata: Manifest = {"name": name, "namespace": run.namespace, "labels": LABELS | {RUN_LABEL: run.id}}
    if owner_job_uid:
        metadata["ownerReferences"] = [
            {"apiVersion": "batch/v1", "kind": "Job", "name": run.name(0), "uid": owner_job_uid}
        ]
    return metadata


def _pod_metadata(run: Run) -> Manifest:
    """Returns labels and annotations that opt out of meshes and GPU webhooks, and let the node be scaled down."""
    opt_outs = {"sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none", "hami.io/webhook": "ignore"}
    annotations = {
        "linkerd.io/inject": "disabled",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
        "kubernetes.azure.com/no-http-proxy-vars": "true",  # Otherwise AKS adds variables, which the policy refuses.
    }
    return {"labels": LABELS | {RUN_LABEL: run.id} | opt_outs, "annotations": annotations}


def _pod_spec(run: Run, number: int) -> Manifest:
    """Returns a spec that bypasses the scheduler and cordons. It has no priority, so that it evicts nothing."""
    options = run.options
    volumes: list[Manifest] = [{"name": "host", "hostPath": {"path": "/", "type": "Directory"}}]
    if options.image is None:
        volumes.append({"name": "code", "configMap": {"name": run.prefix}})
    return _without_none(
        {
            "nodeName": run.nodes[number],
            "hostPID": True,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "tolerations": [{"operator": "Exists"}],
            "serviceAccountName": options.service_account,
            "runtimeClassName": options.runtime_class,
            "imagePullSecrets": [{"name": name} for name in options.image_pull_secret] or None,
            "containers": [_container(run, run.nodes[number])],
            "volumes": volumes,
        }
    )


def _container(run: Run, node: str) -> Manifest:
    options = run.options
    # Without the propagation, the probe would pin other pods' volumes while they are being unmounted.
    mounts = [{"name": "host", "mountPath": "/host", "readOnly": True, "mountPropagation": "HostToContainer"}]
    arguments = ["--host-root=/host", *settings.arguments(options, run.window, run.timeout_seconds, node)]
    # `void` keeps NVIDIA's runtime out of it, so that a broken driver can't stop the container from starting.
    environment = {"NVIDIA_VISIBLE_DEVICES": "void"}
    if options.runtime_class:
        environment = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "utility"}
        environment["NVIDIA_MIG_MONITOR_DEVICES"] = "all"
    if options.image is None:
        mounts.append({"name": "code", "mountPath": "/code", "readOnly": True})
    return _without_none(
        {
            "name": CONTAINER,
            "image": options.image or options.stock_image,
            "imagePullPolicy": options.image_pull_policy,
            "command": BUILT_COMMAND if options.image else stock_command(),
            "args": _literal(arguments),
            "env": [{"name": name, "value": value} for name, value in environment.items()],
            # Explicit zeros fit on a full node; blanks would be filled in from the limit or by a LimitRange.
            "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "512Mi"}},
            "securityContext": {"privileged": True, "runAsUser": 0, "readOnlyRootFilesystem": True},
            "volumeMounts": mounts,
        }
    )


def _literal(arguments: list[str]) -> list[str]:
    """Escapes dollar signs, since the kubelet expands $(NAME) in a command and its arguments."""
    return [argument.replace("$", "$$") for argument in arguments]


def _without_none(manifest: Manifest) -> Manifest:
    return {key: value for key, value in manifest.items() if value is not None}
