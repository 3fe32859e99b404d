"""Keeps one copy of what many pods, nodes and reports have in common, which more than halves a large cluster's size.

Whatever has been through here may belong to many objects, so replace it and never change it in place.
"""

from collections.abc import Callable, Hashable
from typing import Any

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.facts import objects

_MOST = 20_000  # With more texts a pool starts over, since a live view sees new values without end.
_ENCODE = msgspec.json.Encoder().encode
# These fields tend to be equal in many records.
_METADATA_FIELDS = ("namespace", "annotations", "owner_references")
_SPEC_FIELDS = ("containers", "init_containers", "overhead", "resource_claims", "node_selector", "tolerations")
_STATUS_FIELDS = ("phase", "init_container_statuses", "ephemeral_container_statuses")
_DEVICE_FIELDS = (
    *("vendor", "model", "vbios", "pci_address", "aliases", "driver", "driver_version"),
    *("health", "pcie", "nvlinks", "fabric", "settings", "inforom", "wear"),
)
_HOLDING_FIELDS = ("namespace", "container", "claims")
_PORT_FIELDS = ("adapter", "state", "physical_state", "link_layer", "model", "board", "pci_address", "errors")


class Pool:
    """Changes the objects that it is given, so that their equal parts are one and the same object."""

    def __init__(self) -> None:
        self._no_items: list[Any] = []
        self._texts: dict[str, str] = {}
        self._values: dict[tuple[object, ...], Any] = {}

    def node(self, node: objects.Node) -> objects.Node:
        self._labels(node.metadata)
        self._fields(node.status, ("capacity", "allocatable", "conditions", "node_info"))
        self._stay_small()
        return node

    def pod(self, pod: objects.Pod, trim_spec: Callable[[objects.Pod], None], variant: Hashable) -> None:
        """Interns a pod. `trim_spec` also sets its needs, and runs once for each template and `variant`."""
        node, pod.spec.node_name = pod.spec.node_name, None
        key = variant, _ENCODE((pod.spec, pod.needs))
        if key not in self._values:
            trim_spec(pod)
            self._fields(pod.spec, _SPEC_FIELDS)  # A DaemonSet's pods differ in their affinity alone.
            self._fields(pod, ("needs",))
            self._values[key] = pod.spec, pod.needs
        spec, pod.needs = self._values[key]
        pod.spec = msgspec.structs.replace(spec, node_name=node and self._texts.setdefault(node, node))
        self._labels(pod.metadata)
        self._fields(pod.metadata, _METADATA_FIELDS)
        self._fields(pod.status, _STATUS_FIELDS)
        if pod.stack:
            self._fields(pod, ("stack",))
        for container in pod.status.container_statuses:
            container.name = self._texts.setdefault(container.name, container.name)
        self._stay_small()

    def report(self, report: wire.Report) -> wire.Report:
        self._fields(report, ("sources", "pci"))
        for path in report.pcie or ():
            self._fields(path, ("address", "links"))
        for port in report.rdma.ports if report.rdma else ():
            self._fields(port, _PORT_FIELDS)
        device_ids = self._devices(report.devices)
        for reading in report.sample.readings:
            reading.device_id = device_ids.get(reading.device_id, reading.device_id)
            for process in reading.processes or ():
                self._fields(process, ("name", "namespace", "pod", "pod_uid", "container_id"))
        self._holdings(report, device_ids)
        self._stay_small()
        return report

    def _devices(self, devices: list[wire.Device]) -> dict[str, str]:
        """Interns the devices, and returns the one copy of each ID that the rest of their report should use."""
        for device in devices:
            self._fields(device, _DEVICE_FIELDS)
            if device.nvlink_counters:
                self._fields(device.nvlink_counters, ("errors", "growing"))
            if device.uuid == device.id:
                device.uuid = device.id  # Two equal strings become one.
        return {device.id: device.id for device in devices}

    def _holdings(self, report: wire.Report, device_ids: dict[str, str]) -> None:
        device_lists = list(report.allocatable or ())
        for holding in report.sample.holdings or ():
            self._fields(holding, _HOLDING_FIELDS if holding.devices else (*_HOLDING_FIELDS, "devices"))
            device_lists += holding.devices
        for devices in device_lists:
            devices.ids = {device_ids.get(name, name): count for name, count in devices.ids.items()}

    def _fields(self, record: object, names: tuple[str, ...]) -> None:
        """Replaces each named field with the first equal value that the pool has seen."""
        for name in names:
            value = getattr(record, name)
            if type(value) is str:
                setattr(record, name, self._texts.setdefault(value, value))
            elif type(value) is list and not value:
                setattr(record, name, self._no_items)
            elif value is not None:
                setattr(record, name, self._values.setdefault((type(record), name, _ENCODE(value)), value))

    def _labels(self, metadata: objects.Metadata) -> None:
        """Interns the labels one text at a time, because one of them often names the object itself."""
        first, name = self._texts.setdefault, metadata.name
        labels = metadata.labels.items()
        metadata.labels = {first(key, key): name if value == name else first(value, value) for key, value in labels}

    def _stay_small(self) -> None:
        if len(self._texts) > _MOST:
            self._texts = {}
        if len(self._values) > _MOST // 10:  # Values are larger than texts.
            self._values = {}
