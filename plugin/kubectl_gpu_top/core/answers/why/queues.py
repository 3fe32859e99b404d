"""Explains work that is held back on purpose: in a queue, suspended, or behind a scheduling gate."""

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.answers import cause, stopping
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.names import ObjectRef
from kubectl_gpu_top.core.answers.why.queue_holders import Holders
from kubectl_gpu_top.core.answers.why.workloads import Workload
from kubectl_gpu_top.core.facts import backlog, backlog_objects, objects

_KUEUE_GATE = f"{backlog_objects.KUEUE}/admission"
_QUEUE_GATES = (_KUEUE_GATE, f"{backlog_objects.KUEUE}/elastic-job", f"{backlog_objects.VOLCANO}/queue-allocation-gate")
_GATE_OWNERS = {backlog_objects.KUEUE: "Kueue", backlog_objects.VOLCANO: "Volcano"}  # by the gate's prefix
_PATCH = "kubectl patch {} {} -n {} --type merge -p {}"
_ENTRY_RESOURCES = {
    "Kueue": f"workloads.{backlog_objects.KUEUE}",
    "Volcano": f"podgroups.{backlog_objects.VOLCANO}",
    "KAI": f"podgroups.{backlog_objects.KAI}",
}
_OBSTACLE_REMEDIES: dict[backlog.QueueObstacle, str] = {
    "missing-queue": "Submit it to a queue that exists, or have this one created",
    "inactive-queue": "Have the queue made active, or submit it to another",
    "namespace": "Submit it to a queue that serves its namespace, or have the ClusterQueue's namespaceSelector changed",
    "uncovered-resource": "Have the ClusterQueue cover that resource, or stop asking for it",
    "invalid-request": "Correct its requests and limits",
    "over-maximum": "Ask for less than the queue's maximum, or have its quota raised",
    "no-flavor": "Give it the tolerations and the node selector of one of the queue's flavors",
}
_MAX_NAMED = 3


def explain_workload(workload: Workload) -> Cause | None:
    """Returns the cause if a queue holds the whole workload, or if it is suspended."""
    for entry in workload.queue_entries:
        if entry.held:
            return explain_queue_entry(workload, entry)
    for controller in workload.controllers:
        if controller.suspended:
            return _explain_suspension(workload, controller)
    return None


def explain_queue_entry(workload: Workload, entry: backlog.QueueEntry) -> Cause:
    """Says which queue the entry waits in, quotes the queue, and tells whether its turn will come."""
    message = f"waits in {entry.system}'s queue {entry.queue}" if entry.queue else f"waits in a queue of {entry.system}"
    if entry.requests:
        message += " for " + ", ".join(f"{amount} {name}" for name, amount in entry.requests.items())
    queue_message = next(filter(None, [*workload.pod_group_messages, entry.message]), None)
    message += f": {cause.quote(queue_message)}" if queue_message else ", and is not admitted yet"
    if not entry.active:
        target = _ENTRY_RESOURCES[entry.system], entry.name, entry.namespace
        activate = shell.command(_PATCH, *target, '{"spec":{"active":true}}')
        return Cause("queued", f"is deactivated, and {message}", f"Activate it: {activate}")
    if entry.obstacle:
        remedy = f"{_OBSTACLE_REMEDIES[entry.obstacle]}: {_describe(entry)}."
        return Cause("queued", message, remedy, lasts=True)
    if entry.awaits_checks:
        return Cause("queued", message, f"It has its quota, so look at its admission checks: {_describe(entry)}.")
    return _explain_turn(workload, entry, message)


def _explain_turn(workload: Workload, entry: backlog.QueueEntry, message: str) -> Cause:
    """Names the work that holds the queue, and advises waiting only if enough of it will end."""
    holders = workload.holders.get(entry.queue_key, Holders())
    unplaced, ending, staying = (
        _list_work(refs, but=workload.ref) for refs in (holders.unplaced, holders.ending, holders.staying)
    )
    remedy = f"have the queue or its quota changed: {_describe(entry)}."
    if not (unplaced or ending or staying):
        return Cause("queued", message, f"No other GPU work was seen to hold the queue. If this lasts, {remedy}")
    if unplaced:
        message += f"; the queue has admitted {unplaced}, which can't be placed"
        remedy = f"get {unplaced} placed (kubectl gpu-top why gives the cause), or {remedy}"
    if ending and holders.will_make_room(entry):
        wait = "Wait its turn"
        if entry.system == "Volcano" and entry.held and not workload.has_pod_group_event:
            # Volcano leaves an event if the queue is full, and none if it is closed.
            state = shell.command(
                "kubectl describe {} {}", f"queues.{backlog_objects.VOLCANO}", entry.queue or "default"
            )
            wait = f"If the queue is open ({state}), wait its turn"
        return Cause("queued", f"{message}; it is behind {ending}, which will end", f"{wait}, or {remedy}")
    if staying:
        message += f"; the queue is held by {staying}, with no end in sight"
        remedy = f"ask for room from the owners of {staying}, or {remedy}"
    if ending:
        message += f"; the end of {ending} may free too little"
    return Cause("queued", message, remedy[0].upper() + remedy[1:])


def _list_work(refs: list[ObjectRef], but: ObjectRef) -> str:
    """Returns a phrase such as `Job ml/a, Job ml/b`, or nothing. `but` is the work that is not in its own way."""
    first = refs[: _MAX_NAMED + 1]
    titles = [f"{ref.kind} {ref.namespace}/{ref.name}" for ref in first if ref != but]
    return text.some(titles, _MAX_NAMED, len(refs) - (but in first)) if titles else ""


def explain_gates(workload: Workload, pod: objects.Pod) -> Cause | None:
    """Returns the cause if the pod has a scheduling gate. Lifting one by hand would skip its owner's work."""
    gates, namespace = [gate.name for gate in pod.spec.scheduling_gates or ()], pod.metadata.namespace
    if not gates:
        return None
    if _KUEUE_GATE in gates:
        message = f"has the gate {_KUEUE_GATE} until Kueue admits it; no waiting Workload was seen"
        return Cause("queued", message, _see_entries("Kueue", namespace))
    message = f"has the scheduling {text.noun_for(len(gates), 'gate')} {text.some(gates)}"
    prefixes = [gate.partition("/")[0] for gate in gates if "/" in gate]
    system = next(filter(None, map(_GATE_OWNERS.get, prefixes)), None)
    if system is None:
        owner = f"the controller of {text.some(list(dict.fromkeys(prefixes)))}" if prefixes else "whatever set it"
        describe = shell.command("kubectl describe pod {} -n {}", pod.metadata.name, namespace)
        remedy = f"Check that {owner} runs, and what it needs to let the pod through: {describe}."
        return Cause("gated", f"{message}, so no scheduler looks at it", remedy)
    entry = workload.admission_by.get(system)
    if not any(gate in _QUEUE_GATES for gate in gates):
        message += f", which {system} opens as it assigns the pod its place"
        if entry is None:
            return Cause("gated", message, _see_entries(system, namespace))
        return Cause("gated", message, f"Check that {system} runs, and what it has assigned: {_describe(entry)}.")
    message += f" until {system}'s queue has room"
    if entry:
        return _explain_turn(workload, entry, message)
    return Cause("queued", message, _see_entries(system, namespace))


def is_gated_by_kueue(pod: objects.Pod) -> bool:
    return any(gate.name == _KUEUE_GATE for gate in pod.spec.scheduling_gates or ())


def _explain_suspension(workload: Workload, controller: backlog.Controller) -> Cause:
    if controller.queue:
        message = f"suspended until Kueue admits it from the queue {controller.queue}; no waiting Workload was seen"
        return Cause("queued", message, _see_entries("Kueue", workload.namespace))
    job = controller.pod.metadata.owner_references[0].name
    pods = "its pod is" if controller.missing == 1 else f"its {controller.missing} pods are"
    message = f"the Job {job} is suspended, so {pods} not created"
    # An owner such as a JobSet would suspend its Job again, so the owner is the one to resume.
    kind, name = ("Job", job) if workload.ref.kind in ("Job", "CronJob") else (workload.ref.kind, workload.ref.name)
    if resume := stopping.set_suspended(ObjectRef(workload.namespace, kind, name), False):
        return Cause("queued", message, f"Resume it: {resume}")
    describe = shell.command("kubectl describe {} {} -n {}", kind.lower(), name, workload.namespace)
    return Cause("queued", message, f"Resume it through the {kind} that owns it: {describe}.")


def _describe(entry: backlog.QueueEntry) -> str:
    return shell.command("kubectl describe {} {} -n {}", _ENTRY_RESOURCES[entry.system], entry.name, entry.namespace)


def _see_entries(system: str, namespace: str) -> str:
    return cause.see("kubectl get {} -n {}", _ENTRY_RESOURCES[system], namespace)
