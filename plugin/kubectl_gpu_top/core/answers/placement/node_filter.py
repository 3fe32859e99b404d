"""Finds the nodes that a pod may run on, by their labels and their taints."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kubectl_gpu_top.core.answers.placement.node_counts import NodeCounts, NodeSet, node_set
from kubectl_gpu_top.core.facts import needs, nodes, objects, selectors

CORDON = "node.kubernetes.io/unschedulable"
_NAME_FIELD = "metadata.name"  # An affinity's matchFields selects by it, so it is indexed like a label.
_BLOCKING_EFFECTS = ("NoSchedule", "NoExecute")
_MAX_DIGITS = 19  # Kubernetes compares a label's value as a 64-bit integer.
_CACHED = 1024  # Tenants choose the terms and the tolerations, so the caches for them are bounded.

_NodesByValue = dict[str, list[int]]


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class _Toleration(NamedTuple):
    """An empty key or effect tolerates any key or effect, and a value of None tolerates any value."""

    key: str
    value: str | None
    effect: str


_TOLERATES_EVERYTHING = _Toleration("", None, "")


class NodeFilter:
    """Indexes the nodes' labels and taints once, so that a pod's cost depends on its rules and not on the cluster."""

    def __init__(self, all_nodes: list[objects.Node]) -> None:
        self.all_nodes: NodeSet = (1 << len(all_nodes)) - 1
        self._taints = [_blocking_taints(node) for node in all_nodes]
        self._taint_counts = NodeCounts.from_mapping(dict(enumerate(map(len, self._taints))))
        self._by_label: dict[str, _NodesByValue] = defaultdict(lambda: defaultdict(list))
        # A node has at most one taint for each pair of key and effect.
        self._by_taint: dict[tuple[str, str], _NodesByValue] = defaultdict(lambda: defaultdict(list))
        for node_index, node in enumerate(all_nodes):
            for key, value in (*node.metadata.labels.items(), (_NAME_FIELD, node.metadata.name)):
                self._by_label[key][value].append(node_index)
            for taint in self._taints[node_index]:
                self._by_taint[taint.key, taint.effect][taint.value].append(node_index)
        self.matching = functools.lru_cache(_CACHED)(self._find_matching)
        self._with_taint = functools.lru_cache(_CACHED)(self._find_with_taint)
        self._tolerated = functools.lru_cache(_CACHED)(self._find_tolerated)
        # These two are asked only about labels that some node has, so they need no bound.
        self._with_label = functools.cache(self._find_with_label)
        self._numeric_label = functools.cache(self._read_numeric_label)

    def nodes_by_value(self, label: str) -> _NodesByValue:
        """Returns each value of a label, with the indexes of the nodes that have it."""
        return self._by_label.get(label, {})

    def selected(self, spec: objects.PodSpec) -> NodeSet:
        """Returns the nodes that match both the pod's nodeSelector and its required node affinity."""
        by_affinity = 0
        for terms in _affinity_alternatives(spec):
            by_affinity |= self._matching_all(terms)
        return by_affinity & self._matching_all(_node_selector_terms(spec))

    def tolerated(self, spec: objects.PodSpec) -> NodeSet:
        """Returns the nodes whose every taint the pod tolerates."""
        tolerations = _tolerations(spec)
        return self.all_nodes if _TOLERATES_EVERYTHING in tolerations else self._tolerated(tolerations)

    def untolerated_taints(self, spec: objects.PodSpec, node_index: int) -> list[Taint]:
        """Returns the taints that keep the pod off one node."""
        tolerations = _tolerations(spec)
        return [
            taint
            for taint in self._taints[node_index]
            if tolerations.isdisjoint(itertools.product((taint.key, ""), (taint.value, None), (taint.effect, "")))
        ]

    def _matching_all(self, terms: list[selectors.Term]) -> NodeSet:
        return functools.reduce(int.__and__, map(self.matching, terms), self.all_nodes)

    def _find_matching(self, term: selectors.Term) -> NodeSet:
        """Returns the nodes whose labels satisfy one term."""
        is_negated = term.operator in ("absent", "notin")
        known_values = self.nodes_by_value(term.key)
        if not known_values:
            return self.all_nodes if is_negated else 0
        if term.operator in ("<", ">"):
            return self._find_by_comparison(term)
        values = (None,) if term.operator in ("exists", "absent") else known_values.keys() & term.values
        labelled = functools.reduce(int.__or__, (self._with_label(term.key, value) for value in values), 0)
        return self.all_nodes & ~labelled if is_negated else labelled

    def _find_by_comparison(self, term: selectors.Term) -> NodeSet:
        numbers, numbered_nodes = self._numeric_label(term.key)
        bound = int(term.values[0])
        if term.operator == ">":
            return numbers.at_least(bound + 1, numbered_nodes)
        return numbered_nodes & ~numbers.at_least(bound, numbered_nodes)

    def _read_numeric_label(self, label: str) -> tuple[NodeCounts, NodeSet]:
        """Returns a label's values as numbers, and the nodes on which it is a number."""
        numbers = {
            node_index: int(value)
            for value, node_indexes in self.nodes_by_value(label).items()
            if value.isdecimal() and len(value) <= _MAX_DIGITS
            for node_index in node_indexes
        }
        return NodeCounts.from_mapping(numbers), node_set(numbers)

    def _find_with_label(self, label: str, value: str | None) -> NodeSet:
        return _with_value(self.nodes_by_value(label), value)

    def _find_with_taint(self, key: str, effect: str, value: str | None) -> NodeSet:
        return _with_value(self._by_taint.get((key, effect), {}), value)

    def _find_tolerated(self, tolerations: frozenset[_Toleration]) -> NodeSet:
        """Returns the nodes on which the number of tolerated taints equals the number of all taints.

        Counting needs a loop over the pod's tolerations only, and none over the cluster's taints.
        """
        with_at_least = [self.all_nodes]  # Item n has the nodes with at least n tolerated taints.
        for tainted in self._nodes_per_tolerated_taint(tolerations):
            one_more = [0, *(group & tainted for group in with_at_least)]
            merged = (old | new for old, new in itertools.zip_longest(with_at_least, one_more, fillvalue=0))
            with_at_least = list(filter(None, merged))
        tolerated = 0
        for count, group in enumerate(with_at_least):
            tolerated |= group & ~self._taint_counts.at_least(count + 1, group)
        return tolerated

    def _nodes_per_tolerated_taint(self, tolerations: frozenset[_Toleration]) -> Iterator[NodeSet]:
        """Yields, for each pair of key and effect, the nodes that have such a taint with a tolerated value."""
        tainted: dict[tuple[str, str], NodeSet] = defaultdict(int)
        for toleration in tolerations:
            effects = [effect for effect in _BLOCKING_EFFECTS if toleration.effect in ("", effect)]
            keys = {toleration.key} if toleration.key else {key for key, _ in self._by_taint}
            for key, effect in itertools.product(keys, effects):
                tainted[key, effect] |= self._with_taint(key, effect, toleration.value)
        return filter(None, tainted.values())


def selector_alternatives(spec: objects.PodSpec) -> list[list[selectors.Term]]:
    """Returns the pod's nodeSelector and node affinity as lists of terms. A node must match all terms of one list."""
    node_selector = _node_selector_terms(spec)
    return [node_selector + terms for terms in _affinity_alternatives(spec)]


def understands(spec: objects.PodSpec) -> bool:
    """Tells whether all of the pod's rules can be applied. If not, the filter lets too many nodes through.

    That happens when --redact has replaced a number that the pod compares.
    """
    if any(toleration.operator not in ("", "Equal", "Exists") for toleration in spec.tolerations or ()):
        return False
    return all(
        selectors.node_term(expression)
        for term in selectors.node_terms(spec) or ()
        for expression in (*term.match_expressions, *term.match_fields)
    )


def _with_value(nodes_by_value: _NodesByValue, value: str | None) -> NodeSet:
    """Returns the nodes that have this value, or any value if it is None."""
    if value is None:
        return node_set(itertools.chain.from_iterable(nodes_by_value.values()))
    return node_set(nodes_by_value.get(value, ()))


def _tolerations(spec: objects.PodSpec) -> frozenset[_Toleration]:
    return frozenset(
        _Toleration(given.key, given.value if given.operator in ("", "Equal") else None, given.effect)
        for given in spec.tolerations or ()
    )


def _blocking_taints(node: objects.Node) -> list[Taint]:
    """Returns the taints that keep new pods off a node, including those that a controller is about to add."""
    values = {(taint.key, taint.effect): taint.value for taint in node.spec.taints}
    if node.spec.unschedulable:
        values.setdefault((CORDON, "NoSchedule"), "")
    if not nodes.is_ready(node) and (needs.UNREACHABLE, "NoSchedule") not in values:
        values.setdefault((needs.NOT_READY, "NoSchedule"), "")
    return sorted(Taint(key, value, effect) for (key, effect), value in values.items() if effect in _BLOCKING_EFFECTS)


def _node_selector_terms(spec: objects.PodSpec) -> list[selectors.Term]:
    return [selectors.Term(key, "in", (value,)) for key, value in sorted((spec.node_selector or {}).items())]


def _affinity_alternatives(spec: objects.PodSpec) -> list[list[selectors.Term]]:
    """Returns the terms of each alternative of the node affinity. A comparison that can't be made is left out."""
    alternatives = selectors.node_terms(spec)
    if alternatives is None:
        return [[]]
    written = ([*alternative.match_expressions, *alternative.match_fields] for alternative in alternatives)
    return [list(filter(None, map(selectors.node_term, expressions))) for expressions in written if expressions]
