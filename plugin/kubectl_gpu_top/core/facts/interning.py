"""Keeps one copy of what many pods, nodes and reports have in common, which more than halves a large cluster's size.

Whatever has been through here may belong to many objects, so replace it and never change it in place.
"""

from collections.abc import Callable, Hashable
from typing import Any

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.facts import objects

_MOST = 20_000  # then a pool starts over, since a live view sees new values without end
_ENCODE = msgspec.json.Encoder().encode
# The fields that tend to be alike, by the record that has them.
_OF_METADATA = ("namespace", "annotations", "owner_references")
_OF_SPEC = ("containers", "init_containers", "overhead", "resource_claims", "node_selector", "tolerations")
_OF_STATUS = ("phase", "init_container_statuses", "ephemeral_container_statuses")
_OF_DEVICE = (
    *("vendor", "model", "vbios", "pci_address", "aliases", "driver", "driver_version"),
    *("health", "pcie", "nvlinks", "fabric", "settings", "inforom", "wear"),
)
_OF_HOLDING = ("namespace", "container", "claims")
_OF_PORT = ("adapter", "state", "physical_state", "link_layer", "model", "board", "pci_address", "errors")


class Pool:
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
        """`trim_spec` also sets the pod's needs. It runs once for the pods of one template and `variant`."""
        node, pod.spec.node_name = pod.spec.node_name, None
        key = variant, _ENCODE((pod.spec, pod.needs))
        if key not in self._values:
            trim_spec(pod)
            self._fields(pod.spec, _OF_SPEC)  # a DaemonSet's pods differ in their affinity alone
            self._fields(pod, ("needs",))
            self._values[key] = pod.spec, pod.needs
        spec, pod.needs = self._values[key]
        pod.spec = msgspec.structs.replace(spec, node_name=node and self._texts.setdefault(node, node))
        self._labels(pod.metadata)
        self._fields(pod.metadata, _OF_METADATA)
        self._fields(pod.status, _OF_STATUS)
        self._stay_small()

    def report(self, report: wire.Report) -> wire.Report:
        self._fields(report, ("sources", "pci"))
        for path in report.pcie or ():
            self._fields(path, ("address", "links"))
        for port in report.rdma.ports if report.rdma else ():
            self._fields(port, _OF_PORT)
        ids = {}
        for device in report.devices:
            self._fields(device, _OF_DEVICE)
            if device.nvlink_counters:
                self._fields(device.nvlink_counters, ("errors", "growing"))
            ids[device.id] = device.id
            device.uuid = device.id if device.uuid == device.id else device.uuid
        for reading in report.sample.readings:
            reading.device_id = ids.get(reading.device_id, reading.device_id)
            for process in reading.processes or ():
                self._fields(process, ("name", "namespace", "pod", "pod_uid", "container_id"))
        given = list(report.allocatable or ())
        for holding in report.sample.holdings or ():
            self._fields(holding, _OF_HOLDING if holding.devices else (*_OF_HOLDING, "devices"))
            given += holding.devices
        for each in given:
            each.ids = {ids.get(name, name): count for name, count in each.ids.items()}
        self._stay_small()
        return report

    def _fields(self, record: object, names: tuple[str, ...]) -> None:
        for name in names:
            value = getattr(record, name)
            if type(value) is str:
                setattr(record, name, self._texts.setdefault(value, value))
            elif type(value) is list and not value:
                setattr(record, name, self._no_items)
            elif value is not None:
                setattr(record, name, self._values.setdefault((type(record), name, _ENCODE(value)), value))

    def _labels(self, metadata: objects.Metadata) -> None:
        """Text by text, because one label often names the object itself."""
        first, name = self._texts.setdefault, metadata.name
        labels = metadata.labels.items()
        metadata.labels = {first(key, key): name if value == name else first(value, value) for key, value in labels}

    def _stay_small(self) -> None:
        if len(self._texts) > _MOST:
            self._texts = {}
        if len(self._values) > _MOST // 10:  # these are larger
            self._values = {}
