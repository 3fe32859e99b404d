"""Finds cards with fewer working NVLinks than they should have, and links whose errors grow."""

import functools
import re

from gpu_probe import wire
from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, by_card, memo, peer_mismatch
from kubectl_gpu_top.core.attribution.checks.machines import Machine
from kubectl_gpu_top.core.attribution.checks.peers import CardComparison, Peers

NO_NVIDIA = base.Result("it has no NVIDIA card")
_UNDER_MIG = base.inapplicable("the driver doesn't report NVLink under MIG")
DOWN = model.Fault("nvlink", "critical", "NVLink down")
_GRAVE_ERRORS = model.Fault("nvlink", "critical", "NVLink errors")
_GROWING_ERRORS = model.Fault("nvlink", "warning", "NVLink errors")
_EARLIER_ERRORS = model.Fault("nvlink", "info", "earlier NVLink errors")
_REMEDY = "Drain the node and reboot. If that doesn't cure it, have the card, its bridge or its board reseated."
_WATCH = "Audit with --duration while a job loads the links, to see whether they still grow."
_NO_COUNTERS = "link counters were not read: only audit and --save take them"
# These models are linked only through a bridge, which is optional.
_BRIDGED = re.compile(r"PCIE|NVL\b|RTX|GTX|Quadro|TITAN|\bA[34]0\b", re.IGNORECASE)
# These models are built onto boards with switches, and have this many links.
_ON_BOARDS = {re.compile(r"\bA100-SXM"): 12, re.compile(r"\b(H100 80GB HBM3|H200)$|\bG?B[23]00\b"): 18}
_CARDS_ON_A_BOARD = 8
_GRAVE_CRC_PER_SECOND = 100  # This is DCGM's limit.


def working_links(card: wire.Device) -> int | None:
    """Counts the links that are up, and those that sleep to save power."""
    return card.nvlinks.up + card.nvlinks.asleep if card.nvlinks and not card.partitioned else None


def _count_linked_cards(machine: Machine) -> int | None:
    counts = [working_links(card) for card in machine.nvidia_cards]
    return None if None in counts else sum(map(bool, counts))


@functools.lru_cache
def _links_by_design(card_model: str | None) -> int | None:
    return next((count for name, count in _ON_BOARDS.items() if name.search(card_model or "")), None)


@memo.once
def has_switches(machine: Machine) -> bool:
    """Looks for any sign of NVSwitches, since Blackwell's are not on the bus and a dead link has no far end."""
    cards, on_bus = machine.nvidia_cards, machine.report.switches
    return (
        bool(on_bus and on_bus.count)
        or any(card.nvlinks and card.nvlinks.to_switch for card in cards)
        or sum(_links_by_design(card.model) is not None for card in cards) >= _CARDS_ON_A_BOARD
    )


def _check_links(machine: Machine, peers: Peers) -> base.Result:
    alike = peers if _is_built_like(machine, peers) else None
    # A card without links has no vote, as it says nothing about how many a linked card should have.
    comparison = CardComparison(machine, alike, "NVLinks", lambda card: working_links(card) or None)

    def judge(card: wire.Device) -> base.Result:
        if card.partitioned:
            return _UNDER_MIG
        if card.nvlinks is None:
            return by_card.unread(machine, card)
        if not working_links(card) and (excuse := _why_no_link_is_fine(card, machine, peers)):
            return base.Result(excuse)
        return _judge_link_count(card, card.nvlinks, machine, comparison)

    return by_card.judge_nvidia_cards(machine, judge, _describe_links, NO_NVIDIA)


def _is_built_like(machine: Machine, peers: Peers) -> bool:
    """Tells whether the peers are a fair measure of this node's links."""
    if peers.are_labelled_alike:
        return True
    size = peer_mismatch.usual_card_count(peers)
    return bool(size and size.value == len(machine.cards) and _count_linked_cards(machine))


def _why_no_link_is_fine(card: wire.Device, machine: Machine, peers: Peers) -> str | None:
    if len(machine.cards) == 1:
        return "no NVLink in use, and no other card to link to"
    if not _BRIDGED.search(card.model or ""):
        return None
    usual, linked = peers.usual("linked cards", _count_linked_cards), _count_linked_cards(machine)
    lacks_a_bridge = peers.are_labelled_alike and usual and linked is not None and linked < usual.value
    return None if lacks_a_bridge else "no NVLink bridge"


def _judge_link_count(
    card: wire.Device, links: wire.NvLinks, machine: Machine, comparison: CardComparison[int]
) -> base.Result:
    working, listed = links.up + links.asleep, links.up + links.asleep + len(links.down)
    expected, by_design = comparison.usual(card), _links_by_design(card.model)
    if by_design and not (expected or _lists_any_link(machine)):
        return base.unchecked("the driver lists no link, though the model has them")
    if by_design and has_switches(machine):
        expected.append(by_design)
    if working >= max(expected, default=listed):
        return base.PASSED
    if not expected:
        return base.unchecked(f"{working} of {listed} links work, and the rest may be unconnected by design")
    if not has_switches(machine) and any(other.partitioned for other in machine.nvidia_cards):
        return base.inapplicable("its links to a card under MIG are down by design")
    return base.failed(_links_down(card, links, max(expected), comparison))


def _lists_any_link(machine: Machine) -> bool:
    return any(card.nvlinks and (working_links(card) or card.nvlinks.down) for card in machine.nvidia_cards)


def _links_down(card: wire.Device, links: wire.NvLinks, expected: int, comparison: CardComparison[int]) -> base.Defect:
    working = links.up + links.asleep
    who_has = comparison.who_has(card, expected) or "the model has"
    which = f" (down: {', '.join(map(str, links.down))})" if working and links.down else ""
    message = f"{expected - working} of the card's {expected} NVLinks {'is' if expected - working == 1 else 'are'} down"
    return base.Defect(DOWN, card, message, f"{text.plural(working, 'link')}; {who_has} {expected}{which}")


def _describe_links(card: wire.Device) -> str:
    if not (card.nvlinks and (working := working_links(card))):
        return "no NVLink"
    return text.plural(working, "link") + (f", {card.nvlinks.asleep} of them asleep" if card.nvlinks.asleep else "")


def _check_errors(machine: Machine, peers: Peers) -> base.Result:
    """Judges errors by their growth, since a total may be from any time since the driver was loaded."""
    result = by_card.judge_nvidia_cards(machine, lambda card: _judge_errors(machine, card), _describe_errors, NO_NVIDIA)
    if not result.checked:
        return result
    return base.Result(lambda: result.reason + _describe_traffic(machine), result.defects)


def _judge_errors(machine: Machine, card: wire.Device) -> base.Result:
    if card.partitioned:
        return _UNDER_MIG
    counters = card.nvlink_counters
    if working_links(card) == 0 and not (counters and counters.growing):
        return base.Result("no NVLink in use")
    if counters is None:
        return by_card.unread(machine, card, otherwise=_NO_COUNTERS)
    if grown := {kind: counter.growth for kind, counter in counters.errors.items() if counter.growth}:
        return base.failed(_growing_errors(card, counters.growing, grown))
    return _judge_steady_counters(card, counters.errors, counters.incomplete)


def _growing_errors(card: wire.Device, links: list[int], grown: dict[str, int]) -> base.Defect:
    seconds = _window_seconds(card)
    is_grave = "recovery" in grown or grown.get("crc", 0) >= _GRAVE_CRC_PER_SECOND * max(seconds, 1)
    which = f"{'links' if len(links) > 1 else 'link'} {', '.join(map(str, links))}"
    message = "the card's NVLinks keep retraining" if "recovery" in grown else "the card's NVLinks have new errors"
    evidence = f"{_list_counts(grown)} errors in {seconds:.0f}s, on {which}"
    return base.Defect(_GRAVE_ERRORS if is_grave else _GROWING_ERRORS, card, message, evidence)


def _judge_steady_counters(card: wire.Device, errors: dict[str, wire.Counter], is_incomplete: bool) -> base.Result:
    defects = []
    if totals := {kind: counter.total for kind, counter in errors.items() if counter.total}:
        evidence = f"{_list_counts(totals)} errors since the counters were reset"
        defects.append(base.Defect(_EARLIER_ERRORS, card, "the card's NVLinks have had errors", evidence, _WATCH))
    if not errors or is_incomplete:
        return base.unchecked(by_card.PARTLY_REFUSED, defects)
    if any(counter.growth is None for counter in errors.values()):
        return base.unchecked("a counter was reset in the window" if _window_seconds(card) else base.NO_WINDOW, defects)
    return base.Result(defects=defects)


def _window_seconds(card: wire.Device) -> float:
    errors = card.nvlink_counters.errors if card.nvlink_counters else {}
    return max((counter.seconds for counter in errors.values()), default=0)


def _describe_errors(card: wire.Device) -> str:
    return f"no new errors in {_window_seconds(card):.0f}s"


def _describe_traffic(machine: Machine) -> str:
    counters = [card.nvlink_counters.sent_bytes for card in machine.nvidia_cards if card.nvlink_counters]
    sent = [counter.growth for counter in counters if counter and counter.growth is not None]
    if not sent:
        return ""
    return f", with {sum(sent) / 2**30:,.2f} GiB sent" if any(sent) else ", but the links were idle"


def _list_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {kind.replace('crc', 'CRC')}" for kind, count in counts.items())


LINKS = base.Check("nvlink", "nvlink", _REMEDY, base.with_peers(_check_links))
ERRORS = base.Check("nvlink-errors", "nvlink", _REMEDY, base.with_peers(_check_errors))
