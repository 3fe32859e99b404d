"""Which devices can be had at once, where they overlap: a card, its slices in every placement, and its twin."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

K = TypeVar("K")
Name = tuple[str, ...]
Needs = Mapping[Name, int]
_Vector = tuple[int, ...]

_MAX_STEPS = 20_000  # a MIG card takes a few dozen


def fits(needs: Needs, room: Mapping[Name, int]) -> bool:
    return all(amount <= room.get(name, 0) for name, amount in needs.items())


def most_at_once(candidates: Mapping[K, Needs], room: Mapping[Name, int]) -> tuple[list[K], bool]:
    """The largest set that has room, and whether it is certain that none is larger."""
    chosen, certain = [], True
    for group in _overlapping({key: needs for key, needs in candidates.items() if fits(needs, room)}):
        names = sorted({name for key in group for name in candidates[key]})
        group.sort(key=lambda key: sum(amount / room[name] for name, amount in candidates[key].items() if amount))
        vectors = tuple(tuple(candidates[key].get(name, 0) for name in names) for key in group)
        places, exact = _search(vectors, tuple(room.get(name, 0) for name in names))
        chosen += [group[place] for place in places]
        certain &= exact
    return chosen, certain


def after(room: Mapping[Name, int], taken: Iterable[Needs]) -> Counter[Name]:
    left = Counter(room)
    for needs in taken:
        left.subtract(needs)
    return left


def _overlapping(candidates: Mapping[K, Needs]) -> list[list[K]]:
    """Groups that share no counter with each other."""
    leaders: dict[Name, Name] = {}

    def leader(name: Name) -> Name:
        while name in leaders:
            name = leaders[name]
        return name

    for needs in candidates.values():
        found = sorted(set(map(leader, needs)))
        leaders.update((each, found[0]) for each in found[1:])
    groups = defaultdict(list)
    for key, needs in candidates.items():
        groups[leader(next(iter(needs))) if needs else key].append(key)
    return list(groups.values())


@functools.lru_cache(maxsize=4096)
def _search(devices: tuple[_Vector, ...], whole: _Vector) -> tuple[_Vector, bool]:
    """Branch and bound. Cards of one model in one state give the same question, hence the cache."""
    best: _Vector = ()
    stack: list[tuple[_Vector, _Vector, _Vector]] = [((), tuple(range(len(devices))), whole)]
    for _ in range(_MAX_STEPS):
        if not stack:
            break
        chosen, rest, room = stack.pop()
        best = max(best, chosen, key=len)
        least = (min(column) for column in zip(*(devices[place] for place in rest), strict=True))
        bound = min([len(rest), *(left // need for left, need in zip(room, least, strict=False) if need)])
        if len(chosen) + bound > len(best):
            smaller = tuple(left - need for left, need in zip(room, devices[rest[0]], strict=True))
            fitting = tuple(place for place in rest[1:] if all(map(int.__le__, devices[place], smaller)))
            stack += [(chosen, rest[1:], room), ((*chosen, rest[0]), fitting, smaller)]
    return best, not stack
