"""The HTML report's heat map: a cell for each physical card, by node."""

import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass

from kubectl_gpu_top.core.answers import audit, inventory
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.text import some
from kubectl_gpu_top.render import text

# Each shade after the lightest starts at one of these percentages. The legend in fleet.html has the same.
_SHADES = (5, 25, 50, 75)
# With more nodes than this, cells drop their figures so that a screen holds some hundred nodes.
_MOST_ROOMY_NODES = 60
_SIGNS = {"lost": "\N{MULTIPLICATION SIGN}", "unavailable": "\N{EN DASH}"}


@dataclass(frozen=True)
class Cell:
    """The square of one card."""

    state: model.State
    utilization_percent: float | None
    classes: str
    label: str
    description: str


@dataclass(frozen=True)
class Tile:
    """The box of one node, with a cell for each of its cards."""

    node: model.NodeStatus
    models: list[str]
    cells: list[Cell]


@dataclass(frozen=True)
class Fleet:
    """The whole map, with the figures for its heading."""

    tiles: list[Tile]
    dense: bool
    cards: int
    states: Counter[str]
    measured: int
    mean_utilization_percent: float | None
    uncounted_nodes: int  # These were not read, and the API doesn't tell how many cards they have.


class _Marks:
    """Holds each card's wasted fraction and the codes of its serious findings, by `_card_key`."""

    def __init__(self, result: audit.Audit) -> None:
        self.wasted: dict[tuple[str, str], float] = defaultdict(float)
        self.codes: dict[tuple[str, str], list[str]] = defaultdict(list)
        for row in result.waste:
            if row.reason != "unmeasured" and row.device:
                self.wasted[_card_key(row.node, row.device)] += row.card_fraction or 0
        for finding in result.findings:
            if finding.severity != "info" and finding.device:
                self.codes[_card_key(finding.node, finding.device)].append(finding.code)


def build(result: audit.Audit) -> Fleet:
    marks = _Marks(result)
    inventory_by_node = defaultdict(list)
    for card in result.inventory:
        inventory_by_node[card.node].append(card)
    tiles = [_tile(node, inventory_by_node[name], marks) for name, node in result.view.by_node.items()]
    tiles = [tile for tile in tiles if tile.cells or tile.node.status != "ok"]
    cells = [cell for tile in tiles for cell in tile.cells]
    busy = [cell.utilization_percent for cell in cells if cell.utilization_percent is not None]
    return Fleet(
        tiles=tiles,
        dense=len(tiles) > _MOST_ROOMY_NODES,
        cards=len(cells),
        states=Counter(cell.state for cell in cells),
        measured=len(busy),
        mean_utilization_percent=sum(busy) / len(busy) if busy else None,
        uncounted_nodes=sum(not tile.cells for tile in tiles),
    )


def _tile(node: model.JoinedNode, listed: list[inventory.Card], marks: _Marks) -> Tile:
    name, cards = node.status.name, [gpu for gpu in node.gpus if gpu.kind == "card"]
    # The inventory ends with the cards that only the PCI bus knows, which the view lacks.
    cards += [model.Gpu(node=name, model=card.model, device=card.pci_address) for card in listed[len(cards) :]]
    holders = {card.device: card.holders for card in listed if card.device}
    cells = []
    for gpu in cards:
        key = _card_key(name, gpu.device or "")
        held_by = holders.get(gpu.device or "") or sorted({grant.holder for grant in gpu.grants})
        cells.append(_cell(gpu, held_by, marks.wasted.get(key), marks.codes.get(key, [])))
    return Tile(node.status, list(dict.fromkeys(text.model(gpu.model) for gpu in cards if gpu.model)), cells)


def _card_key(node: str, device: str) -> tuple[str, str]:
    """Returns the key of a card, or of a slice's card. A slice's short name starts with its card's."""
    return node, device.partition("/")[0]


def _look(gpu: model.Gpu, wasted_fraction: float | None) -> tuple[str, str]:
    """Returns the CSS class of a card's cell, and the text in it."""
    busy = gpu.utilization_percent
    label = text.UNKNOWN if busy is None else f"{busy:.0f}"
    if gpu.state in _SIGNS:
        return gpu.state, _SIGNS[gpu.state]
    if gpu.state == "free":
        return "free", label if busy else ""
    if wasted_fraction is not None and round(wasted_fraction, 2) >= 1:
        return "wasted", label
    return "unknown" if busy is None else f"use{bisect.bisect(_SHADES, busy)}", label


def _cell(gpu: model.Gpu, holders: list[str], wasted_fraction: float | None, codes: list[str]) -> Cell:
    busy = gpu.utilization_percent
    look, label = _look(gpu, wasted_fraction)
    partly_wasted = wasted_fraction is not None and look != "wasted"
    remarks = [
        "holder unknown" if gpu.state == "unknown" else gpu.state,
        "utilisation unknown" if busy is None else f"{text.percent(busy)} utilisation",
        f"held by {some(holders)}" if holders else "",
        "partly wasted" if partly_wasted else "wasted" if look == "wasted" else "",
        *dict.fromkeys(codes),
    ]
    return Cell(
        state=gpu.state,
        utilization_percent=busy,
        classes=look + (" partly" if partly_wasted else "") + (" flagged" if codes else ""),
        label=label,
        description=f"GPU {gpu.device or text.UNKNOWN}: {', '.join(filter(None, remarks))}",
    )
