"""Tells a node that is starting, leaving or being upgraded from a broken one. Its GPUs don't work either."""

import re
from datetime import datetime

from kubectl_gpu_top.core.facts import driver_work, objects

_STARTING_SECONDS = 600  # A node may have to build its driver each time that it boots.
_MAINTENANCE_SECONDS = 3600  # A node that is away for longer has not come back from its upgrade.
# Autoscalers and clouds put these taints on a machine that they remove or stop.
LEAVING_TAINT = re.compile(
    r"ToBeDeletedByClusterAutoscaler|karpenter\.sh/disrupt(ed|ion)|node\.cloudprovider\.kubernetes\.io/shutdown"
    r"|cloud\.google\.com/impending-node-termination|aws-node-termination-handler/(spot-itn|asg-lifecycle-termination)"
)


def ready_condition(node: objects.Node) -> objects.Condition | None:
    return next((condition for condition in node.status.conditions if condition.type == "Ready"), None)


def is_leaving(node: objects.Node) -> bool:
    is_tainted = any(LEAVING_TAINT.fullmatch(taint.key) for taint in node.spec.taints)
    return is_tainted or node.metadata.deletion_timestamp is not None


def planned_change(node: objects.Node, now: datetime) -> str | None:
    """Says what is being done to the node that keeps its GPUs from working for now, or returns None."""
    if is_leaving(node):
        return "the node is being removed"
    ready = ready_condition(node) or objects.Condition(status="True")
    is_ready, changed_at = ready.status == "True", ready.last_transition_time
    now = max(now, changed_at or now)  # A dump's time is only a lower bound.
    if _is_within(_STARTING_SECONDS, node.metadata.creation_timestamp, now):
        return "the node is starting"
    if is_ready and _is_within(_STARTING_SECONDS, changed_at, now):
        return "the node is starting"
    if not is_ready and changed_at and not _is_within(_MAINTENANCE_SECONDS, changed_at, now):
        return None
    if driver_work.reason_to_pause(node.metadata.labels):
        return "the node is being upgraded"
    return "the node was cordoned for maintenance" if node.spec.unschedulable and not is_ready else None


def _is_within(seconds: float, moment: datetime | None, now: datetime) -> bool:
    return moment is not None and (now - moment).total_seconds() < seconds
