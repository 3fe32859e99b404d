"""Builds the admission policy under which the probe namespace runs our probe and nothing else.

Whoever may create a privileged pod is root on every node. With this policy, that right runs only one image's
probe. A stock image's command is pinned with the hash of the code that it checks, so ConfigMaps need no rule. Every
rule lists what is allowed, so that a field that Kubernetes adds later is refused until someone has thought about it.
"""

import json
from dataclasses import dataclass

import gpu_probe
from kubectl_gpu_top.probing import install, probe_spec, probe_zip
from kubectl_gpu_top.probing.probe_spec import Manifest

MAX_SECONDS = 25 * 3600  # This allows a day's window, and an hour for its timeout.
TOO_LONG = f"a probe must end by itself within {MAX_SECONDS // 3600} hours"
API_VERSION = "admissionregistration.k8s.io/v1"
OLDEST_MINOR = 30  # Kubernetes has that API from this minor version on.
PROBE_ONLY = "probe-only"  # This follows the namespace in the main policy's name.
# Ours, then what the API server and its built-in admission plugins fill in.
_POD_FIELDS = (
    "nodeName hostPID restartPolicy terminationGracePeriodSeconds automountServiceAccountToken enableServiceLinks "
    "tolerations serviceAccountName runtimeClassName imagePullSecrets containers volumes activeDeadlineSeconds "
    "dnsPolicy schedulerName securityContext serviceAccount priority priorityClassName preemptionPolicy overhead "
    "nodeSelector"
)
_CONTAINER_FIELDS = (
    "name image imagePullPolicy command args env resources securityContext volumeMounts "
    "terminationMessagePath terminationMessagePolicy"
)
# Runtimes and CDI act on annotations, and can be made to add hooks and mounts.
_ANNOTATION = (
    "^(linkerd[.]io/inject|cluster-autoscaler[.]kubernetes[.]io/safe-to-evict|kubernetes[.]io/limit-ranger"
    "|kubernetes[.]azure[.]com/no-http-proxy-vars|openshift[.]io/scc|security[.]openshift[.]io/.*)$"
)
_ARGUMENT = (
    "^--(host-root=/host|(timeout|duration|interval)=[0-9][0-9.e+]*|kubelet-root=/[-A-Za-z0-9_./]*"
    "|stream|cmdline|quick|ranks|stacks|stacks-pod=[-0-9a-f]{32,36})$"
)
_VARIABLES = (
    "NVIDIA_VISIBLE_DEVICES=void NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=utility "
    "NVIDIA_MIG_MONITOR_DEVICES=all"
)
# A Job's pod does not inherit its deadline. Anyone can write an owner reference, so the requester must also have a
# right that marks the Job controller, whose user name differs between clusters.
_FROM_A_JOB = (
    "object.kind == 'Pod'"
    " && object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'Job' && o.?controller.orValue(false))"
    " && authorizer.group('batch').resource('jobs').subresource('status').namespace(request.namespace)"
    ".check('update').allowed()"
)


@dataclass(frozen=True)
class Pinned:
    """What decides which code runs, and so is for the administrator to choose, not the user."""

    image: str = ""  # Without a built image, probes run in a stock image.
    stock_image: str = ""
    driver_root: str = ""
    runtime_class: str = ""


def code_version() -> str:
    """Names the code that this client sends to a stock image. Two clones can differ and have one version number."""
    return f"{gpu_probe.__version__} (code {probe_zip.packed().sha256[:8]})"


def objects(namespace: str, pinned: Pinned) -> list[Manifest]:
    """Returns the three policies, each with its binding."""
    named, ours = {"kubernetes.io/metadata.name": namespace}, {install.LABEL: install.LABEL_VALUE}
    return [
        *_bound(f"{namespace}-{PROBE_ONLY}", _probe_only(pinned), named | ours),
        *_bound(f"{namespace}-no-exec", _no_exec(), named | ours),
        *_bound(f"{namespace}-keep-label", _keep_label(), named),
    ]


def _keep_label() -> Manifest:
    """Returns the policy that keeps our label on the namespace, without which the others would not bind.

    A Namespace matches a selector by its new labels, so this binding selects by name and looks at the old ones.
    """
    rule = {
        "apiGroups": [""],
        "resources": ["namespaces", "namespaces/status", "namespaces/finalize"],
        "apiVersions": ["v1"],
    }
    is_ours = f"metadata.?labels[?'{install.LABEL}'].orValue('') == '{install.LABEL_VALUE}'"
    message = f"without the label {install.LABEL}={install.LABEL_VALUE}, operators would be root on every node"
    return {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["UPDATE"]}]},
        "matchConditions": [{"name": "was-ours", "expression": f"oldObject.{is_ours}"}],
        "validations": [{"expression": f"object.{is_ours}", "message": message}],
    }


def _no_exec() -> Manifest:
    """Returns the policy against exec and attach, which roles such as edit allow. These requests carry no pod."""
    rule = {"apiGroups": [""], "resources": ["pods/exec", "pods/attach"], "apiVersions": ["v1"]}
    return {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["CONNECT"]}]},
        "validations": [{"expression": "false", "message": "a command in a probe would be root on its node"}],
    }


def _probe_only(pinned: Pinned) -> Manifest:
    """Returns the policy that admits only pods and Jobs that are exactly our probe."""
    writes = {"apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"]}
    variables = {
        "builtImage": json.dumps(pinned.image),
        "stockImage": json.dumps(pinned.stock_image),
        "isStock": "variables.builtImage == ''",
        "image": "variables.isStock ? variables.stockImage : variables.builtImage",
        "command": f"variables.isStock ? {json.dumps(probe_spec.stock_command())} : {probe_spec.BUILT_COMMAND}",
        "driverRoot": json.dumps(pinned.driver_root),
        "runtimeClass": json.dumps(pinned.runtime_class),
        "pod": "object.kind == 'Job' ? dyn(object).spec.template : dyn(object)",
        "spec": "variables.pod.spec",
        "probe": "variables.spec.containers[0]",
    }
    validations = [{"expression": " && ".join(tests), "messageExpression": text} for text, tests in _rules().items()]
    return {
        "matchConstraints": {
            "resourceRules": [
                {"apiGroups": [""], "resources": ["pods", "pods/ephemeralcontainers"], **writes},
                {"apiGroups": ["batch"], "resources": ["jobs"], **writes},
            ]
        },
        # Else a finalizer could not be removed from a pod that is older than the policy.
        "matchConditions": [
            {"name": "spec-changes", "expression": "oldObject == null || object.spec != oldObject.spec"}
        ],
        "variables": [{"name": name, "expression": expression} for name, expression in variables.items()],
        "validations": validations,
    }


def _bound(name: str, rules: Manifest, namespace_labels: dict[str, str]) -> list[Manifest]:
    """Returns a policy, and its binding to the namespaces with these labels."""
    metadata = {"name": name, "labels": {install.LABEL: install.LABEL_VALUE}}
    policy = {"failurePolicy": "Fail", **rules}
    binding = {
        "policyName": name,
        "validationActions": ["Deny"],
        "matchResources": {"namespaceSelector": {"matchLabels": namespace_labels}},
    }
    return [
        {"apiVersion": API_VERSION, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": policy},
        {"apiVersion": API_VERSION, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata, "spec": binding},
    ]


def _rules() -> dict[str, list[str]]:
    """Returns the CEL conditions for each refusal's message. Reading a missing field also refuses."""
    return {
        "'only the probe image ' + variables.image + ' may run here'": [
            "size(variables.spec.containers) == 1",
            "variables.probe.image == variables.image",
        ],
        # This rule only gives a better message than the next, to a client that sends other code.
        f"'only the probe of kubectl gpu-top {code_version()} may run here'": [
            "!variables.isStock || !('-I' in variables.probe.?command.orValue([]))"
            " || variables.probe.command == variables.command"
        ],
        "'only the probe command may run here'": [
            "variables.probe.?command.orValue([]) == variables.command",
            _only("variables.probe", _CONTAINER_FIELDS),
            "variables.probe.terminationMessagePath == '/dev/termination-log'",
        ],
        "'an argument is not allowed; the driver root is fixed by this policy'": [
            "'--host-root=/host' in variables.probe.?args.orValue([])",
            f"variables.probe.args.all(a, a.matches('{_ARGUMENT}')"
            " || (variables.driverRoot != '' && a == '--driver-root=' + variables.driverRoot))",
        ],
        "'a variable is not allowed'": [
            f"variables.probe.?env.orValue([]).all(e, has(e.value) && (e.name + '=' + e.value) in {_VARIABLES.split()})"
        ],
        # The probe loads the driver's library from /host, so no ConfigMap may be mounted there.
        "'the only volumes allowed are the host at /host and the code at /code, both read-only'": [
            "variables.spec.?volumes.orValue([]).map(v, v.name) == (variables.isStock ? ['host', 'code'] : ['host'])",
            "variables.probe.?volumeMounts.orValue([]).map(m, m.name) == variables.spec.volumes.map(v, v.name)",
            "variables.spec.volumes[0].?hostPath.?path.orValue('') == '/'",
            "(!variables.isStock || has(variables.spec.volumes[1].configMap))",
            "variables.probe.volumeMounts.all(m, m.mountPath == '/' + m.name && m.?readOnly.orValue(false))",
            _only("variables.probe.volumeMounts[0]", "name mountPath readOnly mountPropagation"),
            f"(!variables.isStock || {_only('variables.probe.volumeMounts[1]', 'name mountPath readOnly')})",
            "variables.probe.volumeMounts[0].?mountPropagation.orValue('') == 'HostToContainer'",
        ],
        "'the runtime class is fixed by this policy'": [
            "variables.spec.?runtimeClassName.orValue('') in ['', variables.runtimeClass]"
        ],
        "'the pod has a field or an annotation that the probe does not use'": [
            _only("variables.spec", _POD_FIELDS),
            "size(variables.spec.?securityContext.orValue({})) == 0",
            _only("variables.probe.securityContext", "privileged runAsUser readOnlyRootFilesystem"),
            "variables.probe.securityContext.?readOnlyRootFilesystem.orValue(false)",
            "!variables.spec.?automountServiceAccountToken.orValue(true)",
            "!variables.spec.?enableServiceLinks.orValue(true)",
            f"variables.pod.?metadata.?annotations.orValue({{}}).all(k, k.matches('{_ANNOTATION}'))",
        ],
        "'a probe must name its node, run once, and take nothing from workloads'": [
            "has(variables.spec.nodeName)",
            "variables.spec.restartPolicy == 'Never'",
            "!variables.spec.?priorityClassName.orValue('').startsWith('system-')",
            _only("variables.probe.resources", "requests limits"),
            "variables.probe.resources.requests.all(k, variables.probe.resources.requests[k] == '0')",
            _only("variables.probe.resources.limits", "cpu memory"),
        ],
        f"'{TOO_LONG}'": [
            f"({_at_most('activeDeadlineSeconds')} || ({_FROM_A_JOB}))",
            f"(object.kind != 'Job' || {_at_most('ttlSecondsAfterFinished')})",
            "variables.spec.?terminationGracePeriodSeconds.orValue(0) <= 30",
            # A pod that is orphaned loses its Job's deadline.
            "variables.probe.args.all(a, !a.matches('^--(timeout|duration|interval)=')"
            f" || double(a.split('=')[1]) <= {MAX_SECONDS}.0)",
        ],
    }


def _at_most(field: str) -> str:
    """Returns a CEL condition: this field of the spec is set, and is within `MAX_SECONDS`."""
    return f"(has(dyn(object).spec.{field}) && dyn(object).spec.{field} <= {MAX_SECONDS})"


def _only(value: str, fields: str) -> str:
    """Returns a CEL condition: the value has no fields but these."""
    return f"{value}.all(k, k in {fields.split()})"
