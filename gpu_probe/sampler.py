"""Asks every source once, and puts the answers together."""

import dataclasses
import functools
import importlib
import itertools
import time
from collections import defaultdict
from typing import TypeVar

import gpu_probe
from gpu_probe import host, options, source, wire, worker
from gpu_probe.gpus.drm import cards

T = TypeVar("T")

# Each module has a `Collector(host, options)`. It is imported in the worker, so the imports run side by side, and a
# broken library costs only its own source.
_SOURCES = {
    "nvml": "gpu_probe.gpus.nvidia.collector",
    "kubelet": "gpu_probe.kubelet.collector",
    "pci": "gpu_probe.gpus.pci.collector",
    "kmsg": "gpu_probe.kmsg.collector",
}
# Only some checks need these, so they may hold the others up for no longer than this.
_OPTIONAL_SOURCES = {"pcie": "gpu_probe.gpus.pci.links", "rdma": "gpu_probe.rdma.collector"}
_OPTIONAL_SECONDS = 3.0
# These get a worker only once the node has a card of their vendor.
_DRM_SOURCES = {
    "amdgpu": ("1002", "gpu_probe.gpus.amd.collector"),
    "intel": ("8086", "gpu_probe.gpus.intel.collector"),
}
_PROCS = "gpu_probe.procs.collector"
_PROGRESS = "gpu_probe.progress.collector"
_PROCS_TIMEOUT_SECONDS = 5.0
_STACKS = "gpu_probe.stacks.collector"
_STACKS_TIMEOUT_SECONDS = 10.0
_STACKS_WINDOW_SECONDS = 60.0  # Of a longer window, only the end is watched.


class Sampler:
    """Owns a worker for each source. Devices are read first, and then the processes that were found on them."""

    def __init__(self, flags: options.Options) -> None:
        self._options = flags
        self._node = host.Host(flags.host_root)
        self._device_workers = [self._start(name, module) for name, module in _SOURCES.items()]
        self._optional = [self._start(name, module) for name, module in _OPTIONAL_SOURCES.items()]
        self._device_workers += self._optional
        self._unstarted = dict(_DRM_SOURCES)
        self._procs = self._start("procs", _PROCS)
        self._progress = self._start(wire.PROGRESS, _PROGRESS) if flags.follows_work or flags.ranks else None
        self._process_workers = [reader for reader in (self._procs, self._progress) if reader]
        self._stacks = self._start(wire.STACKS, _STACKS) if flags.stacks else None

    def _start(self, name: str, module: str) -> worker.Worker:
        return worker.Worker(name, functools.partial(self._load, module))

    def _load(self, module: str) -> source.Collector:
        collector: source.Collector = importlib.import_module(module).Collector(self._node, self._options)
        return collector

    def sample(self, seconds_left: float = 0.0) -> wire.Report:
        """Takes one sample, after which the window lasts `seconds_left` more."""
        taken_at = time.time()
        for name, (vendor_id, module) in list(self._unstarted.items()):
            if cards.any_from(self._node, vendor_id):
                self._device_workers.append(self._start(name, module))
                del self._unstarted[name]
        # A source's time runs from now, and not from when it has been imported.
        worker.sample(self._device_workers, self._options.timeout, time.monotonic(), self._optional, _OPTIONAL_SECONDS)
        readings = self._facts(wire.Reading)
        devices = self._devices()
        processes = [process for reading in readings for process in reading.processes or ()]
        self._identify(processes)
        # NVIDIA's files say nothing about other cards, and what a stuck source read earlier may no longer be true.
        has_nvidia = any(device.driver == "nvidia" for device in devices)
        of_files = self._procs.facts if has_nvidia and not self._procs.is_stale else {}
        sources = [status for reader in (*self._device_workers, *self._process_workers) for status in reader.statuses]
        sources += [wire.Source(name, "absent", "no card is bound to its driver") for name in self._unstarted]
        named = {
            key: fact for reader in self._device_workers for key, fact in reader.facts.items() if isinstance(key, str)
        }
        report = wire.Report(
            probe_version=gpu_probe.__version__,
            sample=wire.Sample(round(taken_at, 3), readings=readings, holdings=named.get("holdings")),
            sources=sources,
            devices=devices,
            allocatable=named.get("allocatable"),
            pci=self._facts(wire.PciDevice),
            pcie=named.get("pcie"),
            rdma=named.get("rdma"),
            xids=named.get("xids", []),
            sxids=named.get("sxids"),
            driver_errors=named.get("driver_errors"),
            switches=named.get("switches"),
            access=of_files.get("access"),
            openers=of_files.get("openers"),
        )
        self._watch_stacks(report, processes, seconds_left)
        return report

    def _devices(self) -> list[wire.Device]:
        bus = [reader for reader in self._device_workers if reader.status.name == "pci"]
        drivers = [reader for reader in self._device_workers if reader not in bus]
        return _merge_devices(self._facts(wire.Device, drivers), self._facts(wire.Device, bus))

    def _facts(self, kind: type[T], workers: list[worker.Worker] | None = None) -> list[T]:
        """Returns the records of one kind that the workers have sent in this sample."""
        return [
            fact
            for reader in workers or self._device_workers
            for fact in reader.facts.values()
            if isinstance(fact, kind)
        ]

    def _identify(self, processes: list[wire.Process]) -> None:
        """Fills in who each process is, and what it is doing."""
        pids = sorted({process.pid for process in processes})
        worker.sample(self._process_workers, min(self._options.timeout, _PROCS_TIMEOUT_SECONDS), pids)
        by_pid = defaultdict(list)
        for process in processes:
            by_pid[process.pid].append(process)
        for by_process in (fact for fact in self._procs.facts.values() if isinstance(fact, dict)):
            for pid, fields in by_process.items():
                for process, (name, value) in itertools.product(by_pid[pid], fields.items()):
                    setattr(process, name, value)
        # Who a process is stays true while its source is stuck. What it was doing doesn't.
        if self._progress and not self._progress.is_stale:
            for process, (field, values) in itertools.product(processes, self._progress.facts.items()):
                setattr(process, str(field), values.get(process.pid))

    def _watch_stacks(self, report: wire.Report, processes: list[wire.Process], seconds_left: float) -> None:
        """Has the chosen pods' GPU processes watched, and adds their stacks to the final report."""
        if not self._stacks or seconds_left > _STACKS_WINDOW_SECONDS + self._options.interval:
            return
        pods = self._options.stacks_pod
        pids = sorted({process.pid for process in processes if pods is None or process.pod_uid in pods})
        worker.sample([self._stacks], _STACKS_TIMEOUT_SECONDS, (pids, seconds_left))
        if not seconds_left:
            report.sources += self._stacks.statuses
            report.stacks = self._stacks.facts.get(wire.STACKS)

    def stop(self) -> None:
        for reader in filter(None, (*self._device_workers, *self._process_workers, self._stacks)):
            reader.stop()


def _merge_devices(from_drivers: list[wire.Device], from_bus: list[wire.Device]) -> list[wire.Device]:
    """Returns the drivers' devices and those that only the bus has, with each vGPU under its driver's card."""
    ids = {device.pci_address: device.id for device in from_drivers if device.pci_address and device.parent_id is None}
    added = [
        dataclasses.replace(device, parent_id=ids.get(device.parent_id or "", device.parent_id))
        for device in from_bus
        if device.pci_address not in ids
    ]
    divided = {device.parent_id for device in added}
    return [
        dataclasses.replace(device, partitioned=True) if device.id in divided else device
        for device in (*from_drivers, *added)
    ]
