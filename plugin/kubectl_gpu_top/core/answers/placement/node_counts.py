"""Sets of nodes as the bits of an integer, so that asking about all nodes takes a few operations and no loop."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

Nodes = int  # bit n stands for the cluster's nth node


def of(places: Iterable[int]) -> Nodes:
    found = 0
    for place in places:
        found |= 1 << place
    return found


def places(nodes: Nodes) -> Iterator[int]:
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


@dataclass(frozen=True)
class NodeCounts:
    """A whole number for each node, at least 0. `digits[n]` is the nodes whose number has the binary digit n."""

    digits: tuple[Nodes, ...] = ()

    @classmethod
    def of(cls, by_place: Mapping[int, int]) -> "NodeCounts":
        alike: dict[int, Nodes] = {}
        for place, number in by_place.items():
            if number > 0:
                alike[number] = alike.get(number, 0) | 1 << place
        digits = [0] * max(alike, default=0).bit_length()
        for number, nodes in alike.items():
            for digit in places(number):
                digits[digit] |= nodes
        return cls(tuple(digits))

    def at(self, place: int) -> int:
        node = 1 << place
        return sum(1 << digit for digit, nodes in enumerate(self.digits) if nodes & node)

    def sum(self, among: Nodes) -> int:
        return sum((nodes & among).bit_count() << digit for digit, nodes in enumerate(self.digits))

    def most(self, among: Nodes) -> tuple[int, Nodes]:
        """The largest number, and the nodes that have it."""
        number = 0
        for digit in reversed(range(len(self.digits))):
            if having := among & self.digits[digit]:
                number, among = number | 1 << digit, having
        return number, among

    def at_least(self, number: int, among: Nodes) -> Nodes:
        if number.bit_length() > len(self.digits):
            return 0
        greater = 0
        for digit in reversed(range(len(self.digits))):
            if number >> digit & 1:
                among &= self.digits[digit]
            else:
                greater |= among & self.digits[digit]
            if not among:
                break
        return greater | among

    def plus(self, place: int, change: int) -> "NodeCounts":
        old = self.at(place)
        new = max(0, old + change)
        digits = [*self.digits, *[0] * (new.bit_length() - len(self.digits))]
        for digit in places(old ^ new):
            digits[digit] ^= 1 << place
        return NodeCounts(tuple(digits))
