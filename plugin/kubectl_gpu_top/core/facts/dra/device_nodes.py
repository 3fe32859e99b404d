"""Works out which nodes a ResourceSlice offers its devices to."""

from collections.abc import Iterable, Iterator, Sequence

from kubectl_gpu_top.core.facts import objects, selectors
from kubectl_gpu_top.core.facts.dra import api_objects


def resolve(slices: Iterable[api_objects.ResourceSlice], all_nodes: Sequence[objects.Node]) -> None:
    """Replaces the slices' node selectors with the names that they pick, since a snapshot keeps only some nodes."""
    for published in slices:
        spec = published.spec
        _resolve_binding(spec, all_nodes)
        for device in spec.devices or ():
            _resolve_binding(device.body, all_nodes)
        if not (spec.node_name or spec.all_nodes or spec.per_device_node_selection or spec.reach is not None):
            # The API allows no such slice, so a field was lost. Drivers name a node's pool after the node.
            spec.reach = [node.metadata.name for node in all_nodes if node.metadata.name == spec.pool.name] or None


def nodes(spec: api_objects.SliceSpec, device: api_objects.SliceDevice | None = None) -> list[str] | None:
    """Returns the nodes that a slice, or one of its devices, is offered to. None stands for any node."""
    binding = device.body if device and spec.per_device_node_selection else spec
    return [binding.node_name] if binding.node_name else binding.reach


def parts(spec: api_objects.SliceSpec) -> Iterator[list[str] | None]:
    """Yields the `nodes` of each device if the devices choose their nodes, and else those of the whole slice."""
    if spec.per_device_node_selection:
        yield from (nodes(spec, device) for device in spec.devices or ())
    else:
        yield nodes(spec)


def _resolve_binding(binding: api_objects.Bound, all_nodes: Sequence[objects.Node]) -> None:
    if binding.node_selector:
        terms = binding.node_selector.node_selector_terms
        binding.reach = sorted(node.metadata.name for node in all_nodes if any(_matches(term, node) for term in terms))
    elif binding.all_nodes and len(all_nodes) == 1:
        binding.reach = [all_nodes[0].metadata.name]
    binding.node_selector = None


def _matches(term: objects.NodeTerm, node: objects.Node) -> bool:
    """Tells whether a node meets all expressions of a term. An empty term matches no node."""
    tests = [(expression, node.metadata.labels) for expression in term.match_expressions]
    tests += [(expression, {"metadata.name": node.metadata.name}) for expression in term.match_fields]
    return bool(tests) and all(
        (parsed := selectors.node_term(expression)) and parsed.matches(values) for expression, values in tests
    )
