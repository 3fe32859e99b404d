"""Finds cards that stay busy though no process is on them, as after a hung collective was killed."""

from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model, node_sample, placements, processes
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.facts import xids

FAULT = model.Fault("wedged", "warning", "wedged")
SYMPTOM = "busy with no process"
_CONFIRM = "Confirm it with --duration 60s."
_BUSY_PERCENT = 90
# A card is also busy for a few seconds after its last process ends, and while a starting driver scrubs its memory.
_LEAST_SECONDS = 10
_WORKING_MEMORY_PERCENT = 5  # A stuck kernel only polls, and so leaves the memory almost alone.
_MEMORY_JITTER_BYTES = 16 << 20
_WORKLOAD_BYTES = 1 << 30  # More memory than this is not just the context of a process that has ended.


def has_symptom(node: node_sample.NodeSample, device: wire.Device) -> bool:
    """Tells whether a card is busy with no process now. It is then not free, but only a window can call it wedged."""
    reading = node.readings.get(device.id)
    return reading is not None and _is_busy_without_process(reading) and _lists_its_users(node, device)


def _lists_its_users(node: node_sample.NodeSample, device: wire.Device) -> bool:
    """Tells whether this is a plain card. With slices or VMs, the load comes from processes that it does not list."""
    return not (device.parent_id or device.partitioned or node.slices_of(device) or device.driver == "vfio-pci")


def _is_busy_without_process(reading: wire.Reading) -> bool:
    if (reading.utilization_percent or 0) < _BUSY_PERCENT or reading.processes is None:
        return False
    return all(map(_is_resting_daemon, reading.processes))


def _is_resting_daemon(process: wire.Process) -> bool:
    is_daemon = process.pod_uid is None and processes.DAEMON.fullmatch(process.name or "") is not None
    return is_daemon and process.utilization_percent == 0


def _check(facts: base.NodeFacts) -> base.Result:
    if facts.cluster.snapshot.read_by_exec or not (facts.machine and facts.sample):
        return base.NOT_PROBED  # A pod is not shown the processes of others.
    node = facts.sample
    cards = [card for card in facts.machine.cards if _lists_its_users(node, card)]
    if not cards:
        return base.inapplicable("every card is partitioned, or is given to a VM")
    return base.conclude((found for card in cards for found in _judge(node, card)), f"no card is {SYMPTOM}")


def _judge(node: node_sample.NodeSample, card: wire.Device) -> Iterator[base.Defect | base.Unknown]:
    last = node.readings.get(card.id)
    if last is None or not (last.processes or (last.processes == [] and last.utilization_percent is not None)):
        yield base.Unknown("the load or the processes of some cards were not read", card.id)
    elif _is_busy_without_process(last):
        yield from _judge_window(node, card)


def _judge_window(node: node_sample.NodeSample, card: wire.Device) -> Iterator[base.Defect | base.Unknown]:
    """Judges a card whose last reading has the symptom."""
    readings, seconds = _latest_stretch(node, card)
    memory = [reading.memory_used_bytes or 0 for reading in readings]
    if seconds < _LEAST_SECONDS:
        yield base.Unknown(f"a card is {SYMPTOM}, perhaps only for a moment: pass --duration 15s", card.id)
    elif max(memory) - min(memory) > _MEMORY_JITTER_BYTES or any(map(_works_on_memory, readings)):
        yield base.Unknown("a card works for processes that are hidden, or too brief to be listed", card.id)
    elif memory[0] > _WORKLOAD_BYTES and _may_have_hidden_holder(node, card):
        yield base.Unknown(f"a card is {SYMPTOM}, but its holder's processes may be hidden", card.id)
    else:
        least = min(reading.utilization_percent or 0 for reading in readings)
        evidence = f"at least {least:g}% utilisation for {seconds:.0f}s, and no process in {len(readings)} readings"
        remedy = CHECK.remedy if card.vendor == "nvidia" else f"{_CONFIRM} Drain and reboot the node."
        yield base.Defect(FAULT, card, f"the GPU is wedged: it stays {SYMPTOM}", evidence, remedy)


def _latest_stretch(node: node_sample.NodeSample, card: wire.Device) -> tuple[list[wire.Reading], float]:
    """Returns the unbroken run of readings with the symptom that ends the window, and the seconds between them."""
    readings: list[wire.Reading] = []
    spans = []
    for sample in reversed([*node.cluster.snapshot.probes[node.node.metadata.name].earlier, node.sample]):
        reading = next((reading for reading in sample.readings if reading.device_id == card.id), None)
        if reading is None or not _is_busy_without_process(reading):
            break
        readings.append(reading)
        spans.append(sample.span_seconds)
    return readings, sum(spans[:-1])  # A process may have run for most of the span before the earliest reading.


def _works_on_memory(reading: wire.Reading) -> bool:
    return reading.effort is not None and (reading.effort.memory_percent or 0) >= _WORKING_MEMORY_PERCENT


def _may_have_hidden_holder(node: node_sample.NodeSample, card: wire.Device) -> bool:
    """Tells whether anyone may hold the card. A driver hides processes outside the probe's PID namespace."""
    if node.sample.holdings is None:
        return True
    return any(
        placement.device is card or (placement.device is None and placements.may_hold(placement, card))
        for placement in placements.find(node)
    )


CHECK = base.Check(
    FAULT.code,
    FAULT.code,
    f"{_CONFIRM} {xids.DRAIN_AND_RESET}",
    _check,
)
