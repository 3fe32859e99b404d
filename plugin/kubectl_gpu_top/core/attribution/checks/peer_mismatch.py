"""Finds a node with fewer cards than its peers. A card that is off the bus altogether shows in no other way."""

from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.attribution.checks.machines import Machine
from kubectl_gpu_top.core.attribution.checks.peers import COMMON_SIZES, Peers, Winner
from kubectl_gpu_top.core.text import plural

_FEWER = model.Fault("peer-mismatch", "critical", "fewer cards than its peers")


def usual_card_count(peers: Peers) -> Winner[int] | None:
    return peers.usual("cards", lambda machine: len(machine.cards))


def _run(machine: Machine, peers: Peers) -> base.Result:
    count, usual = len(machine.cards), usual_card_count(peers)
    if usual is None:
        return base.without_majority(peers)
    if count >= usual.value:
        return base.Result(lambda: f"{plural(count, 'card')}; {usual.votes} nodes of its type have {usual.value}")
    evidence = f"{plural(count, 'card')}; {usual.votes} nodes of its type have {usual.value}"
    if count in COMMON_SIZES and not peers.are_labelled_alike:
        return base.unchecked(f"{evidence}, but no instance type or pool label says that they should be alike")
    return base.failed(base.Defect(_FEWER, base.Part("node"), f"the node has {count} of {usual.value} cards", evidence))


CHECK = base.Check(
    "peer-mismatch",
    "peer-mismatch",
    "Look for the card with lspci. If it is missing, power-cycle the node or have it reseated.",
    base.with_peers(_run),
)
