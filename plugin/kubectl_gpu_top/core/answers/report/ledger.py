"""Cuts the cluster's cards into shares, so that the totals add up and no share's cost is in two items."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from kubectl_gpu_top.core.answers import prices, unheld, waste
from kubectl_gpu_top.core.answers.arithmetic import rounded, sum_known
from kubectl_gpu_top.core.answers.report.model import Totals
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster

Part = Literal["working", "wasted", "unheld", "unknown"]
_ROUNDING_ERROR = 1e-3


@dataclass(eq=False, slots=True)
class Share:
    """Stands for what one pod holds of a device, or for what no pod holds of it."""

    gpu: model.Gpu
    card: model.Gpu  # For a slice, this is the card that it is part of.
    part: Part
    cards: float | None
    price: prices.Price | None
    grant: model.Grant | None = None
    row: waste.Row | None = None
    is_selected: bool = True
    is_charged: bool = False  # An item has its cost already.

    @property
    def hourly_cost(self) -> float | None:
        return prices.cost(self.price, self.cards)


class Ledger:
    """Lists the shares of every node. A selection of pods has only what those pods hold."""

    def __init__(
        self,
        cluster: Cluster,
        view: model.View,
        selection: Selection,
        holdings: Sequence[waste.Judged],
        table: prices.Table,
    ) -> None:
        self.on_node: dict[str, list[Share]] = {name: [] for name in view.by_node}
        self.of_pod: dict[str, list[Share]] = defaultdict(list)  # The key is namespace/name.
        for holding in holdings:
            share = _held_share(cluster, selection, holding, table)
            self.on_node[share.gpu.node].append(share)
            self.of_pod[holding.held.grants[0].holder].append(share)
        if not selection.narrows_pods:
            for name, node in view.by_node.items():
                shares, parts = self.on_node[name], unheld.parts(cluster, node, table)
                shares += [Share(part.card, part.card, "unheld", part.cards, part.price) for part in parts]
                shares += list(_rest_of_node(node, shares, table))
        self.shares = [share for shares in self.on_node.values() for share in shares]

    def totals(self) -> Totals:
        shares = [share for share in self.shares if share.is_selected]

        def cost_of(part: Part) -> float:
            return round(sum(share.hourly_cost or 0.0 for share in shares if share.part == part), 6)

        parts = {part: cost_of(part) for part in ("working", "wasted", "unheld", "unknown")}
        unpriced = sum(share.cards or 0 for share in shares if share.price is None)
        return Totals(**parts, total=round(sum(parts.values()), 6), unpriced_gpus=round(float(unpriced), 4))


def uncharged(shares: Iterable[Share]) -> list[Share]:
    return [share for share in dict.fromkeys(shares) if not share.is_charged]


def charge(shares: Iterable[Share]) -> float | None:
    """Returns the hourly cost of those shares that no item has yet, which then are the caller's.

    It is 0 if there are none, and None if none of them has a price.
    """
    own = uncharged(shares)
    for share in own:
        share.is_charged = True
    return rounded(sum_known(share.hourly_cost for share in own), 6) if own else 0.0


def cards(shares: Iterable[Share]) -> float | None:
    return rounded(sum_known(share.cards for share in dict.fromkeys(shares)), 4)


def _held_share(cluster: Cluster, selection: Selection, holding: waste.Judged, table: prices.Table) -> Share:
    held, card, row = holding
    grant, price = held.grants[0], table.find(card.model, card.memory_total_bytes)
    part: Part = "working" if row is None else "unknown" if row.reason == "unmeasured" else "wasted"
    is_selected = selection.wants_pod(cluster, grant.namespace, grant.pod_uid, grant.pod)
    return Share(held.gpu, card, part, held.card_fraction, price, grant, row, is_selected)


def _rest_of_node(node: model.JoinedNode, shares: list[Share], table: prices.Table) -> Iterator[Share]:
    """Yields what the shares leave of the node's cards: the unread, the lost, and those used without a grant."""

    def unknown(gpu: model.Gpu, card: model.Gpu, size: float) -> Share:
        return Share(gpu, card, "unknown", size, table.find(card.model, card.memory_total_bytes))

    listed = [gpu for gpu in node.gpus if gpu.kind == "card"]
    left = (len(listed) if node.card_count is None else node.card_count) - sum(share.cards or 0 for share in shares)
    for card in listed if left > _ROUNDING_ERROR else ():
        size = min(left, 1 - sum(share.cards or 0 for share in shares if share.card is card))
        if size > _ROUNDING_ERROR:
            yield unknown(card, card, size)
            left -= size
    if left > _ROUNDING_ERROR:  # These cards are counted and not listed, so they are priced like the node's others.
        unlisted = model.Gpu(node=node.name, kind="unresolved")
        yield unknown(unlisted, next((gpu for gpu in node.gpus if gpu.model), unlisted), left)
