"""Measures how busy a card is: now on the first sample, and since the previous sample on every later one.

The driver keeps about 12 seconds of its own samples, so bursts between two of ours are not missed. The clock behind
their timestamps differs between drivers, so they are only ever compared with each other.
"""

from typing import Any

import pynvml

from gpu_probe import wire
from gpu_probe.gpus.nvidia import calls

_SECOND = 1_000_000


class Activity:
    def __init__(self) -> None:
        self._newest: dict[int, int] = {}

    def read(self, handle: Any, reading: wire.Reading) -> int:
        """Fills in the reading. Returns the driver's timestamp from which processes' utilisation should count."""
        previous = self._newest.get(pynvml.NVML_GPU_UTILIZATION_SAMPLES)
        if history := self._history(handle, pynvml.NVML_GPU_UTILIZATION_SAMPLES):
            reading.utilization_percent = _mean(history)
            reading.peak_utilization_percent = max(history)
        elif rates := calls.query(pynvml.nvmlDeviceGetUtilizationRates, handle):
            reading.utilization_percent = rates.gpu if rates.gpu <= 100 else None
        reading.encoder_percent = self._video(handle, pynvml.NVML_ENC_UTILIZATION_SAMPLES, "Encoder")
        reading.decoder_percent = self._video(handle, pynvml.NVML_DEC_UTILIZATION_SAMPLES, "Decoder")
        return previous or max(0, self._newest.get(pynvml.NVML_GPU_UTILIZATION_SAMPLES, 0) - _SECOND)

    def memory_percent(self, handle: Any) -> float | None:
        """Returns the share of the time in which the card's memory was read or written."""
        if history := self._history(handle, pynvml.NVML_MEMORY_UTILIZATION_SAMPLES):
            return _mean(history)
        rates = calls.query(pynvml.nvmlDeviceGetUtilizationRates, handle)
        return rates.memory if rates and rates.memory <= 100 else None

    def _video(self, handle: Any, kind: int, engine: str) -> float | None:
        """Returns the load on the encoder or the decoder."""
        if history := self._history(handle, kind):
            return _mean(history)
        now = calls.query(getattr(pynvml, f"nvmlDeviceGet{engine}Utilization"), handle)
        return now[0] if now and now[0] <= 100 else None

    def _history(self, handle: Any, kind: int) -> list[int]:
        """Returns the driver's samples since the previous call. The first call only notes the time."""
        since = self._newest.get(kind)
        _, samples = calls.query(pynvml.nvmlDeviceGetSamples, handle, kind, since or 0) or (None, [])
        samples = [sample for sample in samples if sample.timeStamp > (since or 0) and sample.sampleValue.uiVal <= 100]
        if samples:
            self._newest[kind] = max(sample.timeStamp for sample in samples)
        return [] if since is None else [sample.sampleValue.uiVal for sample in samples]


def _mean(values: list[int]) -> float:
    return round(sum(values) / len(values), 2)
