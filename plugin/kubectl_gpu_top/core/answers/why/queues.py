"""Explains work that is held back on purpose: in a queue, suspended, or behind a scheduling gate."""

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.answers import cause
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.why.workloads import Workload
from kubectl_gpu_top.core.facts import backlog, backlog_objects, objects

_KUEUE_GATE = f"{backlog_objects.KUEUE}/admission"
_PATCH = "kubectl patch {} {} -n {} --type merge -p {}"
_ENTRY_RESOURCES = {
    "Kueue": f"workloads.{backlog_objects.KUEUE}",
    "Volcano": f"podgroups.{backlog_objects.VOLCANO}",
    "KAI": f"podgroups.{backlog_objects.KAI}",
}


def explain_workload(workload: Workload) -> Cause | None:
    """Returns the cause if a queue holds the whole workload, or if it is suspended."""
    for entry in workload.queue_entries:
        if entry.held:
            return explain_queue_entry(entry, [*workload.pod_group_messages, entry.message])
    for controller in workload.controllers:
        if controller.suspended:
            return _explain_suspension(workload, controller)
    return None


def explain_queue_entry(entry: backlog.QueueEntry, queue_messages: list[str]) -> Cause:
    """Says which queue the entry waits in, and quotes the first of the queue's messages."""
    message = f"waits in {entry.system}'s queue {entry.queue}" if entry.queue else f"waits in a queue of {entry.system}"
    if entry.requests:
        message += " for " + ", ".join(f"{amount} {name}" for name, amount in entry.requests.items())
    queue_message = next(filter(None, queue_messages), None)
    message += f": {cause.quote(queue_message)}" if queue_message else ", and is not admitted yet"
    target = _ENTRY_RESOURCES[entry.system], entry.name, entry.namespace
    if not entry.active:
        activate = shell.command(_PATCH, *target, '{"spec":{"active":true}}')
        return Cause("queued", f"is deactivated, and {message}", f"Activate it: {activate}")
    describe = shell.command("kubectl describe {} {} -n {}", *target)
    return Cause("queued", message, f"Wait its turn, or have the queue or its quota changed: {describe}.")


def explain_gates(pod: objects.Pod) -> Cause | None:
    """Returns the cause if the pod has a scheduling gate."""
    gates, namespace = [gate.name for gate in pod.spec.scheduling_gates or ()], pod.metadata.namespace
    if not gates:
        return None
    if _KUEUE_GATE in gates:
        message = f"has the gate {_KUEUE_GATE} until Kueue admits it; no waiting Workload was seen"
        return Cause("queued", message, _see_kueue_workloads(namespace))
    message = f"has the scheduling {text.noun_for(len(gates), 'gate')} {', '.join(gates)}, so no scheduler looks at it"
    edit = shell.command("kubectl edit pod {} -n {}", pod.metadata.name, namespace)
    return Cause("gated", message, f"Check the controller that should lift it, or remove it: {edit}.")


def is_gated_by_kueue(pod: objects.Pod) -> bool:
    return any(gate.name == _KUEUE_GATE for gate in pod.spec.scheduling_gates or ())


def _explain_suspension(workload: Workload, controller: backlog.Controller) -> Cause:
    if controller.queue:
        message = f"suspended until Kueue admits it from the queue {controller.queue}; no waiting Workload was seen"
        return Cause("queued", message, _see_kueue_workloads(workload.namespace))
    job = controller.pod.metadata.owner_references[0].name
    # An owner such as a JobSet would suspend its Job again, so the owner is the one to resume.
    target = ("job", job) if workload.ref.kind in ("Job", "CronJob") else (workload.ref.kind.lower(), workload.ref.name)
    resume = shell.command(_PATCH, *target, workload.namespace, '{"spec":{"suspend":false}}')
    pods = "its pod is" if controller.missing == 1 else f"its {controller.missing} pods are"
    return Cause("queued", f"the Job {job} is suspended, so {pods} not created", f"Resume it: {resume}")


def _see_kueue_workloads(namespace: str) -> str:
    return cause.see("kubectl get {} -n {}", _ENTRY_RESOURCES["Kueue"], namespace)
