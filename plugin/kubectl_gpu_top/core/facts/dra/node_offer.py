"""Holds one node's DRA devices, and tells which of them a new claim could get."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kubectl_gpu_top.core.facts import objects, quantities
from kubectl_gpu_top.core.facts.dra import api_objects, device_shares, published_devices, shared_counters

Key = published_devices.Key

_NO_COUNTERS = "a DRA device draws on counters that no ResourceSlice has"
_UNCLEAR_RULE = "a DeviceTaintRule has a selector that isn't understood"


class Share(NamedTuple):
    """Records one claim's allocation of a device."""

    result: api_objects.AllocatedDevice
    pods: list[str]  # These are the UIDs of the pods that use the claim.
    claim: str  # This is the claim's namespace/name.


class RuleTaint(NamedTuple):
    """Holds a taint from a DeviceTaintRule. It is not certain if the rule's selector isn't understood."""

    taint: api_objects.Taint
    is_certain: bool


def blocks(taint: api_objects.Taint, tolerations: Iterable[api_objects.Toleration] = ()) -> bool:
    """Tells whether a taint keeps a device from a request with these tolerations."""
    return taint.effect in ("NoSchedule", "NoExecute") and not any(
        toleration.key in ("", taint.key)
        and toleration.effect in ("", taint.effect)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
        for toleration in tolerations
    )


class Offer:
    """Devices that overlap, such as a card and its slices, draw on shared counters, so not all can be had at once."""

    def __init__(
        self,
        devices: dict[Key, api_objects.SliceDevice],
        shares: dict[Key, list[Share]],
        counter_sets: Mapping[Key, api_objects.CounterSet],
        rule_taints: Mapping[Key, list[RuleTaint]],
        why_unknown_by_driver: Mapping[str, str],
    ) -> None:
        self.devices, self.shares = devices, shares
        self.cards = published_devices.cards(devices)
        # It says, for each device, why it is unknown whether a claim could get it.
        self.why_unknown = {key: why_unknown_by_driver[key[0]] for key in devices if key[0] in why_unknown_by_driver}
        self._taints = {key: list(device.body.taints) for key, device in devices.items()}
        self._consumption: dict[Key, dict[shared_counters.Name, int]] = {key: {} for key in devices}
        self._counter_totals: dict[shared_counters.Name, int] = {}
        for key in devices:
            self._add_driver_counters(key, counter_sets)
            self._add_rule_taints(key, rule_taints[key])
        self._add_card_counters()
        self._counters_left = shared_counters.after(self._counter_totals, (self._consumption[key] for key in shares))

    def card(self, key: Key) -> str:
        """Returns a name for the device's physical card. A slice whose card is unknown stands for itself."""
        return self.cards[key] or "/".join(key)

    def is_tainted(self, key: Key, tolerations: Sequence[api_objects.Toleration] = ()) -> bool:
        return any(blocks(taint, tolerations) for taint in self._taints[key])

    def is_free(self, key: Key) -> bool:
        """Tells whether a claim could get this device alone. Free devices may overlap each other."""
        if key in self.shares or self.is_tainted(key):
            return False
        return shared_counters.fits(self._consumption[key], self._counters_left)

    def has_room(self, key: Key) -> bool:
        """Tells whether a device that is held can serve one more claim."""
        allocations = self._allocations(key)
        return bool(allocations) and not self.is_tainted(key) and device_shares.has_room(self.devices[key], allocations)

    @functools.cached_property
    def layout(self) -> list[Key]:
        """Returns devices that can all exist at once, so that no part of a card is counted twice.

        The held devices are taken first, then whole cards, and then as many slices as fit in what is left. Passthrough
        devices, and after them tainted ones, stand only for what no other device does.
        """
        tainted_cards = {self.cards[key] for key in self.devices if self.is_tainted(key)}
        by_rank: dict[tuple[bool, bool, bool], dict[Key, shared_counters.Consumption]] = defaultdict(dict)
        for key, device in sorted(self.devices.items()):
            if key not in self.shares:
                is_passthrough = published_devices.is_passthrough(device)
                is_tainted = self.is_tainted(key) or (is_passthrough and self.cards[key] in tainted_cards)
                by_rank[is_tainted, is_passthrough, published_devices.is_slice(device)][key] = self._consumption[key]
        chosen, left = list(self.shares), self._counters_left
        for _, candidates in sorted(by_rank.items()):
            added, _ = shared_counters.most_at_once(candidates, left)
            chosen += added
            left = shared_counters.after(left, (self._consumption[key] for key in added))
        return sorted(chosen)

    def most_for(
        self, keys: Iterable[Key], tolerations: Sequence[api_objects.Toleration], capacity: objects.Quantities
    ) -> int | None:
        """Returns how many of these devices one request could get, or None if that is unknown."""
        usable = [
            key
            for key in keys
            if not self.is_tainted(key, tolerations)
            and device_shares.serves(self.devices[key], self._allocations(key), capacity)
        ]
        # A device that is shared already has drawn on its counters.
        consumption = {key: {} if key in self.shares else self._consumption[key] for key in usable}
        chosen, is_certain = shared_counters.most_at_once(consumption, self._counters_left)
        return len(chosen) if is_certain and self.why_unknown.keys().isdisjoint(usable) else None

    def fractions(self, key: Key) -> dict[str, float]:
        """Returns each pod's part of a device by the pod's UID, where its claims state one."""
        fractions: dict[str, float] = defaultdict(float)
        for share in self.shares.get(key, ()):
            if fraction := device_shares.fraction(self.devices[key], share.result):
                for uid in share.pods:
                    fractions[uid] += fraction / len(share.pods)
        return fractions

    def _allocations(self, key: Key) -> list[api_objects.AllocatedDevice]:
        return [share.result for share in self.shares.get(key, ())]

    def _add_rule_taints(self, key: Key, rule_taints: list[RuleTaint]) -> None:
        for taint, is_certain in rule_taints:
            if is_certain:
                self._taints[key].append(taint)
            elif blocks(taint):
                self.why_unknown[key] = _UNCLEAR_RULE

    def _add_driver_counters(self, key: Key, counter_sets: Mapping[Key, api_objects.CounterSet]) -> None:
        driver, pool, _ = key
        for consumed in self.devices[key].body.consumes_counters:
            counter_set = counter_sets.get((driver, pool, consumed.counter_set))
            if counter_set is None or not consumed.counters.keys() <= counter_set.counters.keys():
                self.why_unknown[key] = _NO_COUNTERS
                continue
            for counter, amount in consumed.counters.items():
                name = (driver, pool, counter_set.name, counter)
                self._counter_totals[name] = quantities.count(counter_set.counters[counter].value) or 0
                self._consumption[key][name] = quantities.count(amount.value) or 0

    def _add_card_counters(self) -> None:
        """Adds a counter of our own for each card with several devices, since a driver need not publish any.

        A slice takes one unit of it, and a whole card takes all, so that it leaves nothing for the other devices.
        """
        devices_by_card = defaultdict(list)
        for key, card in self.cards.items():
            if card:
                devices_by_card[card].append(key)
        for card, keys in devices_by_card.items():
            if len(keys) == 1:
                continue
            for key in keys:
                name = (key[0], card)
                self._counter_totals[name] = len(keys)
                self._consumption[key][name] = 1 if published_devices.is_slice(self.devices[key]) else len(keys)
