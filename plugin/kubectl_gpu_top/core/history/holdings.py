"""Records what one pod made of one device over a past window."""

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
_LEAST_EXPLAINED = 0.1  # Pods' own loads are believed only if they explain this part of their device's load.
Steps = dict[int, float]  # The key is a step's index.


@dataclass(frozen=True)
class Device:
    node: str
    uuid: str
    name: str | None
    model: str | None
    profile: str | None
    card_fraction: float | None


def device(labels: dict[str, str]) -> Device:
    """Returns the card or the MIG slice that a series with these labels is about."""
    node = next((labels[name] for name in promql.NODE_LABELS if name in labels), waste.NO_VALUE)
    card, profile, name = labels.get("modelName"), labels.get("GPU_I_PROFILE"), labels.get("gpu")
    if instance := labels.get("GPU_I_ID"):
        fraction = resources.profile_fraction(f"{card} {profile}")
        return Device(node, labels["UUID"], name and f"{name}/gi{instance}", card, profile, fraction)
    return Device(node, labels["UUID"], name, card, None, 1.0)


@dataclass
class CardHistory:
    """Records when a physical card was there, whether or not it was held."""

    uuid: str
    model: str | None
    nodes: set[str] = field(default_factory=set)
    slots: Steps = field(default_factory=dict)  # It reported in this many slots of each step.
    unheld_load: float | None = None  # This is the work done without a holder, in slots of the card at full load.


@dataclass
class Holding:
    """Records one pod on one device, by step. A step without a reading is absent.

    The readings are the whole device's. In the steps of `device_utilization`, `utilization` and `peak` are the pod's
    own, and in those of `device_used_mebibytes`, `used_mebibytes` is.
    """

    device: Device
    namespace: str
    pod: str
    final_share: float | None = None  # This is the pod's part of the device, if it still held it at the end.
    slots: Steps = field(default_factory=dict)
    shares: Steps = field(default_factory=dict)  # Each slot is divided among its holders.
    measured: Steps = field(default_factory=dict)  # These slots have a utilisation.
    utilization: Steps = field(default_factory=dict)
    peak: Steps = field(default_factory=dict)
    encoder: Steps = field(default_factory=dict)
    decoder: Steps = field(default_factory=dict)
    used_mebibytes: Steps = field(default_factory=dict)
    peak_used_mebibytes: Steps = field(default_factory=dict)
    free_mebibytes: Steps = field(default_factory=dict)
    device_utilization: Steps = field(default_factory=dict)
    device_used_mebibytes: Steps = field(default_factory=dict)
    device_shares: Steps = field(default_factory=dict)  # These are the shares of all the device's holders.

    def mean(self, values: Steps, weights: Steps | None = None) -> float | None:
        """Returns the mean over the steps, weighted by default by the slots for which the device was held."""
        weights = weights or self.slots
        total = sum(weights.get(step, 0) for step in values)
        if not total:
            return None
        # The mean is rounded, so that a ratio that was scaled to a threshold's value isn't just under it.
        return round(sum(value * weights.get(step, 0) for step, value in values.items()) / total, 9)

    def during(self, steps: Collection[int]) -> "Holding":
        """Returns the part of the holding that lies in these steps."""
        part = dataclasses.replace(self, final_share=self.final_share if max(self.slots) in steps else None)
        for name, values in vars(self).items():
            if isinstance(values, dict):
                setattr(part, name, {step: values[step] for step in steps if step in values})
        return part

    def hours(self, grid: grids.Grid) -> float:
        """Returns the pod's share of the device, in hours of a whole card."""
        return sum(self.shares.values()) * (self.device.card_fraction or 0) * grid.slot_seconds / 3600

    def video(self, step: int) -> float:
        """Returns the load of the busier video engine in a step."""
        return max(self.encoder.get(step, 0), self.decoder.get(step, 0))

    def idle_steps(self, grid: grids.Grid, threshold: float) -> set[int]:
        """Returns the measured steps of the hours whose mean load is under the threshold."""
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
    def mean_video_percent(self) -> float | None:
        return self.mean({step: self.video(step) for step in self.encoder | self.decoder})

    @property
    def is_shared(self) -> bool:
        """Tells whether other pods held the device for more of this pod's time than a handover explains."""
        return sum(self.shares.values()) < OWN_SHARE * sum(self.slots.values())

    @property
    def memory_total_bytes(self) -> int | None:
        used, free = self.mean(self.used_mebibytes | self.device_used_mebibytes), self.mean(self.free_mebibytes)
        return None if used is None or free is None else round(used + free) << 20

    def price(self, table: prices.Table) -> prices.Price | None:
        """Returns the whole card's price. DCGM leaves out the memory that the driver reserves, so it is rounded up."""
        memory = None if self.device.profile else self.memory_total_bytes
        return table.find(self.device.model, memory and math.ceil(memory / 2**30) << 30)


def compare_sharers(holdings: Iterable[Holding]) -> None:
    """Tells each holding the shares of all its device's holders, and drops loads per pod that can't be right.

    An exporter that can't tell whose a process is gives every pod 0. So where the pods' own loads explain almost
    none of the device's, each pod is given the device's load.
    """
    by_device = defaultdict(list)
    for held in holdings:
        by_device[held.device].append(held)
    for sharers in by_device.values():
        all_shares: Steps = defaultdict(float)
        surplus: Steps = defaultdict(float)
        for held in sharers:
            held.device_shares = all_shares
            for step, share in held.shares.items():
                all_shares[step] += share
            for step, load in held.device_utilization.items():
                pod_load = held.utilization.get(step, 0) * held.measured.get(step, 0)
                surplus[step] += pod_load - _LEAST_EXPLAINED * load * held.shares.get(step, 0)
        for held in sharers:
            for step in [step for step in held.device_utilization if surplus[step] < 0]:
                held.utilization[step] = held.device_utilization.pop(step)
                held.peak[step] = max(held.peak.get(step, 0), held.utilization[step])
