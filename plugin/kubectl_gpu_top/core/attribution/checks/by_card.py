"""Helps the checks that judge each card by itself to make one result for the node."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, memo
from kubectl_gpu_top.core.attribution.checks.machines import Machine

ONLY_NVIDIA = base.inapplicable("this is read only from NVIDIA's cards")
PARTLY_REFUSED = "the driver refused some of the readings"
_MOST_REASONS = 3


def judge_nvidia_cards(
    machine: Machine,
    judge: Callable[[wire.Device], base.Result],
    describe: Callable[[wire.Device], str],
    without_cards: base.Result = ONLY_NVIDIA,
) -> base.Result:
    """Combines the results of a node's NVIDIA cards. One unchecked card leaves the node unchecked.

    `describe` puts a card in words whose result has none, such as `base.PASSED`. It is called only if they are shown.
    """
    cards = machine.nvidia_cards
    if not cards:
        return without_cards
    results = [judge(card) for card in cards]
    first = results[0]
    if not first.defects and first.words and all(result is first for result in results):  # This is the usual case.
        return first
    defects = [defect for result in results for defect in result.defects]
    skipped = {card.id: result for card, result in zip(cards, results, strict=True) if not result.checked}

    def words() -> str:
        reasons = [result.reason for result in skipped.values()]
        return _sum_up(
            reasons or [result.reason or describe(card) for card, result in zip(cards, results, strict=True)],
            len(cards),
        )

    applies = not skipped or any(result.applies for result in skipped.values())
    return base.Result(words, defects, not skipped, applies, skipped if len(skipped) < len(cards) else ())


def _sum_up(reasons: list[str], cards: int) -> str:
    return "; ".join(
        reason if count == cards else f"{reason} ({count} of {cards} cards)"
        for reason, count in Counter(reasons).most_common(_MOST_REASONS)
    )


def unread(
    machine: Machine, card: wire.Device, defects: Sequence[base.Defect] = (), otherwise: str = base.NOT_READ
) -> base.Result:
    """Returns the result for a card that lacks a reading, with the best known reason why it does."""
    if card.error or card.driver != "nvidia":
        reason = "the driver did not read the card"
    else:
        reason = _why_details_failed(machine) or otherwise
    return base.unchecked(reason, defects) if defects else _unchecked_without_defects(reason)


# Cards that lack a reading for one reason share one result, which spares `judge_nvidia_cards` from combining them.
_unchecked_without_defects = functools.lru_cache(base.unchecked)


@memo.once
def _why_details_failed(machine: Machine) -> str | None:
    for source in machine.report.sources:
        if source.name == wire.NVML_DETAILS and source.status != "ok":
            return f"the reading failed: {source.detail}"
    return None


def health_rule(
    find: Callable[[wire.Device, wire.Health], base.Defect | None],
    is_reported: Callable[[wire.Health], bool],
    if_passed: str,
    only_nvidia: bool = True,
) -> Callable[[base.NodeFacts], base.Result]:
    """Makes a check's `run` from a rule about a card's health readings. It runs with --exec too."""

    def run(facts: base.NodeFacts) -> base.Result:
        if not (facts.machine and facts.sample):
            return base.NOT_PROBED
        healths = ((card, card.health) for card in facts.sample.devices if card.parent_id is None)
        defects = [defect for card, health in healths if health and (defect := find(card, health))]
        cards = facts.machine.cards
        if silent := [card.id for card in cards if not (card.health and is_reported(card.health))]:
            applies = bool(facts.machine.nvidia_cards) or not only_nvidia
            return base.Result(
                f"{len(silent)} of {len(cards)} cards don't report this", defects, False, applies, silent
            )
        return base.Result(if_passed, defects)

    return run


def health_defect(
    fault: model.Fault, card: wire.Device, message: str, evidence: str, remedy: str | None = None
) -> base.Defect:
    """Makes a defect of which a card has only one for each code, so that it stays the same finding as it worsens."""
    return base.Defect(fault, card, message, evidence, remedy, subject="", title=message)
