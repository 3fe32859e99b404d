"""Which nodes a ResourceSlice offers its devices to.

A snapshot keeps only some nodes, so selectors are replaced by the names that they pick while all nodes are at hand.
"""

from collections.abc import Iterable, Iterator, Sequence

from kubectl_gpu_top.core.facts import objects, selectors
from kubectl_gpu_top.core.facts.dra import api_objects


def resolve(slices: Iterable[api_objects.ResourceSlice], every: Sequence[objects.Node]) -> None:
    for spec in (each.spec for each in slices):
        for bound in (spec, *(device.body for device in spec.devices or ())):
            if bound.node_selector:
                terms = bound.node_selector.node_selector_terms
                bound.reach = sorted(node.metadata.name for node in every if any(_picks(t, node) for t in terms))
            elif bound.all_nodes and len(every) == 1:
                bound.reach = [every[0].metadata.name]
            bound.node_selector = None
        if not (spec.node_name or spec.all_nodes or spec.per_device_node_selection or spec.reach is not None):
            # The API allows no such slice, so a field was lost. Drivers name a node's pool after the node.
            spec.reach = [node.metadata.name for node in every if node.metadata.name == spec.pool.name] or None


def nodes(spec: api_objects.SliceSpec, device: api_objects.SliceDevice | None = None) -> list[str] | None:
    """None stands for any node."""
    bound = device.body if device and spec.per_device_node_selection else spec
    return [bound.node_name] if bound.node_name else bound.reach


def parts(spec: api_objects.SliceSpec) -> Iterator[list[str] | None]:
    """The `nodes` of each part of a slice that is bound by itself."""
    if spec.per_device_node_selection:
        yield from (nodes(spec, device) for device in spec.devices or ())
    else:
        yield nodes(spec)


def _picks(term: objects.NodeTerm, node: objects.Node) -> bool:
    asked = [(each, node.metadata.labels) for each in term.match_expressions]
    asked += [(each, {"metadata.name": node.metadata.name}) for each in term.match_fields]
    return bool(asked) and all((own := selectors.node_term(each)) and own.matches(given) for each, given in asked)
