"""Tells which extended resources are GPUs, what one unit of them is, and how many a pod asks for."""

import functools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from kubectl_gpu_top.core.facts import objects, quantities, vendors

Unit = Literal["gpu", "slice", "replica"]

_VENDORS = {"nvidia.com": "nvidia", "amd.com": "amd", "intel.com": "intel"}
# These are no count of devices: they ask for memory or cores, or only let a monitor see the cards.
_AUXILIARY = re.compile(
    r"(nvidia|amd)\.com/(gpumem(-percentage)?|gpucores|priority)|volcano\.sh/vgpu-(memory(-percentage)?|cores)"
    r"|aliyun\.com/gpu-(count|core\.percentage)|koordinator\.sh/gpu(-core|-memory(-ratio)?|[.-]shared)?"
    r"|gpu\.intel\.com/(?!(i915|xe|dxg)$).*"
)
# The vendors' prefixes also name network cards, switches and other accelerators.
_NOT_A_GPU = re.compile(
    r"switch|rdma|sriov|hostdev|mlnx|connectx|bluefield|roce|imex|usb|audio|ethernet|qat|fpga"
    r"|^(ib|cx|bf|eth|vf|nic|rail)([-_\d]|$)",
    re.IGNORECASE,
)
# Passthrough plugins use the upper-cased model; administrators rename `gpu` to models such as `a100`.
_A_GPU = re.compile(
    r"gpu|[A-Z]{2}|[A-Z]\d|^mig-|^(tesla|rtx|geforce|instinct)|^(?:[ahltvb]|g[bh]|mi)\d{1,4}|^[sdtqc]px_nps"
)
_GPU_WORD = re.compile(r"gpu|cuda", re.IGNORECASE)
# Network cards that serve GPUs are named after them.
_NETWORK = re.compile(
    r"net(work)?s?\b|direct|rdma|(?<![a-z])(nic|ib|vf|pf|eth|rail)s?(?![a-z])|^(mellanox\.com|devices\.kubevirt\.io)/",
    re.IGNORECASE,
)
_A_SLICE = re.compile(r"^mig-|^[dtqc]px_nps|^GRID_|-\d+[ABCQ]$|^vgpu$")


@dataclass(frozen=True)
class Kind:
    vendor: str
    unit: Unit


@functools.lru_cache(maxsize=4096)
def is_auxiliary(resource: str) -> bool:
    """Tells whether the resource is about GPUs but counts no devices, like GPU memory or cores."""
    return bool(_AUXILIARY.fullmatch(resource))


@functools.lru_cache(maxsize=4096)
def classify(resource: str) -> Kind | None:
    """Returns the vendor and the unit that a GPU resource's name implies, or None for any other resource."""
    prefix, _, name = resource.partition("/")
    if is_auxiliary(resource):
        return None
    if resource in ("volcano.sh/vgpu-number", "aliyun.com/gpu-mem"):
        return Kind("nvidia", "replica")
    if prefix == "gpu.intel.com":
        return Kind("intel", "gpu")
    if prefix == "intel.com" and not re.search(r"gpu|flex|max|arc|graphics", name, re.IGNORECASE):
        return None  # Most of Intel's devices are no GPUs.
    if prefix not in _VENDORS or _NOT_A_GPU.search(name) or not _A_GPU.search(name):
        return None
    return Kind(
        _VENDORS[prefix], "replica" if name.endswith(".shared") else "slice" if _A_SLICE.search(name) else "gpu"
    )


def vendor(resource: str) -> str | None:
    """Returns the vendor of an extended resource, or of a DRA driver."""
    kind = classify(resource)
    return kind.vendor if kind else vendors.BY_DRA_DRIVER.get(resource)


def has_a_vendors_prefix(resource: str) -> bool:
    return resource.partition("/")[0] in _VENDORS


def looks_like_a_gpu(resource: str) -> bool:
    """Tells whether an unknown resource sounds like a GPU. It may hand out the same cards as a known one."""
    is_known = classify(resource) or is_auxiliary(resource)
    return not is_known and bool(_GPU_WORD.search(resource.partition("/")[2])) and not is_another_device(resource)


def is_another_device(resource: str) -> bool:
    """Tells whether the name is that of a network card, a switch or the like."""
    return bool(_NOT_A_GPU.search(resource.partition("/")[2]) or _NETWORK.search(resource))


def counts(amounts: objects.Quantities) -> dict[str, int]:
    """Returns the GPU resources among a node's capacity or a container's limits."""
    return {name: number for name, value in amounts.items() if classify(name) and (number := quantities.count(value))}


def container_request(container: objects.Container) -> dict[str, int]:
    """Returns the container's extended resources, GPUs or not. Their limit is their request."""
    amounts = container.resources.limits | container.resources.requests
    if not amounts:
        return {}
    request = {name: number for name, value in amounts.items() if "/" in name and (number := quantities.count(value))}
    if "volcano.sh/vgpu-memory" in request:  # Without a number, it means one vGPU.
        request.setdefault("volcano.sh/vgpu-number", 1)
    return request


def at_once(spec: objects.PodSpec, request: Callable[[objects.Container], dict[str, int]]) -> Counter[str]:
    """Returns the most that a pod's containers need at any one time.

    Init containers run one by one, each beside the sidecars declared before it.
    """
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers:
        during = {name: running[name] + amount for name, amount in request(container).items()}
        for name, amount in during.items():
            peak[name] = max(peak[name], amount)
            if container.restart_policy == "Always":
                running[name] = amount
    for container in spec.containers:
        running.update(request(container))
    return running | peak if peak else running


def pod_request(pod: objects.Pod) -> dict[str, int]:
    """Returns the extended resources that the scheduler sets aside for the pod."""
    spec = pod.spec
    if len(spec.containers) == 1 and not (spec.init_containers or spec.overhead):  # Most pods take this fast way.
        return container_request(spec.containers[0])
    request = at_once(spec, container_request)
    return dict(request + Counter(counts(spec.overhead)) if spec.overhead else request)


def gpu_request(pod: objects.Pod) -> dict[str, int]:
    return {name: number for name, number in pod_request(pod).items() if classify(name)}


def profile_fraction(model: str | None) -> float | None:
    """Returns a MIG slice's part of its card, from a name such as `A100-MIG-3g.40gb` or `MIG 1c.3g.40gb`."""
    profile = re.search(r"(?<![\w.])(?:(\d)c\.)?(\d)g\.\d+gb", model or "")
    if not profile:
        return None
    return min(1.0, int(profile[1] or profile[2]) / (4 if re.search(r"\bA30\b|RTX", model or "", re.IGNORECASE) else 7))
