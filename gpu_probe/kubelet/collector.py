"""Finds the live pod-resources socket, and condenses what it says."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from gpu_probe import host, options, source, wire
from gpu_probe.kubelet import client, roots, transport

_SOCKET = "pod-resources/kubelet.sock"
_MAX_IDS = 64
# Short enough not to match the last group of a UUID, which can be all digits.
_COUNTER = re.compile(r"(?<!\d)\d{1,7}$")


class Collector:
    def __init__(self, node: host.Host, flags: options.Options) -> None:
        self._node = node
        self._override = flags.kubelet_root
        self._timeout_seconds = flags.timeout / 4  # This leaves time to try another socket.

    def collect(self, emit: source.Emit, request: float) -> None:
        tried, failures = set(), []
        for root in [self._override] if self._override else roots.candidates(self._node):
            socket = self._node.path(f"{root}/{_SOCKET}")
            try:
                if socket in tried or not os.stat(socket):
                    continue
                tried.add(socket)
                with contextlib.closing(client.Client(socket, self._timeout_seconds)) as kubelet:
                    emit("holdings", _holdings(kubelet.pods()))
                    with contextlib.suppress(transport.CallError):  # Kubelets before 1.23 don't offer it.
                        emit("allocatable", condense(kubelet.allocatable()))
                return
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (transport.CallError, OSError) as error:  # A socket outlives its kubelet: only an answer counts.
                failures.append(f"{root}/{_SOCKET}: {getattr(error, 'strerror', error)}")
        if failures:
            raise source.SourceError("; ".join(failures))
        raise source.SourceAbsentError(
            f"no {_SOCKET} " + (f"under {self._override}" if self._override else "was found")
        )


def _holdings(pods: Iterable[Any]) -> list[wire.Holding]:
    holdings = [
        wire.Holding(
            pod.namespace, pod.name, container.name, condense(container.devices), _claims(container.dynamic_resources)
        )
        for pod in pods
        for container in pod.containers
        if container.devices or container.dynamic_resources
    ]
    return sorted(holdings, key=lambda holding: (holding.namespace, holding.pod, holding.container))


def _claims(resources: Iterable[Any]) -> list[wire.ClaimedDevice]:
    devices = {
        (resource.claim_name, device.driver_name, device.pool_name, device.device_name)
        for resource in resources
        for device in resource.claim_resources
    }
    return [wire.ClaimedDevice(claim, *(name or None for name in names)) for claim, *names in sorted(devices)]


def condense(entries: Iterable[Any]) -> list[wire.DeviceIds]:
    """Returns the IDs of each resource. The kubelet sends an entry per ID and NUMA node, in random order."""
    by_resource: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        by_resource[entry.resource_name].update(entry.device_ids)
    return [wire.DeviceIds(name, len(ids), _representatives(sorted(ids))) for name, ids in sorted(by_resource.items())]


def _representatives(ids: list[str]) -> dict[str, int]:
    """Maps IDs to how many they stand for. In a long list, one stands for all that differ in a trailing counter."""
    if len(ids) <= _MAX_IDS:
        return dict.fromkeys(ids, 1)
    first_of_stem: dict[str, str] = {}
    counts: dict[str, int] = defaultdict(int)
    for device_id in ids:
        stem = _COUNTER.sub("", device_id)
        if stem in first_of_stem or len(first_of_stem) < _MAX_IDS:
            counts[first_of_stem.setdefault(stem, device_id)] += 1
    return dict(counts)
