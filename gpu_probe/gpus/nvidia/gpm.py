"""Reads GPU performance monitoring (GPM), on Hopper and later. It is the only source of a MIG slice's load."""

import math
import time
from typing import Any

import pynvml

from gpu_probe import wire
from gpu_probe.gpus.nvidia import calls

_MIN_GAP_SECONDS = 0.105  # The driver wants more than 100 ms between two samples.
_METRICS = (1, 2, 5)  # These measure any work, SM activity and tensor activity.
_PCIE_METRICS = (20, 21)  # These measure what was sent and received, in MiB a second.


class Meter:
    """Measures a card, or one of its GPU instances, from each reading to the next."""

    def __init__(self, gpu_instance: int | None = None) -> None:
        self._gpu_instance = gpu_instance
        self._samples: list[Any] = []
        self._sampled_at: float | None = None

    def start(self, card: Any) -> None:
        """Takes the first sample, unless there is one. Meters that start together wait only once."""
        if self._sampled_at is not None:
            return
        support = calls.query(pynvml.nvmlGpmQueryDeviceSupport, card)
        if not (support and support.isSupportedDevice):
            return
        while len(self._samples) < 2 and (sample := calls.query(pynvml.nvmlGpmSampleAlloc)):
            self._samples.append(sample)
        if len(self._samples) == 2:
            self._sample(card)

    def read(self, card: Any, reading: wire.Reading) -> None:
        """Takes another sample, and fills in the activity between the last two."""
        if self._sampled_at is None:
            return
        time.sleep(max(0.0, self._sampled_at + _MIN_GAP_SECONDS - time.monotonic()))
        if not self._sample(card):
            return
        if values := self._measure(_METRICS):
            busy, reading.sm_percent, reading.tensor_percent = map(_percent, values)
            if self._gpu_instance is not None:
                reading.utilization_percent = busy

    def pcie_bytes_per_second(self) -> float | None:
        """Returns the PCIe traffic, in both directions, during the latest reading."""
        if self._sampled_at is None:
            return None
        known = [value for value in self._measure(_PCIE_METRICS) if value is not None and value >= 0]
        return round(sum(known) * 2**20) if len(known) == len(_PCIE_METRICS) else None

    def _measure(self, metrics: tuple[int, ...]) -> list[float | None]:
        """Returns these metrics between the two samples, or nothing if the call fails."""
        query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(metrics)
        query.sample1, query.sample2 = self._samples
        for position, metric in enumerate(metrics):
            query.metrics[position].metricId = metric
        if not calls.query(pynvml.nvmlGpmMetricsGet, query):
            return []
        return [
            result.value if result.nvmlReturn == pynvml.NVML_SUCCESS and math.isfinite(result.value) else None
            for result in query.metrics[: len(metrics)]
        ]

    def close(self) -> None:
        while self._samples:
            calls.query(pynvml.nvmlGpmSampleFree, self._samples.pop())
        self._sampled_at = None

    def _sample(self, card: Any) -> bool:
        """Overwrites the older sample, and makes it the second. Returns whether that worked."""
        self._samples.reverse()
        if self._gpu_instance is None:
            _, code = calls.attempt(pynvml.nvmlGpmSampleGet, card, self._samples[1])
        else:
            _, code = calls.attempt(pynvml.nvmlGpmMigSampleGet, card, self._gpu_instance, self._samples[1])
        self._sampled_at = time.monotonic() if code is None else None
        return code is None


def _percent(value: float | None) -> float | None:
    return None if value is None else round(min(100.0, max(0.0, value)), 2)
