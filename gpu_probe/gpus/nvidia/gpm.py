"""GPU performance monitoring, on Hopper and later: SM and tensor activity, and all there is for MIG slices."""

import math
import time
from typing import Any

import pynvml

from gpu_probe import wire
from gpu_probe.gpus.nvidia import calls

_MIN_GAP_SECONDS = 0.105  # the driver wants more than 100 ms between two samples
_METRICS = (1, 2, 5)  # any work, SM activity, tensor activity


class Meter:
    """Measures a card, or one of its GPU instances, from each reading to the next."""

    def __init__(self, gpu_instance: int | None = None) -> None:
        self._gpu_instance = gpu_instance
        self._samples: list[Any] = []
        self._sampled_at: float | None = None

    def start(self, card: Any) -> None:
        """Take the first sample, unless there is one. Meters that start together wait only once."""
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
        if self._sampled_at is None:
            return
        time.sleep(max(0.0, self._sampled_at + _MIN_GAP_SECONDS - time.monotonic()))
        if not self._sample(card):
            return
        query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(_METRICS)
        query.sample1, query.sample2 = self._samples
        for position, metric in enumerate(_METRICS):
            query.metrics[position].metricId = metric
        if calls.query(pynvml.nvmlGpmMetricsGet, query):
            busy, reading.sm_percent, reading.tensor_percent = map(_percent, query.metrics[: len(_METRICS)])
            if self._gpu_instance is not None:
                reading.utilization_percent = busy

    def close(self) -> None:
        while self._samples:
            calls.query(pynvml.nvmlGpmSampleFree, self._samples.pop())
        self._sampled_at = None

    def _sample(self, card: Any) -> bool:
        """Overwrite the older sample, and make it the second."""
        self._samples.reverse()
        if self._gpu_instance is None:
            _, code = calls.attempt(pynvml.nvmlGpmSampleGet, card, self._samples[1])
        else:
            _, code = calls.attempt(pynvml.nvmlGpmMigSampleGet, card, self._gpu_instance, self._samples[1])
        self._sampled_at = time.monotonic() if code is None else None
        return code is None


def _percent(metric: Any) -> float | None:
    if metric.nvmlReturn != pynvml.NVML_SUCCESS or not math.isfinite(metric.value):
        return None
    return round(min(100.0, max(0.0, float(metric.value))), 2)
