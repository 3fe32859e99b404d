"""Work that is held back on purpose: in a queue, suspended, or behind a scheduling gate."""

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers.why import cause, work
from kubectl_gpu_top.core.answers.why.cause import Cause
from kubectl_gpu_top.core.facts import backlog, backlog_objects, objects

_KUEUES_GATE = f"{backlog_objects.KUEUE}/admission"
_PATCH = "kubectl patch {} {} -n {} --type merge -p {}"
_TICKETS = {
    "Kueue": f"workloads.{backlog_objects.KUEUE}",
    "Volcano": f"podgroups.{backlog_objects.VOLCANO}",
    "KAI": f"podgroups.{backlog_objects.KAI}",
}


def of_work(own: work.Work) -> Cause | None:
    events = [each.message for each in own.words if each.about.kind == "PodGroup" and each.message]
    if ticket := next((each for each in own.tickets if each.held), None):
        return of_ticket(ticket, [*events, ticket.message])
    suspended = next((each for each in own.controllers if each.suspended), None)
    if suspended is None:
        return None
    job, namespace = suspended.pod.metadata.owner_references[0].name, own.title.namespace
    if suspended.queue:
        message = f"suspended until Kueue admits it from the queue {suspended.queue}; no waiting Workload was seen"
        return Cause("queued", message, _see_workloads(namespace))
    # An owner such as a JobSet would suspend its Job again.
    kind, name = ("job", job) if own.title.kind in ("Job", "CronJob") else (own.title.kind.lower(), own.title.name)
    remedy = "Resume it: " + shell.command(_PATCH, kind, name, namespace, '{"spec":{"suspend":false}}')
    pods = "its pod is" if suspended.missing == 1 else f"its {suspended.missing} pods are"
    return Cause("queued", f"the Job {job} is suspended, so {pods} not created", remedy)


def of_ticket(ticket: backlog.QueueEntry, said: list[str]) -> Cause:
    where = f"{ticket.system}'s queue {ticket.queue}" if ticket.queue else f"a queue of {ticket.system}"
    wants = ", ".join(f"{amount} {name}" for name, amount in ticket.requests.items())
    message = f"waits in {where}" + (f" for {wants}" if wants else "")
    message += f": {cause.quote(words)}" if (words := next(filter(None, said), None)) else ", and is not admitted yet"
    target = _TICKETS[ticket.system], ticket.name, ticket.namespace
    if not ticket.active:
        remedy = "Activate it: " + shell.command(_PATCH, *target, '{"spec":{"active":true}}')
        return Cause("queued", f"is deactivated, and {message}", remedy)
    describe = shell.command("kubectl describe {} {} -n {}", *target)
    return Cause("queued", message, f"Wait its turn, or have the queue or its quota changed: {describe}.")


def _see_workloads(namespace: str | None) -> str:
    listing = shell.command("kubectl get {} -n {}", _TICKETS["Kueue"], namespace)
    return f"See {listing}."


def is_kueues(pod: objects.Pod) -> bool:
    return any(each.name == _KUEUES_GATE for each in pod.spec.scheduling_gates or ())


def of_pod(pod: objects.Pod) -> Cause | None:
    gates, namespace = [each.name for each in pod.spec.scheduling_gates or ()], pod.metadata.namespace
    if is_kueues(pod):
        message = f"has the gate {_KUEUES_GATE} until Kueue admits it; no waiting Workload was seen"
        return Cause("queued", message, _see_workloads(namespace))
    if not gates:
        return None
    message = f"has the scheduling gate{'s' if gates[1:] else ''} {', '.join(gates)}, so no scheduler looks at it"
    edit = shell.command("kubectl edit pod {} -n {}", pod.metadata.name, namespace)
    return Cause("gated", message, f"Check the controller that should lift it, or remove it: {edit}.")
