"""Tells whether an obstacle would stay on empty and healthy nodes. That needs no knowledge of the other pods."""

from collections import Counter

from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.placement import wording
from kubectl_gpu_top.core.answers.placement.free_resources import UNLIMITED, Resource
from kubectl_gpu_top.core.answers.placement.node_counts import NodeSet
from kubectl_gpu_top.core.answers.placement.placer import Placer
from kubectl_gpu_top.core.answers.placement.pod_requests import PodRequests
from kubectl_gpu_top.core.facts import objects


def too_large(placer: Placer, pod: objects.Pod, wanted: PodRequests) -> Cause | None:
    """Returns a cause if the pod wants more GPUs than any node has, whatever its selectors and tolerations."""
    if not _can_be_judged(placer, pod, wanted):
        return None
    nodes = placer.usable_nodes
    for request in wanted.gpus:
        sizes = placer.repaired.sizes(request.resource)
        largest = sizes.largest(nodes)
        if 0 < largest < min(request.amount, UNLIMITED) and placer.free.availability(request.resource).offered:
            holder, asker = ("card", "container") if request.resource.kind == "card-memory" else ("node", "pod")
            message = f"wants {wording.request(request)}; the largest {holder} has only {largest} in all"
            within_reach = sizes.largest(nodes & _ever_allowed(placer, pod)) or largest
            if within_reach < largest:
                message += f", and the largest that it may use has {within_reach}"
            remedy = f"Ask for at most {within_reach} in each {asker}, or add a larger {holder}."
            return Cause("too-large", message, remedy, lasts=True)
        nodes = placer.repaired.large_enough([request], nodes)
    return None


def too_much_beside_gpus(placer: Placer, pod: objects.Pod, wanted: PodRequests) -> Cause | None:
    """Returns a cause if no node with the pod's GPUs has its CPUs or its memory even when empty."""
    if not wanted.gpus:
        return None
    nodes = placer.repaired.large_enough(wanted.gpus, _ever_allowed(placer, pod))
    for request in wanted.requests:
        name = request.resource.name
        if name not in ("cpu", "memory"):
            continue
        if 0 < (largest := placer.repaired.sizes(request.resource).largest(nodes)) < min(request.amount, UNLIMITED):
            most = wording.quantity(name, largest)
            message = f"wants {wording.request(request)}; no node that it may use has more than {most} in all"
            return Cause(
                "cpu-or-memory", message, f"Request less than {most} {name}, or add a larger node.", lasts=True
            )
        nodes = placer.repaired.large_enough([request], nodes)
    return None


def never_fits(placer: Placer, pod: objects.Pod, wanted: PodRequests) -> bool:
    """Tells whether each node is ruled out by its labels, its size, or a taint that reports no passing state."""
    return _can_be_judged(placer, pod, wanted) and not _ever_fitting(placer, pod, wanted)


def never_fit_together(placer: Placer, pods: list[objects.Pod], min_members: int) -> bool:
    """Tells whether the empty nodes could hold fewer than `min_members` of these pods, by their GPUs."""
    nodes: NodeSet = 0
    asked: list[Counter[Resource]] = []
    for pod in pods:
        wanted = placer.reader.read(pod)
        if not _can_be_judged(placer, pod, wanted):
            return False
        nodes |= _ever_fitting(placer, pod, wanted)
        asked.append(Counter({request.resource: request.amount for request in wanted.gpus}))
    for resource in asked[0]:
        # Several pods fit on one shared card, so only what is given out whole can be added up.
        if resource.kind in ("gpu", "claim") and not _is_shared(placer, resource):
            smallest = sorted(amounts[resource] for amounts in asked)[:min_members]
            sizes = placer.repaired.sizes(resource)
            if sizes.sum(nodes) < sum(smallest) or sizes.slots(smallest[0], nodes, len(smallest)) < len(smallest):
                return True
    return False


def gpus_in_cluster(placer: Placer, name: str) -> int | None:
    """Returns how much of a GPU resource all nodes have together, or None if that is unknown or no limit."""
    resource = Resource("gpu", name)
    if not (placer.repaired.are_all_known and placer.cluster.is_gpu(name)) or _is_shared(placer, resource):
        return None
    total = placer.repaired.sizes(resource).sum(placer.usable_nodes)
    return total if 0 < total < UNLIMITED else None


def _is_shared(placer: Placer, resource: Resource) -> bool:
    takes_a_part = resource.device_request and resource.device_request.capacity.requests
    return bool(takes_a_part or placer.free.availability(resource).shared)


def _can_be_judged(placer: Placer, pod: objects.Pod, wanted: PodRequests) -> bool:
    """It can't if some nodes are unknown, or if the pod may make do with less than `wanted` says."""
    devices = wanted.chosen_devices
    parts_may_share = len(devices) > 1 and any(_is_shared(placer, chosen.resource) for chosen in devices)
    may_need_less = parts_may_share or any(chosen.another_may_fit for chosen in devices)
    is_unclear = wanted.why_too_large or may_need_less or placer.may_share_a_card(pod, wanted)
    return placer.repaired.are_all_known and not is_unclear


def _ever_allowed(placer: Placer, pod: objects.Pod) -> NodeSet:
    if pod.needs is None or placer.is_unreadable(pod):  # Its tolerations are unknown.
        return placer.usable_nodes
    node_filter = placer.repaired.node_filter
    allowed = node_filter.selected(pod.spec) & node_filter.tolerated(pod.spec)
    return placer.usable_nodes & allowed & placer.volumes.nodes(pod)


def _ever_fitting(placer: Placer, pod: objects.Pod, wanted: PodRequests) -> NodeSet:
    return placer.repaired.large_enough(wanted.requests, _ever_allowed(placer, pod))
