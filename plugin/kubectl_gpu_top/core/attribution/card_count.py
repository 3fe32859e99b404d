"""Counts a node's physical cards once, and holds everything that the node advertises to that count.

Each resource and each DRA driver is a view of the same cards. Where the views need more cards than there are, or one of
them is not understood, what is free is unknown. Only the node's own evidence counts, never a pod's.
"""

import math
from dataclasses import dataclass, field

from kubectl_gpu_top.core.attribution import model, node_sample, placements, supply
from kubectl_gpu_top.core.facts import nodes, objects, resources, units, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster

_OVERLAP = "another resource may mean the same cards"
_SMALLEST_SLICE = 1 / 32  # for those whose name doesn't tell


@dataclass(frozen=True)
class Count:
    cards: int
    evidence: str
    sees_vfio: bool = False  # a driver's tools don't see the cards that are set aside for VMs


@dataclass
class Census:
    counts: dict[str, Count] = field(default_factory=dict)  # by vendor
    overlapping: set[str] = field(default_factory=set)  # vendors whose resources may mean the same cards
    strange: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def take(cluster: Cluster, node: objects.Node, offer: supply.Supply, last: node_sample.NodeSample | None) -> Census:
    """Makes the figures of `offer` unknown where they can't be trusted."""
    found = Census(strange=placements.unknown_resources(last) if last else cluster.strangers(node))
    rows = [row for row in offer.rows if row.resource in offer.offered or row.resource in vendors.BY_DRA_DRIVER]
    for vendor in vendors.ALL:
        own = [row for row in rows if row.vendor == vendor]
        doubts = [
            doubt for row in own if row.resource in offer.meanings and (doubt := offer.meanings[row.resource].doubt)
        ]
        unpublished = cluster.claims.why_uncounted(node.metadata.name, vendor)
        found.warnings += (f"{why}, so what is free is unknown" for why in unpublished if last)
        doubts += unpublished
        if count := _best_count(cluster, node, vendor, offer, last, trust_labels=not doubts):
            found.counts[vendor] = count
            _hold_to(count, cluster, node, offer, own, found)
        for row in own:
            row.cards = count.cards if count else None
        found.warnings += (f"its cards can't be counted: {doubt}" for doubt in doubts if not last)
    if not last and any(each.mixed for each in offer.meanings.values()):
        found.warnings.append(
            "it has cards of several models and its labels name one, so models and prices are unknown"
        )
    if found.strange:
        reason = f"it also offers {', '.join(found.strange)}, which this tool doesn't understand"
        found.warnings.append(f"{reason}, so its unheld cards are unknown")
        for row in offer.rows:
            _doubt(row, reason)
    return found


def _best_count(
    cluster: Cluster,
    node: objects.Node,
    vendor: str,
    offer: supply.Supply,
    last: node_sample.NodeSample | None,
    trust_labels: bool,
) -> Count | None:
    if probed := sum(each.vendor == vendor and each.parent_id is None for each in (last.devices if last else ())):
        return Count(probed, "its probe", sees_vfio=True)
    registered = max((len(each.cards or ()) for each in offer.ledgers.values() if each.vendor == vendor), default=0)
    published = cluster.claims.cards_on(node.metadata.name).get(vendor, 0)
    if registered or published:
        return Count(max(registered, published), "its allocator" if registered > published else "its DRA driver")
    if not trust_labels:
        return None
    if of_machine := nodes.cloud_cards(node).get(vendor):
        return Count(of_machine, "its cloud's labels", sees_vfio=True)
    labelled = _labelled_cards(node, vendor, offer)
    offered = {name: each for name, each in offer.offered.items() if resources.vendor(name) == vendor}
    for_vms = sum(each.capacity for name, each in offered.items() if not name.islower())
    if labelled and for_vms and not any(each.allocatable for name, each in offered.items() if name.islower()):
        return None if any(units.is_sliced(node, name) for name in offered) else Count(for_vms, "its resources", True)
    return Count(labelled, "its labels") if labelled else None


def _labelled_cards(node: objects.Node, vendor: str, offer: supply.Supply) -> int:
    """A label names one model, and under MIG's single strategy it counts slices."""
    own = {name for name in offer.offered if resources.vendor(name) == vendor}
    by_name: dict[str, int] = {}
    for name in sorted(own | {vendors.ALL[vendor].resource}):
        base, labelled = name.removesuffix(".shared"), units.labelled_devices(node, name)
        if labelled and not _slice_fraction(node, base):
            meaning = offer.meanings.get(name)
            by_name[base] = max(by_name.get(base, 0), meaning.devices or 0 if meaning and meaning.mixed else labelled)
    declared = {key: count for key, count in nodes.declared_capacity(node).items() if key not in node.status.capacity}
    whole_cards = (count for key, count in declared.items() if resources.classify(key) == resources.Kind(vendor, "gpu"))
    return max(max(by_name.values(), default=0) if vendor == "intel" else sum(by_name.values()), sum(whole_cards))


def _hold_to(
    count: Count,
    cluster: Cluster,
    node: objects.Node,
    offer: supply.Supply,
    rows: list[supply.Row],
    found: Census,
) -> None:
    views = [row for row in rows if row.allocatable and (row.free != 0 or row.reserved)]
    views = [
        row for row in views if count.sees_vfio or row.resource.islower() or row.resource not in node.status.capacity
    ]
    if (needed := _cards_behind(cluster, node, offer, views)) <= count.cards:
        return
    if len({row.resource for row in views}) == 1 and count.evidence == "its probe":
        return  # `reconcile` has cut it down to the cards that are there
    names = sorted({row.resource for row in views})
    reason = f"{' and '.join(names)} would take {needed} cards, and by {count.evidence} it has {count.cards}"
    # After a MIG change, the resources of the old layout can stay. The labeller lists only the new.
    current = [row for row in views if _is_labelled_current(node, row)]
    if not any("/mig-" in name for name in names) or _cards_behind(cluster, node, offer, current) > count.cards:
        current = []
    doubted = [row for row in views if not any(row is each for each in current)]
    found.warnings.append(f"{reason}, so what is free of {', '.join(sorted({r.resource for r in doubted}))} is unknown")
    if not current:
        found.overlapping.add(views[0].vendor or "")
    overbooked = sum(row.reserved or 0 for row in views if row.unit == "gpu") > count.cards
    for row in doubted:
        _doubt(row, _OVERLAP)
        if overbooked and row.unit == "gpu":
            row.reserved = row.unavailable = None


def _cards_behind(cluster: Cluster, node: objects.Node, offer: supply.Supply, views: list[supply.Row]) -> int:
    """The fewest that could serve all of them at once."""
    by_claim = {row.vendor or "" for row in views if row.resource in vendors.BY_DRA_DRIVER}
    cards, sliced = sum(cluster.claims.cards_on(node.metadata.name).get(vendor, 1) for vendor in by_claim), 0.0
    for row in (row for row in views if row.resource in offer.meanings):
        meaning = offer.meanings[row.resource]
        devices = (meaning.devices or 1) if row.unit == "replica" else row.allocatable
        if fraction := _slice_fraction(node, row.resource) or (_SMALLEST_SLICE if row.unit == "slice" else None):
            sliced += devices * fraction
        else:
            cards += devices
    return cards + math.ceil(round(sliced, 6))


def _slice_fraction(node: objects.Node, resource: str) -> float | None:
    """None for a resource of whole cards, or of their replicas."""
    if not units.is_sliced(node, resource.removesuffix(".shared")):
        return None
    return resources.profile_fraction(nodes.model(node, resource)) or _SMALLEST_SLICE


def _is_labelled_current(node: objects.Node, row: supply.Row) -> bool:
    labels = node.metadata.labels
    if "/mig-" in row.resource:
        return units.labelled_devices(node, row.resource) is not None
    has_slices = any(key.startswith("nvidia.com/mig-") and key.endswith(".count") for key in labels)
    is_whole = labels.get("nvidia.com/gpu.replicas", "0") != "0" and row.resource.startswith("nvidia.com/gpu")
    return is_whole and not has_slices


def _doubt(row: supply.Row, reason: str) -> None:
    if row.free != 0:
        row.reason = reason
        row.set_free(None)


def hold_devices(found: Census, gpus: list[model.Gpu]) -> list[model.Gpu]:
    """Of entries that come from the API alone: no more cards are listed, held or priced than the node has."""
    for gpu in gpus:
        if (found.strange or gpu.vendor in found.overlapping) and not gpu.grants and gpu.state != "unavailable":
            gpu.state, gpu.holders_known = "unknown", False
            gpu.notes = gpu.notes or [f"may be held through {', '.join(found.strange)}" if found.strange else _OVERLAP]
    surplus: set[int] = set()
    for vendor, count in found.counts.items():
        own = [gpu for gpu in gpus if gpu.vendor == vendor and (count.sees_vfio or not _is_passthrough(gpu))]
        cards = sorted((gpu for gpu in own if gpu.kind == "card"), key=_how_surely_there, reverse=True)
        for gpu in cards[count.cards :]:
            gpu.kind = "unresolved"
            surplus.update([] if gpu.grants else [id(gpu)])
        grants = [grant for gpu in own for grant in gpu.grants]
        if (held := sum(grant.card_fraction or 0 for grant in grants)) > count.cards + 1e-9:
            for grant in grants:
                grant.card_fraction = grant.card_fraction and grant.card_fraction * count.cards / held
    return [gpu for gpu in gpus if id(gpu) not in surplus]


def _is_passthrough(gpu: model.Gpu) -> bool:
    return gpu.resource is not None and not gpu.resource.islower()


def _how_surely_there(gpu: model.Gpu) -> tuple[bool, bool, bool]:
    return bool(gpu.grants), gpu.state in ("free", "unknown"), gpu.uuid is not None


def cards_of_node(found: Census, gpus: list[model.Gpu]) -> int | None:
    """All of its physical cards, where that is known."""
    total = 0
    for vendor in {gpu.vendor for gpu in gpus} | found.counts.keys():
        own, count = [gpu for gpu in gpus if gpu.vendor == vendor], found.counts.get(vendor or "")
        listed = [gpu for gpu in own if gpu.kind == "card"]
        if count:
            total += count.cards + (0 if count.sees_vfio else sum(map(_is_passthrough, listed)))
        elif vendor is None and any(each.sees_vfio for each in found.counts.values()):
            continue
        elif found.strange or any(gpu.kind != "card" and gpu.resource for gpu in own):
            return None
        else:
            total += len(listed)
    return total or None
