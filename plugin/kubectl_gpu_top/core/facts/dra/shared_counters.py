"""Finds the most devices that can be had at once where they overlap, as a card does with its possible MIG slices.

Overlapping devices draw on the same counters, and a set of devices fits if it overdraws none.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

Device = TypeVar("Device")
Name = tuple[str, ...]  # It names a counter.
Consumption = Mapping[Name, int]
_Amounts = tuple[int, ...]  # It has one amount for each counter, in a fixed order.
_Indexes = tuple[int, ...]

_MAX_STEPS = 20_000  # A MIG card takes a few dozen.


def fits(consumption: Consumption, left: Mapping[Name, int]) -> bool:
    return all(amount <= left.get(name, 0) for name, amount in consumption.items())


def after(available: Mapping[Name, int], taken: Iterable[Consumption]) -> Counter[Name]:
    """Returns what is left of each counter after these devices have drawn on it."""
    left = Counter(available)
    for consumption in taken:
        left.subtract(consumption)
    return left


def most_at_once(candidates: Mapping[Device, Consumption], left: Mapping[Name, int]) -> tuple[list[Device], bool]:
    """Returns the largest set of devices that fits, and whether it is certain that no larger one does."""

    def relative_size(device: Device) -> float:
        return sum(amount / left[name] for name, amount in candidates[device].items() if amount)

    chosen, is_certain = [], True
    fitting = {device: consumption for device, consumption in candidates.items() if fits(consumption, left)}
    for group in _overlapping_groups(fitting):
        group.sort(key=relative_size)  # With the small devices first, the search finds a large set early.
        names = sorted({name for device in group for name in candidates[device]})
        amounts = tuple(tuple(candidates[device].get(name, 0) for name in names) for device in group)
        indexes, is_complete = _search(amounts, tuple(left.get(name, 0) for name in names))
        chosen += [group[index] for index in indexes]
        is_certain &= is_complete
    return chosen, is_certain


def _overlapping_groups(candidates: Mapping[Device, Consumption]) -> list[list[Device]]:
    """Splits the devices into groups that share no counter, so that each group can be searched alone."""
    merged_into: dict[Name, Name] = {}

    def group_of(name: Name) -> Name:
        while name in merged_into:
            name = merged_into[name]
        return name

    for consumption in candidates.values():
        touched = sorted(set(map(group_of, consumption)))
        merged_into.update((name, touched[0]) for name in touched[1:])
    groups = defaultdict(list)
    for device, consumption in candidates.items():
        groups[group_of(next(iter(consumption))) if consumption else device].append(device)
    return list(groups.values())


@functools.lru_cache(maxsize=4096)
def _search(devices: tuple[_Amounts, ...], available: _Amounts) -> tuple[_Indexes, bool]:
    """Returns the indexes of the largest set of devices that fits, and whether the search ran to its end.

    It tries each device in and out, and gives up a branch that can't beat the best set so far. Cards of one model in
    one state ask the same question, which is why the result is cached.
    """
    best: _Indexes = ()
    branches: list[tuple[_Indexes, _Indexes, _Amounts]] = [((), tuple(range(len(devices))), available)]
    for _ in range(_MAX_STEPS):
        if not branches:
            break
        chosen, undecided, left = branches.pop()
        best = max(best, chosen, key=len)
        if len(chosen) + _upper_bound([devices[index] for index in undecided], left) <= len(best):
            continue
        first, others = undecided[0], undecided[1:]
        left_with_first = tuple(amount - taken for amount, taken in zip(left, devices[first], strict=True))
        still_fitting = tuple(index for index in others if all(map(int.__le__, devices[index], left_with_first)))
        branches += [(chosen, others, left), ((*chosen, first), still_fitting, left_with_first)]
    return best, not branches


def _upper_bound(devices: list[_Amounts], left: _Amounts) -> int:
    """Returns how many of the devices would fit if each took only the least that any takes of each counter."""
    least = (min(amounts) for amounts in zip(*devices, strict=True))
    return min([len(devices), *(amount // taken for amount, taken in zip(left, least, strict=False) if taken)])
