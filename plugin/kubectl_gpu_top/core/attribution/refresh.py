"""Puts what the API says after a window in place of what it said before, and keeps what explains the samples."""

import msgspec

from kubectl_gpu_top.core.attribution import timing
from kubectl_gpu_top.core.facts import dra_objects, objects, snapshot


def bring_up_to_date(facts: snapshot.Snapshot, latest: snapshot.Snapshot) -> None:
    """`latest` has what the API says now, and no probes."""
    facts.nodes = sorted(latest.nodes + _lost_nodes(facts, latest), key=lambda node: node.metadata.name)
    names = {node.metadata.name for node in facts.nodes}
    facts.probes = {name: probe for name, probe in facts.probes.items() if name in names}
    facts.pods = timing.merge_pods([pod for pod in facts.pods if pod.spec.node_name in names], latest.pods, names)
    facts.claims = latest.claims + _claims_still_in_use(facts, latest)
    facts.owners = list({owner.metadata.uid: owner for owner in facts.owners + latest.owners}.values())
    facts.resource_slices, facts.vmis, facts.backlog = latest.resource_slices, latest.vmis, latest.backlog
    facts.device_classes, facts.taint_rules = latest.device_classes, latest.taint_rules
    facts.gaps, facts.done_without, facts.unreadable = latest.gaps, latest.done_without, latest.unreadable


def _lost_nodes(facts: snapshot.Snapshot, latest: snapshot.Snapshot) -> list[objects.Node]:
    """A node that has left stays only if its probe failed, to say so. It is no longer Ready, and so offers no room."""
    failed = {name for name, probe in facts.probes.items() if probe.problem}
    lost = failed - {node.metadata.name for node in latest.nodes}
    return [
        msgspec.structs.replace(node, status=msgspec.structs.replace(node.status, conditions=[]))
        for node in facts.nodes
        if node.metadata.name in lost
    ]


def _claims_still_in_use(facts: snapshot.Snapshot, latest: snapshot.Snapshot) -> list[dra_objects.ResourceClaim]:
    """Without its claim, a pod that ended just after the last sample would look like an intruder in it."""
    listed = {claim.metadata.uid for claim in latest.claims}
    readings = (reading for probe in facts.probes.values() if probe.report for reading in probe.report.sample.readings)
    working = {process.pod_uid for reading in readings for process in reading.processes or ()}
    return [
        claim
        for claim in facts.claims
        if claim.metadata.uid not in listed and any(user.uid in working for user in claim.status.reserved_for)
    ]
