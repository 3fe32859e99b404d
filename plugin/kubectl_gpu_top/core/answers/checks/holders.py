"""Finds GPUs that several namespaces share, and pods that hold a GPU without working on it."""

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import findings, waste
from kubectl_gpu_top.core.answers.checks import memory
from kubectl_gpu_top.core.answers.checks.audited import AuditedNode
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, memo

_SHARED = model.Fault("shared-across-namespaces", "info", "namespaces share a GPU")


@memo.once
def _unknown_holders(node: AuditedNode) -> list[base.Unknown]:
    return [
        base.Unknown("the holders of some devices are unknown", gpu.parent_id or gpu.id)
        for gpu in node.joined.gpus
        if not gpu.holders_known or (gpu.kind == "unresolved" and gpu.grants)
    ]


def _check_sharing(node: AuditedNode) -> base.Result:
    defects = []
    for gpu in node.joined.gpus:
        if gpu.id and len(gpu.grants) > 1 and len(namespaces := {grant.namespace for grant in gpu.grants}) > 1:
            holders = sorted({grant.holder for grant in gpu.grants})
            message = f"namespaces {', '.join(sorted(namespaces))} share a GPU, with no fault isolation between them"
            defects.append(
                base.Defect(_SHARED, gpu, message, f"held by {', '.join(holders)}", subject="", pods=holders)
            )
    return node.conclude(defects, _unknown_holders(node), "no device is shared by namespaces")


def _check_idleness(node: AuditedNode) -> base.Result:
    rows = node.fleet.waste_by_node[node.joined.name]
    defects = [_idle_holder(node, row, position) for position, row in rows if row.reason != "unmeasured"]
    unmeasured = [row for _, row in rows if row.reason == "unmeasured"]
    reason = f"use was not measured on {len(unmeasured)} of the held devices"
    unknowns = [base.Unknown(reason, findings.card_name(row.device)) for row in unmeasured]
    passed = "every pod that holds a GPU works on it"
    if node.probe and not node.probe.earlier and any(gpu.grants for gpu in node.joined.gpus):
        passed = "every held GPU is busy, though one reading can't show a stalled job"
    return node.conclude(defects, unknowns + _unknown_holders(node), passed)


def _idle_holder(node: AuditedNode, row: waste.Row, position: int) -> base.Defect:
    holder, remedy = f"{row.namespace}/{row.pod}", None
    if row.reason == "not-running":
        what, evidence = "holds a GPU and is not running", row.detail or ""
        remedy = "See why with kubectl describe pod, then have the owner fix or delete it."
        if holder in memory.victims(node):
            remedy = f"Its GPU is nearly out of memory: see the finding {memory.CODE}."
    elif row.has_served:
        what, evidence = "holds a GPU for a server that is quiet now", row.detail or ""
        remedy = f"It may be between requests: see {shell.command('kubectl gpu-top servers -n {}', row.namespace)}."
    elif row.never_served:
        what, evidence = "holds a GPU for a server that nobody has used", row.detail or ""
    elif row.reason == "spinning":
        what, evidence = "holds a GPU that only spins", f"over {row.window_seconds:.0f}s, {row.detail}"
        remedy = "Its job waits for a rank or for the network: see kubectl gpu-top jobs --duration 5m."
    else:
        what, used = "holds a GPU and does no work on it", findings.mebibytes(row.mean_memory_used_bytes)
        evidence = (
            f"{row.mean_utilization_percent:g}% utilisation over {row.window_seconds:.0f}s, with {used} of memory"
        )
    fault = model.Fault("idle-grant", "info", f"a pod {what}")
    gpu = model.Gpu(node=row.node, uuid=row.uuid, device=row.device)
    return base.Defect(fault, gpu, f"{holder} {what}", evidence, remedy, subject=holder, pods=[holder], rank=position)


SHARED = base.Check(
    _SHARED.code,
    _SHARED.code,
    "If these tenants must be isolated, give them separate cards or MIG slices.",
    _check_sharing,
    needs_all_pods=True,
)
IDLE = base.Check(
    "idle-grant",
    "idle-grant",
    "Confirm it with kubectl gpu-top waste --duration 10m, then ask the owner to release the GPU.",
    _check_idleness,
    needs_all_pods=True,
)
