"""Which nodes a pod may run on, by their labels and their taints."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator

from kubectl_gpu_top.core.answers.placement import node_counts
from kubectl_gpu_top.core.answers.placement.node_counts import Nodes
from kubectl_gpu_top.core.facts import needs, nodes, objects, selectors

CORDON = "node.kubernetes.io/unschedulable"
_NAME = "metadata.name"
Taint = tuple[str, str, str]  # key, value, effect
_Toleration = tuple[str, str | None, str]  # the same; an empty key or effect, or no value, stands for any
_BARRING = ("NoSchedule", "NoExecute")


class NodeFilter:
    def __init__(self, every: list[objects.Node]) -> None:
        self.everywhere: Nodes = (1 << len(every)) - 1
        self._labelled: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._taints = [sorted(set(_taints(node))) for node in every]
        # By key and effect, then by value. A node has one taint of each key and effect.
        self._tainted: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for place, node in enumerate(every):
            for key, value in (*node.metadata.labels.items(), (_NAME, node.metadata.name)):
                self._labelled[key][value].append(place)
            for key, value, effect in self._taints[place]:
                self._tainted[key, effect][value].append(place)
        self._by_count = node_counts.NodeCounts.of({place: len(own) for place, own in enumerate(self._taints)})
        self.matching = functools.lru_cache(maxsize=1024)(self._matching)
        self._with_label = functools.cache(self._find_label)  # It is asked only about labels that some node has.
        self._with_taint = functools.lru_cache(maxsize=1024)(self._find_taint)
        self._tolerated = functools.lru_cache(maxsize=1024)(self._find_tolerated)
        self._numbers = functools.cache(self._find_numbers)

    def values(self, key: str) -> dict[str, list[int]]:
        """The nodes that have a label, by its value."""
        return self._labelled.get(key, {})

    def selected(self, spec: objects.PodSpec) -> Nodes:
        by_affinity = 0
        for terms in _affinity(spec):
            by_affinity |= self._matching_all(terms)
        return by_affinity & self._matching_all(_node_selector(spec))

    def _matching_all(self, terms: list[selectors.Term]) -> Nodes:
        return functools.reduce(int.__and__, map(self.matching, terms), self.everywhere)

    def _find_label(self, key: str, value: str | None) -> Nodes:
        own = self.values(key)
        return node_counts.of(own.get(value, ()) if value is not None else (p for each in own.values() for p in each))

    def _find_numbers(self, key: str) -> tuple[node_counts.NodeCounts, Nodes]:
        valid = ((value, each) for value, each in self.values(key).items() if value.isdecimal() and len(value) < 20)
        numbers = {place: int(value) for value, each in valid for place in each}
        return node_counts.NodeCounts.of(numbers), node_counts.of(numbers)

    def _matching(self, term: selectors.Term) -> Nodes:
        known = self.values(term.key)
        if not known:
            return self.everywhere if term.operator in ("absent", "notin") else 0
        if term.operator in ("<", ">"):
            (numbers, valid), bound = self._numbers(term.key), int(term.values[0])
            return (
                numbers.at_least(bound + 1, valid) if term.operator == ">" else valid ^ numbers.at_least(bound, valid)
            )
        values = (None,) if term.operator in ("exists", "absent") else known.keys() & term.values
        found = functools.reduce(int.__or__, (self._with_label(term.key, value) for value in values), 0)
        return self.everywhere ^ found if term.operator in ("absent", "notin") else found

    def tolerated(self, spec: objects.PodSpec) -> Nodes:
        own = _tolerations(spec)
        return self.everywhere if ("", None, "") in own else self._tolerated(own)

    def _find_tolerated(self, tolerations: frozenset[_Toleration]) -> Nodes:
        """Those on which it tolerates as many taints as there are. That takes no loop over the cluster's taints."""
        counted = [self.everywhere]  # the nodes with at least 0, 1, 2... tolerated taints
        for tainted in self._covered(tolerations):
            counted = [old | fewer & tainted for old, fewer in zip([*counted, 0], [0, *counted], strict=True)]
            counted = [each for each in counted if each]
        found = 0
        for count, each in enumerate(counted):
            found |= each ^ self._by_count.at_least(count + 1, each)
        return found

    def _covered(self, tolerations: frozenset[_Toleration]) -> Iterator[Nodes]:
        """For each key and effect, the nodes whose taint of that kind is tolerated."""
        found: dict[tuple[str, str], Nodes] = defaultdict(int)
        for key, value, effect in tolerations:
            effects = [each for each in _BARRING if effect in ("", each)]
            for kind in [(key, e) for e in effects] if key else [k for k in self._tainted if k[1] in effects]:
                found[kind] |= self._with_taint(kind, value)
        return filter(None, found.values())

    def _find_taint(self, kind: tuple[str, str], value: str | None) -> Nodes:
        own = self._tainted.get(kind, {})
        return node_counts.of(own.get(value, ()) if value is not None else (p for each in own.values() for p in each))

    def barring(self, spec: objects.PodSpec, place: int) -> list[Taint]:
        """A node's taints that the pod doesn't tolerate."""
        own = _tolerations(spec)
        return [
            (key, value, effect)
            for key, value, effect in self._taints[place]
            if own.isdisjoint(itertools.product((key, ""), (value, None), (effect, "")))
        ]


def _tolerations(spec: objects.PodSpec) -> frozenset[_Toleration]:
    return frozenset(
        (t.key, t.value if t.operator in ("", "Equal") else None, t.effect) for t in spec.tolerations or ()
    )


def _taints(node: objects.Node) -> Iterator[Taint]:
    """With those that a controller is about to add."""
    own = {(each.key, each.effect): each.value for each in node.spec.taints}
    if node.spec.unschedulable:
        own.setdefault((CORDON, "NoSchedule"), "")
    if not nodes.is_ready(node) and (needs.UNREACHABLE, "NoSchedule") not in own:
        own.setdefault((needs.NOT_READY, "NoSchedule"), "")
    return ((key, value, effect) for (key, effect), value in own.items() if effect in _BARRING)


def _node_selector(spec: objects.PodSpec) -> list[selectors.Term]:
    return [selectors.Term(key, "in", (value,)) for key, value in sorted((spec.node_selector or {}).items())]


def _affinity(spec: objects.PodSpec) -> list[list[selectors.Term]]:
    if (terms := selectors.node_terms(spec)) is None:
        return [[]]
    asked = ([*each.match_expressions, *each.match_fields] for each in terms)
    return [list(filter(None, map(selectors.of_nodes, each))) for each in asked if each]


def alternatives(spec: objects.PodSpec) -> list[list[selectors.Term]]:
    """A node must match all terms of any one. A comparison that can't be made is left out: see `is_exact`."""
    plain = _node_selector(spec)
    return [plain + terms for terms in _affinity(spec)]


def is_exact(spec: objects.PodSpec) -> bool:
    """Else the nodes found are too many, as when --redact has replaced a number that the pod compares."""
    terms = selectors.node_terms(spec) or ()
    asked = (one for each in terms for one in (*each.match_expressions, *each.match_fields))
    known = all(each.operator in ("", "Equal", "Exists") for each in spec.tolerations or ())
    return known and all(map(selectors.of_nodes, asked))
