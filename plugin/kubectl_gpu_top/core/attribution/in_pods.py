"""What a container's own account of its devices is good for, under --exec.

Each container has device entries of its own, so that no figure passes from one pod's output to another's row. Its
grant comes from the API. It sees the load of the whole device, which is its own only if nobody else can have made it.
"""

from collections import Counter
from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import model, node_sample, trimming
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import nodes, objects, resources, units, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Exec

USE_PROBES = "Probes can read it: run without --exec, or ask someone who may."
# Beyond its processes' memory, a device shows a few MiB. One more process would take some hundred.
_SLACK_BYTES = 256 << 20
_ALIKE_BYTES, _ALIKE_PERCENT = 64 << 20, 10
_SEVERAL = errors.Problem("it holds several kinds of GPU, which nvidia-smi doesn't tell apart", USE_PROBES)
_NOT_NVIDIA = errors.Problem("only NVIDIA's resources are read with --exec", USE_PROBES)
_UNREAD_CLAIM = errors.Problem(
    "its ResourceClaims can't be read, so its grant is unknown",
    "Ask for the right to list resourceclaims in its namespace.",
)


def grants(cluster: Cluster, pod: objects.Pod) -> list[Exec]:
    """What the API says that each container holds. One with a problem can't be asked."""
    containers = sorted((*pod.spec.containers, *pod.spec.init_containers), key=lambda each: not _runs(pod, each.name))
    asked = resources.pod_request(pod)
    left = Counter(
        {name: asked[name] for name in asked if resources.classify(name) or resources.looks_like_a_gpu(name)}
    )
    found = []
    for container in containers:  # an init container hands its devices on to the others
        held = Counter(resources.container_request(container)) & left
        left -= held
        found += [Exec(pod.metadata.uid, container.name, name, count) for name, count in sorted(held.items())]
    if containers and any(each.name for each in pod.spec.resource_claims):  # a nameless one serves what is above
        claimant = next((each for each in containers if each.resources.claims), containers[0]).name
        claimed = Counter(driver for driver, _, _ in cluster.claims.held_by.get(pod.metadata.uid, ()))
        found += [Exec(pod.metadata.uid, claimant, name, count) for name, count in sorted(claimed.items())]
        if cluster.snapshot.gap("resourceclaims"):
            found.append(Exec(pod.metadata.uid, claimant, "resourceclaims", 0, problem=_UNREAD_CLAIM))
    if not found and pod.spec.containers and _is_given_a_part(pod):
        found.append(Exec(pod.metadata.uid, pod.spec.containers[0].name, vendors.ALL["nvidia"].resource, 1))
    for each in found:
        is_one_of_several = sum(other.container == each.container and other.count > 0 for other in found) > 1
        each.problem = each.problem or _why_not_asked(pod, each) or (_SEVERAL if is_one_of_several else None)
    return found


def _runs(pod: objects.Pod, container: str) -> bool:
    return any(each.name == container and each.state.running for each in pod.statuses)


def _why_not_asked(pod: objects.Pod, asked: Exec) -> errors.Problem | None:
    if resources.vendor(asked.resource) != "nvidia":
        return _NOT_NVIDIA
    if _runs(pod, asked.container):
        return None
    why = pod.why_not_running({asked.container})
    return errors.Problem("its container is not running" + (f": {why}" if why else ""), "See kubectl describe pod.")


def _is_given_a_part(pod: objects.Pod) -> bool:
    """By a scheduler such as HAMi or KAI, which may give the rest of the card to others."""
    annotated = trimming.asks_by_annotation(pod)
    return annotated or any(map(resources.is_auxiliary, resources.pod_request(pod)))


def problems(cluster: Cluster, node: objects.Node) -> Iterator[errors.Problem]:
    probe = cluster.snapshot.probes.get(node.metadata.name)
    by_id = {each.id: each for each in (probe.report.devices if probe and probe.report else ())}
    for pod, asked in cluster.execs_on[node.metadata.name]:
        if problem := _judge(cluster, node, pod, asked, by_id)[1]:
            name = "/".join(pod.metadata.key) + (f" ({asked.container})" if len(pod.spec.containers) > 1 else "")
            yield errors.Problem(f"{name}: {problem.reason}", problem.remedy)


def _judge(
    cluster: Cluster, node: objects.Node, pod: objects.Pod, asked: Exec, by_id: dict[str, wire.Device]
) -> tuple[list[wire.Device], errors.Problem | None]:
    """The devices that are taken for the container's."""
    listed = [by_id[name] for name in asked.device_ids if name in by_id]
    seen = [each for each in listed if not any(other.parent_id == each.id for other in listed)]
    if len(seen) > asked.count:
        reason = f"it sees {len(seen)} devices and was granted {asked.count}, so which it holds is unknown"
        return [], errors.Problem(reason, "Run it without privileged, and without NVIDIA_VISIBLE_DEVICES=all.")
    if asked.problem or len(seen) == asked.count or (seen and _is_shared(cluster, node, pod, asked)):
        return seen, asked.problem
    reason = f"it sees {len(seen)} devices and was granted {asked.count}"
    return seen, errors.Problem(f"{reason}: the others may be replicas, or lost", USE_PROBES)


def _is_shared(cluster: Cluster, node: objects.Node, pod: objects.Pod, asked: Exec) -> bool:
    """Whether the API says so. Time-slicing shows only on the Node, which may be unread."""
    if asked.resource in vendors.BY_DRA_DRIVER:
        return any(map(cluster.claims.is_shared, cluster.claims.held_by.get(pod.metadata.uid, ())))
    # A tenant can add an annotation, so it counts only where the node doesn't say what the pod's request is for.
    node_tells = asked.resource in node.status.capacity and asked.resource in resources.pod_request(pod)
    return units.of(node, asked.resource).unit == "replica" or (not node_tells and _is_given_a_part(pod))


def place(node: node_sample.NodeSample) -> list[base.Placement]:
    placed = []
    for pod, asked in node.cluster.execs_on[node.node.metadata.name]:
        seen, problem = _judge(node.cluster, node.node, pod, asked, node.by_id)
        shared = _is_shared(node.cluster, node.node, pod, asked)
        if node.sample is not node.report.sample:  # it answers only for the samples that it gave
            seen = [each for each in seen if each.id in node.readings]
        own = [base.Placement.for_pod(pod, asked.container, asked.resource, device, device.id) for device in seen]
        if seen and shared:
            own[0].count += asked.count - len(seen)
        elif len(seen) < asked.count or not seen:
            own.append(base.Placement.for_pod(pod, asked.container, asked.resource, None, None))
            own[-1].count = asked.count - len(seen)
        for each in own:
            each.shared = shared or (each.device is not None and _has_a_twin(node, each, each.device))
            each.note = problem.reason if problem else None
        placed += own
    return placed


def _has_a_twin(node: node_sample.NodeSample, placement: base.Placement, device: wire.Device) -> bool:
    """Whether another container shows the same device with the same readings. To name it proves nothing."""
    own = node.readings.get(device.id)
    is_counted = units.labelled_devices(node.node, placement.resource) or nodes.cloud_cards(node.node)
    if own is None or (is_counted and placement.resource in node.node.status.capacity):
        return False

    def identity(each: wire.Device) -> tuple[object, ...]:
        card = node.by_id.get(each.parent_id or "", each)
        return card.uuid, card.pci_address, each.gpu_instance, each.compute_instance

    # One that sees more than it was granted, as a privileged one does, sees this device without holding it.
    holders = (
        _judge(node.cluster, node.node, pod, asked, node.by_id)[0]
        for pod, asked in node.cluster.execs_on[node.node.metadata.name]
        if device.id not in asked.device_ids
    )
    return any(
        abs((own.memory_used_bytes or 0) - (other.memory_used_bytes or 0)) <= _ALIKE_BYTES
        and abs((own.utilization_percent or 0) - (other.utilization_percent or 0)) <= _ALIKE_PERCENT
        for seen in holders
        for each in seen
        if identity(each) == identity(device) and (other := node.readings.get(each.id))
    )


def qualify(node: node_sample.NodeSample, gpu: model.Gpu, placement: base.Placement) -> bool:
    """Takes from a device's entry what can't be known from inside. Returns whether others may be using it."""
    reading, grant = node.readings.get(gpu.id or ""), gpu.grants[0]
    gpu.processes = [each for each in gpu.processes if each.relation == "granted"]
    gpu.processes_known = gpu.processes_known and reading is not None and _is_explained(gpu, reading)
    if gpu.kind == "slice" and "/mig-" in grant.resource:
        gpu.profile = grant.resource.partition("/mig-")[2].removesuffix(".shared")
        grant.card_fraction = resources.profile_fraction(f"{gpu.model} {gpu.profile}")
    is_whole = grant.resource in node.node.status.capacity
    if gpu.shared or (gpu.processes and not gpu.processes_known and not is_whole):
        grant.card_fraction = None
    gpu.notes += filter(None, [placement.note])
    return gpu.shared or not (is_whole or gpu.processes_known)


def _is_explained(gpu: model.Gpu, reading: wire.Reading) -> bool:
    """Whether the pod's own processes account for all that is in use. The driver hides other pods', or all."""
    if gpu.memory_used_bytes is None or any(each.mps_client for each in reading.processes or ()):
        return False
    if not gpu.processes and (gpu.utilization_percent or gpu.encoder_percent or gpu.decoder_percent):
        return False
    rest = gpu.memory_used_bytes - sum(each.memory_used_bytes or 0 for each in gpu.processes)
    return rest <= _SLACK_BYTES and len(gpu.processes) == len(reading.processes or ())


def doubt(gpu: model.Gpu) -> str | None:
    """For a holder's row, where its device was read and the load is not known to be the holder's."""
    if gpu.sole_user or not gpu.utilization_percent:
        return None
    why = "is shared" if gpu.shared else "may be shared"
    return f"device {gpu.device} is {gpu.utilization_percent:.0f}% busy, and {why}"
