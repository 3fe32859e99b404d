"""The bus, the driver, the kubelet and the Node object should all know the same cards."""

from collections.abc import Iterator

from kubectl_gpu_top.core.answers import findings
from kubectl_gpu_top.core.attribution import faults, model, node_sample, placements, supply
from kubectl_gpu_top.core.facts import nodes, objects, resources, units, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import DRA_KINDS

_TITLE = "the counts of cards disagree"
_STARTING_SECONDS = 600  # a new node installs its driver before its device plugin can register


def of_node_object(node: objects.Node, vendor: str) -> Iterator[str]:
    allocatable = resources.counts(node.status.allocatable)
    for resource, capacity in sorted(resources.counts(node.status.capacity).items()):
        if resources.vendor(resource) == vendor and allocatable.get(resource, 0) < capacity:
            yield f"only {allocatable.get(resource, 0)} of {capacity} {resource} are allocatable"


def unprobed(cluster: Cluster, node: objects.Node) -> Iterator[findings.Finding]:
    offer = supply.of_node(cluster, node)
    created = node.metadata.creation_timestamp
    is_new = created and (cluster.snapshot.taken_at - created).total_seconds() < _STARTING_SECONDS
    for vendor in sorted(nodes.gpu_vendors(node)):
        own = {name: each for name, each in offer.offered.items() if resources.vendor(name) == vendor}
        differences = [
            f"only {each.allocatable} of {each.capacity} {resource} are allocatable"
            for resource, each in sorted(own.items())
            if each.allocatable < each.capacity and not each.maybe_dra
        ]
        is_registered = any(name in node.status.capacity for name in own)
        if own and not is_registered and not any(each.capacity or each.maybe_dra for each in own.values()):
            differences.append("its labels say that it has GPUs, and no device plugin offers any")
        expected = (
            nodes.cloud_cards(node).get(vendor) or units.labelled_devices(node, vendors.ALL[vendor].resource) or 0
        )
        if [(row.vendor, row.unit) for row in offer.rows if row.capacity] == [(vendor, "gpu")] and not differences:
            offered = sum(row.capacity for row in offer.rows)
            differences += [f"its labels count {expected} cards, and it offers {offered}"] * (offered < expected)
        if differences:
            severity: findings.Severity = "info" if is_new and not is_registered else "warning"
            name = node.metadata.name
            if not is_registered and cluster.snapshot.gap(DRA_KINDS):
                differences[0] += ", unless DRA offers them: the dump has no ResourceSlices"
            yield findings.new(
                "count-mismatch", severity, name, differences[0], "; ".join(differences), subject=vendor, title=_TITLE
            )


def probed(node: node_sample.NodeSample, gpus: list[model.Gpu]) -> Iterator[findings.Finding]:
    local = node.cluster.snapshot.source == "local"
    for vendor in sorted(node.expected_vendors()):
        cards = [each for each in node.devices if each.vendor == vendor and each.parent_id is None]
        on_bus = [each for each in node.report.pci if each.vendor == vendor]
        was_read, absent = node.was_read(vendor), faults.only_on_the_bus(node, vendor)
        differences = [f"the driver does not have the card at {', '.join(absent)}"] if absent else []
        vanished = [
            gpu for gpu in gpus if gpu.vendor == vendor and was_read and placements.names_one_device(gpu.unresolved_id)
        ]
        if vanished:
            differences.append(f"{vanished[0].grants[0].holder} holds a device that the driver does not have")
        severity: findings.Severity = "critical" if differences else "warning"
        if not local:
            differences += of_node_object(node.node, vendor)
            differences += _of_kubelet_and_labels(node, vendor, gpus, len(cards) if was_read else None)
        if differences:
            at_risk = sorted({grant.holder for gpu in vanished for grant in gpu.grants})
            evidence = (
                f"PCI {len(on_bus) if node.report.pci else 'unknown'}, driver {len(cards)}, {_offered(node, vendor)}"
            )
            yield findings.new(
                "count-mismatch",
                severity,
                node.node.metadata.name,
                "; ".join(differences),
                evidence,
                at_risk,
                vendor,
                title=_TITLE,
            )


def _of_kubelet_and_labels(
    node: node_sample.NodeSample, vendor: str, gpus: list[model.Gpu], cards: int | None
) -> Iterator[str]:
    allocatable = resources.counts(node.node.status.allocatable)
    for offer in node.report.allocatable or ():
        if resources.vendor(offer.resource) == vendor and offer.count != allocatable.get(offer.resource, 0):
            yield f"the kubelet has {offer.count} {offer.resource}, the node {allocatable.get(offer.resource, 0)}"
    offers = placements.offers(node)
    devices = [each for each in node.devices if each.vendor == vendor and not each.partitioned and not each.error]
    unoffered = {each.id for each in devices if not placements.is_offered(node, each, offers)}
    names = [gpu.device or "" for gpu in gpus if gpu.id in unoffered]
    # Intel's and AMD's processors have graphics of their own, which a plugin may rightly leave out.
    offered_models = {each.model for each in devices if each.id not in unoffered}
    is_no_graphics = any(each.parent_id or each.model in offered_models for each in devices if each.id in unoffered)
    if (
        names
        and (vendor == "nvidia" or len(names) == len(devices) or is_no_graphics)
        and not any(of_node_object(node.node, vendor))
    ):
        yield f"no device plugin offers GPU {', '.join(names)}"
    if vendor == "nvidia" and cards is not None and not any(each.partitioned for each in node.devices):
        expected = max(
            units.labelled_devices(node.node, "nvidia.com/gpu") or 0,
            nodes.cloud_cards(node.node).get(vendor, 0),
            _whole_cards(node.node),
        )
        if expected > cards:
            yield f"the node declares {expected} cards, and the driver has {cards}"


def _whole_cards(node: objects.Node) -> int:
    return sum(
        count
        for label, count in nodes.declared_capacity(node).items()
        if resources.classify(label) == resources.Kind("nvidia", "gpu")
    )


def _offered(node: node_sample.NodeSample, vendor: str) -> str:
    def listed(counts: dict[str, int]) -> str:
        return (
            " + ".join(f"{n} {name}" for name, n in sorted(counts.items()) if resources.vendor(name) == vendor) or "0"
        )

    offered = node.report.allocatable
    kubelet = "unknown" if offered is None else listed({each.resource: each.count for each in offered})
    return f"kubelet {kubelet}, node {listed(resources.counts(node.node.status.capacity))}"
