"""Gathers, from the other answers, all that is known of one node, pod or GPU."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from kubectl_gpu_top.core.answers import (
    audit,
    checklist,
    drain,
    findings,
    inventory,
    links,
    pod_use,
    prices,
    summaries,
    unread,
    waste,
)
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import join, model
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot

Kind = Literal["node", "pod", "gpu"]
Place = tuple[str, str]  # a node, and the ID of one of its cards


@dataclass
class Page:
    kind: Kind
    cluster: Cluster  # of the nodes concerned
    view: model.View
    nodes: list[summaries.NodeUse]
    cards: list[inventory.Card]
    ports: list[links.Port]
    links: list[links.CardLinks]
    pods: list[summaries.PodUse]
    uses: pod_use.Uses
    processes: list[summaries.ProcessUse]
    unread: list[model.Gpu]  # whose processes are unknown
    findings: list[findings.Finding]
    checks: list[checklist.Check]
    drain: "drain.Drain | None" = None
    named_pods: list[objects.Pod] = field(default_factory=list)

    @property
    def deleted_pods(self) -> list[str]:
        """Those that were deleted while we looked, as namespace/pod. A new pod may have taken the name since."""
        return ["/".join(pod.metadata.key) for pod in self.named_pods if pod.gone]


def of_node(cluster: Cluster, name: str, rules: waste.Rules) -> Page:
    page = _page("node", _only(cluster, [name]), Selection(), rules)
    if cluster.snapshot.source != "local":
        everywhere = Cluster(cluster.unnarrowed)
        groups = [each.group for each in job_rows.judge(everywhere, join.view(everywhere))]
        page.drain = drain.predict(everywhere, name, page.pods, page.uses, groups)
    return page


def of_pods(cluster: Cluster, selection: Selection, rules: waste.Rules) -> Page:
    """`whole` has only their nodes."""
    page = _page("pod", cluster, selection, rules)
    page.named_pods = [
        p for p in cluster.snapshot.pods if selection.wants_pod(cluster, p.metadata.namespace, p.metadata.uid)
    ]
    return page


def of_cards(cluster: Cluster, places: Collection[Place], rules: waste.Rules) -> Page:
    page = _page("gpu", _only(cluster, [node for node, _ in places]), Selection(), rules)
    own = [gpu for gpu in page.view.gpus if (gpu.node, gpu.parent_id or gpu.id) in places]
    devices = {(gpu.node, gpu.device) for gpu in own}
    others = {(gpu.node, gpu.device) for gpu in page.view.gpus if gpu.id} - devices
    view = page.view.with_gpus(own)
    return dataclasses.replace(
        page,
        view=view,
        cards=[each for each in page.cards if (each.node, each.device) in devices],
        links=[each for each in page.links if (each.node, each.device) in devices],
        ports=[],
        pods=summaries.pods(page.cluster, view),
        uses=pod_use.of_pods(page.cluster, page.view, rules, prices.Table(), {(gpu.node, gpu.id) for gpu in own}),
        processes=summaries.processes(view),
        unread=[gpu for gpu in page.unread if (gpu.node, gpu.device) in devices],
        findings=[each for each in page.findings if (each.node, each.device) not in others],  # with the node's own
    )


def identities(snapshot: Snapshot) -> dict[str, list[Place]]:
    """Each UUID and serial, in lower case, with the cards that have it. A slice's stands for its card."""
    found: dict[str, list[Place]] = {}
    for name, probe in snapshot.probes.items():
        for device in probe.report.devices if probe.report else ():
            for each in filter(None, (device.uuid, device.serial)):
                found.setdefault(identity(each), []).append((name, device.parent_id or device.id))
    return found


def identity(text: str) -> str:
    return text.lower().removeprefix("gpu-").removeprefix("mig-")


def devices_on(cluster: Cluster, name: str) -> dict[str, Place]:
    """By the name that tables give each device of one node."""
    gpus = join.view(_only(cluster, [name])).gpus
    return {gpu.device: (name, gpu.parent_id or gpu.id) for gpu in gpus if gpu.id and gpu.device}


def _only(cluster: Cluster, names: list[str]) -> Cluster:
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
        links=[each for name in cluster.nodes for each in links.of_cards(cluster, name, view.gpus)],
        ports=[each for name in cluster.nodes for each in links.ports(cluster, name)],
        pods=summaries.pods(cluster, view),
        uses=pod_use.of_pods(cluster, result.joined, rules, prices.Table()),
        processes=summaries.processes(view),
        unread=unread.process_lists(cluster, result.joined),
        findings=result.findings,
        checks=result.checks,
    )
