"""Stores sets of nodes as the bits of an integer, so that a question about all nodes needs no loop over them.

That is what lets `why` answer for 10,000 pods on 5,000 nodes in seconds. A node's index is its position in
`Cluster.nodes`.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

NodeSet = int  # Bit n is set if the node with index n is a member. `&` intersects two sets, and `|` unites them.


def node_set(node_indexes: Iterable[int]) -> NodeSet:
    nodes = 0
    for node_index in node_indexes:
        nodes |= 1 << node_index
    return nodes


def single(node_index: int) -> NodeSet:
    """Returns the set that has only this node."""
    return 1 << node_index


def indexes(nodes: NodeSet) -> Iterator[int]:
    """Yields the index of each node in the set, from the lowest up."""
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


def first_index(nodes: NodeSet) -> int:
    """Returns the lowest index in a set that is not empty."""
    return next(indexes(nodes))


@dataclass(frozen=True)
class NodeCounts:
    """Holds a count for each node, such as its free GPUs. No count is below 0.

    The counts are stored by binary digit: `digits[n]` is the set of the nodes whose count has a 1 in digit n.
    """

    digits: tuple[NodeSet, ...] = ()

    @classmethod
    def from_mapping(cls, count_by_index: Mapping[int, int]) -> "NodeCounts":
        nodes_by_count: dict[int, NodeSet] = {}
        for node_index, count in count_by_index.items():
            if count > 0:
                nodes_by_count[count] = nodes_by_count.get(count, 0) | single(node_index)
        digits = [0] * max(nodes_by_count, default=0).bit_length()
        for count, nodes in nodes_by_count.items():
            for digit in indexes(count):
                digits[digit] |= nodes
        return cls(tuple(digits))

    def at(self, node_index: int) -> int:
        node = single(node_index)
        return sum(1 << digit for digit, nodes in enumerate(self.digits) if nodes & node)

    def sum(self, among: NodeSet) -> int:
        return sum((nodes & among).bit_count() << digit for digit, nodes in enumerate(self.digits))

    def slots(self, amount: int, among: NodeSet, enough: int) -> int:
        """Returns how many times an amount fits into these nodes' counts. It stops counting once it has `enough`."""
        slots, needed = 0, amount
        while slots < enough and (among := self.at_least(needed, among)):
            slots, needed = slots + among.bit_count(), needed + amount
        return slots

    def largest(self, among: NodeSet) -> int:
        """Returns the largest count of these nodes, or 0 if there are no nodes."""
        leaders = self.with_largest(among)
        return self.at(first_index(leaders)) if leaders else 0

    def with_largest(self, among: NodeSet) -> NodeSet:
        """Returns those of these nodes that have the largest count."""
        for nodes in reversed(self.digits):
            among = among & nodes or among
        return among

    def with_smallest(self, among: NodeSet) -> NodeSet:
        """Returns those of these nodes that have the smallest count."""
        for nodes in reversed(self.digits):
            among = among & ~nodes or among
        return among

    def at_least(self, minimum: int, among: NodeSet) -> NodeSet:
        """Returns those of these nodes whose count is at least `minimum`, by comparing from the highest digit down."""
        if minimum.bit_length() > len(self.digits):
            return 0
        greater, not_less = 0, among
        for digit in reversed(range(len(self.digits))):
            if minimum >> digit & 1:
                not_less &= self.digits[digit]
            else:
                greater |= not_less & self.digits[digit]
            if not not_less:
                break
        return greater | not_less

    def plus(self, node_index: int, change: int) -> "NodeCounts":
        """Returns a copy in which one node's count has changed."""
        old = self.at(node_index)
        new = max(0, old + change)
        digits = [*self.digits, *[0] * (new.bit_length() - len(self.digits))]
        for digit in indexes(old ^ new):
            digits[digit] ^= single(node_index)
        return NodeCounts(tuple(digits))
