"""Faults that show by comparison: of a card with its siblings, a node with its peers, or either with its own design.

One file per subject. To add one, give it `INSPECTIONS` and list that here.
"""

from collections import Counter

from kubectl_gpu_top.core.attribution.inspections import (
    base,
    card_count,
    fabric,
    gpu_config,
    nvlink,
    nvlink_errors,
    old_driver,
    pcie,
    pcie_errors,
    rdma,
    rdma_errors,
    wear,
)
from kubectl_gpu_top.core.facts import nodes, objects
from kubectl_gpu_top.core.facts.snapshot import Probe, Snapshot

ALL = (
    *card_count.INSPECTIONS,
    *nvlink.INSPECTIONS,
    *nvlink_errors.INSPECTIONS,
    *fabric.INSPECTIONS,
    *pcie.INSPECTIONS,
    *pcie_errors.INSPECTIONS,
    *rdma.INSPECTIONS,
    *rdma_errors.INSPECTIONS,
    *gpu_config.INSPECTIONS,
    *wear.INSPECTIONS,
    *old_driver.INSPECTIONS,
)


class Fleet:
    """Every probed node of a snapshot, with its peers."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._machines: dict[str, base.Machine] = {}
        self._peers: dict[str, base.Peers] = {}
        groups: dict[tuple[str | None, str | None], base.Peers] = {}
        for node in snapshot.nodes if snapshot.source != "exec" else ():  # pods see only some of their nodes' cards
            if found := machine(node, snapshot.probes.get(node.metadata.name)):
                label = nodes.instance_type(node) or nodes.pool(node)
                models = Counter(card.model for card in found.cards if card.model).most_common(1)
                key = models[0][0] if models else found.name, label
                peers = groups.setdefault(key, base.Peers([], bool(label), snapshot.taken_at))
                peers.machines.append(found)
                self._machines[found.name], self._peers[found.name] = found, peers

    def inspect(self, name: str) -> dict[str, base.Outcome]:
        """By inspection. Empty for a node on which no card was read."""
        found = self._machines.get(name)
        return {each.name: each.run(found, self._peers[name]) for each in ALL} if found else {}


def machine(node: objects.Node, probe: Probe | None) -> base.Machine | None:
    if not (probe and probe.report):
        return None
    cards = [each for each in probe.report.devices if each.parent_id is None]
    if len({card.vendor for card in cards}) > 1:
        meant = nodes.gpu_vendors(node) or {"nvidia"}
        cards = [card for card in cards if card.vendor in meant] or cards
    return base.Machine(node, probe, probe.report, cards) if cards else None
