"""How much of each resource a node has, has reserved and has free, as its scheduler counts.

`capacity` shows these rows, `declared` makes devices of them, and `reconcile` holds them against a probe's report.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from kubectl_gpu_top.core.attribution import allocators, dra_supply, supply_row, unreadable
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import advertised, limits, nodes, objects, resources, units, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster

Row = supply_row.Row


@dataclass
class Supply:
    """One node's rows, and by resource, what they were worked out from."""

    rows: list[Row]
    meanings: dict[str, units.Meaning]
    ledgers: dict[str, base.Ledger]
    offered: dict[str, advertised.Advertised]  # a resource that pods only ask for is not among them

    def model(self, node: objects.Node, resource: str) -> str | None:
        label = self.offered.get(resource, advertised.Advertised()).label
        if ledger := self.ledgers.get(resource):
            resource = vendors.ALL[ledger.vendor].resource
        return (
            None
            if resource in self.meanings and self.meanings[resource].mixed
            else nodes.model(node, label or resource)
        )


def of_node(
    cluster: Cluster,
    node: objects.Node,
    probed: Mapping[str, units.Meaning] | None = None,
    as_if_open: bool = False,
) -> Supply:
    """`probed` is what a probe found behind each resource, which is better evidence than labels."""
    name, closed = node.metadata.name, None if as_if_open else cluster.why_closed(node)
    pods = cluster.pods_on.get(name, [])
    found = Supply([], {}, allocators.ledgers(node, pods), advertised.of_node(cluster, node))
    for resource, ledger in found.ledgers.items():
        if not resources.classify(resource):  # it needs no device plugin
            if (own := vendors.ALL[ledger.vendor].resource) not in resources.counts(node.status.capacity):
                found.offered.pop(own, None)
            cards = ledger.cards or []
            found.offered[resource] = advertised.Advertised(len(cards), sum(not card.withheld for card in cards))
    reserved = cluster.machines.beyond_launchers(name)
    shown = {*reserved, *node.status.capacity}
    for pod in pods:
        if (asked := resources.pod_request(pod)) and pod.active:
            reserved.update(asked)
            unlisted = [key for key in asked if key not in node.status.capacity and cluster.is_gpu(key)]
            shown.update(unlisted[: limits.UNLISTED_RESOURCES])
    for resource, each in found.offered.items():
        reserved[resource] += reserved.pop(each.label or "", 0)
    served = cluster.claims.vendors_on(name) | {each.vendor for each in found.ledgers.values() if each.unit == "gpu"}
    stranded = {key for key in +reserved if cluster.is_gpu(key) and resources.vendor(key) not in served}
    for resource in sorted(found.offered.keys() | (stranded & shown)):
        found.meanings[resource] = _meaning(node, resource, found.ledgers.get(resource), (probed or {}).get(resource))
        row = _row(node, found, resource, reserved[resource] if cluster.snapshot.knows_pods(None) else None)
        _count_free(row, found.ledgers.get(resource), closed)
        found.rows.append(row)
    found.rows += dra_supply.rows(cluster, node, closed)
    unreadable.in_rows(cluster, node, found.rows)
    return found


def _meaning(
    node: objects.Node, resource: str, ledger: base.Ledger | None, probed: units.Meaning | None
) -> units.Meaning:
    if ledger and ledger.cards:
        return units.Meaning(ledger.unit, len(ledger.cards))
    return probed or units.of(node, resource)


def _row(node: objects.Node, found: Supply, resource: str, reserved: int | None) -> Row:
    offered, ledger = found.offered.get(resource, advertised.Advertised()), found.ledgers.get(resource)
    if reserved is not None and ledger and ledger.cards and ledger.unit == "gpu":
        reserved = min(
            len(ledger.cards), sum(bool(card.shares) for card in ledger.cards) + sum(n for _, n in ledger.unplaced)
        )
    unit = found.meanings[resource].unit
    return Row(
        node=node.metadata.name,
        resource=resource,
        gpu_type=offered.label or _gpu_type(resource, found.model(node, resource), unit),
        unit=unit,
        capacity=offered.capacity,
        allocatable=offered.allocatable,
        reserved=None if offered.maybe_dra else reserved,
        free=None,
        unavailable=None,
        vendor=ledger.vendor if ledger else resources.vendor(resource),
        reason=advertised.MAYBE_DRA if offered.maybe_dra else None,
    )


def _gpu_type(resource: str, model: str | None, unit: resources.Unit) -> str:
    """One type never has two units, so that sums by type make sense."""
    kind = resources.classify(resource)
    if model is None or model == resource.partition("/")[2]:
        return resource + ("" if kind is None or kind.unit == unit else supply_row.UNIT_SUFFIX[unit])
    if resource == "aliyun.com/gpu-mem":
        return f"{model}-MEMORY"
    return model + ("" if unit == "slice" and "-MIG-" in model else supply_row.UNIT_SUFFIX[unit])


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
    if ledger is None or not counted:
        return
    if ledger.cards is None and row.reserved:
        row.reason = row.reason or "what is left on each card is unknown without the node's register"
        row.set_free(None)
    elif ledger.cards is None:
        row.largest_fit = None
    else:
        room = sum(card.room for card in ledger.cards)
        if ledger.unit == "replica":  # each GPU that a container asks for must be on a different card
            row.largest_fit = sum(card.room > 0 for card in ledger.cards)
        row.set_free(min(counted, room))
        if room < counted:
            full = " or ".join(
                sorted({card.withheld or "out of memory or cores" for card in ledger.cards if not card.room})
            )
            row.reason = row.reason or f"{counted - room} are on cards that are {full or 'not registered'}"
