"""Where all of the cluster's GPU-hours went: to the pods shown, to others, or to nobody."""

from collections import defaultdict

import msgspec

from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.history import past_use
from kubectl_gpu_top.core.history.holdings import Card, Holding, Steps


class Part(msgspec.Struct, kw_only=True):
    gpu_hours: float
    cost: float | None  # leaves out `gpu_hours_unpriced`
    gpu_hours_unpriced: float


class Unallocated(Part, kw_only=True):
    gpu_hours_used: float | None  # by something that is no pod, or whose pod the exporter didn't name


class Bill(msgspec.Struct, kw_only=True):
    """With the rows' total, the first three add up to the last."""

    other_pods: Part  # those that -n or -l leave out
    unallocated: Unallocated
    unattributed: Part  # held or not: the series don't tell
    cluster: Part


_Line = tuple[float, prices.Price | None]  # hours, and their price


def of(past: past_use.History, wanted: Selection, table: prices.Table) -> tuple[Bill, set[str]]:
    """And the sources of its prices. A card counts whole whenever it reports, so a part without a slice is free."""
    hours, chosen = past.grid.slot_seconds / 3600, set(map(id, past.selection(wanted)))
    on_card = defaultdict(list)
    by_model: dict[str | None, prices.Price | None] = {}
    for each in past.holdings:
        on_card[each.device.uuid].append(each)
        by_model[each.device.model] = by_model.get(each.device.model) or each.price(table)
    shown: list[_Line] = []
    others: list[_Line] = []
    free: list[_Line] = []
    doubted: list[_Line] = []
    used = []
    for card in past.cards:
        if wanted.node and not card.nodes.intersection(wanted.node):
            continue
        holdings = on_card[card.uuid]
        for each in holdings:
            (shown if id(each) in chosen else others).append((each.hours(past.grid), each.price(table)))
        # A price can depend on the card's memory, which is read only of those that are held.
        known = (*(each.price(table) for each in holdings), by_model.get(card.model), table.find(card.model))
        price = next(filter(None, known), None)
        unsized = {step for each in holdings if each.device.card_fraction is None for step in each.slots}
        left = _left(card, holdings)
        unknown = sum(slots for step, slots in left.items() if step in unsized or not past.holdings)
        free.append(((sum(left.values()) - unknown) * hours, price))
        doubted.append((unknown * hours, price))
        used += [card.unheld_load * hours] if card.unheld_load is not None and past.holdings else []
    everything = [*shown, *others, *free, *doubted]
    unallocated = Unallocated(
        **msgspec.structs.asdict(_part(free)), gpu_hours_used=round(sum(used), 4) if used else None
    )
    bill = Bill(
        other_pods=_part(others), unallocated=unallocated, unattributed=_part(doubted), cluster=_part(everything)
    )
    return bill, {price.source for _, price in everything if price}


def _left(card: Card, holdings: list[Holding]) -> Steps:
    """The slots that nobody held. The one in which a card is sliced anew has both layouts, so it can be overdrawn."""
    left = dict(card.slots)
    for each in holdings:
        for step, share in each.shares.items():
            left[step] = left.get(step, 0) - share * (each.device.card_fraction or 0)
    return {step: slots for step, slots in left.items() if slots > 1e-6}


def _part(lines: list[_Line]) -> Part:
    lines = [(hours, price) for hours, price in lines if hours]
    costs = [hours * price.hourly for hours, price in lines if price]
    return Part(
        gpu_hours=round(sum(hours for hours, _ in lines), 4),
        cost=round(sum(costs), 4) if costs or not lines else None,
        gpu_hours_unpriced=round(sum(hours for hours, price in lines if not price), 4),
    )
