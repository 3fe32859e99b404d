"""Says where all of the cluster's GPU-hours went: to the pods shown, to others, or to nobody."""

from collections import defaultdict

import msgspec

from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.arithmetic import known, rounded, sum_known
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.history import past_use
from kubectl_gpu_top.core.history.holdings import CardHistory, Holding, Steps


class Part(msgspec.Struct, kw_only=True):
    gpu_hours: float
    cost: float | None  # It leaves out `gpu_hours_unpriced`.
    gpu_hours_unpriced: float


class Unallocated(Part, kw_only=True):
    gpu_hours_used: float | None  # The user was no pod, or the exporter didn't name it.


class Bill(msgspec.Struct, kw_only=True):
    """With the rows' total, the first three add up to the last."""

    other_pods: Part  # These are the pods that -n or -l leave out.
    unallocated: Unallocated
    unattributed: Part  # The series don't tell whether these hours were held.
    cluster: Part


_Line = tuple[float, prices.Price | None]  # It holds GPU-hours and their price.


def build(past: past_use.History, selection: Selection, table: prices.Table) -> tuple[Bill, set[str]]:
    """Returns the bill and the sources of its prices.

    A card counts in full whenever it reports, so the part of it that has no slice is unallocated.
    """
    slot_hours, selected = past.grid.slot_seconds / 3600, set(map(id, past.selection(selection)))
    by_card = defaultdict(list)
    model_prices: dict[str | None, prices.Price | None] = {}
    for held in past.holdings:
        by_card[held.device.uuid].append(held)
        model_prices[held.device.model] = model_prices.get(held.device.model) or held.price(table)
    cards = [card for card in past.cards if not selection.node or card.nodes.intersection(selection.node)]
    shown: list[_Line] = []
    others: list[_Line] = []
    free: list[_Line] = []
    unattributed: list[_Line] = []
    for card in cards:
        holdings = by_card[card.uuid]
        for held in holdings:
            (shown if id(held) in selected else others).append((held.hours(past.grid), held.price(table)))
        price = _card_price(card, holdings, model_prices, table)
        free_slots, unknown_slots = _free_and_unknown_slots(card, holdings, names_holders=bool(past.holdings))
        free.append((free_slots * slot_hours, price))
        unattributed.append((unknown_slots * slot_hours, price))
    everything = [*shown, *others, *free, *unattributed]
    bill = Bill(
        other_pods=_part(others),
        unallocated=Unallocated(**msgspec.structs.asdict(_part(free)), gpu_hours_used=_unheld_work(past, cards)),
        unattributed=_part(unattributed),
        cluster=_part(everything),
    )
    return bill, {price.source for _, price in everything if price}


def _card_price(
    card: CardHistory, holdings: list[Holding], model_prices: dict[str | None, prices.Price | None], table: prices.Table
) -> prices.Price | None:
    """Finds a card's price. That can depend on its memory, which is read only for cards that are held."""
    candidates = (*(held.price(table) for held in holdings), model_prices.get(card.model), table.find(card.model))
    return next(filter(None, candidates), None)


def _free_and_unknown_slots(card: CardHistory, holdings: list[Holding], names_holders: bool) -> tuple[float, float]:
    """Splits the slots without a known holder into those that were surely free, and those that may have been held."""
    unsized_steps = {step for held in holdings if held.device.card_fraction is None for step in held.slots}
    unheld = _unheld_slots(card, holdings)
    unknown = sum(slots for step, slots in unheld.items() if step in unsized_steps or not names_holders)
    return sum(unheld.values()) - unknown, unknown


def _unheld_slots(card: CardHistory, holdings: list[Holding]) -> Steps:
    """Returns the slots that nobody held. While a card is sliced anew, both layouts count and overdraw it."""
    unheld = dict(card.slots)
    for held in holdings:
        for step, share in held.shares.items():
            unheld[step] = unheld.get(step, 0) - share * (held.device.card_fraction or 0)
    return {step: slots for step, slots in unheld.items() if slots > 1e-6}


def _unheld_work(past: past_use.History, cards: list[CardHistory]) -> float | None:
    """Returns the GPU-hours of work on devices without a holder, or None if the exporter names no holder at all."""
    loads = known(card.unheld_load for card in cards)
    return round(sum(loads) * past.grid.slot_seconds / 3600, 4) if loads and past.holdings else None


def _part(lines: list[_Line]) -> Part:
    lines = [(hours, price) for hours, price in lines if hours]
    return Part(
        gpu_hours=round(sum(hours for hours, _ in lines), 4),
        cost=rounded(sum_known(prices.cost(price, hours) for hours, price in lines), 4),
        gpu_hours_unpriced=round(sum(hours for hours, price in lines if not price), 4),
    )
