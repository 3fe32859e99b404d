"""Builds what an administrator applies once. `manifests/gpu-top.yaml` is generated from this."""

from collections import defaultdict
from collections.abc import Mapping

from kubectl_gpu_top.core.facts import lineage, servers
from kubectl_gpu_top.probing.probe_spec import Manifest

NAMESPACE = "gpu-top"
LABEL, LABEL_VALUE = "app.kubernetes.io/name", "gpu-top"  # Everything that is installed has this label.
READER = "gpu-top-reader"
APPLY = "kubectl gpu-top manifests | kubectl apply -f -"
OPERATORS = "gpu-top:operators"
VIEWERS = "gpu-top:viewers"
_RBAC = "rbac.authorization.k8s.io"


def objects(namespace: str, recorded_settings: Mapping[str, str]) -> list[Manifest]:
    """Returns the namespace and the roles. Only members of two groups, which nobody is in yet, get any rights."""
    pod_security = {f"pod-security.kubernetes.io/{mode}": "privileged" for mode in ("enforce", "audit", "warn")}
    reader = [
        _rule("", "nodes pods", "list"),
        _rule("", "nodes", "watch"),
        _rule("", "namespaces", "get"),  # --fail-on tells an empty namespace from a mistyped one.
        _rule("", "namespaces", "get") | {"resourceNames": [namespace]},  # It records which namespace was installed.
        _rule("apps", "replicasets statefulsets", "list"),
        _rule("batch", "jobs", "list"),
        _rule("resource.k8s.io", "resourceclaims resourceslices deviceclasses devicetaintrules", "list"),
        _rule("kubevirt.io", "virtualmachineinstances", "list"),
        _rule("autoscaling", "horizontalpodautoscalers", "list"),  # `servers` names what owns a count of replicas.
        *_rules_for_snoozes(),
        # For `why`.
        _rule("", "resourcequotas events persistentvolumeclaims persistentvolumes", "list"),
        _rule("storage.k8s.io", "storageclasses", "list"),
        _rule("kueue.x-k8s.io", "workloads localqueues", "list"),
        _rule("scheduling.volcano.sh", "podgroups", "list"),
        _rule("scheduling.run.ai", "podgroups", "list"),
    ]
    prober = [
        _rule("batch", "jobs", "create get list patch delete"),
        _rule("", "pods", "create get list watch delete deletecollection"),
        _rule("", "pods/log", "get"),
        _rule("", "configmaps", "create get list patch delete"),
        _rule("", "events", "list"),
    ]
    # These reach every port of a pod, so the role is bound to nobody. Since 1.35, forwarding also needs `create`.
    server_reader = [_rule("", "pods/proxy", "get"), _rule("", "pods/portforward", "get create")]
    # Else OpenShift adds its default node selector to probes, and GPU nodes outside it refuse them.
    annotations = {"openshift.io/node-selector": "", **recorded_settings}
    home = _metadata(namespace, labels=pod_security) | {"annotations": annotations}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": home},
        *_role("ClusterRole", _metadata(READER), reader, [OPERATORS, VIEWERS]),
        *_role("Role", _metadata("gpu-top-prober", namespace), prober, [OPERATORS]),
        *_role("ClusterRole", _metadata(servers.READER_ROLE), server_reader, []),
    ]


def _metadata(name: str, namespace: str | None = None, labels: dict[str, str] | None = None) -> Manifest:
    where = {"namespace": namespace} if namespace else {}
    return {"name": name, **where, "labels": {LABEL: LABEL_VALUE, **(labels or {})}}


def _rules_for_snoozes() -> list[Manifest]:
    plurals = defaultdict(list)
    for kind, group in lineage.OUTER_KINDS.items():
        plurals[group].append(lineage.plural(kind))
    return [_rule(group, " ".join(names), "list") for group, names in plurals.items()]


def _rule(group: str, resources: str, verbs: str) -> Manifest:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def _role(kind: str, metadata: Manifest, rules: list[Manifest], groups: list[str]) -> list[Manifest]:
    """Returns a role, and its binding to these groups if there are any."""
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": metadata["name"]},
        "subjects": [{"apiGroup": _RBAC, "kind": "Group", "name": group} for group in groups],
    }
    role = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata, "rules": rules}
    bound = {"apiVersion": f"{_RBAC}/v1", "kind": f"{kind}Binding", "metadata": metadata, **binding}
    return [role, bound] if groups else [role]
