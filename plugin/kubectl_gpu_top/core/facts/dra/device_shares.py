"""Consumable capacity: a device that serves several claims, each of which takes a part of what it has."""

from collections.abc import Sequence

from kubectl_gpu_top.core.facts import objects, quantities
from kubectl_gpu_top.core.facts.dra import api_objects


def fraction(device: api_objects.SliceDevice, share: api_objects.AllocatedDevice) -> float | None:
    """The largest part that it takes of any capacity. None if it takes none, as where sharing has no limit."""
    totals = {name: _number(each.value) for name, each in device.capacities.items()}
    parts = (_number(amount) / totals[name] for name, amount in share.consumed_capacity.items() if totals.get(name))
    return min(1.0, max(parts, default=0.0)) or None


def has_room(device: api_objects.SliceDevice, shares: Sequence[api_objects.AllocatedDevice]) -> bool:
    """For the smallest share that its policy allows."""
    least = {name: 0 if each.request_policy else 1 for name, each in device.capacities.items()}
    return serves(device, shares, dict(least))


def serves(
    device: api_objects.SliceDevice, shares: Sequence[api_objects.AllocatedDevice], asked: objects.Quantities
) -> bool:
    """Whether a request for these capacities can be added to the allocations that the device has."""
    capacities = device.capacities
    if not asked.keys() <= capacities.keys():
        return False
    if not device.body.allow_multiple_allocations:
        return not shares and all(_number(amount) <= _number(capacities[name].value) for name, amount in asked.items())
    if any(each.share_id is None for each in shares):  # allocated whole, before the driver began to share it
        return False
    for name, capacity in capacities.items():
        left = _number(capacity.value) - sum(_number(each.consumed_capacity.get(name, 0)) for each in shares)
        taken = _taken(capacity, asked.get(name))
        if taken is None or taken > left:
            return False
    return True


def _taken(capacity: api_objects.Capacity, asked: objects.Quantity | None) -> int | None:
    """The scheduler rounds a request up to what the policy allows. None if it allows nothing that large."""
    policy = capacity.request_policy or api_objects.RequestPolicy()
    if asked is None:
        return _number(capacity.value if policy.default is None else policy.default)
    amount = quantities.count(asked)
    if amount is not None and policy.valid_values:
        return min((each for each in map(_number, policy.valid_values) if each >= amount), default=None)
    if amount is not None and (limits := policy.valid_range):
        least = _number(limits.min)
        amount = max(amount, least)
        amount += (least - amount) % (_number(limits.step or 1) or 1)
        return None if limits.max is not None and amount > _number(limits.max) else amount
    return amount


def _number(quantity: objects.Quantity) -> int:
    return quantities.count(quantity) or 0
