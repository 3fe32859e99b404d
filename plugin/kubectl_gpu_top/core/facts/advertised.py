"""Counts what a Node object offers, from its resources and from its labels, with no card counted twice."""

from collections.abc import Iterable
from dataclasses import dataclass

from kubectl_gpu_top.core.facts import nodes, objects, quantities, resources, units, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster

MAYBE_DRA = "DRA may allocate these, and its objects were not read"


@dataclass
class Advertised:
    capacity: int = 0
    allocatable: int = 0
    label: str | None = None  # This label declares the same cards under another name.
    maybe_dra: bool = False  # No device plugin offers them, and what DRA or another allocator offers is unknown.


def by_resource(cluster: Cluster, node: objects.Node) -> dict[str, Advertised]:
    """Returns what the node advertises, by resource. DRA's devices are not in it."""
    advertised = _from_status(cluster, node)
    _add_declared(advertised, cluster, node)
    if advertised or cluster.claims.vendors_on(node.metadata.name):
        return advertised
    return _without_device_plugin(cluster, node)


def _from_status(cluster: Cluster, node: objects.Node) -> dict[str, Advertised]:
    advertised = {}
    for resource in filter(cluster.is_gpu, node.status.capacity | node.status.allocatable):
        allocatable = quantities.count(node.status.allocatable.get(resource, 0)) or 0
        if capacity := max(allocatable, quantities.count(node.status.capacity.get(resource, 0)) or 0):
            advertised[resource] = Advertised(capacity, allocatable)
    return advertised


def _add_declared(advertised: dict[str, Advertised], cluster: Cluster, node: objects.Node) -> None:
    """Adds the cards that labels declare. Where a resource offers the same cards, the label only completes it."""
    offered, declared = list(advertised), nodes.declared_capacity(node)
    for label, count in declared.items():
        if label in advertised:
            continue
        same_vendor = _with_same_vendor(label, offered)
        if not same_vendor:
            same_vendor = _with_same_vendor(label, _requested_on(cluster, node) - declared.keys())
        is_one_to_one = len(_with_same_vendor(label, declared)) == len(same_vendor) == 1
        if is_one_to_one and units.meaning(node, same_vendor[0]).unit == "gpu":
            same_cards = advertised.setdefault(same_vendor[0], Advertised())
            same_cards.capacity, same_cards.label = max(same_cards.capacity, count), label
        else:
            advertised[label] = Advertised(count, 0 if label in node.status.allocatable else count)


def _with_same_vendor(resource: str, candidates: Iterable[str]) -> list[str]:
    """Returns the candidates that have the same vendor as the resource."""
    return [name for name in candidates if resources.vendor(name) == resources.vendor(resource)]


def _requested_on(cluster: Cluster, node: objects.Node) -> set[str]:
    pods = (pod for pod in cluster.pods_on.get(node.metadata.name, ()) if pod.active)
    return {name for pod in pods for name in resources.gpu_request(pod)}


def _without_device_plugin(cluster: Cluster, node: objects.Node) -> dict[str, Advertised]:
    """Returns the cards that labels count on a node whose device plugin is down, or never registered."""
    maybe_dra = cluster.snapshot.gap("resourceslices") is not None or bool(cluster.unknown_resources(node))
    left_behind = {resource: Advertised() for resource in filter(resources.classify, node.status.capacity)}
    labelled = {}
    for vendor in sorted(nodes.gpu_vendors(node)):
        resource = vendors.ALL[vendor].resource
        if cards := units.labelled_devices(node, resource) or nodes.cloud_cards(node).get(vendor):
            labelled[resource] = Advertised(cards, maybe_dra=maybe_dra)
        elif vendor == "nvidia" and not left_behind:  # Other vendors' labels also mark a processor's own graphics.
            labelled[resource] = Advertised(maybe_dra=maybe_dra)
    return labelled or left_behind
