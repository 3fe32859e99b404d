"""Lists each maker of GPUs, with its names in the API and in a probe's report."""

import re
from dataclasses import dataclass

from gpu_probe import wire


@dataclass(frozen=True)
class Vendor:
    source: str  # the probe's source that reads its cards
    resource: str  # what its device plugin calls a whole card
    dra_driver: str
    marks: re.Pattern[str]  # `key=value` of labels that say that a node has its cards; none is universal
    model_labels: tuple[str, ...]  # best first


ALL = {
    "nvidia": Vendor(
        source="nvml",
        resource="nvidia.com/gpu",
        dra_driver="gpu.nvidia.com",
        marks=re.compile(
            r"nvidia\.com/gpu\.(present=true|product=.+|count=[1-9]\d*)"
            r"|feature\.node\.kubernetes\.io/pci-(030[02]_)?10de\.present=true"
            r"|cloud\.google\.com/gke-accelerator=.+"
            r"|((k8s\.amazonaws\.com|kubernetes\.azure\.com)/)?accelerator=nvidia.*"
            r"|.*/(instance|sku)-gpu-manufacturer=nvidia"
            r"|gpu=on"
        ),
        model_labels=(
            "nvidia.com/gpu.product",
            "cloud.google.com/gke-accelerator",
            "karpenter.k8s.aws/instance-gpu-name",
            "eks.amazonaws.com/instance-gpu-name",
            "karpenter.azure.com/sku-gpu-name",
            "k8s.amazonaws.com/accelerator",
            "node.koordinator.sh/gpu-model",
        ),
    ),
    "amd": Vendor(
        source="amdgpu",
        resource="amd.com/gpu",
        dra_driver="gpu.amd.com",
        marks=re.compile(
            r"feature\.node\.kubernetes\.io/amd-v?gpu=true|(beta\.)?amd\.com/gpu\..+"
            r"|kubernetes\.azure\.com/accelerator=amd|.*/(instance|sku)-gpu-manufacturer=amd"
        ),
        model_labels=("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name"),
    ),
    "intel": Vendor(
        source="intel",
        resource="gpu.intel.com/i915",
        dra_driver="gpu.intel.com",
        marks=re.compile(r"intel\.feature\.node\.kubernetes\.io/gpu=true|gpu\.intel\.com/(family|product)=.+"),
        model_labels=("gpu.intel.com/product", "gpu.intel.com/family"),
    ),
}
BY_SOURCE = {vendor.source: name for name, vendor in ALL.items()}
BY_DRA_DRIVER = {vendor.dra_driver: name for name, vendor in ALL.items()}


def is_for_display(card: wire.Device) -> bool:
    """Recognises the card that drives a DGX Station's screen. NVIDIA's plugins leave it out, by this name."""
    return (card.model or "").endswith("DGX Display")
