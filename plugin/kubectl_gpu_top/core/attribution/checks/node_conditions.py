"""Reports what other monitors have written on the Node about its GPUs. That may be stale, so alone it is a warning."""

from datetime import datetime

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.facts import lifecycle, node_conditions, objects, xids

CODE = "node-condition"
# These are the codes of the probe's findings that bear out a condition on each topic.
_CODES_BY_TOPIC = {
    "Xid": ("xid",),
    "Nvlink": ("nvlink", "fabric", "sxid"),
    "Mem": ("ecc", "row-remap", "wear"),
    "Thermal": ("throttled",),
    "Pcie": ("pcie",),
    "Missing": ("gpu-lost", "peer-mismatch"),
    "IBLink": ("rdma",),
}
_ANY_CARD_FAULT = ("gpu-lost", "reset-required", "xid", "ecc", "row-remap", "wear", "throttled", "nvlink", "fabric")
_REMEDY = "Read the log of the monitor that wrote the condition. If the fault is real, drain and reboot the node."


def quote(condition: objects.Condition, now: datetime) -> str:
    """Returns a condition with its age, its reason and its message."""
    words = f"{condition.type}={condition.status}"
    if since := condition.last_transition_time:
        words += f" for {text.duration(max(0.0, (now - since).total_seconds()))}, since {since:%Y-%m-%d %H:%M %Z}"
    return ": ".join(filter(None, (words, condition.reason, condition.message)))


def _run(facts: base.NodeFacts) -> base.Result:
    conditions = list(filter(node_conditions.is_about_gpus, facts.node.status.conditions))
    if not conditions:
        return base.Result("no monitor has written a GPU condition on the Node")
    defects = [_defect(facts, condition) for condition in conditions if node_conditions.reports_trouble(condition)]
    if silent := [condition.type for condition in conditions if condition.status not in ("True", "False")]:
        return base.unchecked(f"the status of {text.some(silent)} is unknown", defects)
    return base.Result("the Node's GPU conditions report no fault", defects)


def _defect(facts: base.NodeFacts, condition: objects.Condition) -> base.Defect:
    now, codes = facts.cluster.snapshot.taken_at, node_conditions.xid_codes(condition)
    cause = f"{condition.type}={condition.status}"
    if codes:
        cause += f" (Xid {text.some([str(code) for code in codes])})"
    severity: model.Severity
    remedy = f"{_REMEDY} See {shell.command('kubectl describe node {}', facts.node.metadata.name)}"
    if agreeing := _agreeing_defect(facts, condition, codes):
        severity, comment = "critical", f"the probe agrees: {agreeing.fault.cause}"
    elif codes and all(map(_leaves_card_usable, codes)):  # Any tenant's program can cause such an Xid.
        severity, comment, remedy = "info", "that leaves the GPU usable", xids.CODES[codes[0]].action.remedy
    elif not codes and (change := lifecycle.planned_change(facts.node, now)):
        severity, comment, remedy = "info", change, "Look again when that is over."
    else:
        severity, comment = "warning", "the probe did not confirm it" if facts.machine else "it may be stale"
    fault = model.Fault(CODE, severity, cause)
    message = f"the Node has the condition {cause}; {comment}"
    defect = base.Defect(fault, None, message, quote(condition, now), remedy, subject=condition.type)
    defect.pods = None if fault.is_serious else []
    defect.confirmed_by = agreeing.fault if agreeing else None
    return defect


def _leaves_card_usable(code: int) -> bool:
    return code in xids.CODES and xids.CODES[code].action.severity == "info"


def _agreeing_defect(facts: base.NodeFacts, condition: objects.Condition, codes: list[int]) -> base.Defect | None:
    """Returns a critical defect that the probe found in the same part, or with one of the same Xids."""
    critical = (defect for defect in base.all_defects(facts.results) if defect.fault.severity == "critical")
    if codes:
        causes = {f"Xid {code}" for code in codes} | ({"lost"} if xids.OFF_THE_BUS in codes else set())
        return next((defect for defect in critical if defect.fault.cause in causes), None)
    related = [code for topic in node_conditions.topics(condition.type) for code in _CODES_BY_TOPIC[topic]]
    return next((defect for defect in critical if defect.fault.code in (related or _ANY_CARD_FAULT)), None)


CHECK = base.Check(CODE, CODE, _REMEDY, _run, is_graded=True)
