"""Tells whether a node's kubelet refuses GPU pods through a fault of the node.

The scheduler doesn't learn of a refusal, so it sends the next pod to the same node. The refused pods stay in the API
as Failed, with the kubelet's message, long after the cause is gone.
"""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from kubectl_gpu_top.core.facts import objects, resources

REASON = "UnexpectedAdmissionError"  # A lack of CPUs or memory, an affinity and a topology have other reasons.
# A tenant gets these by asking for too much, or by naming the node and so bypassing the GPUs' own scheduler.
_TENANTS_DOING = re.compile(
    r"requested number of devices|too large|at most \d|not matched|pod not found|no (binding|pending) pod", re.I
)
# The device plugin was away, as it is for a moment after each reboot and each restart.
_PLUGIN_AWAY = re.compile(r"unhealthy devices|unregistered device|unknown device plugin|code = Unavailable", re.I)
REFUSES_PODS = "node refuses GPU pods"  # It is a fault, and the reason why the node is closed.
CARD_LOST = re.compile("GPU is lost", re.I)
_PLUGIN_FAILED = re.compile(r"rpc (error|failed)|nvml|checkpoint", re.I)
_NAMED_RESOURCE = re.compile(r"cannot allocate \w+ devices? ([^\s,]+)")
_FAILURE_COUNTS_FOR = timedelta(hours=1)
_ABSENCE_COUNTS_FOR = timedelta(minutes=2)


def sign_of_fault(message: str) -> str:
    """Returns the words of a refusal that blame the node's GPUs, or "" if it has none. `--redact` keeps only these."""
    named = _NAMED_RESOURCE.search(message)
    if _TENANTS_DOING.search(message) or (named and not resources.classify(named[1])):
        return ""
    sign = CARD_LOST.search(message) or _PLUGIN_AWAY.search(message) or _PLUGIN_FAILED.search(message)
    return sign[0] if sign else ""


def standing_refusals(node: objects.Node, pods: Sequence[objects.Pod], now: datetime) -> list[objects.Pod]:
    """Returns the GPU pods that the node has refused lately, and since it last admitted one. The latest is last."""
    refused = [pod for pod in pods if pod.status.reason == REASON and _blames_node(pod, node, now)]
    if not refused:
        return []
    admissions = [_handled_at(pod, now) for pod in pods if resources.gpu_request(pod) and was_admitted(pod)]
    last_admission = max(admissions, default=None)
    refused = [pod for pod in refused if last_admission is None or _handled_at(pod, now) > last_admission]
    refused.sort(key=lambda pod: _handled_at(pod, now))
    if not refused or _has_rebooted_since(_handled_at(refused[-1], now), pods):
        return []
    is_one_mishap = len(refused) == 1 and _PLUGIN_AWAY.search(refused[0].status.message)
    return [] if is_one_mishap else refused


def was_admitted(pod: objects.Pod) -> bool:
    """Tells whether the kubelet took the pod on. A pod that it refuses fails with a reason, and without containers."""
    is_refused = pod.status.phase == "Failed" and pod.status.reason and not _has_run(pod)
    return pod.status.start_time is not None and not is_refused


def _blames_node(pod: objects.Pod, node: objects.Node, now: datetime) -> bool:
    """Tells whether the refusal is recent, and of a new pod that the scheduler could have sent to the node."""
    sign, request = sign_of_fault(pod.status.message), resources.gpu_request(pod)
    allocatable = resources.counts(node.status.allocatable)
    is_offered = request and all(amount <= allocatable.get(name, 0) for name, amount in request.items())
    if not (sign and is_offered) or _has_run(pod):
        return False
    if _PLUGIN_AWAY.search(sign):  # After a reboot the kubelet judges its old pods again, so a pod's age counts.
        return now - (pod.metadata.creation_timestamp or now) < _ABSENCE_COUNTS_FOR
    return now - _handled_at(pod, now) < _FAILURE_COUNTS_FOR


def _has_run(pod: objects.Pod) -> bool:
    return any(status.container_id or status.restart_count for status in pod.statuses)


def _handled_at(pod: objects.Pod, default: datetime) -> datetime:
    """Returns when the kubelet admitted or refused the pod."""
    return pod.status.start_time or pod.metadata.creation_timestamp or default


def _has_rebooted_since(moment: datetime, pods: Sequence[objects.Pod]) -> bool:
    """Tells whether the pods from before that moment have all had their containers started anew."""
    older = (pod for pod in pods if _handled_at(pod, moment) < moment)
    running = (status.state.running for pod in older for status in pod.statuses)
    return min((state.started_at for state in running if state and state.started_at), default=moment) > moment
