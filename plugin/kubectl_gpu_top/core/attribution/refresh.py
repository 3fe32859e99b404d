"""Puts what the API says after a window in place of what it said before, and keeps what explains the samples."""

import msgspec

from kubectl_gpu_top.core.attribution import node_sample, stale_pods
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.dra import api_objects
from kubectl_gpu_top.core.facts.snapshot import Snapshot


def bring_up_to_date(snapshot: Snapshot, latest: Snapshot) -> None:
    """Updates `snapshot` in place from `latest`, which has what the API says now, and no probes."""
    snapshot.nodes = sorted(latest.nodes + _lost_nodes(snapshot, latest), key=lambda node: node.metadata.name)
    names = {node.metadata.name for node in snapshot.nodes}
    snapshot.probes = {name: probe for name, probe in snapshot.probes.items() if name in names}
    snapshot.pods = stale_pods.merge_pods(
        [pod for pod in snapshot.pods if pod.spec.node_name in names], latest.pods, names
    )
    snapshot.claims = latest.claims + _claims_still_in_use(snapshot, latest)
    snapshot.owners = list({owner.metadata.uid: owner for owner in snapshot.owners + latest.owners}.values())
    snapshot.resource_slices, snapshot.vmis, snapshot.backlog = latest.resource_slices, latest.vmis, latest.backlog
    snapshot.device_classes, snapshot.taint_rules = latest.device_classes, latest.taint_rules
    snapshot.volume_claims = latest.volume_claims
    snapshot.gaps, snapshot.done_without, snapshot.unreadable = latest.gaps, latest.done_without, latest.unreadable


def _lost_nodes(snapshot: Snapshot, latest: Snapshot) -> list[objects.Node]:
    """Returns the nodes that have left and whose probe failed. They stay to say so, and are no longer Ready."""
    failed = {name for name, probe in snapshot.probes.items() if probe.problem}
    lost = failed - {node.metadata.name for node in latest.nodes}
    not_ready = [objects.Condition("Ready", "Unknown")]
    return [
        msgspec.structs.replace(node, status=msgspec.structs.replace(node.status, conditions=not_ready))
        for node in snapshot.nodes
        if node.metadata.name in lost
    ]


def _claims_still_in_use(snapshot: Snapshot, latest: Snapshot) -> list[api_objects.ResourceClaim]:
    """Returns the deleted claims of pods in the last samples. Without them, those pods would look like intruders."""
    listed = {claim.metadata.uid for claim in latest.claims}
    samples = [probe.report.sample for probe in snapshot.probes.values() if probe.report]
    working = {process.pod_uid for sample in samples for process in node_sample.processes_in(sample)}
    return [
        claim
        for claim in snapshot.claims
        if claim.metadata.uid not in listed and any(user.uid in working for user in claim.status.reserved_for)
    ]
