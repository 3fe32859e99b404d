"""Redacts what is keyed by name: labels, taints, resources and annotations."""

import functools
import re
from collections.abc import Callable

from kubectl_gpu_top.core.attribution import allocators, node_sample
from kubectl_gpu_top.core.facts import (
    backlog_objects,
    gangs,
    instance_types,
    lifecycle,
    nodes,
    objects,
    resources,
    selectors,
    serving,
    snooze_dates,
)
from kubectl_gpu_top.core.facts.dra import device_classes
from kubectl_gpu_top.core.privacy import dra_names
from kubectl_gpu_top.core.privacy.pseudonyms import Pseudonyms

_STANDARD_RESOURCE = re.compile(r"cpu|memory|pods|ephemeral-storage|hugepages-\d+[KMG]i")
# These GPU resources leave no room for a tenant's own words.
_STANDARD_GPU_RESOURCE = re.compile(
    r"(nvidia|amd)\.com/(gpu(\.shared)?|gpumem(-percentage)?|gpucores|priority|[sdtqc]px_nps\d)"
    r"|nvidia\.com/mig-(\dc\.)?\dg\.\d{1,3}gb(\.me)?(\.shared)?|gpu\.intel\.com/(i915|xe|dxg|millicores|memory\.max|tiles)"
)
_MIG_PROFILE = re.compile(r"(?<![\w.])(\dc\.)?\dg\.\d{1,3}gb")
_PUBLIC_PREFIXES = ("nvidia.com", "amd.com", "intel.com", "devices.kubevirt.io", "runai-gpu-group")
# Their values describe hardware, or come from a fixed set.
_PUBLIC_LABEL = re.compile(
    r"nvidia\.com/(gpu(\.shared)?|mig-[\w.]+|[a-z]{1,2}\d{1,4}[a-z]?)\.(product|family|sharing-strategy|replicas)"
    r"|nvidia\.com/(mig\.strategy|gpu\.workload\.config|cuda\.(driver|runtime)[-.](version\.)?(major|minor|rev|full))"
    r"|(beta\.)?amd\.com/gpu\.(product-name|family|compute-memory-partition)|gpu\.intel\.com/(product|family)"
    r"|cloud\.google\.com/gke-(accelerator|gpu-partition-size|gpu-sharing-strategy)"
    r"|(karpenter\.k8s\.aws|eks\.amazonaws\.com)/instance-gpu-name|karpenter\.azure\.com/sku-gpu-name"
    r"|(k8s\.amazonaws\.com|kubernetes\.azure\.com)/accelerator|(beta\.)?kubernetes\.io/(arch|os)"
    r"|node\.koordinator\.sh/gpu-model"
    r"|nvidia\.com/(gpu-driver-upgrade-state|mig\.config\.state|gpu\.deploy\.[a-z-]+)"
    r"|dcm\.amd\.com/gpu-config-profile-state"
)
# Everyone uses these keys, but their values are the site's.
_PUBLIC_KEY = re.compile(
    r"app|team|owner|project|env|environment|tier|gpu|gpu-workload|accelerator|(agent|node)?pool|runai-gpu-group"
    r"|app\.kubernetes\.io/(name|instance|component|part-of|managed-by|version)|kubevirt\.io(/created-by)?"
    r"|(batch\.kubernetes\.io/)?(job-name|controller-uid)|pod-template-hash|controller-revision-hash"
    r"|kubernetes\.io/hostname|topology\.kubernetes\.io/(zone|region)|(node|beta)\.kubernetes\.io/instance-type"
    r"|cloud\.google\.com/gke-nodepool|eks\.amazonaws\.com/nodegroup|alpha\.eksctl\.io/nodegroup-name"
    r"|karpenter\.sh/(nodepool|disrupted|disruption|unregistered)|kubernetes\.azure\.com/agentpool"
    r"|feature\.node\.kubernetes\.io/(pci-[0-9a-f_]+\.present|amd-v?gpu)|intel\.feature\.node\.kubernetes\.io/gpu"
    r"|beta\.amd\.com/gpu\..+|ToBeDeletedByClusterAutoscaler"
    r"|node\.kubernetes\.io/(not-ready|unreachable|unschedulable|(memory|disk|pid)-pressure|network-unavailable"
    r"|out-of-service)"
)
_MEANINGFUL_START = re.compile(r"node\.kubernetes\.io/(memory-pressure)?|karpenter\.sh/(disrupt|unregistered)")
_MANUFACTURER = re.compile(r"(.*)(/(?:instance|sku)-gpu-manufacturer)")
_GANG_KEYS = gangs.NAME_KEYS | gangs.ROLE_KEYS | gangs.NUMBER_KEYS
_PUBLIC_VALUES = ("true", "false", "on", "off", "nvidia", "amd", "intel")


def _is_a_gpu_resource(name: str) -> bool:
    return resources.classify(name) is not None or resources.is_auxiliary(name)


def resource(names: Pseudonyms, name: str) -> str:
    """Keeps a standard resource's name, and gives any other a pseudonym that is counted in the same way."""
    if _STANDARD_RESOURCE.fullmatch(name):
        return name
    if _is_a_gpu_resource(name):
        return _invented_resource(names, name) if _may_be_invented(names, name) else name
    if name.startswith(device_classes.IMPLICIT_PREFIX):
        return device_classes.IMPLICIT_PREFIX + dra_names.driver(names, name.partition("/")[2])
    prefix, slash, _ = name.partition("/")
    if resources.looks_like_a_gpu(name):  # Its pseudonym must look like one too.
        return f"{names.name('site', prefix)}.example/{names.name('gpu', name)}"
    if slash and prefix not in _PUBLIC_PREFIXES:
        prefix = names.name("site", prefix) + ".example"
    return (prefix + slash if slash else "") + names.name("name", name)


def _may_be_invented(names: Pseudonyms, name: str) -> bool:
    """Tells whether a tenant may have made the name up: under a vendor's prefix, any name passes for a GPU."""
    is_open_ended = resources.has_a_vendors_prefix(name) or name.startswith("gpu.intel.com/")
    return is_open_ended and name not in names.on_nodes.names and not _STANDARD_GPU_RESOURCE.fullmatch(name)


def _invented_resource(names: Pseudonyms, name: str) -> str:
    """Returns a pseudonym that is a resource of the same vendor, and whose unit is the same part of a card."""
    kind, profile = resources.classify(name), _MIG_PROFILE.search(name)
    unit = kind.unit if kind else None
    parts = ["mig" if unit == "slice" else "", profile[0] if profile else "", names.name("gpu", name)]
    return f"{name.partition('/')[0]}/{'-'.join(filter(None, parts))}{'.shared' if unit == 'replica' else ''}"


def amounts(names: Pseudonyms, given: objects.Quantities) -> objects.Quantities:
    return {resource(names, name): amount for name, amount in given.items()}


def quota_amounts(names: Pseudonyms, given: objects.Quantities) -> objects.Quantities:
    """Redacts the resources of a quota, and keeps prefixes such as `requests.`."""
    parts = ((re.split(r"^(requests\.|limits\.|count/)", name, maxsplit=1), amount) for name, amount in given.items())
    return {"".join(name[:-1]) + resource(names, name[-1]): amount for name, amount in parts}


def key(names: Pseudonyms, name: str) -> str:
    """Redacts the key of a node's label or taint. A label that declares capacity is treated like its resource."""
    if _PUBLIC_KEY.fullmatch(name) or _PUBLIC_LABEL.fullmatch(name) or name in nodes.CLOUD_COUNT_LABELS:
        return name
    if lifecycle.LEAVING_TAINT.fullmatch(name):
        return name
    if name.replace("-manufacturer", "-count") in nodes.CLOUD_COUNT_LABELS:
        return name
    if parts := _MANUFACTURER.fullmatch(name):
        return f"{names.name('site', parts[1])}.example{parts[2]}"
    if start := _MEANINGFUL_START.match(name):
        return start[0] + names.name("name", name)
    return resource(names, name)


def tenant_key(names: Pseudonyms, name: str) -> str:
    """Redacts a label's key on anything but a node. There, even one that looks like a vendor's is the tenant's."""
    if name == backlog_objects.KUEUE_QUEUE_LABEL or name in serving.LABELS or name in serving.OPERATOR_LABELS:
        return name
    if name in _GANG_KEYS or (_PUBLIC_KEY.fullmatch(name) and not name.startswith("beta.amd.com/")):
        return name
    is_a_group = name.startswith("runai-gpu-group/")
    return ("runai-gpu-group/" if is_a_group else "") + names.name("label", name)


def tenant_labels(names: Pseudonyms, given: dict[str, str]) -> dict[str, str]:
    return {tenant_key(names, name): _tenant_value(names, name, value) for name, value in given.items()}


def node_labels(names: Pseudonyms, given: dict[str, str]) -> dict[str, str]:
    return {key(names, name): _node_value(names, name, value) for name, value in given.items()}


def selected_key(names: Pseudonyms, name: str) -> str:
    """Redacts the key of a node's label or taint that a pod names. It may be kept only if a node has it."""
    return key(names, name) if name in names.on_nodes.names else names.name("label", name)


def node_selector(names: Pseudonyms, given: dict[str, str]) -> dict[str, str]:
    return {selected_key(names, name): _selected_value(names, name, value) for name, value in given.items()}


def _selected_value(names: Pseudonyms, name: str, value: str) -> str:
    return _node_value(names, name, value) if (name, value) in names.on_nodes.labels else names.name("value", value)


def requirement(names: Pseudonyms, old: objects.NodeRequirement) -> objects.NodeRequirement:
    """Redacts a term of node affinity. It picks the same nodes afterwards, unless it compares replaced numbers."""
    operator = old.operator if selectors.node_term(old) else ""
    if old.key == "metadata.name":
        return objects.NodeRequirement(old.key, operator, list(map(names.node, old.values)))
    compares_numbers = operator in ("Gt", "Lt") and all(map(str.isdecimal, old.values))
    new_value = _node_value if compares_numbers else _selected_value
    values = [new_value(names, old.key, value) for value in old.values]
    return objects.NodeRequirement(selected_key(names, old.key), operator, values)


def _tenant_value(names: Pseudonyms, name: str, value: str) -> str:
    """Redacts a label's value on anything but a node, and keeps what groups pods into jobs."""
    if (name, value) == ("kubevirt.io", "virt-launcher"):
        return value
    if name in gangs.NAME_KEYS or name in gangs.GROUP_KEYS:
        return names.workload(value)
    if name in gangs.ROLE_KEYS and value in gangs.KNOWN_ROLES:
        return value
    if name in gangs.NUMBER_KEYS and gangs.number(value) is not None:
        return str(gangs.number(value))
    return names.suffix(value) if name == "pod-template-hash" else names.name("value", value)


def _node_value(names: Pseudonyms, name: str, value: str) -> str:
    """Redacts the value of a node's label, unless it describes hardware."""
    if name == "kubernetes.io/hostname":
        return names.node(value)
    counts = name in nodes.CLOUD_COUNT_LABELS or _is_a_gpu_resource(re.sub(r"\.(count|replicas)$", "", name))
    is_a_count = counts and re.fullmatch(r"\d{1,7}", value)
    is_a_gpu_machine = name in nodes.INSTANCE_TYPE_LABELS and (
        instance_types.cards(value) or value in nodes.NO_INSTANCE_TYPES
    )
    if is_a_count or is_a_gpu_machine or value in _PUBLIC_VALUES or _PUBLIC_LABEL.fullmatch(name):
        return value
    return ("nvidia-" if name == "accelerator" and value.startswith("nvidia") else "") + names.name("value", value)


def _gang_annotation(name: str, names: Pseudonyms, value: str) -> str:
    return _tenant_value(names, name, value)


ANNOTATIONS: dict[str, Callable[[Pseudonyms, str], str]] = {
    **dict.fromkeys(node_sample.STATIC_POD_ANNOTATIONS, Pseudonyms.uid),
    snooze_dates.ANNOTATION: lambda names, value: snooze_dates.normalize(value),
    objects.REVISION: lambda names, value: str(gangs.number(value) or 0),
    **{name: functools.partial(_gang_annotation, name) for name in gangs.ANNOTATIONS},
    **{name: redact for allocator in allocators.ALL for name, redact in allocator.annotations.items()},
}


def annotations(names: Pseudonyms, given: dict[str, str]) -> dict[str, str]:
    """Redacts the annotations that the analysis reads, and drops the others."""
    return {name: ANNOTATIONS[name](names, value) for name, value in given.items() if name in ANNOTATIONS}
