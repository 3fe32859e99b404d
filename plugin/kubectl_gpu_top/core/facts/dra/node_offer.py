"""One node's DRA devices, and which of them a new claim could get."""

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
    result: api_objects.AllocatedDevice
    pods: list[str]  # by UID
    claim: str  # namespace/name


def blocks(taint: api_objects.Taint, tolerations: Iterable[api_objects.Toleration] = ()) -> bool:
    return taint.effect in ("NoSchedule", "NoExecute") and not any(
        each.key in ("", taint.key)
        and each.effect in ("", taint.effect)
        and (each.operator == "Exists" or each.value == taint.value)
        for each in tolerations
    )


class Offer:
    def __init__(
        self,
        devices: dict[Key, api_objects.SliceDevice],
        shares: dict[Key, list[Share]],
        counter_sets: Mapping[Key, api_objects.CounterSet],
        by_rules: Mapping[Key, list[tuple[api_objects.Taint, bool]]],
        by_driver: Mapping[str, str],
    ) -> None:
        self.devices, self.shares = devices, shares
        self.cards = published_devices.cards(devices)
        # Why it is unknown whether a device can be had.
        self.why_unknown = {key: by_driver[key[0]] for key in devices if key[0] in by_driver}
        self._taints = {key: list(device.body.taints) for key, device in devices.items()}
        self._needs: dict[Key, dict[shared_counters.Name, int]] = {key: {} for key in devices}
        self._cluster: dict[shared_counters.Name, int] = {}
        for key in devices:
            self._add_counters(key, counter_sets)
            self._taints[key] += [taint for taint, certain in by_rules[key] if certain]
            if any(blocks(taint) and not certain for taint, certain in by_rules[key]):
                self.why_unknown[key] = _UNCLEAR_RULE
        self._add_cards()
        self._room = shared_counters.after(self._cluster, (self._needs[key] for key in shares))

    def _add_counters(self, key: Key, counter_sets: Mapping[Key, api_objects.CounterSet]) -> None:
        for drawn in self.devices[key].body.consumes_counters:
            source = counter_sets.get((*key[:2], drawn.counter_set))
            if source is None or not drawn.counters.keys() <= source.counters.keys():
                self.why_unknown[key] = _NO_COUNTERS
                continue
            for counter, amount in drawn.counters.items():
                name = (*key[:2], source.name, counter)
                self._cluster[name] = quantities.count(source.counters[counter].value) or 0
                self._needs[key][name] = quantities.count(amount.value) or 0

    def _add_cards(self) -> None:
        """With or without the driver's counters, a whole card leaves nothing for its slices or its twin."""
        on_card = defaultdict(list)
        for key, card in self.cards.items():
            on_card[card].append(key)
        for card, keys in on_card.items():
            for key in keys if card and len(keys) > 1 else ():
                self._cluster[key[0], card or ""] = len(keys)
                self._needs[key][key[0], card or ""] = 1 if published_devices.is_slice(self.devices[key]) else len(keys)

    def card(self, key: Key) -> str:
        """A slice whose card is unknown stands for itself."""
        return self.cards[key] or "/".join(key)

    def is_tainted(self, key: Key, tolerations: Sequence[api_objects.Toleration] = ()) -> bool:
        return any(blocks(taint, tolerations) for taint in self._taints[key])

    def is_free(self, key: Key) -> bool:
        """Taken alone: free devices may overlap each other."""
        return (
            key not in self.shares and not self.is_tainted(key) and shared_counters.fits(self._needs[key], self._room)
        )

    def has_room(self, key: Key) -> bool:
        """Whether a device that is held can serve one more claim."""
        held = self._results(key)
        return bool(held) and not self.is_tainted(key) and device_shares.has_room(self.devices[key], held)

    @functools.cached_property
    def layout(self) -> list[Key]:
        """Devices that can all exist at once, so that no part of a card is counted twice.

        They are those that are held; then whole cards; then as many slices as fit in what is left. Twins, and then
        tainted devices, stand only for what nothing else does.
        """
        ranks: dict[tuple[bool, bool, bool], dict[Key, shared_counters.Needs]] = defaultdict(dict)
        barred = {self.cards[key] for key in self.devices if self.is_tainted(key)}
        for key, device in sorted(self.devices.items()):
            if key not in self.shares:
                twin = published_devices.is_passthrough(device)
                tainted = self.is_tainted(key) or (twin and self.cards[key] in barred)
                ranks[tainted, twin, published_devices.is_slice(device)][key] = self._needs[key]
        chosen, room = list(self.shares), self._room
        for _, candidates in sorted(ranks.items()):
            more, _ = shared_counters.most_at_once(candidates, room)
            chosen, room = chosen + more, shared_counters.after(room, map(self._needs.__getitem__, more))
        return sorted(chosen)

    def most_for(
        self, keys: Iterable[Key], tolerations: Sequence[api_objects.Toleration], capacity: objects.Quantities
    ) -> int | None:
        """How many of these devices one request could get."""
        able = [
            key
            for key in keys
            if not self.is_tainted(key, tolerations)
            and device_shares.serves(self.devices[key], self._results(key), capacity)
        ]
        needs = {key: {} if key in self.shares else self._needs[key] for key in able}
        chosen, certain = shared_counters.most_at_once(needs, self._room)
        return len(chosen) if certain and self.why_unknown.keys().isdisjoint(able) else None

    def fractions(self, key: Key) -> dict[str, float]:
        """Each pod's part of a device, by UID, where its claims state one."""
        found: dict[str, float] = defaultdict(float)
        for result, pods, _ in self.shares.get(key, ()):
            if part := device_shares.fraction(self.devices[key], result):
                for uid in pods:
                    found[uid] += part / len(pods)
        return found

    def _results(self, key: Key) -> list[api_objects.AllocatedDevice]:
        return [each.result for each in self.shares.get(key, ())]
