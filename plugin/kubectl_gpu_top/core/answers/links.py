"""How a node's cards and adapters are connected, as it was read. The checks judge it."""

import msgspec

from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import machines, pcie_links
from kubectl_gpu_top.core.facts.cluster import Cluster


class CardLinks(msgspec.Struct, kw_only=True, gc=False):
    node: str
    device: str | None
    uuid: str | None
    pcie_width: int | None
    pcie_max_width: int | None
    pcie_generation: int | None  # unknown while an idle card may have lowered it
    pcie_max_generation: int | None
    nvlinks_up: int | None  # with those that sleep to save power
    nvlinks_down: int | None
    fabric: str | None  # the state of its registration with NVLink switches


class Port(msgspec.Struct, kw_only=True, gc=False):
    node: str
    adapter: str
    port: int
    state: str | None
    link_layer: str | None
    rate_gbps: float | None


def of_cards(cluster: Cluster, name: str, gpus: list[model.Gpu]) -> list[CardLinks]:
    """Of those cards of one node that are among `gpus`."""
    machine = machines.from_probe(cluster.nodes[name], cluster.snapshot.probes.get(name))
    by_id = {gpu.id: gpu for gpu in gpus if gpu.node == name}
    return [
        _of_card(by_id[each.card.id], each)
        for each in (pcie_links.links(machine) if machine else ())
        if each.card.id in by_id
    ]


def _of_card(gpu: model.Gpu, link: pcie_links.Link) -> CardLinks:
    nvlinks, fabric = link.card.nvlinks, link.card.fabric
    return CardLinks(
        node=gpu.node,
        device=gpu.device,
        uuid=gpu.uuid,
        pcie_width=link.width,
        pcie_max_width=link.max_width,
        pcie_generation=link.generation,
        pcie_max_generation=link.max_generation,
        nvlinks_up=nvlinks.up + nvlinks.asleep if nvlinks else None,
        nvlinks_down=len(nvlinks.down) if nvlinks else None,
        fabric=fabric.state if fabric else None,
    )


def ports(cluster: Cluster, name: str) -> list[Port]:
    probe = cluster.snapshot.probes.get(name)
    return [
        Port(
            node=name,
            adapter=each.adapter,
            port=each.number,
            state=each.state,
            link_layer=each.link_layer,
            rate_gbps=each.rate_gbps,
        )
        for each in (probe.report.rdma.ports if probe and probe.report and probe.report.rdma else ())
    ]
