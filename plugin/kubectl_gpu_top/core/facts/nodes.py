"""What a Node object says about its GPUs and its own condition."""

import re

from kubectl_gpu_top.core.facts import objects, resources

# No label is universal, and a node whose device plugin is down has nothing else.
_VENDOR_LABELS = {
    "nvidia": re.compile(
        r"nvidia\.com/gpu\.(present=true|product=.+|count=[1-9]\d*)"
        r"|feature\.node\.kubernetes\.io/pci-(030[02]_)?10de\.present=true"
        r"|cloud\.google\.com/gke-accelerator=.+"
        r"|((k8s\.amazonaws\.com|kubernetes\.azure\.com)/)?accelerator=nvidia.*"
        r"|.*/(instance|sku)-gpu-manufacturer=nvidia"
        r"|gpu=on"
    ),
    "amd": re.compile(
        r"feature\.node\.kubernetes\.io/amd-v?gpu=true|(beta\.)?amd\.com/gpu\..+"
        r"|kubernetes\.azure\.com/accelerator=amd|.*/(instance|sku)-gpu-manufacturer=amd"
    ),
    "intel": re.compile(r"intel\.feature\.node\.kubernetes\.io/gpu=true|gpu\.intel\.com/(family|product)=.+"),
}
_MODEL_LABELS = {
    "nvidia": (
        "nvidia.com/gpu.product",
        "cloud.google.com/gke-accelerator",
        "karpenter.k8s.aws/instance-gpu-name",
        "eks.amazonaws.com/instance-gpu-name",
        "karpenter.azure.com/sku-gpu-name",
        "k8s.amazonaws.com/accelerator",
    ),
    "amd": ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name"),
    "intel": ("gpu.intel.com/product", "gpu.intel.com/family"),
}
# Taints that mean "out of service". Others only reserve a node for pods that tolerate them.
_OUT_OF_SERVICE = re.compile(
    r"node\.kubernetes\.io/(?!memory-pressure).*|ToBeDeletedByClusterAutoscaler|karpenter\.sh/(disrupt|unregistered).*"
)


def vendors(node: objects.Node) -> set[str]:
    """Whose GPUs the node should have. A device plugin that is down leaves its resource behind with a count of 0."""
    names = (*node.status.capacity, *node.status.allocatable, *declared_capacity(node))
    found = {kind.vendor for name in names if (kind := resources.classify(name))}
    pairs = [f"{key}={value}" for key, value in node.metadata.labels.items()]
    return found | {vendor for vendor, pattern in _VENDOR_LABELS.items() if any(map(pattern.fullmatch, pairs))}


def declared_capacity(node: objects.Node) -> dict[str, int]:
    """GPUs declared by a label that names a model, such as `nvidia.com/NVIDIA-H200-SXM=8`.

    The labellers' own numbers (`nvidia.com/cuda.driver.major=580`) have dots in their names, or no capital letter.
    """
    return {
        key: int(value)
        for key, value in node.metadata.labels.items()
        if value.isdecimal() and re.fullmatch(r"[a-z.]+/[^.]*[A-Z][^.]*", key) and resources.classify(key)
    }


def model(node: objects.Node, resource: str) -> str | None:
    """The model behind a resource, as far as the API can tell."""
    kind = resources.classify(resource)
    name = resource.partition("/")[2]
    if kind is None or name != name.lower():
        return name
    labels = node.metadata.labels
    product = next((labels[key] for key in _MODEL_LABELS[kind.vendor] if labels.get(key)), None)
    product = product and product.removesuffix("-SHARED")
    if name.startswith("mig-"):
        return f"{product or 'NVIDIA'}-MIG-{name.removeprefix('mig-').removesuffix('.shared')}"
    return product


def is_ready(node: objects.Node) -> bool:
    return all(condition.status == "True" for condition in node.status.conditions if condition.type == "Ready")


def why_closed(node: objects.Node) -> str | None:
    """Why no new pod can be scheduled here, if none can."""
    if not is_ready(node):
        return "node is not Ready"
    if node.spec.unschedulable:
        return "node is cordoned"
    for taint in node.spec.taints:
        if taint.effect != "PreferNoSchedule" and _OUT_OF_SERVICE.fullmatch(taint.key):
            return f"node has the taint {taint.key}"
    return None
