"""Puts what the API says after a window in place of what it said before, and keeps what explains the samples."""

import msgspec

from kubectl_gpu_top.core.attribution import stale_pods
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.dra import api_objects
from kubectl_gpu_top.core.facts.snapshot import Snapshot


def bring_up_to_date(snapshot: Snapshot, latest: Snapshot) -> None:
    """`latest` has what the API says now, and no probes."""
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
    snapshot.gaps, snapshot.done_without, snapshot.unreadable = latest.gaps, latest.done_without, latest.unreadable


def _lost_nodes(snapshot: Snapshot, latest: Snapshot) -> list[objects.Node]:
    """A node that has left stays only if its probe failed, to say so. It is no longer Ready, and so offers no room."""
    failed = {name for name, probe in snapshot.probes.items() if probe.problem}
    lost = failed - {node.metadata.name for node in latest.nodes}
    return [
        msgspec.structs.replace(node, status=msgspec.structs.replace(node.status, conditions=[]))
        for node in snapshot.nodes
        if node.metadata.name in lost
    ]


def _claims_still_in_use(snapshot: Snapshot, latest: Snapshot) -> list[api_objects.ResourceClaim]:
    """Without its claim, a pod that ended just after the last sample would look like an intruder in it."""
    listed = {claim.metadata.uid for claim in latest.claims}
    readings = (
        reading for probe in snapshot.probes.values() if probe.report for reading in probe.report.sample.readings
    )
    working = {process.pod_uid for reading in readings for process in reading.processes or ()}
    return [
        claim
        for claim in snapshot.claims
        if claim.metadata.uid not in listed and any(user.uid in working for user in claim.status.reserved_for)
    ]
