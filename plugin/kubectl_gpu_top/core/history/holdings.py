"""What one pod made of one device over a past window."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from kubectl_gpu_top.core.answers import prices, waste
from kubectl_gpu_top.core.facts import resources
from kubectl_gpu_top.core.history import grids, promql

# With less of a device than this, its load is not the holder's own. A handover shares one slot; sharing halves all.
OWN_SHARE = 0.75
_LEAST_EXPLAINED = 0.1
Steps = dict[int, float]


@dataclass(frozen=True)
class Device:
    node: str
    uuid: str
    name: str | None
    model: str | None
    profile: str | None
    card_fraction: float | None


def device(labels: dict[str, str]) -> Device:
    node = next((labels[name] for name in promql.NODE_LABELS if name in labels), waste.NO_VALUE)
    card, profile, name = labels.get("modelName"), labels.get("GPU_I_PROFILE"), labels.get("gpu")
    if instance := labels.get("GPU_I_ID"):
        fraction = resources.profile_fraction(f"{card} {profile}")
        return Device(node, labels["UUID"], name and f"{name}/gi{instance}", card, profile, fraction)
    return Device(node, labels["UUID"], name, card, None, 1.0)


@dataclass
class Card:
    """A physical card, held or not."""

    uuid: str
    model: str | None
    nodes: set[str] = field(default_factory=set)
    slots: Steps = field(default_factory=dict)  # in which it reported
    unheld_load: float | None = None  # in slots of the whole card at full load, while a device of it had no holder


@dataclass
class Holding:
    """One pod on one device, by step. A step without a reading is absent.

    The readings are the whole device's. In the steps of `device_utilization`, `utilization` and `peak` are the pod's
    own, and in those of `device_used_mebibytes`, `used_mebibytes` is.
    """

    device: Device
    namespace: str
    pod: str
    final_share: float | None = None  # of the device, if the pod still held it when the window ended
    slots: Steps = field(default_factory=dict)
    shares: Steps = field(default_factory=dict)  # slots, each divided among its holders
    measured: Steps = field(default_factory=dict)  # slots with a utilisation
    utilization: Steps = field(default_factory=dict)
    peak: Steps = field(default_factory=dict)
    encoder: Steps = field(default_factory=dict)
    decoder: Steps = field(default_factory=dict)
    used_mebibytes: Steps = field(default_factory=dict)
    peak_used_mebibytes: Steps = field(default_factory=dict)
    free_mebibytes: Steps = field(default_factory=dict)
    device_utilization: Steps = field(default_factory=dict)
    device_used_mebibytes: Steps = field(default_factory=dict)
    device_shares: Steps = field(default_factory=dict)  # of all the device's holders

    def mean(self, values: Steps, weights: Steps | None = None) -> float | None:
        weights = weights or self.slots
        total = sum(weights.get(step, 0) for step in values)
        if not total:
            return None
        # Rounded, so that a ratio that was scaled to a threshold's value isn't just under it.
        return round(sum(value * weights.get(step, 0) for step, value in values.items()) / total, 9)

    def during(self, steps: Collection[int]) -> "Holding":
        """The part of it that lies in these steps."""
        part = dataclasses.replace(self, final_share=self.final_share if max(self.slots) in steps else None)
        for name, values in vars(self).items():
            if isinstance(values, dict):
                setattr(part, name, {step: values[step] for step in steps if step in values})
        return part

    def hours(self, grid: grids.Grid) -> float:
        """Of a whole card."""
        return sum(self.shares.values()) * (self.device.card_fraction or 0) * grid.slot_seconds / 3600

    def video(self, step: int) -> float:
        return max(self.encoder.get(step, 0), self.decoder.get(step, 0))

    def idle_steps(self, grid: grids.Grid, threshold: float) -> set[int]:
        """The measured steps of the periods whose mean is under the threshold."""
        periods = defaultdict(list)
        for step in self.utilization:
            periods[grid.period(step)].append(step)
        idle: set[int] = set()
        for steps in periods.values():
            loads = (self.utilization, self.encoder, self.decoder)
            means = (self.mean({step: load.get(step, 0) for step in steps}, self.measured) for load in loads if load)
            if all((mean or 0) < threshold for mean in means):
                idle.update(steps)
        return idle

    @property
    def memory_total_bytes(self) -> int | None:
        used, free = self.mean(self.used_mebibytes | self.device_used_mebibytes), self.mean(self.free_mebibytes)
        return None if used is None or free is None else round(used + free) << 20

    def price(self, table: prices.Table) -> prices.Price | None:
        """Of the whole card. DCGM's used and free leave out what the driver reserves, so memory is rounded up."""
        memory = None if self.device.profile else self.memory_total_bytes
        return table.find(self.device.model, memory and math.ceil(memory / 2**30) << 30)


def settle(holdings: Iterable[Holding]) -> None:
    """Compares the holders of each device. An exporter that can't tell whose a process is gives every pod 0, so where
    pods' own loads explain almost none of the device's, they are given the device's."""
    by_device = defaultdict(list)
    for each in holdings:
        by_device[each.device].append(each)
    for sharers in by_device.values():
        held: Steps = defaultdict(float)
        surplus: Steps = defaultdict(float)
        for each in sharers:
            each.device_shares = held
            for step, share in each.shares.items():
                held[step] += share
            for step, load in each.device_utilization.items():
                own = each.utilization.get(step, 0) * each.measured.get(step, 0)
                surplus[step] += own - _LEAST_EXPLAINED * load * each.shares.get(step, 0)
        for each in sharers:
            for step in [step for step in each.device_utilization if surplus[step] < 0]:
                each.utilization[step] = each.device_utilization.pop(step)
                each.peak[step] = max(each.peak.get(step, 0), each.utilization[step])
