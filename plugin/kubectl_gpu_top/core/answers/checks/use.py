"""Grant against use."""

import re
from collections import defaultdict
from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.answers import findings, waste
from kubectl_gpu_top.core.attribution import model, usage

_CODES = {
    "ungranted": ("ungranted-use", "{} uses a GPU that it was not granted"),
    "host": ("host-process", "{} uses a GPU from outside any pod"),
    "leftover": ("leftover-process", "a process of {} is still on the GPU, though that pod is gone"),
}
# Below this, a difference is the driver's own: contexts, page tables, and on old drivers its reservation.
_SLACK_BYTES = 1 << 30
# On these the operating system manages GPU memory, and keeps its page cache there.
_COHERENT_MEMORY = re.compile(r"\bG[HB]\d{2,3}\b")


def on_device(gpu: model.Gpu, family: list[model.Gpu], devices: dict[str, wire.Device]) -> Iterator[findings.Finding]:
    yield from intruders(gpu)
    yield from _unaccounted(gpu, family, devices)
    holders = sorted({grant.holder for grant in gpu.grants})
    namespaces = sorted({grant.namespace for grant in gpu.grants})
    if len(namespaces) > 1 and gpu.kind != "unresolved":
        message = f"namespaces {', '.join(namespaces)} share a GPU, with no fault isolation between them"
        evidence, title = f"held by {', '.join(holders)}", "namespaces share a GPU"
        yield findings.new("shared-across-namespaces", "info", gpu, message, evidence, holders, title=title)


def idle_grants(rows: list[waste.Row]) -> Iterator[findings.Finding]:
    for row in rows:
        if row.reason == "unmeasured":
            continue
        holder, remedy = f"{row.namespace}/{row.pod}", None
        if row.reason == "not-running":
            deed, evidence = "holds a GPU and is not running", row.detail or ""
            remedy = "See why with kubectl describe pod, then have the owner fix or delete it."
        elif row.reason == "spinning":
            deed, evidence = "holds a GPU that only spins", f"over {row.window_seconds:.0f}s, {row.detail}"
            remedy = "Its job waits for a rank or for the network: see kubectl gpu-top jobs --duration 5m."
        else:
            deed = "holds a GPU and does no work on it"
            memory = findings.mebibytes(row.mean_memory_used_bytes)
            evidence = (
                f"{row.mean_utilization_percent:g}% utilisation over {row.window_seconds:.0f}s, with {memory} of memory"
            )
        where = model.Gpu(node=row.node, uuid=row.uuid, device=row.device)
        yield findings.new(
            "idle-grant", "info", where, f"{holder} {deed}", evidence, [holder], holder, remedy, f"a pod {deed}"
        )


def intruders(gpu: model.Gpu) -> Iterator[findings.Finding]:
    groups = defaultdict(list)
    for process in gpu.processes:
        if process.relation in model.FOREIGN:
            groups[process.relation, process.owner].append(process)
    holders = sorted({grant.holder for grant in gpu.grants})
    for (relation, owner), processes in groups.items():
        code, template = _CODES[relation]
        first = processes[0]
        memory = findings.mebibytes(usage.total(each.memory_used_bytes for each in processes))
        busy = usage.total(each.utilization_percent for each in processes)
        evidence = f"{first.name} (pid {', '.join(str(each.pid) for each in processes[:5])}) has {memory} of memory"
        evidence += "" if busy is None else f" at {min(100, busy):g}% utilisation"
        evidence += f"; the GPU is held by {', '.join(holders)}" if holders else "; no pod holds the GPU"
        severity: findings.Severity = "critical" if holders and relation == "ungranted" else "warning"
        finding = findings.new(
            code,
            severity,
            gpu,
            template.format(owner),
            evidence,
            [owner] if first.pod else [],
            owner if first.pod_uid else first.name or "",
            title=template.format("a process" if relation == "host" else "a pod"),
        )
        finding.pods = list(dict.fromkeys(finding.pods + holders))
        yield finding


def _unaccounted(
    gpu: model.Gpu, family: list[model.Gpu], devices: dict[str, wire.Device]
) -> Iterator[findings.Finding]:
    device = devices.get(gpu.id or "")
    if (
        device is None
        or device.partitioned
        or gpu.memory_used_bytes is None
        or _COHERENT_MEMORY.search(gpu.model or "")
    ):
        return
    instance = device.gpu_instance
    pool = [gpu] if instance is None else [each for each in family if devices[each.id or ""].gpu_instance == instance]
    listed = usage.total(process.memory_used_bytes for each in pool for process in each.processes)
    if gpu is not pool[0] or listed is None or not all(each.processes_known for each in pool):
        return
    missing = gpu.memory_used_bytes - listed
    if missing <= _SLACK_BYTES + listed // 4:
        return
    message, remedy = f"{findings.mebibytes(missing)} belong to no process", None
    used, own = findings.mebibytes(gpu.memory_used_bytes), findings.mebibytes(listed)
    # Other vendors' drivers keep buffers for the display and the kernel that they charge to no process.
    severity: findings.Severity = "warning" if gpu.vendor == "nvidia" else "info"
    # NVML charges managed memory to the card alone. https://github.com/gpuopenanalytics/pynvml/issues/63
    if severity == "warning" and any(p.relation in ("granted", "unknown") for each in pool for p in each.processes):
        message = f"{findings.mebibytes(missing)} are charged to no process, as CUDA managed memory is"
        severity, remedy = "info", "Nothing, if the workload uses managed memory. Else look again once it has ended."
    evidence = f"{used} in use, of which processes have {own}"
    title = "memory belongs to no process"
    yield findings.new("unaccounted-memory", severity, gpu, message, evidence, remedy=remedy, title=title)
