"""Finds processes that use a GPU without a grant, and memory that belongs to no process."""

import re
from collections import defaultdict
from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.answers import findings
from kubectl_gpu_top.core.answers.checks.audited import AuditedNode
from kubectl_gpu_top.core.attribution import join, model, node_sample, usage
from kubectl_gpu_top.core.attribution.checks import base, memo, wedged

# Each relation of a process to its GPU has a code, and a message about the process's owner.
_INTRUSIONS = {
    "ungranted": ("ungranted-use", "{} uses a GPU that it was not granted"),
    "host": ("host-process", "{} uses a GPU from outside any pod"),
    "leftover": ("leftover-process", "a process of {} is still on the GPU, though that pod is gone"),
}
_MOST_PIDS = 5
# A smaller difference is the driver's own memory: contexts, page tables, and on old drivers its reservation.
_SLACK_BYTES = 1 << 30
# On these models the operating system manages GPU memory, and keeps its page cache there.
_COHERENT_MEMORY = re.compile(r"\bG[HB]\d{2,3}\b")


@memo.once
def _unknown_processes(node: AuditedNode) -> list[base.Unknown]:
    """Lists the cards whose processes were not read, and then those with a process whose owner is unknown."""
    unread, untraced = [], []
    for card in node.joined.cards:
        if not all(gpu.processes_known for gpu in card.slices or [card.gpu]):
            unread.append(base.Unknown("the processes of some devices were not read", card.device.id))
        if any(process.relation == "unknown" for gpu in card.with_slices for process in gpu.processes):
            untraced.append(base.Unknown("some processes can't be traced to a grant", card.device.id))
    return unread + untraced


@memo.once
def _find_intruders(node: AuditedNode) -> list[base.Defect]:
    gpus = [*node.joined.gpus, *_gpus_with_earlier_users(node)]
    return [defect for gpu in gpus if gpu.processes for defect in _intruders_on(gpu)]


def _gpus_with_earlier_users(node: AuditedNode) -> Iterator[model.Gpu]:
    """Yields the devices as earlier samples saw them, with only the processes that left before the window ended."""
    if not (node.probe and node.probe.earlier and node.sample):
        return
    seen = _users(node.sample.sample)
    for sample in reversed(node.probe.earlier):
        if new := _users(sample) - seen:
            seen |= new
            for gpu in join.gpus_in(node_sample.NodeSample(node.cluster, node.node, node.sample.report, sample)):
                # A pod that came and went is in no list of pods, which does not make its process a leftover.
                gpu.processes = [
                    process
                    for process in gpu.processes
                    if process.relation != "leftover" and (gpu.id, process.pod_uid or process.name) in new
                ]
                yield gpu


def _users(sample: wire.Sample) -> set[tuple[str, str | None]]:
    return {
        (reading.device_id, process.pod_uid or process.name)
        for reading in sample.readings
        for process in reading.processes or ()
    }


def _intruders_on(gpu: model.Gpu) -> list[base.Defect]:
    by_owner = defaultdict(list)
    for process in gpu.processes:
        if process.relation in model.FOREIGN:
            by_owner[process.relation, process.owner].append(process)
    return [_intrusion(gpu, processes) for processes in by_owner.values()]


def _intrusion(gpu: model.Gpu, processes: list[model.Process]) -> base.Defect:
    """Describes one owner's processes on a GPU that is not theirs."""
    first, holders = processes[0], sorted({grant.holder for grant in gpu.grants})
    code, template = _INTRUSIONS[first.relation]
    severity: model.Severity = "critical" if holders and first.relation == "ungranted" else "warning"
    title = template.format("a process" if first.relation == "host" else "a pod")
    held_by = f"the GPU is held by {', '.join(holders)}" if holders else "no pod holds the GPU"
    return base.Defect(
        model.Fault(code, severity, title),
        gpu,
        template.format(first.owner),
        f"{_describe_use(processes)}; {held_by}",
        subject=first.owner if first.pod_uid else first.name or "",
        pods=[first.owner] if first.pod else [],
        bystanders=holders,
    )


def _describe_use(processes: list[model.Process]) -> str:
    pids = ", ".join(str(process.pid) for process in processes[:_MOST_PIDS])
    memory = findings.mebibytes(usage.total(process.memory_used_bytes for process in processes))
    busy = usage.total(process.utilization_percent for process in processes)
    load = "" if busy is None else f" at {min(100, busy):g}% utilisation"
    return f"{processes[0].name} (pid {pids}) has {memory} of memory{load}"


def _intrusion_check(code: str, if_passed: str, remedy: str, needs_all_pods: bool) -> base.Check[AuditedNode]:
    def run(node: AuditedNode) -> base.Result:
        defects = [defect for defect in _find_intruders(node) if defect.fault.code == code]
        return node.conclude(defects, _unknown_processes(node), if_passed)

    return base.Check(code, code, remedy, run, needs_all_pods=needs_all_pods)


def _check_memory(node: AuditedNode) -> base.Result:
    pools = (pool for card in node.joined.cards for pool in _memory_pools(card, node.joined.devices))
    defects = [defect for pool in pools if (defect := _find_unaccounted_memory(pool))]
    return node.conclude(defects, _unknown_processes(node), "the processes account for the memory in use")


def _memory_pools(card: model.JoinedCard, devices: dict[str, wire.Device]) -> list[list[model.Gpu]]:
    """Groups a card's devices by the memory that they report. All slices of one GPU instance report the same."""
    if not card.slices:
        return [] if card.device.partitioned else [[card.gpu]]
    pools = defaultdict(list)
    for gpu in card.with_slices:
        device = devices[gpu.id or ""]
        if not device.partitioned:
            pools[device.id if device.gpu_instance is None else device.gpu_instance].append(gpu)
    return list(pools.values())


def _find_unaccounted_memory(pool: list[model.Gpu]) -> base.Defect | None:
    used = pool[0].memory_used_bytes
    if wedged.FAULT in pool[0].faults:  # That finding explains the memory too.
        return None
    if used is None or used <= _SLACK_BYTES or not all(gpu.processes_known for gpu in pool):
        return None
    charged = usage.total(process.memory_used_bytes for gpu in pool for process in gpu.processes)
    if charged is None or used - charged <= _SLACK_BYTES + charged // 4 or _COHERENT_MEMORY.search(pool[0].model or ""):
        return None
    return _unaccounted_memory(pool, used, charged)


def _unaccounted_memory(pool: list[model.Gpu], used: int, charged: int) -> base.Defect:
    missing = findings.mebibytes(used - charged)
    severity: model.Severity = "warning"
    message, remedy = f"{missing} belong to no process", None
    if pool[0].vendor != "nvidia":
        severity = "info"  # Other drivers keep buffers for the display and the kernel that they charge to no process.
    elif any(process.relation in ("granted", "unknown") for gpu in pool for process in gpu.processes):
        # NVML charges managed memory to the card alone. https://github.com/gpuopenanalytics/pynvml/issues/63
        severity, message = "info", f"{missing} belong to no process, which is normal for CUDA managed memory"
        remedy = "If the workload uses managed memory, do nothing. Otherwise look again once it has ended."
    fault = model.Fault("unaccounted-memory", severity, "memory belongs to no process")
    evidence = f"{findings.mebibytes(used)} in use, of which processes have {findings.mebibytes(charged)}"
    return base.Defect(fault, pool[0], message, evidence, remedy, subject="", pods=[])


UNGRANTED_USE = _intrusion_check(
    "ungranted-use",
    "every pod on a GPU has a grant",
    "Make the pod request a GPU, and keep NVIDIA_VISIBLE_DEVICES from granting devices.",
    needs_all_pods=True,
)
HOST_PROCESS = _intrusion_check(
    "host-process",
    "no host process uses a GPU",
    "Stop the process on the node, or run it in a pod that requests a GPU.",
    needs_all_pods=False,
)
LEFTOVER_PROCESS = _intrusion_check(
    "leftover-process",
    "no process has outlived its pod",
    "Kill the process on the node. If it won't die, drain and reboot.",
    needs_all_pods=True,
)
UNACCOUNTED_MEMORY = base.Check(
    "unaccounted-memory",
    "unaccounted-memory",
    "See what holds the device (fuser -v /dev/nvidia*). If nothing does, reset the GPU.",
    _check_memory,
)
