"""Lists a node's GPUs as the API alone describes them, for `--api-only` and wherever a probe brought nothing."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from kubectl_gpu_top.core.attribution import allocators, dra_devices, model, supply, usage
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import objects, resources, units, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster

_MAX_CARDS = 64  # A larger count is one of replicas or of memory units, whatever the labels say.


def gpus(cluster: Cluster, node: objects.Node, node_supply: supply.Supply, trust_free: bool) -> list[model.Gpu]:
    """Returns an entry for each card or slice, and one for each pool of replicas.

    `trust_free` is false where a probe failed: the cards may be broken, or in use without the scheduler's knowledge.
    """
    pods = [pod for pod in cluster.pods_on.get(node.metadata.name, ()) if pod.active]
    grants = _grants_by_resource(cluster, pods, node_supply)
    entries = list(dra_devices.published(cluster, node, trust_free))
    for gpu in entries:
        gpu.resource = vendors.ALL[gpu.vendor].dra_driver if gpu.vendor else None
    for row in node_supply.rows:
        if row.resource in node_supply.meanings:  # The other rows are DRA's.
            entries += _ResourceEntries(cluster, node, node_supply, row).build(grants[row.resource])
    for reservation in allocators.reservations(pods):
        _pass_on_reserved_card(cluster, entries, reservation)
    return entries


def _grants_by_resource(
    cluster: Cluster, pods: list[objects.Pod], node_supply: supply.Supply
) -> dict[str, list[model.Grant]]:
    """Returns the pods' requests for GPUs. A label may declare a resource's cards under a second name."""
    resource_by_label = {offered.label: resource for resource, offered in node_supply.offered.items()}
    grants: dict[str, list[model.Grant]] = defaultdict(list)
    for pod in pods:
        for name, count in resources.pod_request(pod).items():
            resource = resource_by_label.get(name, name)
            if cluster.is_gpu(name) and resource in node_supply.meanings:
                grants[resource].append(model.Grant.from_api(cluster, pod, name, count))
    return grants


def _pass_on_reserved_card(cluster: Cluster, entries: list[model.Gpu], reservation: base.Reservation) -> None:
    """Replaces a reservation pod's grant with those of the pods that share its card."""
    for gpu in entries:
        if [grant.pod_uid for grant in gpu.grants] == [reservation.holder.metadata.uid]:
            _grant_shares(cluster, gpu, gpu.grants[0].resource, reservation.shares)


def _grant_shares(cluster: Cluster, gpu: model.Gpu, resource: str, shares: list[base.Share]) -> None:
    """Gives one card to the holders of these shares."""
    gpu.grants = [model.Grant.from_api(cluster, share.pod, resource, 1) for share in shares]
    gpu.sole_user, gpu.shared = len(shares) == 1, len(shares) > 1 or shares[0].fraction != 1
    for grant, fraction in zip(gpu.grants, _fractions_within_one_card(shares), strict=True):
        grant.shared, grant.card_fraction = gpu.shared, fraction


def _fractions_within_one_card(shares: list[base.Share]) -> list[float | None]:
    """Returns the shares' fractions, scaled down if they add up to more than the card."""
    total = max(1.0, sum(share.fraction or 0 for share in shares))
    return [share.fraction and share.fraction / total for share in shares]


class _ResourceEntries:
    """Builds the entries for one resource of one node."""

    def __init__(self, cluster: Cluster, node: objects.Node, node_supply: supply.Supply, row: supply.Row) -> None:
        self._cluster, self._node, self._supply, self._row = cluster, node, node_supply, row
        self._model = node_supply.model(node, row.resource)
        self._ledger = node_supply.ledgers.get(row.resource)

    def build(self, grants: list[model.Grant]) -> Iterator[model.Gpu]:
        row, most = self._row, max(self._row.capacity, _MAX_CARDS)
        if row.capacity and (too_large := [grant for grant in grants if grant.count > most]):
            yield self._not_offered(too_large)  # The kubelet is about to refuse these pods.
            grants = [grant for grant in grants if grant.count <= most]
        if row.resource not in self._supply.offered and any(other.capacity for other in self._supply.rows):
            yield self._not_offered(grants)
        elif self._ledger and self._ledger.unit == "gpu":
            yield from self._ledger_cards(self._ledger)
        elif row.unit == "replica" or max(row.capacity, sum(grant.count for grant in grants)) > _MAX_CARDS:
            yield self._pool_of_replicas(grants)
        else:
            yield from self._one_per_device(grants)

    def _entry(self, state: model.State, grants: list[model.Grant], note: str | None = None) -> model.Gpu:
        return model.Gpu(
            node=self._row.node,
            vendor=self._row.vendor,
            model=self._model,
            kind="slice" if self._row.unit == "slice" else "card",
            resource=self._row.resource,
            state=state,
            grants=grants,
            sole_user=len(grants) == 1,
            holders_known=bool(grants) or self._row.reserved is not None,
            notes=[note] if note else [],
        )

    def _not_offered(self, grants: list[model.Grant]) -> model.Gpu:
        """Returns one entry for requests that the node can't serve. Which card is behind them, if any, is unknown."""
        entry = self._entry("allocated", grants, f"asks for {self._row.resource} that the node doesn't offer")
        entry.kind, entry.resource = "unresolved", None
        return entry

    def _pool_of_replicas(self, grants: list[model.Grant]) -> model.Gpu:
        """Returns one entry for all replicas, since the API doesn't say which card each is on."""
        row, reserved = self._row, sum(grant.count for grant in grants)
        fractions_by_pod = self._ledger_fractions_by_pod()
        for grant in grants:
            grant.shared = True
            if self._ledger:
                grant.card_fraction = usage.total(fractions_by_pod.get(grant.pod_uid, [None]))
            else:
                grant.card_fraction = self._fraction_by_count(grant.count, reserved)
        state: model.State = "free" if row.free else "unavailable"
        if grants:
            state = "allocated"
        elif row.free is None or row.reserved is None:
            state = "unknown"
        pool = self._entry(state, grants, f"{reserved} of {row.capacity} {row.resource} replicas reserved")
        pool.kind, pool.shared = "unresolved", True
        return pool

    def _ledger_fractions_by_pod(self) -> dict[str | None, list[float | None]]:
        """Returns each pod's fractions of cards, by its UID."""
        fractions: dict[str | None, list[float | None]] = defaultdict(list)
        for card in (self._ledger and self._ledger.cards) or ():
            for share, fraction in zip(card.shares, _fractions_within_one_card(card.shares), strict=True):
                fractions[share.pod.metadata.uid].append(fraction)
        return fractions

    def _fraction_by_count(self, replicas: int, reserved: int) -> float | None:
        """Returns how many cards some replicas amount to, if all replicas get the same part of a device."""
        row, devices = self._row, self._supply.meanings[self._row.resource].devices
        is_sliced = units.is_sliced(self._node, row.resource.removesuffix(".shared"))
        cards_per_device = resources.profile_fraction(self._model) if is_sliced else 1.0
        if not (devices and cards_per_device and row.capacity):
            return None
        return replicas * devices * cards_per_device / max(row.capacity, reserved)

    def _one_per_device(self, grants: list[model.Grant]) -> Iterator[model.Gpu]:
        fraction = 1.0 if self._row.unit == "gpu" else resources.profile_fraction(self._model)
        for grant in grants:
            for _ in range(grant.count):
                yield self._entry("allocated", [msgspec.structs.replace(grant, count=1, card_fraction=fraction)])
        yield from self._without_holder(sum(grant.count for grant in grants))

    def _ledger_cards(self, ledger: base.Ledger) -> Iterator[model.Gpu]:
        held_cards = [card for card in ledger.cards or () if card.shares]
        for card in held_cards:
            entry = self._entry("allocated", [])
            _grant_shares(self._cluster, entry, ledger.resource, card.shares)
            for grant, share in zip(entry.grants, card.shares, strict=True):
                grant.container = share.container
            yield entry
        for share in ledger.unplaced:
            grant = model.Grant.from_api(self._cluster, share.pod, ledger.resource, 1)
            grant.card_fraction = share.fraction
            entry = self._entry("allocated", [grant], "its scheduler's annotation doesn't say which card")
            entry.kind = "unresolved"
            yield entry
        yield from self._without_holder(self._row.reserved or len(held_cards))

    def _without_holder(self, held: int) -> Iterator[model.Gpu]:
        """Yields the devices that no pod holds: first the free ones, then those kept for VMs, then the rest."""
        row = self._row
        kept_for_vms = max(0, (row.reserved or 0) - held)
        may_be_free = max(0, row.allocatable - held - kept_for_vms) if row.free is None else row.free
        for number in range(row.capacity - held):
            if row.reserved is None or (number < may_be_free and row.free is None):
                yield self._entry("unknown", [], row.reason)
            elif number < may_be_free:
                yield self._entry("free", [])
            elif number < may_be_free + kept_for_vms:
                yield self._entry("unavailable", [], "kept for a VM with no pod yet")
            else:
                yield self._entry("unavailable", [], row.reason)
