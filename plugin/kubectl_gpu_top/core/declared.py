"""A node's GPUs as the API alone describes them: for `--api-only`, and wherever a probe brought nothing."""

from collections.abc import Iterator

import msgspec

from kubectl_gpu_top.core import cluster, model, nodes, objects, resources

_MAX_ENTRIES = 64  # a larger count is of replicas or memory units, whatever the labels say


def gpus(whole: cluster.Cluster, node: objects.Node, trust_free: bool) -> list[model.Gpu]:
    """`trust_free` is false where a probe failed: the cards may be broken, or in use behind the scheduler's back."""
    capacity = (
        nodes.declared_capacity(node)
        | resources.counts(node.status.allocatable)
        | resources.counts(node.status.capacity)
    )
    grants: dict[str, list[model.Grant]] = {resource: [] for resource in capacity}
    for pod in whole.pods_on.get(node.metadata.name, ()):
        for resource, count in resources.gpu_request(pod).items() if pod.active else ():
            grants.setdefault(resource, []).append(grant(whole, pod, resource, count))
    trust_free = trust_free and whole.facts.knows_pods(None)
    return [
        gpu
        for resource in sorted(grants)
        for gpu in _entries(node, resource, capacity.get(resource, 0), grants[resource], trust_free)
    ]


def grant(whole: cluster.Cluster, pod: objects.Pod, resource: str, count: int) -> model.Grant:
    containers = (*pod.spec.containers, *pod.spec.init_containers)
    return model.Grant(
        namespace=pod.metadata.namespace,
        pod=pod.metadata.name,
        container=next((each.name for each in containers if resource in resources.container_request(each)), None),
        resource=resource,
        count=count,
        pod_uid=pod.metadata.uid,
        workload=whole.workload(pod),
        vm=cluster.vm_name(pod),
    )


def _entries(
    node: objects.Node, resource: str, capacity: int, grants: list[model.Grant], trust_free: bool
) -> Iterator[model.Gpu]:
    kind = resources.classify(resource)
    unit = resources.unit_on(node, resource)
    reserved = sum(each.count for each in grants)
    closed = nodes.why_closed(node)
    unheld: model.State = "unavailable" if closed else "free" if trust_free else "unknown"

    def entry(state: model.State, held: list[model.Grant], note: str | None) -> model.Gpu:
        return model.Gpu(
            node=node.metadata.name,
            vendor=kind.vendor if kind else None,
            model=nodes.model(node, resource),
            kind="slice" if unit == "slice" else "card",
            state=state,
            grants=held,
            sole_user=len(held) == 1,
            notes=[note] if note else [],
        )

    if unit == "replica" or max(capacity, reserved) > _MAX_ENTRIES:
        devices = resources.device_count(node, resource)
        for each in grants:
            each.shared = True
            if devices and capacity and "mig" not in (nodes.model(node, resource) or "").lower():
                each.card_fraction = each.count * devices / max(capacity, reserved)
        pool = entry(
            "allocated" if grants else unheld, grants, f"{reserved} of {capacity} {resource} replicas reserved"
        )
        pool.kind, pool.shared = "unresolved", True
        yield pool
        return
    for each in grants:
        fraction = 1.0 if unit == "gpu" else resources.profile_fraction(nodes.model(node, resource))
        for _ in range(each.count):
            yield entry("allocated", [msgspec.structs.replace(each, count=1, card_fraction=fraction)], None)
    declared = resource not in node.status.capacity and resource not in node.status.allocatable
    healthy = capacity if declared else resources.counts(node.status.allocatable).get(resource, 0)
    for number in range(reserved, capacity):
        yield entry(unheld, [], closed) if number < healthy else entry("unavailable", [], "not allocatable")
