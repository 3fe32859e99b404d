"""A card with fewer working NVLinks than it should have. A link that sleeps works."""

import re

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.inspections import base, by_card, card_count

NO_NVIDIA = base.Outcome("it has no NVIDIA card")
IN_MIG = "the driver tells nothing of NVLink under MIG"
_DOWN = model.Fault("nvlink", "critical", "NVLink down")
# Cards whose links join them only through a bridge, which is optional.
_BRIDGED = re.compile(r"PCIE|NVL\b|RTX|GTX|Quadro|TITAN|\bA[34]0\b", re.IGNORECASE)
# The links of models that are built onto boards with switches.
_ON_BOARDS = {re.compile(r"\bA100-SXM"): 12, re.compile(r"\b(H100 80GB HBM3|H200|G?B[23]00)$"): 18}
_WHOLE_BOARD = 8


def working(card: wire.Device) -> int | None:
    return card.nvlinks.up + card.nvlinks.asleep if card.nvlinks and not card.partitioned else None


def _vote(card: wire.Device) -> int | None:
    """Having none says nothing of how many a linked card should have."""
    return working(card) or None


def _linked(machine: base.Machine) -> int | None:
    counts = [working(card) for card in by_card.cards(machine)]
    return None if None in counts else sum(map(bool, counts))


def _by_design(card: wire.Device) -> int | None:
    return next((count for name, count in _ON_BOARDS.items() if name.search(card.model or "")), None)


def has_switches(machine: base.Machine) -> bool:
    """Blackwell's are not on the bus, and a link that is down has no far end."""
    cards, on_bus = by_card.cards(machine), machine.report.switches
    return (
        bool(on_bus and on_bus.count)
        or any(card.nvlinks and card.nvlinks.to_switch for card in cards)
        or sum(_by_design(card) is not None for card in cards) >= _WHOLE_BOARD
    )


def _run(machine: base.Machine, peers: base.Peers) -> base.Outcome:
    cards, is_switched = by_card.cards(machine), has_switches(machine)
    size = peers.usual(card_count.cards)
    are_alike = peers.are_labelled_alike or bool(size and size.value == len(machine.cards) and _linked(machine))
    lists_links = any(card.nvlinks and (working(card) or card.nvlinks.down) for card in cards)
    compared = by_card.Comparison(machine, peers if are_alike else None, _vote)

    def judge(card: wire.Device) -> base.Outcome:
        if card.partitioned:
            return base.inapplicable(IN_MIG)
        if card.nvlinks is None:
            return by_card.unread(machine, card)
        own, down = working(card) or 0, card.nvlinks.down
        if not own and (excuse := _why_none(card, machine, peers)):
            return base.Outcome(excuse)
        usual, design = compared.usual(card), _by_design(card)
        if design and not (usual or lists_links):
            return base.unchecked("the driver lists no link, though the model has them")
        usual += [design] if design and is_switched else []
        if own >= max(usual, default=own + len(down)):
            asleep = f", {card.nvlinks.asleep} of them asleep" if card.nvlinks.asleep else ""
            return base.Outcome(f"{by_card.counted(own, 'link')}{asleep}" if own else "no NVLink")
        if not usual:
            return base.unchecked(f"{own} of {own + len(down)} links work, and the rest may lead nowhere by design")
        if not is_switched and any(each.partitioned for each in cards):
            return base.inapplicable("its links to a card under MIG are down by design")
        who = compared.who_has(card, max(usual)) or "the model has"
        which = f" (down: {', '.join(map(str, down))})" if own and down else ""
        evidence = f"{by_card.counted(own, 'link')}; {who} {max(usual)}{which}"
        message = (
            f"{max(usual) - own} of the card's {max(usual)} NVLinks {'is' if max(usual) - own == 1 else 'are'} down"
        )
        return base.Outcome(evidence, [base.Defect(_DOWN, card, message, evidence)])

    return by_card.together(map(judge, cards), NO_NVIDIA)


def _why_none(card: wire.Device, machine: base.Machine, peers: base.Peers) -> str | None:
    """Why it is in order that the card has no working link."""
    if len(machine.cards) == 1:
        return "no NVLink in use, and no other card to link to"
    if not _BRIDGED.search(card.model or ""):
        return None
    usual, own = peers.usual(_linked), _linked(machine)
    lacks_one = peers.are_labelled_alike and usual and own is not None and own < usual.value
    return None if lacks_one else "no NVLink bridge"


INSPECTIONS = [base.Inspection("nvlink", "nvlink", _run)]
