"""Finds shared devices that are nearly out of memory, and says who has how much of them."""

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers import findings
from kubectl_gpu_top.core.answers.checks.audited import AuditedNode
from kubectl_gpu_top.core.attribution import crowding, model
from kubectl_gpu_top.core.attribution.checks import base, memo

CODE = "memory-full"
REMEDY = (
    "Sharing a GPU does not limit its memory. Have the largest user cap its own (such as with vLLM's "
    "--gpu-memory-utilization), move a pod to another card, or share by MIG or MPS."
)
_MOST_LISTED = 8


@memo.once
def _crowded(node: AuditedNode) -> list[tuple[model.Gpu, list[crowding.Sharer]]]:
    sample = node.sample
    return [(gpu, found) for gpu in node.joined.gpus if sample and (found := crowding.sharers(sample, gpu))]


@memo.once
def victims(node: AuditedNode) -> set[str]:
    """Names the pods that fail on a full device, and so are not at fault for doing no work."""
    return {sharer.holder for _, sharers in _crowded(node) for sharer in sharers if sharer.trouble}


def _check(node: AuditedNode) -> base.Result:
    if node.sample is None:
        return base.NOT_PROBED
    unknowns = [
        base.Unknown("the memory or the holders of some shared devices are unknown", gpu.parent_id or gpu.id)
        for gpu in node.joined.gpus
        if gpu.shared and not (gpu.holders_known and gpu.memory_total_bytes and gpu.memory_used_bytes is not None)
    ]
    defects = [_defect(gpu, sharers) for gpu, sharers in _crowded(node)]
    return node.conclude(defects, unknowns, "no pod crowds another out of a shared device's memory")


def _defect(gpu: model.Gpu, sharers: list[crowding.Sharer]) -> base.Defect:
    failing = [sharer.holder for sharer in sharers if sharer.trouble]
    greedy = [sharer.holder for sharer in sharers if sharer.exceeds_share and not sharer.trouble]
    message = "a shared GPU is nearly out of memory"
    fault = model.Fault(CODE, "warning" if failing else "info", message)
    if greedy:
        message += f"; {greedy[0]} has more than its share"
    if failing:
        message += f"; {text.some(failing, 1)} may be failing for lack of it"
    in_use = f"{findings.mebibytes(gpu.memory_used_bytes)} of {findings.mebibytes(gpu.memory_total_bytes)} in use"
    uses = [_describe(sharer) for sharer in sharers[:_MOST_LISTED]]
    if len(sharers) > _MOST_LISTED:
        uses.append(f"and {len(sharers) - _MOST_LISTED} more")
    everyone = [sharer.holder for sharer in sharers]
    return base.Defect(fault, gpu, message, "; ".join([in_use, *uses]), subject="", pods=[*greedy, *everyone])


def _describe(sharer: crowding.Sharer) -> str:
    share = "" if sharer.share_bytes is None else f" for a share of {findings.mebibytes(sharer.share_bytes)}"
    trouble = f", and {sharer.trouble}" if sharer.trouble else ""
    return f"{sharer.holder} has {findings.mebibytes(sharer.used_bytes)}{share}{trouble}"


CHECK = base.Check(CODE, CODE, REMEDY, _check, needs_all_pods=True)
