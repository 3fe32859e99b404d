"""Tells what one unit of a resource is on a node.

Plugins offer slices and replicas under the name of whole cards, so only labels and counts tell them apart.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from kubectl_gpu_top.core.facts import nodes, objects, quantities, resources

_USUAL_CARDS = 8
_INTEL_COUNT = re.compile(r"gpu\.intel\.com/device-id\..*\.count")


@dataclass(frozen=True)
class Meaning:
    unit: resources.Unit
    devices: int | None = None  # the cards or slices behind the resource, if labels tell
    mixed: bool = False  # they are of several models, and the labels name one
    why_unknown: str | None = None  # why the labels don't settle it


class _Counts(NamedTuple):
    offered: int  # the units in the node's capacity
    by_vendor: int | None  # the devices that the vendor's labels count
    by_cloud: int | None  # the cards that the cloud's labels or the instance type give

    @property
    def devices(self) -> int | None:
        return self.by_cloud or self.by_vendor


def meaning(node: objects.Node, resource: str) -> Meaning:
    """Tells whether a unit of the resource is a card, a slice or a replica here, and how many devices back it."""
    kind = resources.classify(resource)
    if kind is None:
        return Meaning("gpu")
    sliced = is_sliced(node, resource.removesuffix(".shared"))
    counts = _Counts(
        _amount(node.status.capacity, resource),
        labelled_devices(node, resource),
        None if sliced else nodes.cloud_cards(node).get(kind.vendor),
    )
    if f"hami.io/node-{kind.vendor}-register" in node.metadata.annotations and resource == f"{kind.vendor}.com/gpu":
        return Meaning("replica", counts.devices)
    if kind.unit == "replica" or _is_labelled_shared(node, resource):
        return _when_shared(node, resource, counts)
    return _when_not_labelled_shared(resource, "slice" if sliced else "gpu", counts)


def _when_shared(node: objects.Node, resource: str, counts: _Counts) -> Meaning:
    """Counts the devices behind replicas: by the label that says how many each has, or else by the other labels."""
    base = resource.removesuffix(".shared")
    replicas = _amount(node.metadata.labels, f"{base}.replicas")
    if replicas > 1 and counts.offered and counts.offered % replicas == 0:
        shared = counts.offered // replicas
        if not counts.by_cloud:
            return Meaning("replica", shared, mixed=shared > (counts.by_vendor or shared))
        if shared <= counts.by_cloud:
            return Meaning("replica", shared)
    unshared = _amount(node.status.allocatable, base) if base != resource else 0
    devices = counts.devices
    return Meaning("replica", devices - unshared if devices and devices > unshared else devices)


def _when_not_labelled_shared(resource: str, unit: resources.Unit, counts: _Counts) -> Meaning:
    """Takes units for devices, unless the node offers more of them than its labels count."""
    offered, devices = counts.offered, counts.devices
    if not devices or offered <= devices:
        return Meaning(unit, devices)
    if counts.by_cloud and counts.by_vendor and counts.by_vendor > counts.by_cloud:
        why = f"its cloud's labels count {counts.by_cloud} cards, and its vendor's {counts.by_vendor}"
        return Meaning("replica", why_unknown=why)
    if counts.by_cloud or resources.vendor(resource) == "intel":  # These labels count the cards of every model.
        return Meaning("replica", devices)
    # Sharing multiplies, so the rest are cards of a model that the labels leave out, if a machine could have so many.
    if offered % devices and offered <= max(_USUAL_CARDS, 2 * devices):
        return Meaning(unit, offered, mixed=True)
    why = f"it offers {offered} {resource} and is labelled with {devices}, unshared"
    return Meaning("replica", why_unknown=f"{why}: they may be replicas, or cards of several models")


def labelled_devices(node: objects.Node, resource: str) -> int | None:
    """Returns how many cards or slices a vendor's labels count for a resource. NVIDIA's count one model only."""
    labels = node.metadata.labels
    if resource.startswith("gpu.intel.com/"):
        return sum(_amount(labels, key) for key in labels if _INTEL_COUNT.fullmatch(key)) or None
    return _amount(labels, resource.removesuffix(".shared") + ".count") or None


def is_sliced(node: objects.Node, resource: str) -> bool:
    """Tells whether the resource stands for slices or partitions of cards on this node."""
    labels, kind = node.metadata.labels, resources.classify(resource)
    if kind and kind.unit == "slice":
        return True
    if resource == "amd.com/gpu":
        return labels.get("amd.com/gpu.compute-memory-partition", "spx")[:3] != "spx"
    by_label = (
        "-MIG-" in labels.get("nvidia.com/gpu.product", "") or "cloud.google.com/gke-gpu-partition-size" in labels
    )
    return resource == "nvidia.com/gpu" and by_label


def _is_labelled_shared(node: objects.Node, resource: str) -> bool:
    labels = node.metadata.labels
    if _amount(node.status.capacity, f"{resource}.shared"):  # The labels are then about that resource.
        return False
    if labels.get(f"{resource}.product", "").endswith("-SHARED"):
        return True
    if resource == "nvidia.com/gpu" and "cloud.google.com/gke-gpu-sharing-strategy" in labels:
        return True
    shares = _amount(labels, f"{resource}.replicas") > 1 or labels.get(f"{resource}.sharing-strategy", "none") != "none"
    return shares and _amount(node.status.capacity, resource) > (labelled_devices(node, resource) or 0)


def _amount(amounts: objects.Quantities | dict[str, str], name: str) -> int:
    return (quantities.count(amounts[name]) or 0) if name in amounts else 0
