"""Finds the cards, and the parts of cards, that nobody holds, and says what they cost."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.arithmetic import known, sum_known
from kubectl_gpu_top.core.attribution import model, node_sample, usage
from kubectl_gpu_top.core.facts import nodes, resources, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster

_ROUNDING_ERROR = 1e-3


class Part(NamedTuple):
    """Holds what is unheld of one card. Where the API lists only slices or replicas, it may be of several cards."""

    card: model.Gpu
    cards: float
    price: prices.Price | None


class Row(msgspec.Struct, kw_only=True):
    """Sums up what nobody holds on one node. Field names are those of `-o json`."""

    node: str
    models: list[str]
    cards: float
    hourly_cost: float | None  # It leaves out the unpriced cards, and is unknown if no card has a price.
    monthly_cost: float | None
    unpriced_cards: float
    faulty_cards: float
    price_sources: list[str]
    why_closed: str | None  # This says why no new pod can get these cards.
    whole_node: bool  # Nobody holds or uses any of the node's GPUs.
    kept_up_by: list[str]  # On such a node, these pods run without a GPU. They are named as namespace/pod.


def find(cluster: Cluster, view: model.View, table: prices.Table) -> list[Row]:
    """Returns a row for each node that has something unheld, dearest first. The view must have all of its holders."""
    rows = [sum_up(cluster, node, found) for node in view.by_node.values() if (found := parts(cluster, node, table))]
    return sorted(rows, key=lambda row: (-(row.hourly_cost or 0), -row.cards))


def parts(cluster: Cluster, node: model.JoinedNode, table: prices.Table) -> list[Part]:
    """Returns what is unheld of each of the node's cards. What is unknown, or used without a grant, is left out."""
    api_node = cluster.nodes[node.name]
    if cluster.snapshot.read_by_exec or node.status.status == "failed" or not nodes.is_ready(api_node):
        return []
    # On a closed node every device is unavailable, so one that is kept for a VM can't be told from the others.
    is_closed = bool(cluster.why_closed(api_node)) and not +cluster.machines.beyond_launchers(node.name)
    found = []
    for card, size, devices in _cards_with_devices(node):
        taken = usage.total(_taken(node, device, is_closed) for device in devices)
        if taken is not None and size - taken > _ROUNDING_ERROR:
            found.append(Part(card, size - taken, table.find(card.model, card.memory_total_bytes)))
    return found


def sum_up(cluster: Cluster, node: model.JoinedNode, found: list[Part]) -> Row:
    """Makes a node's row from these parts."""
    hourly, monthly = prices.hourly_and_monthly(sum_known(prices.cost(part.price, part.cards) for part in found))
    whole_node = all(_is_vacant(gpu) for gpu in node.gpus if not gpu.is_part_of_node)
    return Row(
        node=node.name,
        models=sorted({part.card.model for part in found if part.card.model}),
        cards=round(sum(part.cards for part in found), 4),
        hourly_cost=hourly,
        monthly_cost=monthly,
        unpriced_cards=round(sum(part.cards for part in found if not part.price), 4),
        faulty_cards=round(sum(part.cards for part in found if part.card.serious_faults), 4),
        price_sources=sorted({part.price.source for part in found if part.price}),
        why_closed=cluster.why_closed(cluster.nodes[node.name]),
        whole_node=whole_node,
        kept_up_by=_pods_that_keep_up(cluster, node.name) if whole_node else [],
    )


def _cards_with_devices(node: model.JoinedNode) -> Iterator[tuple[model.Gpu, float, list[model.Gpu]]]:
    """Yields each card with its size in cards, and the devices that pods can get of it."""
    if node.cards:
        for card in node.cards:
            is_handed_out_in_slices = card.slices and not card.gpu.grants and not _has_stranger(card.gpu)
            yield card.gpu, 1, card.slices if is_handed_out_in_slices else [card.gpu]
        return
    cards = [gpu for gpu in node.gpus if gpu.kind == "card"]
    yield from ((card, 1, [card]) for card in cards)
    # The API doesn't say which card a slice or a replica is on, so the cards behind them count as one.
    if divided := [gpu for gpu in node.gpus if gpu.kind != "card" and gpu.resource]:
        slices = sum(known(_size(node, gpu) for gpu in divided))
        yield divided[0], slices if node.card_count is None else node.card_count - len(cards), divided


def _taken(node: model.JoinedNode, device: model.Gpu, is_closed: bool) -> float | None:
    """Returns how much of a card this device keeps from counting as unheld, or None if that is unknown."""
    if not device.grants:
        is_for_display = device.id in node.devices and vendors.is_for_display(node.devices[device.id])
        is_spare = device.state == "free" or (is_closed and device.state == "unavailable" and not is_for_display)
        return 0 if is_spare and _is_vacant(device) else _size(node, device)
    if device.state == "lost" or _has_stranger(device) or (device.shared and _has_unplaced_holder(node)):
        return _size(node, device)
    return usage.total(grant.card_fraction for grant in device.grants)


def _size(node: model.JoinedNode, device: model.Gpu) -> float | None:
    if device.kind == "slice":
        reported = node.devices[device.id].fraction if device.id else None
        return reported or resources.profile_fraction(device.model)
    return 1 if device.kind == "card" else None


def _is_vacant(gpu: model.Gpu) -> bool:
    """Tells whether it is known that nobody holds the device, and nothing shows that anybody uses it."""
    if gpu.grants or not gpu.holders_known or gpu.state in ("allocated", "unknown"):
        return False
    has_process = any(process.relation != "system" for process in gpu.processes)
    return not has_process and not usage.has_hidden_user(gpu)


def _has_unplaced_holder(node: model.JoinedNode) -> bool:
    """Tells whether a pod holds a device that is not known, and so perhaps the rest of a shared one."""
    return any(gpu.kind == "unresolved" and gpu.grants and not gpu.shared for gpu in node.gpus)


def _has_stranger(gpu: model.Gpu) -> bool:
    return any(process.relation in model.FOREIGN for process in gpu.processes)


def _pods_that_keep_up(cluster: Cluster, node_name: str) -> list[str]:
    """Names the pods that an autoscaler would have to move before it could remove the node."""
    return [
        f"{pod.metadata.namespace}/{pod.metadata.name}"
        for pod in cluster.pods_on.get(node_name, ())
        if pod.active and not node_sample.is_tied_to_node(pod) and not pod.metadata.deletion_timestamp
    ]
