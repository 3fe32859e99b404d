"""Applies DRA's consumable capacity, by which a device serves several claims that each take a part of it."""

from collections.abc import Sequence

from kubectl_gpu_top.core.facts import objects, quantities
from kubectl_gpu_top.core.facts.dra import api_objects


def fraction(device: api_objects.SliceDevice, share: api_objects.AllocatedDevice) -> float | None:
    """Returns the largest part that a share takes of any capacity, or None if it takes none."""
    totals = {name: _count_or_zero(capacity.value) for name, capacity in device.capacities.items()}
    parts = (
        _count_or_zero(amount) / totals[name] for name, amount in share.consumed_capacity.items() if totals.get(name)
    )
    return min(1.0, max(parts, default=0.0)) or None


def has_room(device: api_objects.SliceDevice, shares: Sequence[api_objects.AllocatedDevice]) -> bool:
    """Tells whether the device can serve the smallest share that its policy allows."""
    # A policy rounds 0 up to its minimum.
    smallest: objects.Quantities = {
        name: 0 if capacity.request_policy else 1 for name, capacity in device.capacities.items()
    }
    return serves(device, shares, smallest)


def serves(
    device: api_objects.SliceDevice, shares: Sequence[api_objects.AllocatedDevice], asked: objects.Quantities
) -> bool:
    """Tells whether a request for these capacities can be added to the allocations that the device has."""
    capacities = device.capacities
    if not asked.keys() <= capacities.keys():
        return False
    if not device.body.allow_multiple_allocations:
        return not shares and all(
            _count_or_zero(amount) <= _count_or_zero(capacities[name].value) for name, amount in asked.items()
        )
    if any(share.share_id is None for share in shares):  # It was allocated whole, before the driver began to share it.
        return False
    for name, capacity in capacities.items():
        left = _count_or_zero(capacity.value) - sum(
            _count_or_zero(share.consumed_capacity.get(name, 0)) for share in shares
        )
        taken = _amount_taken(capacity, asked.get(name))
        if taken is None or taken > left:
            return False
    return True


def _amount_taken(capacity: api_objects.Capacity, asked: objects.Quantity | None) -> int | None:
    """Rounds a request up to what the policy allows, as the scheduler does. Returns None if nothing is that large."""
    policy = capacity.request_policy or api_objects.RequestPolicy()
    if asked is None:  # A claim that names no amount takes the default, or else everything.
        return _count_or_zero(capacity.value if policy.default is None else policy.default)
    amount = quantities.count(asked)
    if amount is None:
        return None
    if policy.valid_values:
        return min((valid for valid in map(_count_or_zero, policy.valid_values) if valid >= amount), default=None)
    return _round_into_range(amount, policy.valid_range) if policy.valid_range else amount


def _round_into_range(amount: int, valid: api_objects.Range) -> int | None:
    least, step = _count_or_zero(valid.min), _count_or_zero(valid.step or 1) or 1
    amount = max(amount, least)
    amount += (least - amount) % step
    return None if valid.max is not None and amount > _count_or_zero(valid.max) else amount


def _count_or_zero(quantity: objects.Quantity) -> int:
    return quantities.count(quantity) or 0
