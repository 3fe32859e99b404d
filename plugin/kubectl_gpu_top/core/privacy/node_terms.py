"""The labels, taints and resources that the nodes have.

A pod may ask for any label or resource, so one that only looks like a vendor's can be its tenant's own words.
Redaction keeps such a term only if a node has it too.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from kubectl_gpu_top.core.facts import needs
from kubectl_gpu_top.core.facts.snapshot import Snapshot

# A node has these taints by its state, even where its object doesn't list them yet.
_IMPLIED_TAINTS = (needs.NOT_READY, needs.UNREACHABLE, "node.kubernetes.io/unschedulable")


@dataclass(frozen=True)
class NodeTerms:
    names: frozenset[str] = frozenset()  # These are resources, and the keys of labels and taints.
    labels: frozenset[tuple[str, str]] = frozenset()


def collect(snapshot: Snapshot) -> NodeTerms:
    labels = frozenset(label for node in snapshot.nodes for label in node.metadata.labels.items())
    return NodeTerms(frozenset(_names(snapshot)), labels)


def _names(snapshot: Snapshot) -> Iterator[str]:
    """Yields the resources, and the keys of labels and taints, that come from nodes and not from tenants."""
    yield from _IMPLIED_TAINTS
    for node in snapshot.nodes:
        yield from (*node.metadata.labels, *node.status.capacity, *node.status.allocatable)
        yield from (taint.key for taint in node.spec.taints)
    for device_class in snapshot.device_classes:
        if device_class.spec.extended_resource_name:
            yield device_class.spec.extended_resource_name
    for probe in snapshot.probes.values():
        if probe.report:
            yield from (offer.resource for offer in probe.report.allocatable or ())
            yield from (given.resource for holding in probe.report.sample.holdings or () for given in holding.devices)
