"""Finds holders whose container can no longer open its card. That is the node's fault, and never the owner's."""

from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core import errors, text
from kubectl_gpu_top.core.attribution import model, placements
from kubectl_gpu_top.core.attribution.allocators.base import Placement
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.attribution.node_sample import NodeSample
from kubectl_gpu_top.core.facts import objects, resources

CODE = "device-access"
NVML_ERROR = "Failed to initialize NVML: Unknown Error"
_MAKE_LINKS = "run nvidia-ctk system create-dev-char-symlinks --create-all on it at every boot"
_FIX_NODE = f"{_MAKE_LINKS}, and have the device plugin use CDI or --pass-device-specs"
_REMEDY = f"Recreate the pod, which gives it its GPU back. So that it lasts, fix the node: {_FIX_NODE}."
# With --exec, this is the problem of a container whose nvidia-smi prints that error.
PROBLEM = errors.Problem(f"its container can't open its GPU ({NVML_ERROR})", _REMEDY, CODE)

_CUT_OFF = model.Fault(CODE, "critical", "holder lost access")
_CUT_OFF_BUT_RUNS = model.Fault(CODE, "warning", _CUT_OFF.cause)
_AT_RISK = model.Fault(CODE, "info", "containers may lose their GPUs")
_NO_CARD = base.Part("containers", "nvidia", is_named_in_finding=False)
_PASSED = "no holder's container is denied its GPU"


def cut_off_pods(node: model.JoinedNode) -> set[str]:
    """Returns the pods of a node that can't open a card that they hold, as namespace/pod."""
    return {pod for defect in node.results[CODE].defects for pod in defect.pods or ()}


def _run(facts: base.NodeFacts) -> base.Result:
    if facts.cluster.snapshot.read_by_exec:
        return base.conclude(_judge_execs(facts), _PASSED)
    if facts.sample is None or facts.machine is None:
        return base.NOT_PROBED
    access = facts.sample.report.access
    if not any(card.driver == "nvidia" for card in facts.sample.cards_of("nvidia")):
        return base.inapplicable("only NVIDIA's device files are checked")
    if access is None:
        return base.inapplicable(base.NOT_READ)
    if not access.lists_rules:
        return base.inapplicable("only cgroup v1 shows what a container may open: try --exec", _known_risk(access))
    return base.conclude(_judge_containers(facts.sample, access), _PASSED)


def _judge_execs(facts: base.NodeFacts) -> Iterator[base.Defect | base.Unknown]:
    for pod, grant in facts.cluster.execs_on[facts.node.metadata.name]:
        if grant.problem and grant.problem.code == CODE:
            yield _defect(_CUT_OFF, _NO_CARD, pod, f'nvidia-smi in container {grant.container} says "{NVML_ERROR}"')
        elif grant.problem:
            yield base.Unknown("nvidia-smi gave no answer in some containers")


def _known_risk(access: wire.Access) -> list[base.Defect]:
    """Reports what is known to make containers lose their cards, for a node on which that can't be seen."""
    if not (access.under_systemd and access.unlinked_minors):
        return []
    message = "running containers may lose their GPUs when systemd reloads"
    evidence = f"systemd manages their cgroups, and /dev/char has no link to {_files(access.unlinked_minors)}"
    remedy = f"Protect the node: {_FIX_NODE}. A holder that looks idle may be cut off already: audit --exec tells."
    return [base.Defect(_AT_RISK, _NO_CARD, message, evidence, remedy, pods=[])]


def _judge_containers(node: NodeSample, access: wire.Access) -> Iterator[base.Defect | base.Unknown]:
    suspects = [container for container in access.containers if container.denied_minors != []]
    placed = placements.find(node) if suspects else []
    for container in suspects:
        pod = node.pod_with_uid(container.pod_uid)
        if pod is None:
            yield base.Unknown("the pod of some containers was not read")
        elif container.denied_minors is None:
            if any(grant.pod is pod for grant in placed):
                yield base.Unknown("some holders' rules were not read, or deny files that they may have made")
        elif name := _running_container(node, pod, container.container_id):
            held = (grant for grant in placed if grant.pod is pod and grant.container in (name, None))
            for grant in {grant.device and grant.device.id: grant for grant in held}.values():
                yield from _judge_grant(node, pod, name, grant, container.denied_minors)


def _running_container(node: NodeSample, pod: objects.Pod, container_id: str) -> str | None:
    """Names the container if it had started by the time of the sample. Until then, its rules are still being set."""
    for status in pod.statuses:
        if status.container_id.endswith(f"/{container_id}") and (running := status.state.running):
            has_started = running.started_at is None or running.started_at.timestamp() <= node.sample.taken_at
            return status.name if has_started else None
    return None


def _judge_grant(
    node: NodeSample, pod: objects.Pod, container: str, grant: Placement, denied_minors: list[int]
) -> Iterator[base.Defect]:
    """Yields a defect if the container is denied the granted card's file, or the one that all cards need."""
    device = grant.device
    if (device.vendor if device else resources.vendor(grant.resource)) != "nvidia":
        return
    card = node.by_id.get(device.parent_id or device.id) if device else None
    needed = [minor for minor in denied_minors if minor == wire.CONTROL_MINOR or (card and minor == card.minor)]
    if not needed:
        return
    evidence = f"the cgroup of container {container} denies {_files(needed)}"
    reading = node.readings.get(device.id) if device else None
    if reading and any(node.pod_with_uid(process.pod_uid) is pod for process in reading.processes or ()):
        fault, evidence = _CUT_OFF_BUT_RUNS, f"{evidence}; processes that have it open go on, but new ones fail"
    else:
        fault, evidence = _CUT_OFF, f'{evidence}, so programs in it get "{NVML_ERROR}"'
    defect = _defect(fault, card or _NO_CARD, pod, evidence)
    defect.gpu_instance = device.gpu_instance if device else None
    yield defect


def _defect(fault: model.Fault, where: base.Place, pod: objects.Pod, evidence: str) -> base.Defect:
    holder = "/".join(pod.metadata.key)
    message = f"{holder} can no longer open its GPU, which is the node's fault"
    remedy = None
    if fault is _CUT_OFF_BUT_RUNS:  # Recreating it now would end work that is still going on.
        remedy = f"Recreate the pod once its work is saved. Fix the node first: {_FIX_NODE}."
    return base.Defect(fault, where, message, evidence, remedy, subject=holder, pods=[holder])


def _files(minors: list[int]) -> str:
    return text.some([f"/dev/nvidia{'ctl' if minor == wire.CONTROL_MINOR else minor}" for minor in minors])


CHECK = base.Check(CODE, CODE, _REMEDY, _run, needs_all_pods=True)
