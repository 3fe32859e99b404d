"""Asks every source once, and puts the answers together."""

import functools
import importlib
import time
from typing import TypeVar

import gpu_probe
from gpu_probe import host, options, source, wire, worker

T = TypeVar("T")

# Each module has a `Collector(host, options)`. It is imported in the worker, so the imports run side by side, and a
# broken library costs only its own source.
_SOURCES = {
    "nvml": "gpu_probe.gpus.nvidia.collector",
    "kubelet": "gpu_probe.kubelet.collector",
}
_PROCS = "gpu_probe.procs.collector"
_PROCS_TIMEOUT_SECONDS = 5.0


class Sampler:
    def __init__(self, chosen: options.Options) -> None:
        self._options = chosen
        self._first = [worker.Worker(name, functools.partial(self._load, module)) for name, module in _SOURCES.items()]
        self._procs = worker.Worker("procs", functools.partial(self._load, _PROCS))

    def _load(self, module: str) -> source.Collector:
        node = host.Host(self._options.host_root)
        collector: source.Collector = importlib.import_module(module).Collector(node, self._options)
        return collector

    def sample(self) -> wire.Report:
        taken_at = time.time()
        worker.sample(self._first, self._options.timeout)
        readings = self._facts(wire.Reading)
        self._identify([process for reading in readings for process in reading.processes or ()])
        sources = [each.status for each in (*self._first, self._procs)]
        if self._options.unknown:
            ignored = " ".join(self._options.unknown)
            sources.append(wire.Source("options", "failed", f"probe {gpu_probe.__version__} ignored {ignored}"))
        named = {key: fact for each in self._first for key, fact in each.facts.items() if isinstance(key, str)}
        return wire.Report(
            probe_version=gpu_probe.__version__,
            sample=wire.Sample(round(taken_at, 3), readings=readings, holdings=named.get("holdings")),
            sources=sources,
            devices=self._facts(wire.Device),
            allocatable=named.get("allocatable"),
            pci=self._facts(wire.PciDevice),
            xids=self._facts(wire.Xid),
        )

    def _facts(self, kind: type[T]) -> list[T]:
        return [fact for each in self._first for fact in each.facts.values() if isinstance(fact, kind)]

    def _identify(self, processes: list[wire.Process]) -> None:
        pids = sorted({process.pid for process in processes})
        worker.sample([self._procs], min(self._options.timeout, _PROCS_TIMEOUT_SECONDS), pids)
        for process in processes:
            for name, value in self._procs.facts.get(process.pid, {}).items():
                setattr(process, name, value)

    def stop(self) -> None:
        for each in (*self._first, self._procs):
            each.stop()
