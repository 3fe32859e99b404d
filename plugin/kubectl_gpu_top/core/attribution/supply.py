"""Counts how much of each resource a node has, has reserved and has free, as its scheduler does.

`capacity` shows these rows, `api_only` makes devices of them, and `reconcile` holds them against a probe's report.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from kubectl_gpu_top.core.attribution import allocators, dra_supply, model, unreadable
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import advertised, limits, nodes, objects, resources, units, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster

Row = model.SupplyRow


@dataclass
class Supply:
    """Holds one node's rows and, for each resource, the evidence that its row was worked out from."""

    rows: list[Row]
    meanings: dict[str, units.Meaning]
    ledgers: dict[str, base.Ledger]
    offered: dict[str, advertised.Advertised]  # A resource that pods only ask for is not among them.

    def model(self, node: objects.Node, resource: str) -> str | None:
        """Returns the model behind a resource, or None if it is unknown or there are several."""
        label = self.offered[resource].label if resource in self.offered else None
        if ledger := self.ledgers.get(resource):
            resource = vendors.ALL[ledger.vendor].resource
        if resource in self.meanings and self.meanings[resource].mixed:
            return None
        return nodes.model(node, label or resource)


def count_resources(
    cluster: Cluster,
    node: objects.Node,
    probed: Mapping[str, units.Meaning] | None = None,
    as_if_open: bool = False,
) -> Supply:
    """Counts the node's resources. With `as_if_open`, it is counted as if it were not cordoned or out of service.

    `probed` is what a probe found behind each resource, which is better evidence than labels.
    """
    closed = None if as_if_open else cluster.why_closed(node)
    ledgers = allocators.ledgers(node, cluster.pods_on.get(node.metadata.name, []))
    supply = Supply([], {}, ledgers, _offered(cluster, node, ledgers))
    reserved, unoffered = _reserved(cluster, node, supply)
    for resource in sorted(supply.offered.keys() | unoffered):
        ledger = ledgers.get(resource)
        supply.meanings[resource] = _meaning(node, resource, ledger, probed.get(resource) if probed else None)
        row = _row(node, supply, resource, reserved[resource] if cluster.snapshot.knows_pods(None) else None)
        _count_free(row, ledger, closed)
        supply.rows.append(row)
    supply.rows += dra_supply.rows(cluster, node, closed)
    if why := unreadable.why_unknown(cluster, node):
        for row in supply.rows:
            row.reserved, row.reason = None, row.reason or why
            row.set_free(0 if cluster.why_closed(node) else None)
    return supply


def _offered(cluster: Cluster, node: objects.Node, ledgers: dict[str, base.Ledger]) -> dict[str, advertised.Advertised]:
    """Returns what the node advertises, with the cards of any scheduler that needs no device plugin."""
    offered = advertised.by_resource(cluster, node)
    for resource, ledger in ledgers.items():
        if not resources.classify(resource):
            plugin_resource = vendors.ALL[ledger.vendor].resource
            if plugin_resource not in resources.counts(node.status.capacity):
                offered.pop(plugin_resource, None)
            cards = ledger.cards or []
            offered[resource] = advertised.Advertised(len(cards), sum(not card.withheld for card in cards))
    return offered


def _reserved(cluster: Cluster, node: objects.Node, supply: Supply) -> tuple[Counter[str], set[str]]:
    """Sums what pods and VMs have reserved. Also returns the reserved GPU resources that no other allocator serves."""
    reserved = cluster.machines.beyond_launchers(node.metadata.name)
    worth_a_row = {*reserved, *node.status.capacity}
    for pod in cluster.pods_on.get(node.metadata.name, ()):
        if (asked := resources.pod_request(pod)) and pod.active:
            reserved.update(asked)
            unlisted = [name for name in asked if name not in node.status.capacity and cluster.is_gpu(name)]
            worth_a_row.update(unlisted[: limits.UNLISTED_RESOURCES])
    for resource, amount in supply.offered.items():
        reserved[resource] += reserved.pop(amount.label or "", 0)
    served = {ledger.vendor for ledger in supply.ledgers.values() if ledger.unit == "gpu"}
    served |= cluster.claims.vendors_on(node.metadata.name)
    unserved = {name for name in +reserved if cluster.is_gpu(name) and resources.vendor(name) not in served}
    return reserved, unserved & worth_a_row


def _meaning(
    node: objects.Node, resource: str, ledger: base.Ledger | None, probed: units.Meaning | None
) -> units.Meaning:
    if ledger and ledger.cards:
        return units.Meaning(ledger.unit, len(ledger.cards))
    return probed or units.meaning(node, resource)


def _row(node: objects.Node, supply: Supply, resource: str, reserved: int | None) -> Row:
    offered, ledger = supply.offered.get(resource, advertised.Advertised()), supply.ledgers.get(resource)
    if reserved is not None and ledger and ledger.cards and ledger.unit == "gpu":
        booked = sum(bool(card.shares) for card in ledger.cards) + len(ledger.unplaced)
        reserved = min(len(ledger.cards), booked)
    unit = supply.meanings[resource].unit
    return Row(
        node=node.metadata.name,
        resource=resource,
        gpu_type=offered.label or _gpu_type(resource, supply.model(node, resource), unit),
        unit=unit,
        capacity=offered.capacity,
        allocatable=offered.allocatable,
        reserved=None if offered.maybe_dra else reserved,
        free=None,
        unavailable=None,
        vendor=ledger.vendor if ledger else resources.vendor(resource),
        reason=advertised.MAYBE_DRA if offered.maybe_dra else None,
    )


def _gpu_type(resource: str, product: str | None, unit: resources.Unit) -> str:
    """Names the row's type of GPU. One type never has two units, so that sums by type make sense."""
    kind = resources.classify(resource)
    if product is None or product == resource.partition("/")[2]:
        return resource + ("" if kind is None or kind.unit == unit else model.UNIT_SUFFIX[unit])
    if resource in allocators.MEMORY_UNITS:
        return f"{product}-MEMORY"
    return product + ("" if unit == "slice" and "-MIG-" in product else model.UNIT_SUFFIX[unit])


def _count_free(row: Row, ledger: base.Ledger | None, closed: str | None) -> None:
    row.reason = closed or row.reason
    if not row.reason and (row.allocatable < row.capacity or not row.capacity):
        missing = f"{row.capacity - row.allocatable} unhealthy or withheld"
        row.reason = missing if row.allocatable else "its device plugin offers none"
    if closed or row.reserved is None:
        row.set_free(0 if closed else None)
        return
    counted = max(0, row.allocatable - row.reserved)
    row.set_free(counted)
    if ledger and counted:
        _limit_to_ledger(row, ledger, counted)


def _limit_to_ledger(row: Row, ledger: base.Ledger, counted: int) -> None:
    """Lowers the free count to the room that the allocator's own account has on each card."""
    if ledger.cards is None:
        row.largest_fit = None
        if row.reserved:
            row.reason = row.reason or "what is left on each card is unknown without the node's register"
            row.set_free(None)
        return
    room = sum(card.room for card in ledger.cards)
    if ledger.unit == "replica":  # Each GPU that a container asks for must be on a different card.
        row.largest_fit = sum(card.room > 0 for card in ledger.cards)
    row.set_free(min(counted, room))
    if room < counted and not row.reason:
        why_full = {card.withheld or "out of memory or cores" for card in ledger.cards if not card.room}
        row.reason = f"{counted - room} are on cards that are {' or '.join(sorted(why_full)) or 'not registered'}"
