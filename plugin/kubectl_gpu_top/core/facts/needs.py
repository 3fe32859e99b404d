"""Adds up, as the scheduler does, what a pod asks of a node besides extended resources."""

from collections.abc import Iterator

from kubectl_gpu_top.core.facts import objects, quantities, resources

DEFAULT_SCHEDULER = "default-scheduler"
NOT_READY, UNREACHABLE = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"
UNJUDGED = ("pod affinity", "pod anti-affinity", "topology spread constraints", "volume claims", "host ports")
_TOGETHER, APART, _SPREAD, _VOLUMES, _PORTS = UNJUDGED


def amounts(given: objects.Quantities) -> dict[str, int]:
    """Returns Kubernetes' own resources as numbers: CPU in thousandths of a core, and the rest in bytes."""
    return {
        name: number
        for name, value in given.items()
        if "/" not in name and (number := quantities.count(value, 1000 if name == "cpu" else 1)) is not None
    }


def from_spec(spec: objects.PodSpec) -> objects.Needs:
    """Sums up a pod's requests and its constraints, so that the rest of its spec can be dropped."""
    needs = objects.Needs(_requests(spec), list(dict.fromkeys(_unjudged(spec))) or None)
    anti_affinity = spec.affinity.pod_anti_affinity if spec.affinity else None
    if anti_affinity and (terms := anti_affinity.required):
        needs.repels_afar = any(term.topology_key != "kubernetes.io/hostname" for term in terms)
        needs.repels_other_namespaces = any(term.namespaces or term.namespace_selector is not None for term in terms)
    return needs


def _requests(spec: objects.PodSpec) -> dict[str, int]:
    is_plain = len(spec.containers) == 1 and not spec.init_containers  # Most pods are, and there may be 150,000.
    total = _container_requests(spec.containers[0]) if is_plain else dict(resources.at_once(spec, _container_requests))
    if spec.resources:  # The pod's own figures replace its containers'.
        total = amounts(spec.resources.limits) | total | amounts(spec.resources.requests)
    for name, number in amounts(spec.overhead).items():
        total[name] = total.get(name, 0) + number
    return {name: number for name, number in total.items() if number}


def limits(spec: objects.PodSpec) -> dict[str, int]:
    """Returns the pod's limits. No scheduler reads them, but a quota may."""
    total = resources.at_once(spec, lambda container: amounts(container.resources.limits))
    return dict(total) | (amounts(spec.resources.limits) if spec.resources else {})


def _container_requests(container: objects.Container) -> dict[str, int]:
    return amounts(container.resources.limits | container.resources.requests)


def _unjudged(spec: objects.PodSpec) -> Iterator[str]:
    """Yields the kinds of constraint that the pod has, and that only the scheduler can judge."""
    if spec.affinity:
        yield from _pod_affinities(spec.affinity)
    for spread in spec.topology_spread_constraints or ():
        if spread.when_unsatisfiable != "ScheduleAnyway":
            yield _SPREAD
    for volume in spec.volumes or ():
        if volume.persistent_volume_claim or volume.ephemeral:
            yield _VOLUMES
    for container in spec.containers + spec.init_containers:
        for port in container.ports or ():
            if port.host_port:
                yield _PORTS


def _pod_affinities(affinity: objects.Affinity) -> Iterator[str]:
    if affinity.pod_affinity and affinity.pod_affinity.required:
        yield _TOGETHER
    if affinity.pod_anti_affinity and affinity.pod_anti_affinity.required:
        yield APART


def is_given_to_all(toleration: objects.Toleration) -> bool:
    """Tells whether it is one of the two that the API server adds, which delay an eviction and open no node."""
    return toleration.effect == "NoExecute" and toleration.key in (NOT_READY, UNREACHABLE)
