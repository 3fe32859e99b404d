"""Counts a node's physical cards, and limits everything that the node advertises to that count.

Each resource and each DRA driver is a view of the same cards. Where the views need more cards than there are, or one of
them is not understood, what is free is unknown. Only the node's own evidence counts, never a pod's.
"""

import math
from dataclasses import dataclass, field

from kubectl_gpu_top.core.attribution import model, placements
from kubectl_gpu_top.core.attribution.node_sample import NodeSample
from kubectl_gpu_top.core.attribution.supply import Row, Supply
from kubectl_gpu_top.core.facts import nodes, objects, resources, units, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster

_OVERLAP = "another resource may mean the same cards"
_SMALLEST_SLICE = 1 / 32  # This is assumed for a slice whose name doesn't tell its size.


@dataclass(frozen=True)
class VendorCount:
    cards: int
    evidence: str  # This completes "by ... it has 8 cards".
    includes_passthrough: bool = False  # A driver's tools don't see the cards that are set aside for VMs.
    from_probe: bool = False


@dataclass
class NodeCount:
    """The physical cards of one node, and the reasons not to trust what it advertises."""

    by_vendor: dict[str, VendorCount] = field(default_factory=dict)
    overlapping_vendors: set[str] = field(default_factory=set)  # Their resources may mean the same cards.
    unknown_resources: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def count_cards(cluster: Cluster, node: objects.Node, supply: Supply, sample: NodeSample | None) -> NodeCount:
    """Counts each vendor's cards, and makes the figures of `supply` unknown where they can't be trusted."""
    counter = _CardCounter(cluster, node, supply, sample)
    for vendor in vendors.ALL:
        counter.count_vendor(vendor)
    count = counter.count
    if not sample and any(meaning.mixed for meaning in supply.meanings.values()):
        count.warnings.append(
            "it has cards of several models and its labels name one, so models and prices are unknown"
        )
    count.unknown_resources = placements.unknown_resources(sample) if sample else cluster.unknown_resources(node)
    if count.unknown_resources:
        reason = f"it also offers {', '.join(count.unknown_resources)}, which this tool doesn't understand"
        count.warnings.append(f"{reason}, so its unheld cards are unknown")
        for row in supply.rows:
            _make_free_unknown(row, reason)
    return count


class _CardCounter:
    """Weighs the evidence of one node, a vendor at a time, and gathers the result in `count`."""

    def __init__(self, cluster: Cluster, node: objects.Node, supply: Supply, sample: NodeSample | None) -> None:
        self.count = NodeCount()
        self._claims, self._node, self._supply, self._sample = cluster.claims, node, supply, sample
        self._published = cluster.claims.cards_on(node.metadata.name)
        self._by_cloud = nodes.cloud_cards(node)
        self._declared = {
            name: cards for name, cards in nodes.declared_capacity(node).items() if name not in node.status.capacity
        }
        self._rows = [r for r in supply.rows if r.resource in supply.offered or r.resource in vendors.BY_DRA_DRIVER]

    def count_vendor(self, vendor: str) -> None:
        rows = [row for row in self._rows if row.vendor == vendor]
        unpublished = self._claims.why_uncounted(self._node.metadata.name, vendor)
        why_uncounted = [*self._why_labels_mislead(rows), *unpublished]
        if self._sample:
            self.count.warnings += [f"{why}, so what is free is unknown" for why in unpublished]
        count = self._count_from_devices(vendor) or (None if why_uncounted else self._count_from_labels(vendor))
        if count:
            self.count.by_vendor[vendor] = count
            self._limit_rows(count, rows)
        for row in rows:
            row.cards = count.cards if count else None
        if not self._sample:
            self.count.warnings += [f"its cards can't be counted: {why}" for why in why_uncounted]

    def _why_labels_mislead(self, rows: list[Row]) -> list[str]:
        meanings = self._supply.meanings
        return [why for row in rows if row.resource in meanings and (why := meanings[row.resource].why_unknown)]

    def _count_from_devices(self, vendor: str) -> VendorCount | None:
        """Counts the cards that a probe, an allocator or a DRA driver lists one by one."""
        if self._sample and (probed := self._sample.cards_of(vendor)):
            cards = sum(not vendors.is_for_display(card) for card in probed)
            return VendorCount(cards, "its probe", includes_passthrough=True, from_probe=True)
        ledgers = [ledger for ledger in self._supply.ledgers.values() if ledger.vendor == vendor]
        registered = max((len(ledger.cards or ()) for ledger in ledgers), default=0)
        published = self._published.get(vendor, 0)
        if registered > published:
            return VendorCount(registered, "its allocator")
        return VendorCount(published, "its DRA driver") if published else None

    def _count_from_labels(self, vendor: str) -> VendorCount | None:
        if by_cloud := self._by_cloud.get(vendor):
            return VendorCount(by_cloud, "its cloud's labels", includes_passthrough=True)
        offered = {name: amount for name, amount in self._supply.offered.items() if resources.vendor(name) == vendor}
        labelled = self._labelled_cards(vendor, set(offered))
        if not labelled:
            return None
        for_vms = sum(amount.capacity for name, amount in offered.items() if _is_for_vms(name))
        if not for_vms or any(amount.allocatable for name, amount in offered.items() if not _is_for_vms(name)):
            return VendorCount(labelled, "its labels")
        # The node now serves only VMs, and its labels are left over from before.
        if any(units.is_sliced(self._node, name) for name in offered):
            return None
        return VendorCount(for_vms, "its resources", includes_passthrough=True)

    def _labelled_cards(self, vendor: str, offered: set[str]) -> int:
        """Counts whole cards by the labels. A label names one model, and under MIG's single strategy counts slices."""
        by_resource: dict[str, int] = {}
        for name in sorted(offered | {vendors.ALL[vendor].resource}):
            unshared, labelled = name.removesuffix(".shared"), units.labelled_devices(self._node, name)
            if labelled and not _slice_fraction(self._node, unshared):
                meaning = self._supply.meanings.get(name)
                cards = (meaning.devices or 0) if meaning and meaning.mixed else labelled
                by_resource[unshared] = max(by_resource.get(unshared, 0), cards)
        # Intel's resources are two names for the same cards.
        by_labeller = max(by_resource.values(), default=0) if vendor == "intel" else sum(by_resource.values())
        declared = sum(
            n for name, n in self._declared.items() if resources.classify(name) == resources.Kind(vendor, "gpu")
        )
        return max(by_labeller, declared)

    def _limit_rows(self, count: VendorCount, rows: list[Row]) -> None:
        """Makes what is free unknown if the rows together promise more cards than there are."""
        rows = [row for row in rows if self._competes_for_cards(row, count)]
        names = sorted({row.resource for row in rows})
        if len(names) == 1 and count.from_probe:
            return  # `reconcile` has cut a lone resource down to the cards that are there.
        if (needed := self._cards_needed(rows)) > count.cards:
            reason = f"{' and '.join(names)} would take {needed} cards, and by {count.evidence} it has {count.cards}"
            self._distrust(rows, count, reason)

    def _competes_for_cards(self, row: Row, count: VendorCount) -> bool:
        if not row.allocatable or (row.free == 0 and not row.reserved):
            return False
        is_passthrough = _is_for_vms(row.resource) and row.resource in self._node.status.capacity
        return count.includes_passthrough or not is_passthrough

    def _distrust(self, rows: list[Row], count: VendorCount, reason: str) -> None:
        trusted = self._rows_of_current_mig_layout(rows, count)
        distrusted = [row for row in rows if not any(row is other for other in trusted)]
        names = ", ".join(sorted({row.resource for row in distrusted}))
        self.count.warnings.append(f"{reason}, so what is free of {names} is unknown")
        if not trusted:
            self.count.overlapping_vendors.add(rows[0].vendor or "")
        is_overbooked = sum(row.reserved or 0 for row in rows if row.unit == "gpu") > count.cards
        for row in distrusted:
            _make_free_unknown(row, _OVERLAP)
            if is_overbooked and row.unit == "gpu":
                row.reserved = row.unavailable = None

    def _rows_of_current_mig_layout(self, rows: list[Row], count: VendorCount) -> list[Row]:
        """Returns the rows that the labels confirm. After a MIG change, the resources of the old layout can stay."""
        if not any("/mig-" in row.resource for row in rows):
            return []
        current = [row for row in rows if _is_labelled_current(self._node, row)]
        return current if self._cards_needed(current) <= count.cards else []

    def _cards_needed(self, rows: list[Row]) -> int:
        """Returns the fewest cards that could serve all of the rows at once."""
        dra_vendors = {row.vendor or "" for row in rows if row.resource in vendors.BY_DRA_DRIVER}
        cards, sliced = sum(self._published.get(vendor, 1) for vendor in dra_vendors), 0.0
        for row in rows:
            if meaning := self._supply.meanings.get(row.resource):
                devices = (meaning.devices or 1) if row.unit == "replica" else row.allocatable
                fraction = _slice_fraction(self._node, row.resource)
                if fraction or row.unit == "slice":
                    sliced += devices * (fraction or _SMALLEST_SLICE)
                else:
                    cards += devices
        return cards + math.ceil(round(sliced, 6))


def _is_for_vms(resource: str | None) -> bool:
    """Recognises a passthrough resource, which is named after its model, in capitals."""
    return resource is not None and not resource.islower()


def _slice_fraction(node: objects.Node, resource: str) -> float | None:
    """Returns the part of a card that one of the resource's slices takes, or None if it is not of slices."""
    if not units.is_sliced(node, resource.removesuffix(".shared")):
        return None
    return resources.profile_fraction(nodes.model(node, resource)) or _SMALLEST_SLICE


def _is_labelled_current(node: objects.Node, row: Row) -> bool:
    labels = node.metadata.labels
    if "/mig-" in row.resource:
        return units.labelled_devices(node, row.resource) is not None
    has_slices = any(key.startswith("nvidia.com/mig-") and key.endswith(".count") for key in labels)
    is_whole = labels.get("nvidia.com/gpu.replicas", "0") != "0" and row.resource.startswith("nvidia.com/gpu")
    return is_whole and not has_slices


def _make_free_unknown(row: Row, reason: str) -> None:
    if row.free != 0:
        row.reason = reason
        row.set_free(None)


def limit_devices(count: NodeCount, gpus: list[model.Gpu]) -> list[model.Gpu]:
    """Cuts down entries that come from the API alone, so that no more cards are listed or priced than the node has."""
    for gpu in gpus:
        is_in_doubt = count.unknown_resources or gpu.vendor in count.overlapping_vendors
        if is_in_doubt and not gpu.grants and gpu.state != "unavailable":
            through = ", ".join(count.unknown_resources)
            gpu.state, gpu.holders_known = "unknown", False
            gpu.notes = gpu.notes or [f"may be held through {through}" if through else _OVERLAP]
    surplus: set[int] = set()
    for vendor, vendor_count in count.by_vendor.items():
        counted = _counted_devices(gpus, vendor, vendor_count)
        surplus.update(map(id, _demote_surplus_cards(counted, vendor_count.cards)))
        _scale_down_grants(counted, vendor_count.cards)
    return [gpu for gpu in gpus if id(gpu) not in surplus]


def _counted_devices(gpus: list[model.Gpu], vendor: str, count: VendorCount) -> list[model.Gpu]:
    return [g for g in gpus if g.vendor == vendor and (count.includes_passthrough or not _is_for_vms(g.resource))]


def _demote_surplus_cards(gpus: list[model.Gpu], cards: int) -> list[model.Gpu]:
    """Turns the cards beyond the count into placeholders, and returns those of them that carry no grant."""
    surest_first = sorted((gpu for gpu in gpus if gpu.kind == "card"), key=_how_surely_there, reverse=True)
    for gpu in surest_first[cards:]:
        gpu.kind = "unresolved"
    return [gpu for gpu in surest_first[cards:] if not gpu.grants]


def _how_surely_there(gpu: model.Gpu) -> tuple[bool, bool, bool]:
    return bool(gpu.grants), gpu.state in ("free", "unknown"), gpu.uuid is not None


def _scale_down_grants(gpus: list[model.Gpu], cards: int) -> None:
    grants = [grant for gpu in gpus for grant in gpu.grants]
    if (held := sum(grant.card_fraction or 0 for grant in grants)) > cards + 1e-9:
        for grant in grants:
            grant.card_fraction = grant.card_fraction and grant.card_fraction * cards / held


def total(count: NodeCount, gpus: list[model.Gpu]) -> int | None:
    """Returns how many physical cards the node has, or None if that is unknown for any vendor."""
    cards = 0
    for vendor in {gpu.vendor for gpu in gpus} | count.by_vendor.keys():
        vendor_cards = _vendor_total(count, vendor, [gpu for gpu in gpus if gpu.vendor == vendor])
        if vendor_cards is None:
            return None
        cards += vendor_cards
    return cards or None


def _vendor_total(count: NodeCount, vendor: str | None, gpus: list[model.Gpu]) -> int | None:
    listed = [gpu for gpu in gpus if gpu.kind == "card"]
    if vendor_count := count.by_vendor.get(vendor or ""):
        if vendor_count.includes_passthrough:
            return vendor_count.cards
        return vendor_count.cards + sum(_is_for_vms(gpu.resource) for gpu in listed)
    if vendor is None and any(other.includes_passthrough for other in count.by_vendor.values()):
        return 0  # A VM's card whose resource names no vendor is in that count already.
    if count.unknown_resources or any(gpu.kind != "card" and gpu.resource for gpu in gpus):
        return None
    return len(listed)
