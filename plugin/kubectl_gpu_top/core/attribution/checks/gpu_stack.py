"""Names the first failing pod of a node's GPU stack, and a failed driver upgrade or partitioning. It needs no probe."""

import re
from datetime import datetime
from typing import NamedTuple

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.attribution.checks.stack_health import Stack
from kubectl_gpu_top.core.facts import lifecycle, nodes, objects, stack_containers, stacks
from kubectl_gpu_top.core.facts.stack_containers import Container

_READ_EVENTS, _READ_LOG = "Read its events", "Read its log"
CODE = "gpu-stack"


class _FailedChange(NamedTuple):
    """The label by which an operator says that it has given up on a change."""

    vendor: str
    label: str
    values: str  # This is a pattern.
    name: str
    part: str  # The log of this part tells why.
    remedy: str


_FAILED_CHANGES = (
    _FailedChange(
        "nvidia",
        "nvidia.com/gpu-driver-upgrade-state",
        "upgrade-failed",
        "driver upgrade",
        stacks.DRIVER,
        "Once the cause is fixed, set the label to upgrade-required, and the operator tries again.",
    ),
    _FailedChange(
        "nvidia",
        "nvidia.com/mig.config.state",
        "failed",
        "MIG change",
        stacks.MIG_MANAGER,
        "Set the label nvidia.com/mig.config to a layout that the cards support, while no process uses them.",
    ),
    _FailedChange(
        "nvidia",
        "nvidia.com/gpu.product",
        ".*-MIG-INVALID",
        "MIG change",
        stacks.MIG_MANAGER,
        "Give all cards slices of one size, or use the MIG strategy mixed.",
    ),
    _FailedChange(
        "amd",
        "dcm.amd.com/gpu-config-profile-state",
        "failure",
        "change of partitions",
        "device config manager",
        "Choose a profile that the cards support, while no process uses them.",
    ),
)


def _run(facts: base.NodeFacts) -> base.Result:
    cluster, node = facts.cluster, facts.node
    if cluster.snapshot.source == "local" or cluster.snapshot.read_by_exec:
        return base.inapplicable("the pods of the GPU stack are not read with --local or --exec")
    if not nodes.is_ready(node):
        return base.unchecked("the node is not Ready, so its pods' states may be stale")
    if lifecycle.is_leaving(node):
        return base.inapplicable("the node is being removed")
    containers = stack_containers.in_order(cluster.pods_on.get(node.metadata.name, ()))
    changes = [
        change for change in _FAILED_CHANGES if re.fullmatch(change.values, node.metadata.labels.get(change.label, ""))
    ]
    defects = _find_defects(facts, containers, changes) if containers or changes else []
    if not cluster.snapshot.knows_pods(None):
        return base.unchecked("not all pods could be listed", defects)
    return base.Result("none of its pods fails" if containers else "the node has no pod of a known GPU stack", defects)


def _find_defects(
    facts: base.NodeFacts, containers: list[Container], changes: list[_FailedChange]
) -> list[base.Defect]:
    """Judges the stack of each vendor whose cards the node has. A plugin may well fail where it has no cards."""
    cluster, node = facts.cluster, facts.node
    vendors = nodes.gpu_vendors(node) | cluster.claims.vendors_on(node.metadata.name)
    defects = []
    for vendor in sorted(vendors):
        stack = Stack(cluster, node, vendor, [container for container in containers if container.vendor == vendor])
        change = next((change for change in changes if change.vendor == vendor), None)
        failing = stack.first_failing()
        defect = failing and _failing_pod(stack, failing, is_only_vendor=len(vendors) == 1)
        # A change that failed is the cause of what fails after it, unless the driver itself is broken.
        if failing and defect and change and failing.part == stacks.DRIVER and defect.fault.is_serious:
            defect.evidence += f"; {_quote_label(node, change)}"
        elif change:
            defect = _failed_change(stack, change)
        if defect:
            defects.append(defect)
    return defects


def _failing_pod(stack: Stack, failing: Container, is_only_vendor: bool) -> base.Defect:
    fault = model.Fault(CODE, stack.severity(failing), f"{failing.part} fails")
    what = "a helper in the stack's pod" if failing.part == stacks.HELPER else f"the {failing.part} pod"
    message = f"{what} {'/'.join(failing.pod.metadata.key)} {_state(failing)}"
    if stack.may_pass(failing):
        message += ", which may pass once the stack has started"
    elif not stack.offers_gpus():
        message += ", and the node offers no GPU"
    return base.Defect(
        fault,
        None if is_only_vendor else base.Part(failing.part, stack.vendor),
        message,
        evidence=_history(failing, stack.cluster.snapshot.taken_at),
        remedy=_how_to_look(failing),
        subject=f"{stack.vendor} {failing.part}",
        title=f"{what} fails",
    )


def _state(container: Container) -> str:
    state = container.status.state
    if container.pod.finished:
        return f"has failed ({container.pod.status.reason or 'Error'})"
    if container.has_error and state.waiting:
        return f"is in {'Init:' if container.is_init else ''}{state.waiting.reason}"
    if state.terminated or container.keeps_crashing:
        return "is crash-looping" if container.status.restart_count else "has stopped"
    if not state.running:
        return f"is stuck in {(state.waiting and state.waiting.reason) or 'Pending'}"
    return "is stuck in an init container" if container.is_init else "does not become ready"


def _history(container: Container, now: datetime) -> str:
    """Tells of the container's restarts and of its last end."""

    def ago(moment: datetime | None) -> str:
        return f" {text.duration(max(0.0, (now - moment).total_seconds()))} ago" if moment else ""

    restarts = f"container {container.status.name}: {text.plural(container.status.restart_count, 'restart')}"
    if (last := container.last_end) is None:
        return f"{restarts}, began to wait{ago(container.started_at)}"
    code = "" if last.exit_code is None else f" (exit code {last.exit_code})"
    return f"{restarts}, last ended{ago(last.finished_at)} with {last.reason or 'no reason'}{code}"


def _how_to_look(container: Container) -> str:
    """Gives the command that shows why. A container that could not start has no log, and its events tell instead."""
    (namespace, pod), state = container.pod.metadata.key, container.status.state
    is_backing_off = state.waiting is not None and state.waiting.reason == "CrashLoopBackOff"
    if not (state.running or state.terminated or is_backing_off):
        return f"{_READ_EVENTS}: {shell.command('kubectl describe pod {} -n {}', pod, namespace)}"
    has_crashed = is_backing_off or (state.running and container.keeps_crashing)
    return f"{_READ_LOG}: {_logs(container)}{' --previous' if has_crashed else ''}"


def command_of(remedy: str) -> str | None:
    """Returns the command of a remedy that `_how_to_look` wrote, or None for any other remedy."""
    opening, _, command = remedy.partition(": ")
    return command if opening in (_READ_EVENTS, _READ_LOG) else None


def _logs(container: Container) -> str:
    namespace, pod = container.pod.metadata.key
    return shell.command("kubectl logs {} -n {} -c {}", pod, namespace, container.status.name)


def _failed_change(stack: Stack, change: _FailedChange) -> base.Defect:
    """Reports a change that failed. Cards that are still offered work as before, so only the change gets the fault."""
    offers_gpus = stack.offers_gpus()
    source = next((container for container in stack.containers if container.part == change.part), None)
    look = f"For the cause, run {_logs(source)}" if source else f"The log of the {change.part} has the cause."
    return base.Defect(
        model.Fault(CODE, "warning" if offers_gpus else "critical", f"{change.name} failed"),
        base.Part(change.part, stack.vendor, is_named_in_finding=False) if offers_gpus else None,
        f"a {change.name} has failed" + ("" if offers_gpus else ", and the node offers no GPU"),
        evidence=_quote_label(stack.node, change),
        remedy=f"{change.remedy} {look}",
        pods=[],
    )


def _quote_label(node: objects.Node, change: _FailedChange) -> str:
    return f"label {change.label}={node.metadata.labels[change.label]}"


CHECK = base.Check(CODE, CODE, "Read the log of the failing pod.", _run, needs_all_pods=True, is_always_shown=True)
