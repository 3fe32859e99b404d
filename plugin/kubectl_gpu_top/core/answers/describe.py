"""Gathers, from the other answers, all that is known of one node, pod or GPU."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from kubectl_gpu_top.core.answers import (
    audit,
    checklist,
    drain,
    findings,
    inventory,
    openers,
    pod_use,
    prices,
    summaries,
    waste,
)
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.answers.servers import grouping
from kubectl_gpu_top.core.answers.servers import rows as server_rows
from kubectl_gpu_top.core.attribution import faults, join, model
from kubectl_gpu_top.core.attribution.checks.base import all_defects
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot

Kind = Literal["node", "pod", "gpu"]
CardRef = tuple[str, str]  # This is a node's name, and the ID of one of its cards.
T = TypeVar("T", inventory.Card, inventory.CardLinks, model.Gpu)


@dataclass
class Page:
    kind: Kind
    cluster: Cluster  # This has only the nodes that the page is about.
    view: model.View
    nodes: list[summaries.NodeUse]
    cards: list[inventory.Card]
    ports: list[inventory.Port]
    links: list[inventory.CardLinks]
    pods: list[summaries.PodUse]
    uses: pod_use.Uses
    processes: list[summaries.ProcessUse]
    unread: list[model.Gpu]  # The processes of these devices are unknown.
    findings: list[findings.Finding]
    checks: list[checklist.Check]
    drain: "drain.Drain | None" = None
    openers: "list[openers.Opener]" = field(default_factory=list)
    named_pods: list[objects.Pod] = field(default_factory=list)
    replicas: list[server_rows.Replica] = field(default_factory=list)  # The named pods are part of these servers.

    @property
    def deleted_pods(self) -> list[str]:
        """Lists the named pods that were deleted during the run, as namespace/pod. A new pod may have the name now."""
        return ["/".join(pod.metadata.key) for pod in self.named_pods if pod.gone]


def node_page(cluster: Cluster, name: str, rules: waste.Rules) -> Page:
    """Describes one node, and what draining it would do."""
    page = _page("node", _with_only_nodes(cluster, [name]), Selection(), rules)
    page.openers = openers.on_node(page.cluster, page.view.by_node[name])
    if cluster.snapshot.source != "local":
        everywhere = Cluster(cluster.unnarrowed)
        groups = [job.group for job in job_rows.judge(everywhere, join.view(everywhere))]
        page.drain = drain.predict(everywhere, name, page.pods, page.uses, groups)
    return page


def takes_new_pods(page: Page) -> str:
    """Says whether a GPU pod can start on the page's node, and if not, why."""
    [node] = page.view.by_node.values()
    defects = all_defects(node.results)
    if closed := page.cluster.why_closed(page.cluster.nodes[node.name]) or faults.why_no_pod_starts(defects):
        return f"no: {closed}"
    causes = [fault.cause for fault in faults.of_node(defects)]
    return f"at a risk: {', '.join(causes)}" if causes else "yes"


def pods_page(cluster: Cluster, selection: Selection, rules: waste.Rules) -> Page:
    """Describes the selected pods. `cluster` has only their nodes."""
    page = _page("pod", cluster, selection, rules)
    page.named_pods = [
        pod for pod in cluster.snapshot.pods if selection.wants_pod(cluster, pod.metadata.namespace, pod.metadata.uid)
    ]
    page.replicas = _replicas_of(cluster, selection, page.named_pods)
    return page


def _replicas_of(cluster: Cluster, selection: Selection, pods: list[objects.Pod]) -> list[server_rows.Replica]:
    """Returns the rows of `servers` that these pods lead or work for."""
    everywhere, keys = Cluster(cluster.unnarrowed), {pod.metadata.key for pod in pods}
    groups = (group for workload in grouping.workloads(everywhere) for group in workload.groups)
    if keys.isdisjoint(pod.metadata.key for group in groups for pod in group.pods):
        return []
    return [
        replica
        for server in server_rows.find(everywhere, join.view(everywhere), selection, prices.Table())
        for replica in server.pods
        if any((replica.namespace, name) in keys for name in (replica.pod, *replica.workers))
    ]


def cards_page(cluster: Cluster, cards: Collection[CardRef], rules: waste.Rules) -> Page:
    """Describes these cards with their slices. Findings about their nodes as a whole are kept, with their causes."""
    page = _page("gpu", _with_only_nodes(cluster, [node for node, _ in cards]), Selection(), rules)
    gpus = [gpu for gpu in page.view.gpus if (gpu.node, gpu.parent_id or gpu.id) in cards]
    devices = {(gpu.node, gpu.device) for gpu in gpus}
    other_devices = {(gpu.node, gpu.device) for gpu in page.view.gpus if gpu.id} - devices
    view = page.view.with_gpus(gpus)
    return dataclasses.replace(
        page,
        view=view,
        cards=_about(devices, page.cards),
        links=_about(devices, page.links),
        ports=[],
        pods=summaries.pods(page.cluster, view),
        uses=pod_use.judge_pods(page.cluster, page.view, rules, prices.Table(), {(gpu.node, gpu.id) for gpu in gpus}),
        processes=summaries.processes(view),
        unread=_about(devices, page.unread),
        openers=[opener for node in view.by_node.values() for opener in openers.on_node(page.cluster, node)],
        findings=_without(other_devices, page.findings),
    )


def _without(devices: set[tuple[str, str | None]], found: list[findings.Finding]) -> list[findings.Finding]:
    """Leaves out the findings of these devices, except those that are the cause of one that stays."""
    explained = {each.incident for each in found if each.caused_by and (each.node, each.device) not in devices}
    return [
        each
        for each in found
        if (each.node, each.device) not in devices or (each.incident in explained and not each.caused_by)
    ]


def _about(devices: set[tuple[str, str | None]], rows: list[T]) -> list[T]:
    return [row for row in rows if (row.node, row.device) in devices]


def identities(snapshot: Snapshot) -> dict[str, list[CardRef]]:
    """Maps each UUID and serial to the cards that have it. A slice's UUID stands for its card."""
    cards: dict[str, list[CardRef]] = {}
    reports = {name: probe.report for name, probe in snapshot.probes.items() if probe.report}
    for name, report in reports.items():
        for device in report.devices:
            for text in filter(None, (device.uuid, device.serial)):
                cards.setdefault(identity(text), []).append((name, device.parent_id or device.id))
    return cards


def identity(text: str) -> str:
    """Returns a UUID or a serial in the form in which they are compared, however the user spelled it."""
    return text.lower().removeprefix("gpu-").removeprefix("mig-")


def devices_on(cluster: Cluster, name: str) -> dict[str, CardRef]:
    """Maps the name that tables give each device of one node to its card."""
    gpus = join.view(_with_only_nodes(cluster, [name])).gpus
    return {gpu.device: (name, gpu.parent_id or gpu.id) for gpu in gpus if gpu.id and gpu.device}


def _with_only_nodes(cluster: Cluster, names: list[str]) -> Cluster:
    return Cluster(Selection(node=tuple(dict.fromkeys(names))).narrow_snapshot(cluster.snapshot), cluster.unnarrowed)


def _page(kind: Kind, cluster: Cluster, selection: Selection, rules: waste.Rules) -> Page:
    result = audit.run(cluster, selection, rules)
    view = result.view
    return Page(
        kind=kind,
        cluster=cluster,
        view=view,
        nodes=summaries.nodes(cluster, result.joined),
        cards=result.inventory,
        links=[link for node in view.by_node.values() for link in inventory.card_links(cluster, node)],
        ports=[port for node in view.by_node.values() for port in inventory.ports(node)],
        pods=summaries.pods(cluster, view),
        uses=pod_use.judge_pods(cluster, result.joined, rules, prices.Table()),
        processes=summaries.processes(view),
        unread=summaries.devices_with_unknown_processes(result.joined),
        findings=result.findings,
        checks=result.checks,
    )
