"""Lists a node's devices under --exec, from what each container says about its own.

Each container has device entries of its own, so that no figure passes from one pod's output to another's row. Its
grant comes from the API. It sees the load of the whole device, which is its own only if nobody else can have made it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import devices, faults, model, placements, states, trimming, usage
from kubectl_gpu_top.core.attribution.allocators.base import Placement
from kubectl_gpu_top.core.attribution.checks.base import Defect
from kubectl_gpu_top.core.attribution.node_sample import NodeSample
from kubectl_gpu_top.core.facts import nodes, objects, resources, units, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Exec

USE_PROBES = "Probes can read it: run without --exec, or ask someone who may."
_FAULTY = "faulty: tell the cluster's administrator"  # The usual note points to audit, which needs probes.
# Beyond its processes' memory, a device shows a few MiB. One more process would take some hundred.
_SLACK_BYTES = 256 << 20
# Two containers read a device at slightly different moments, so their readings may differ by this much.
_ALIKE_BYTES, _ALIKE_PERCENT = 64 << 20, 10
_SEVERAL_KINDS = errors.Problem("it holds several kinds of GPU, which nvidia-smi doesn't tell apart", USE_PROBES)
_NOT_NVIDIA = errors.Problem("only NVIDIA's resources are read with --exec", USE_PROBES)
_UNREAD_CLAIM = errors.Problem(
    "its ResourceClaims can't be read, so its grant is unknown",
    "Ask for the right to list resourceclaims in its namespace.",
)


def grants(cluster: Cluster, pod: objects.Pod) -> list[Exec]:
    """Returns what the API says that each container holds. A container whose entry has a problem can't be asked."""
    containers = [*pod.spec.containers, *pod.spec.init_containers]
    containers.sort(key=lambda container: not _is_running(pod, container.name))
    held = _resource_grants(pod, containers) + _claim_grants(cluster, pod, containers)
    if not held and pod.spec.containers and _is_given_a_part(pod):
        held.append(Exec(pod.metadata.uid, pod.spec.containers[0].name, vendors.ALL["nvidia"].resource, 1))
    kinds = Counter(grant.container for grant in held if grant.count > 0)
    for grant in held:
        grant.problem = grant.problem or _why_not_asked(pod, grant, kinds[grant.container])
    return held


def _resource_grants(pod: objects.Pod, containers: list[objects.Container]) -> list[Exec]:
    asked = resources.pod_request(pod)
    left = Counter(
        {name: asked[name] for name in asked if resources.classify(name) or resources.looks_like_a_gpu(name)}
    )
    held = []
    for container in containers:  # An init container hands its devices on to the others, so they count once.
        request = Counter(resources.container_request(container)) & left
        left -= request
        held += [Exec(pod.metadata.uid, container.name, name, count) for name, count in sorted(request.items())]
    return held


def _claim_grants(cluster: Cluster, pod: objects.Pod, containers: list[objects.Container]) -> list[Exec]:
    # A claim without a name serves an extended resource, which is counted already.
    if not containers or not any(claim.name for claim in pod.spec.resource_claims):
        return []
    claimant = next((container for container in containers if container.resources.claims), containers[0]).name
    by_driver = Counter(driver for driver, _, _ in cluster.claims.held_by.get(pod.metadata.uid, ()))
    held = [Exec(pod.metadata.uid, claimant, driver, count) for driver, count in sorted(by_driver.items())]
    if cluster.snapshot.gap("resourceclaims"):
        held.append(Exec(pod.metadata.uid, claimant, "resourceclaims", 0, problem=_UNREAD_CLAIM))
    return held


def _is_running(pod: objects.Pod, container: str) -> bool:
    return any(status.name == container and status.state.running for status in pod.statuses)


def _why_not_asked(pod: objects.Pod, grant: Exec, kinds_of_gpu: int) -> errors.Problem | None:
    if resources.vendor(grant.resource) != "nvidia":
        return _NOT_NVIDIA
    if _is_running(pod, grant.container):
        return _SEVERAL_KINDS if kinds_of_gpu > 1 else None
    why = pod.why_not_running({grant.container})
    return errors.Problem("its container is not running" + (f": {why}" if why else ""), "See kubectl describe pod.")


def _is_given_a_part(pod: objects.Pod) -> bool:
    """Tells whether a sharing scheduler gives the pod part of a card, and so may give the rest to others."""
    return trimming.asks_by_annotation(pod) or any(map(resources.is_auxiliary, resources.pod_request(pod)))


def problems(cluster: Cluster, node: objects.Node) -> Iterator[errors.Problem]:
    """Yields what kept each container of the node from being read in full."""
    probe = cluster.snapshot.probes.get(node.metadata.name)
    by_id = {device.id: device for device in probe.report.devices} if probe and probe.report else {}
    for pod, grant in cluster.execs_on[node.metadata.name]:
        _, problem = _held_devices(cluster, node, pod, grant, by_id)
        if problem:
            name = "/".join(pod.metadata.key) + (f" ({grant.container})" if len(pod.spec.containers) > 1 else "")
            yield errors.Problem(f"{name}: {problem.reason}", problem.remedy)


def _held_devices(
    cluster: Cluster, node: objects.Node, pod: objects.Pod, grant: Exec, by_id: dict[str, wire.Device]
) -> tuple[list[wire.Device], errors.Problem | None]:
    """Returns the devices that a container is taken to hold, and a problem if they don't match its grant."""
    listed = [by_id[name] for name in grant.device_ids if name in by_id]
    parents = {device.parent_id for device in listed}
    seen = [device for device in listed if device.id not in parents]
    mismatch = f"it sees {len(seen)} devices and was granted {grant.count}"
    if len(seen) > grant.count:
        remedy = "Run it without privileged, and without NVIDIA_VISIBLE_DEVICES=all."
        return [], errors.Problem(f"{mismatch}, so which it holds is unknown", remedy)
    if grant.problem or len(seen) == grant.count or (seen and _is_shared(cluster, node, pod, grant)):
        return seen, grant.problem
    return seen, errors.Problem(f"{mismatch}: the others may be replicas, or lost", USE_PROBES)


def _is_shared(cluster: Cluster, node: objects.Node, pod: objects.Pod, grant: Exec) -> bool:
    """Tells whether the API says that the grant is shared. Time-slicing shows only on the Node, which may be unread."""
    if grant.resource in vendors.BY_DRA_DRIVER:
        return any(map(cluster.claims.is_shared, cluster.claims.held_by.get(pod.metadata.uid, ())))
    # A tenant can add an annotation, so it counts only where the node doesn't say what the pod's request is for.
    node_tells = grant.resource in node.status.capacity and grant.resource in resources.pod_request(pod)
    return units.meaning(node, grant.resource).unit == "replica" or (not node_tells and _is_given_a_part(pod))


def gpus(node: NodeSample, defects: Sequence[Defect] = ()) -> list[model.Gpu]:
    """Returns the cards and slices that the containers hold, and a placeholder for each grant that was not read."""
    placed = [
        placement
        for pod, grant in node.cluster.execs_on[node.node.metadata.name]
        for placement in _placements(node, pod, grant)
    ]
    offers = placements.offers(node)
    builder = devices.Builder(node, placed, offers)
    listed = []
    for reported in node.cards_with_slices():
        if any(builder.placed_on[device.id] for device in reported):
            listed += _card_with_slices(node, builder, reported, offers, defects)
    return listed + [_placeholder(node, placement) for placement in builder.unresolved]


def _card_with_slices(
    node: NodeSample,
    builder: devices.Builder,
    reported: list[wire.Device],
    offers: placements.Offers,
    defects: Sequence[Defect],
) -> list[model.Gpu]:
    entries = builder.card_with_slices(reported, defects)
    for gpu, device in zip(entries, reported, strict=True):
        sharers = builder.memory_sharers(device)
        if gpu.grants:
            _keep_what_is_known(node, gpu, builder.placed_on[device.id][0])
        if gpu.grants and _may_have_unseen_users(node, gpu):
            usage.credit_beside_unseen_users(gpu)
        else:
            usage.credit(gpu, memory_is_own=not sharers)
        states.judge(node, gpu, device, offers, builder.unresolved)
        gpu.notes = [_FAULTY if note == faults.NOTE else note for note in gpu.notes]
        if gpu.grants and not gpu.shared and not gpu.sole_user and device.id in node.readings:
            gpu.notes.append("may be shared")
        gpu.notes += states.closing_notes(gpu, sharers)
    if len(entries) > 1:
        entries[0].state = "allocated"
        entries[0].notes.insert(0, "its other slices are not seen")
    elif reported[0].partitioned and not reported[0].error:
        states.sum_up_slices(entries, reported)
    return entries


def _placeholder(node: NodeSample, placement: Placement) -> model.Gpu:
    """Returns the entry of a grant that was not read. It borrows nothing from what other pods said of the node."""
    return model.Gpu(
        node=node.node.metadata.name,
        kind="unresolved",
        vendor=resources.vendor(placement.resource),
        grants=[devices.grant(node, placement)],
        sole_user=True,
        notes=[placement.note or "not read"],
    )


def _placements(node: NodeSample, pod: objects.Pod, grant: Exec) -> list[Placement]:
    """Returns a placement for each device that the container sees, and one for the rest of its grant."""
    seen, problem = _held_devices(node.cluster, node.node, pod, grant, node.by_id)
    shared = _is_shared(node.cluster, node.node, pod, grant)
    if node.sample is not node.report.sample:  # A container may have missed an earlier sample.
        seen = [device for device in seen if device.id in node.readings]
    placed = [Placement.for_pod(pod, grant.container, grant.resource, device, device.id) for device in seen]
    if seen and shared:
        placed[0].count += grant.count - len(seen)
    elif len(seen) < grant.count or not seen:
        placed.append(Placement.for_pod(pod, grant.container, grant.resource, None, None))
        placed[-1].count = grant.count - len(seen)
    for placement in placed:
        placement.shared = shared or _is_held_by_another_container(node, placement)
        placement.note = problem.reason if problem else None
    return placed


def _is_held_by_another_container(node: NodeSample, placement: Placement) -> bool:
    """Tells whether another container shows the same device with the same readings. A name alone can be forged."""
    device = placement.device
    if device is None or device.id not in node.readings:
        return False
    is_counted = units.labelled_devices(node.node, placement.resource) or nodes.cloud_cards(node.node)
    if is_counted and placement.resource in node.node.status.capacity:
        return False  # The Node would show any sharing.
    return any(
        _readings_agree(node.readings[device.id], node.readings[other.id])
        for other in _devices_of_other_containers(node, device)
        if other.id in node.readings and _identity(node, other) == _identity(node, device)
    )


def _devices_of_other_containers(node: NodeSample, device: wire.Device) -> Iterator[wire.Device]:
    """Yields what the other containers hold. A privileged one sees every device, and is taken to hold none."""
    for pod, grant in node.cluster.execs_on[node.node.metadata.name]:
        if device.id not in grant.device_ids:
            yield from _held_devices(node.cluster, node.node, pod, grant, node.by_id)[0]


def _identity(node: NodeSample, device: wire.Device) -> tuple[object, ...]:
    card = node.by_id.get(device.parent_id or "", device)
    return card.uuid, card.pci_address, device.gpu_instance, device.compute_instance


def _readings_agree(one: wire.Reading, other: wire.Reading) -> bool:
    memory_gap = abs((one.memory_used_bytes or 0) - (other.memory_used_bytes or 0))
    load_gap = abs((one.utilization_percent or 0) - (other.utilization_percent or 0))
    return memory_gap <= _ALIKE_BYTES and load_gap <= _ALIKE_PERCENT


def _keep_what_is_known(node: NodeSample, gpu: model.Gpu, placement: Placement) -> None:
    """Removes from a held device's entry whatever can't be known from inside a container."""
    reading, grant = node.readings.get(gpu.id or ""), gpu.grants[0]
    gpu.processes = [process for process in gpu.processes if process.relation == "granted"]
    gpu.processes_known = gpu.processes_known and reading is not None and _processes_explain_the_load(gpu, reading)
    if gpu.kind == "slice" and "/mig-" in grant.resource:
        gpu.profile = grant.resource.partition("/mig-")[2].removesuffix(".shared")
        grant.card_fraction = resources.profile_fraction(f"{gpu.model} {gpu.profile}")
    if gpu.shared or (gpu.processes and _may_have_unseen_users(node, gpu)):
        grant.card_fraction = None
    if placement.note:
        gpu.notes.append(placement.note)


def _may_have_unseen_users(node: NodeSample, gpu: model.Gpu) -> bool:
    is_granted_whole = gpu.grants[0].resource in node.node.status.capacity
    return gpu.shared or not (is_granted_whole or gpu.processes_known)


def _processes_explain_the_load(gpu: model.Gpu, reading: wire.Reading) -> bool:
    """Tells whether the pod's own processes account for all that is in use. The driver hides those of other pods."""
    listed = reading.processes or []
    if gpu.memory_used_bytes is None or any(process.mps_client for process in listed):
        return False
    if not gpu.processes and (gpu.utilization_percent or gpu.encoder_percent or gpu.decoder_percent):
        return False
    unexplained_bytes = gpu.memory_used_bytes - sum(process.memory_used_bytes or 0 for process in gpu.processes)
    return unexplained_bytes <= _SLACK_BYTES and len(gpu.processes) == len(listed)


def why_load_is_unknown(gpu: model.Gpu) -> str | None:
    """Returns the note for a holder whose device is busy, if the load is not known to be the holder's."""
    if gpu.sole_user or not gpu.utilization_percent:
        return None
    why = "is shared" if gpu.shared else "may be shared"
    return f"device {gpu.device} is {gpu.utilization_percent:.0f}% busy, and {why}"
