"""The HTML report's heat map: a cell for each physical card, by node."""

import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass

from kubectl_gpu_top.core.answers import audit, inventory
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.render import text

# Where each shade after the lightest starts, in percent. The legend in fleet.html names the same ranges.
_SHADES = (5, 25, 50, 75)
# With more nodes than this, cells drop their figures so that a screen holds some hundred nodes.
_MOST_ROOMY_NODES = 60
_SIGNS = {"lost": "\N{MULTIPLICATION SIGN}", "unavailable": "\N{EN DASH}"}


@dataclass(frozen=True)
class Cell:
    state: model.State
    utilization_percent: float | None
    classes: str
    label: str
    description: str


@dataclass(frozen=True)
class Tile:
    node: model.NodeStatus
    models: list[str]
    cells: list[Cell]


@dataclass(frozen=True)
class Fleet:
    tiles: list[Tile]
    dense: bool
    cards: int
    states: Counter[str]
    measured: int
    mean_utilization_percent: float | None
    uncounted_nodes: int  # not read, and the API doesn't tell how many cards they have


def build(result: audit.Audit) -> Fleet:
    wasted: dict[tuple[str, str], float] = defaultdict(float)
    for row in result.waste:
        if row.reason != "unmeasured" and row.device:
            wasted[_card_key(row.node, row.device)] += row.card_fraction or 0
    flagged: dict[tuple[str, str], list[str]] = defaultdict(list)
    for finding in result.findings:
        if finding.severity != "info" and finding.device:
            flagged[_card_key(finding.node, finding.device)].append(finding.code)
    cards: dict[str, list[model.Gpu]] = defaultdict(list)
    for gpu in result.view.gpus:
        if gpu.kind == "card":
            cards[gpu.node].append(gpu)
    listed: dict[str, list[inventory.Card]] = defaultdict(list)
    for card in result.inventory:
        listed[card.node].append(card)

    tiles = []
    for node in result.view.nodes:
        own = cards[node.name]
        # The inventory ends with the cards that only the PCI bus knows, which the view lacks.
        own += [model.Gpu(node=node.name, model=c.model, device=c.pci_address) for c in listed[node.name][len(own) :]]
        holders = {card.device: card.holders for card in listed[node.name] if card.device}
        cells = []
        for gpu in own:
            key = _card_key(node.name, gpu.device or "")
            held_by = holders.get(gpu.device or "") or inventory.holders([gpu])
            cells.append(_cell(gpu, held_by, wasted.get(key), flagged.get(key, [])))
        if cells or node.status != "ok":
            tiles.append(Tile(node, list(dict.fromkeys(text.model(gpu.model) for gpu in own if gpu.model)), cells))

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


def _card_key(node: str, device: str) -> tuple[str, str]:
    """A slice's short name starts with its card's."""
    return node, device.partition("/")[0]


def _cell(gpu: model.Gpu, holders: list[str], wasted_fraction: float | None, codes: list[str]) -> Cell:
    busy = gpu.utilization_percent
    label = text.UNKNOWN if busy is None else f"{busy:.0f}"
    if gpu.state in _SIGNS:
        look, label = str(gpu.state), _SIGNS[gpu.state]
    elif gpu.state == "free":
        look, label = "free", label if busy else ""
    elif wasted_fraction is not None and round(wasted_fraction, 2) >= 1:
        look = "wasted"
    elif busy is None:
        look = "unknown"
    else:
        look = f"use{bisect.bisect(_SHADES, busy)}"
    partly_wasted = wasted_fraction is not None and look != "wasted"
    remarks = [
        "holder unknown" if gpu.state == "unknown" else gpu.state,
        "utilisation unknown" if busy is None else f"{text.percent(busy)} utilisation",
        f"held by {text.some(holders)}" if holders else "",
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
