"""What a Node object offers, from its resources and from its labels, with no card counted twice."""

from dataclasses import dataclass

from kubectl_gpu_top.core.facts import nodes, objects, quantities, resources, units, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster

MAYBE_DRA = "DRA may allocate these, and its objects were not read"


@dataclass
class Advertised:
    capacity: int = 0
    allocatable: int = 0
    label: str | None = None  # declares the same cards under another name
    maybe_dra: bool = False  # no device plugin offers them, and what DRA or another allocator offers is unknown


def of_node(cluster: Cluster, node: objects.Node) -> dict[str, Advertised]:
    """By resource. DRA's devices are not in it."""
    found: dict[str, Advertised] = {}
    for resource in filter(cluster.is_gpu, node.status.capacity | node.status.allocatable):
        allocatable = quantities.count(node.status.allocatable.get(resource, 0)) or 0
        if capacity := max(allocatable, quantities.count(node.status.capacity.get(resource, 0)) or 0):
            found[resource] = Advertised(capacity, allocatable)
    offered, declared = list(found), nodes.declared_capacity(node)
    for label, count in declared.items():
        vendor = resources.vendor(label)
        if label in found:
            continue
        pods = (pod for pod in cluster.pods_on.get(node.metadata.name, ()) if pod.active)
        in_use = {name for pod in pods for name in resources.gpu_request(pod)} - declared.keys()
        twins = [name for name in offered if resources.vendor(name) == vendor]
        twins = twins or [name for name in in_use if resources.vendor(name) == vendor]
        alone = sum(resources.vendor(each) == vendor for each in declared) == 1
        if alone and len(twins) == 1 and units.of(node, twins[0]).unit == "gpu":
            twin = found.setdefault(twins[0], Advertised())
            twin.capacity, twin.label = max(twin.capacity, count), label
        else:
            found[label] = Advertised(count, 0 if label in node.status.allocatable else count)
    if found or cluster.claims.vendors_on(node.metadata.name):
        return found
    # Its device plugin is down, or never registered.
    maybe_dra = cluster.snapshot.gap("resourceslices") is not None or bool(cluster.strangers(node))
    left_behind = {resource: Advertised() for resource in filter(resources.classify, node.status.capacity)}
    for vendor in sorted(nodes.gpu_vendors(node)):
        resource = vendors.ALL[vendor].resource
        if cards := units.labelled_devices(node, resource) or nodes.cloud_cards(node).get(vendor):
            found[resource] = Advertised(cards, maybe_dra=maybe_dra)
        elif vendor == "nvidia" and not left_behind:  # the others' labels also mark processors' own graphics
            found[resource] = Advertised(maybe_dra=maybe_dra)
    return found or left_behind
