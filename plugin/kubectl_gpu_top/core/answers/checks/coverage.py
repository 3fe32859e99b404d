"""Reports a node that was not read in full, so that its lack of findings is not taken for health."""

from gpu_probe import wire
from kubectl_gpu_top.core.answers.checks.audited import AuditedNode
from kubectl_gpu_top.core.attribution import model, node_status
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.facts import lifecycle

CODE = "node-not-probed"


def _defect(
    severity: model.Severity, message: str, evidence: str, remedy: str | None, subject: str = ""
) -> base.Defect:
    return base.Defect(model.Fault(CODE, severity, message), None, message, evidence, remedy, subject, pods=[])


def _run(node: AuditedNode) -> base.Result:
    status = node.joined.status
    if status.read_by_exec:
        message = "only pods were read, so free cards, intruders and Xid errors are unknown"
        return base.failed(_defect("info", message, "", "Run it without --exec."))
    if status.status != "ok":
        return base.failed(_unread_node(node))
    return _judge_kernel_log(node.joined.report) if node.joined.report else base.PASSED


def _unread_node(node: AuditedNode) -> base.Defect:
    status = node.joined.status
    is_as_asked = node_status.is_complete(status)
    message = "the node was read only in part" if status.status == "partial" else "the node's GPUs were not read"
    change = lifecycle.planned_change(node.node, node.cluster.snapshot.taken_at)
    if change and status.status != "partial" and not is_as_asked:
        return _defect("info", message, f"{change}: {status.reason}", status.remedy)
    remedy = status.remedy or ("Run it without --api-only." if is_as_asked else None)
    return _defect("info" if is_as_asked else "warning", message, status.reason or "", remedy)


def _judge_kernel_log(report: wire.Report) -> base.Result:
    failure = node_status.kernel_log_failure(report)
    if not (failure and any(device.driver == "nvidia" for device in report.devices)):
        return base.PASSED
    message = "the kernel log was not read, so Xid errors are unknown"
    remedy = "Run as root, or look for Xid in dmesg on the node."
    return base.failed(_defect("info", message, failure.detail or "", remedy, subject="kmsg"))


CHECK = base.Check(
    CODE, CODE, "See the reason; kubectl gpu-top nodes gives it in full.", _run, has_row=False, is_always_shown=True
)
