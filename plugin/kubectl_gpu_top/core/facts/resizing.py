"""Counts a pod that is resized in place as the scheduler does, by `PodRequests` in Kubernetes' component-helpers.

The spec says what the pod would like. Its status says what the kubelet has set aside, and what it has applied.
"""

from kubectl_gpu_top.core.facts import objects, quantities


def move_to_spec(pod: objects.Pod) -> None:
    """Replaces the spec's CPU and memory requests with those that count, and drops the status's figures."""
    pod_level = _take_amounts(pod.status)
    by_container = {status.name: held for status in pod.statuses if (held := _take_amounts(status))}
    if not (pod_level or by_container):
        return
    spec, conditions = pod.spec, pod.status.conditions or ()
    is_infeasible = any((given.type, given.reason) == ("PodResizePending", "Infeasible") for given in conditions)
    for container in (*spec.containers, *spec.init_containers):
        if container.name in by_container:
            container.resources.requests |= _largest(container.resources, by_container[container.name], is_infeasible)
    if spec.resources and pod_level:
        largest = _largest(spec.resources, pod_level, is_infeasible)
        spec.resources.requests |= {name: largest[name] for name in largest.keys() & spec.resources.requests}


def _take_amounts(status: objects.PodStatus | objects.ContainerStatus) -> list[objects.Resizable]:
    """Removes from a status what was set aside and what was applied, and returns those that it had."""
    allocated, applied = status.allocated_resources, status.resources
    if not (allocated or applied):
        return []
    status.allocated_resources = status.resources = None
    return [amounts for amounts in (allocated, applied and applied.requests) if amounts]


def _largest(wanted: objects.Resources, held: list[objects.Resizable], is_infeasible: bool) -> objects.Quantities:
    """Returns the largest figure for each resource. A wish that the kubelet has found infeasible doesn't count."""
    largest: objects.Quantities = {}
    for name in objects.Resizable.__struct_fields__:
        figures = {getattr(amounts, name) or 0 for amounts in held}
        if not is_infeasible:
            figures.add(wanted.requests.get(name, wanted.limits.get(name, 0)))
        # Nearly always the figures are the same text, which then needs no parsing.
        largest[name] = figures.pop() if len(figures) == 1 else max(figures, key=_thousandths)
    return largest


def _thousandths(quantity: objects.Quantity) -> int:
    return quantities.count(quantity, 1000) or 0
