"""A node with fewer cards than its peers. A card that is off the bus altogether shows in no other way."""

from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.inspections import base

_FEWER = model.Fault("peer-mismatch", "critical", "fewer cards than its peers")


def cards(machine: base.Machine) -> int:
    return len(machine.cards)


def _run(machine: base.Machine, peers: base.Peers) -> base.Outcome:
    own, usual = cards(machine), peers.usual(cards)
    if usual is None:
        return base.without_majority(peers)
    if own >= usual.value:
        return base.Outcome(f"{own} cards; {usual.votes} like nodes have {usual.value}")
    evidence = f"{own} cards; its {usual.votes} peers have {usual.value}"
    if own in base.AS_SOLD and not peers.are_labelled_alike:
        return base.unchecked(f"{evidence}, but no instance type or pool label says that they should be alike")
    return base.Outcome(evidence, [base.Defect(_FEWER, "node", f"the node has {own} of {usual.value} cards", evidence)])


INSPECTIONS = [base.Inspection("peer-mismatch", "peer-mismatch", _run)]
