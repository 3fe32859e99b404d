"""Finds ACS or a translating IOMMU between cards that can reach each other only over PCIe.

Most such machines work, so it is only worth knowing. On some, the first transfer between two cards hangs.
https://docs.nvidia.com/deeplearning/nccl/user-guide/docs/troubleshooting.html
"""

import re
from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.attribution.checks.machines import Machine
from kubectl_gpu_top.core.attribution.checks.peers import Peers

CODE = "peer-to-peer"
TRIAL = "run it once with NCCL_P2P_DISABLE=1"
_TRANSLATING = ("DMA", "DMA-FQ")
_NOT_TRANSLATING = ("identity", "off")
_HAS_XGMI = re.compile(r"Instinct|\bMI\d")  # These are AMD's cards that may have links of their own.


def _has_own_links(card: wire.Device, machine: Machine) -> bool | None:
    """Tells whether the card has a faster way to others than PCIe, even one that is down."""
    if card.vendor == "amd":
        return bool(_HAS_XGMI.search(card.model)) if card.model else None
    if machine.report.switches and machine.report.switches.count:
        return True
    return bool(card.nvlinks.up or card.nvlinks.asleep or card.nvlinks.to_switch) if card.nvlinks else None


def _check(machine: Machine, peers: Peers) -> base.Result:
    cards = [
        card
        for card in machine.cards
        if card.vendor in ("nvidia", "amd")
        and not (card.partitioned or card.driver == "vfio-pci" or _has_own_links(card, machine))
    ]
    if len(cards) < 2:
        return base.inapplicable("no two cards depend on PCIe to reach each other")
    paths = {path.address: path for path in machine.report.pcie or ()}
    if any(path.in_vm for path in paths.values()):
        return base.inapplicable("a VM can't see its host's ACS and IOMMU")
    routes = [(card, paths.get(card.pci_address or "")) for card in cards]
    # Traffic between the cards never crosses a link that is above all of them.
    above_all = set.intersection(*({link.address for link in path.links} if path else set() for _, path in routes))

    def observe() -> Iterator[base.Defect | base.Unknown]:
        for card, path in routes:
            if path is None or _has_own_links(card, machine) is None:
                yield base.Unknown(base.NOT_READ, card.id)
            else:
                yield from _judge(card, path, above_all)

    return base.conclude(observe(), "neither ACS nor the IOMMU is between the cards")


def _judge(card: wire.Device, path: wire.PciePath, above_all: set[str]) -> Iterator[base.Defect | base.Unknown]:
    # The last link's port is the processor's own, so its ACS can only send traffic to the IOMMU.
    links = path.links[:-1] if path.iommu in _NOT_TRANSLATING else path.links
    crossed = [link for link in links if link.address not in above_all]
    evidence = {}
    if redirected := [link.address for link in crossed if link.redirects]:
        evidence["ACS"] = f"ACS redirect is on at the ports above {', '.join(redirected)}"
    if path.iommu in _TRANSLATING:
        evidence["the IOMMU"] = f"the IOMMU translates the card's addresses (mode {path.iommu})"
    if evidence:
        cause = " and ".join(evidence)
        message = f"the GPU has no NVLink, and its traffic to other GPUs passes {cause}"
        fault = model.Fault(CODE, "info", cause)
        yield base.Defect(fault, card, message, "; ".join(evidence.values()), subject="", title=message)
    elif path.iommu is None or any(link.redirects is None for link in crossed):
        yield base.Unknown("ACS or the IOMMU's mode was not read", card.id)


CHECK = base.Check(
    CODE,
    CODE,
    f"If a job on several of these cards hangs or is slow, {TRIAL}. If that helps, turn ACS off in the BIOS and boot "
    "with iommu=pt, unless the node runs virtual machines.",
    base.with_peers(_check),
)
