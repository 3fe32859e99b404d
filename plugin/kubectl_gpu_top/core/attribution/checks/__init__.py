"""The checks that run before the join, so that every command shows what they find.

To add one, write a file with its rule, words and remedy, and list its `Check` here. It is run on every node, with or
without a probe. Checks that need to know who holds each card are in `core/answers/checks`.
"""

from collections import Counter

from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.checks import (
    base,
    device_access,
    dra_taints,
    driver_errors,
    ecc,
    fabric,
    gpu_config,
    gpu_stack,
    lost,
    machines,
    node_conditions,
    node_down,
    nvlink,
    old_driver,
    pcie,
    peer_mismatch,
    peer_to_peer,
    rdma,
    refusals,
    throttling,
    vgpu_license,
    wear,
    wedged,
    xid,
)
from kubectl_gpu_top.core.attribution.checks.peers import Peers
from kubectl_gpu_top.core.facts import nodes, objects
from kubectl_gpu_top.core.facts.cluster import Cluster

HEALTH_READINGS = (lost.LOST_CARDS, lost.RESET_REQUIRED, ecc.ERRORS, ecc.ROW_REMAP, throttling.CHECK)
KERNEL_LOG = (xid.GPUS, xid.SWITCHES, driver_errors.CHECK)
# These judge the node as a whole, even where no card was read. Their results say themselves whether they could.
WHOLE_NODE = (node_down.READINESS, gpu_stack.CHECK, node_down.DRIVER, refusals.CHECK, node_conditions.CHECK)
# The checks run in this order, which is also that of a card's faults.
ALL: tuple[base.Check[base.NodeFacts], ...] = (
    *HEALTH_READINGS,
    peer_mismatch.CHECK,
    nvlink.LINKS,
    nvlink.ERRORS,
    fabric.REGISTRATION,
    fabric.MANAGER,
    pcie.LINKS,
    pcie.ERRORS,
    peer_to_peer.CHECK,
    rdma.PORTS,
    rdma.ERRORS,
    gpu_config.SETTINGS,
    gpu_config.INFOROM,
    gpu_config.DRIFT,
    wear.CHECK,
    vgpu_license.CHECK,
    wedged.CHECK,
    old_driver.CHECK,
    *KERNEL_LOG,
    dra_taints.CHECK,
    device_access.CHECK,
    *WHOLE_NODE,
)


class Checker:
    """Runs the checks on a cluster's nodes. Nodes that the user did not select still count as peers."""

    def __init__(self, cluster: Cluster, keeps_facts: bool = False) -> None:
        """With `keeps_facts`, what the checks were given stays in `facts`. It costs memory, and spares `audit` work."""
        self.facts: dict[str, base.NodeFacts] = {}
        self._cluster, self._keeps_facts = cluster, keeps_facts
        self._machines: dict[str, machines.Machine] = {}
        self._peers: dict[str, Peers] = {}
        snapshot = cluster.unnarrowed
        by_type: dict[tuple[str, str | None], Peers] = {}
        for node in snapshot.nodes:
            name = node.metadata.name
            if machine := machines.from_probe(node, snapshot.probes.get(name)):
                self._machines[name] = machine
                label = nodes.instance_type(node) or nodes.pool(node)
                self._peers[name] = by_type.setdefault((_main_model(machine) or name, label), Peers(bool(label)))
                self._peers[name].machines.append(machine)

    def run(self, node: objects.Node, sample: node_sample.NodeSample | None) -> dict[str, base.Result]:
        """Returns the result of every check on one node, by the check's name."""
        name = node.metadata.name
        peers = None if self._cluster.snapshot.read_by_exec else self._peers.get(name)
        facts = base.NodeFacts(self._cluster, node, sample, self._machines.get(name), peers)
        for check in ALL:
            facts.results[check.name] = check.run(facts)
        if self._keeps_facts:
            self.facts[name] = facts
        return facts.results


def _main_model(machine: machines.Machine) -> str | None:
    models = Counter(card.model for card in machine.cards if card.model)
    return max(models, key=models.__getitem__, default=None)
