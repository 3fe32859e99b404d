"""Reads what a Node object says about its GPUs and its own condition."""

import functools
import re

from kubectl_gpu_top.core.facts import instance_types, objects, quantities, resources, vendors

POOL_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "nodepool",
    "pool",
)
_MODEL_LABEL = re.compile(r"[a-z.]+/[^.]*[A-Z][^.]*")
INSTANCE_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
NO_INSTANCE_TYPES = ("k3s", "rke2", "k0s")
CLOUD_COUNT_LABELS = (
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
    "cloud.google.com/gke-accelerator-count",
)


def cloud_cards(node: objects.Node) -> dict[str, int]:
    """Returns the machine's count of cards by vendor, as its cloud's labels or its instance type give it."""
    labels = node.metadata.labels
    by_type = next(filter(None, (instance_types.cards(labels.get(key, "")) for key in INSTANCE_TYPE_LABELS)), None)
    for key in CLOUD_COUNT_LABELS:
        if key in labels and (count := quantities.count(labels[key])):
            vendor = labels.get(key.replace("-count", "-manufacturer")) or (by_type[0] if by_type else "nvidia")
            return {vendor: count} if vendor in vendors.ALL else {}
    return dict([by_type] if by_type else [])


def gpu_vendors(node: objects.Node) -> set[str]:
    """Returns whose GPUs the node should have. A device plugin that is down leaves its resource behind at 0."""
    names = (*node.status.capacity, *node.status.allocatable, *declared_capacity(node))
    by_resource = {kind.vendor for name in names if (kind := resources.classify(name))}
    return by_resource.union(cloud_cards(node), *filter(None, map(_marked_by, node.metadata.labels.items())))


@functools.lru_cache(maxsize=4096)
def _marked_by(label: tuple[str, str]) -> tuple[str, ...]:
    """Returns the vendors that a label stands for. It is cached, as most of a node's 200 labels are on all nodes."""
    return tuple(name for name, vendor in vendors.ALL.items() if vendor.marks.fullmatch("=".join(label)))


def declared_capacity(node: objects.Node) -> dict[str, int]:
    """Returns the GPUs that are declared by a label that names a model, such as `nvidia.com/NVIDIA-H200-SXM=8`.

    The labellers' own numbers (`nvidia.com/cuda.driver.major=580`) have dots in their names, or no capital letter.
    """
    return {
        key: int(value)
        for key, value in node.metadata.labels.items()
        if value.isdecimal() and resources.classify(key) and _MODEL_LABEL.fullmatch(key)
    }


def model(node: objects.Node, resource: str) -> str | None:
    """Returns the model behind a resource, as far as the API can tell."""
    kind = resources.classify(resource)
    name = resource.partition("/")[2]
    if kind is None or name != name.lower():
        return name
    labels = node.metadata.labels
    product = next((labels[key] for key in vendors.ALL[kind.vendor].model_labels if labels.get(key)), None)
    resource_product = labels.get(f"{resource}.product", "")  # A renamed or MIG resource has this.
    product = (resource_product.partition("-MIG-")[0] if name.startswith("mig-") else resource_product) or product
    product = product and product.removesuffix("-SHARED")
    if name.startswith("mig-"):
        return f"{product or 'NVIDIA'}-MIG-{name.removeprefix('mig-').removesuffix('.shared')}"
    return product


def pool(node: objects.Node) -> str | None:
    """Returns the name of the node's pool or node group."""
    return next(filter(None, map(node.metadata.labels.get, POOL_LABELS)), None)


def instance_type(node: objects.Node) -> str | None:
    """Returns the cloud's instance type. Some distributions put their own name there, which is ignored."""
    label = next(filter(None, map(node.metadata.labels.get, INSTANCE_TYPE_LABELS)), None)
    return None if label in NO_INSTANCE_TYPES else label


def is_ready(node: objects.Node) -> bool:
    return all(condition.status == "True" for condition in node.status.conditions if condition.type == "Ready")
