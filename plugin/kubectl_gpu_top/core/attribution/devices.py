"""Turns the devices of a report into `model.Gpu` entries with their grants, processes and faults.

`probed` and `in_pods` both start from these entries, and then decide how far the readings can be trusted.
"""

from collections import defaultdict
from collections.abc import Sequence

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import faults, model, placements, processes
from kubectl_gpu_top.core.attribution.allocators.base import Placement
from kubectl_gpu_top.core.attribution.checks.base import Defect
from kubectl_gpu_top.core.attribution.node_sample import NodeSample
from kubectl_gpu_top.core.facts import machines, resources

# Drivers reserve up to 947 MiB of an empty card, and old ones count that as used.
MAX_RESERVED_BYTES = 1 << 30


class Builder:
    """Builds the entries of one sample, given who was granted what."""

    def __init__(
        self, node: NodeSample, placed: list[Placement], offers: placements.Offers, with_use: bool = True
    ) -> None:
        """Without `with_use`, the entries list no processes."""
        self._with_use = with_use
        self._node, self._placed, self._offers = node, placed, offers
        self._indexed_vendors = {device.vendor for device in node.devices if device.index is not None}
        self.placed_on: dict[str | None, list[Placement]] = defaultdict(list)
        for placement in placed:
            self.placed_on[placement.device.id if placement.device else None].append(placement)
        self.unresolved = self.placed_on[None]

    def card_with_slices(self, devices: list[wire.Device], defects: Sequence[Defect] = ()) -> list[model.Gpu]:
        """Returns an entry for each of `devices`, which are one card and its slices."""
        gpus = [self._gpu(device) for device in devices]
        faults.mark_card(gpus, devices, self._node.report, defects)
        return gpus

    def memory_sharers(self, device: wire.Device) -> list[str]:
        """Names the other compute instances of the same GPU instance. Each of them reports all of its memory."""
        return [self._short_name(other) for other in self._node.in_same_instance(device) if other is not device]

    def _gpu(self, device: wire.Device) -> model.Gpu:
        node = self._node
        reading = node.readings.get(device.id) or wire.Reading(device.id)
        parent = node.by_id.get(device.parent_id or "")
        grants, shared = self._grants(device)
        listed = sorted(reading.processes or (), key=lambda process: process.pid) if self._with_use else []
        return model.Gpu(
            node=node.node.metadata.name,
            uuid=device.uuid,
            index=device.index,
            parent_uuid=parent.uuid if parent else None,
            vendor=device.vendor,
            model=device.model,
            utilization_percent=reading.utilization_percent,
            memory_used_bytes=_memory_used_bytes(reading),
            memory_total_bytes=device.memory_total_bytes,
            temperature_celsius=reading.temperature_celsius,
            power_watts=reading.power_watts,
            grants=grants,
            processes=[processes.identify(node, process, reading, self._placed) for process in listed],
            kind="slice" if parent else "card",
            id=device.id,
            parent_id=device.parent_id,
            device=self._short_name(device),
            profile=device.profile,
            shared=shared,
            processes_known=reading.processes is not None,
            peak_utilization_percent=reading.peak_utilization_percent,
            encoder_percent=reading.encoder_percent,
            decoder_percent=reading.decoder_percent,
            sm_percent=reading.sm_percent,
            tensor_percent=reading.tensor_percent,
            power_limit_watts=device.power_limit_watts,
            pci_address=device.pci_address,
            driver_version=device.driver_version,
        )

    def _grants(self, device: wire.Device) -> tuple[list[model.Grant], bool]:
        """Returns the device's grants, and whether several pods can be granted it."""
        placed, shared = self.placed_on[device.id], self._offers.replicas[device.id] > 1
        if not placed:
            return [], shared
        for placement in placed:
            if placement.shared or (placement.namespace, placement.pod_name) != (
                placed[0].namespace,
                placed[0].pod_name,
            ):
                shared = True
        grants = [grant(self._node, placement) for placement in placed]
        for granted, fraction in zip(grants, self._card_fractions(device, placed), strict=True):
            granted.card_fraction, granted.shared = fraction, shared
        return grants, shared

    def _card_fractions(self, device: wire.Device, placed: list[Placement]) -> list[float | None]:
        """Returns each placement's part of the physical card, scaled down where a scheduler has overcommitted."""
        size = 1.0 if device.parent_id is None else device.fraction or resources.profile_fraction(device.model)
        if size is None:
            return [None] * len(placed)
        parts = [self._part_of_device(device, placement) for placement in placed]
        booked = max(1.0, sum(parts))
        return [size * part / booked for part in parts]

    def _part_of_device(self, device: wire.Device, placement: Placement) -> float:
        if placement.fraction is not None:
            return placement.fraction
        if not placement.shared:
            return 1.0
        replicas = self._offers.replicas[device.id] or self._replicas_by_capacity(device, placement.resource)
        return placement.count / max(replicas, placement.count)

    def _replicas_by_capacity(self, device: wire.Device, resource: str) -> int:
        """Estimates a device's replicas from the node's capacity, for kubelets that don't list what is allocatable."""
        same_model = sum(other.model == device.model and not other.partitioned for other in self._node.devices)
        return resources.counts(self._node.node.status.capacity).get(resource, 0) // max(1, same_model)

    def _short_name(self, device: wire.Device) -> str:
        """Returns the name that tables show, such as `0` for a card and `0/gi5` for a slice."""
        parent = self._node.by_id.get(device.parent_id or "")
        if parent:
            return f"{self._short_name(parent)}/{self._slice_name(device)}"
        if device.index is None:
            return (device.pci_address or device.id).removeprefix("0000:")
        return f"{device.vendor}:{device.index}" if len(self._indexed_vendors) > 1 else str(device.index)

    def _slice_name(self, device: wire.Device) -> str:
        if device.gpu_instance is None:
            return device.id[:8] if device.index is None else f"p{device.index}"
        if len(self._node.in_same_instance(device)) > 1:
            return f"gi{device.gpu_instance}/ci{device.compute_instance}"
        return f"gi{device.gpu_instance}"


def grant(node: NodeSample, placement: Placement) -> model.Grant:
    pod = placement.pod
    return model.Grant(
        namespace=placement.namespace,
        pod=placement.pod_name,
        container=placement.container,
        resource=placement.resource,
        count=placement.count,
        pod_uid=pod.metadata.uid if pod else None,
        workload=node.workload(pod) if pod else None,
        vm=machines.vm_name(pod) if pod else None,
        allocator=placement.allocator,
        shared=placement.shared,
    )


def _memory_used_bytes(reading: wire.Reading) -> int | None:
    """Returns the memory in use, without what the driver reserves of a card that has no process."""
    used = reading.memory_used_bytes
    if reading.memory_includes_reserved and reading.processes == [] and used and used <= MAX_RESERVED_BYTES:
        return 0
    return used
