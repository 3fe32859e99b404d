"""A node's GPUs as the API alone describes them: for `--api-only`, and wherever a probe brought nothing."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from kubectl_gpu_top.core.attribution import allocators, api_grants, dra_devices, model, supply, usage
from kubectl_gpu_top.core.attribution.allocators import base
from kubectl_gpu_top.core.facts import objects, resources, units, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster

_MAX_ENTRIES = 64  # a larger count is of replicas or memory units, whatever the labels say


def gpus(cluster: Cluster, node: objects.Node, offer: supply.Supply, trust_free: bool) -> list[model.Gpu]:
    """`trust_free` is false where a probe failed: the cards may be broken, or in use behind the scheduler's back."""
    twins = {each.label: resource for resource, each in offer.offered.items()}
    grants: dict[str, list[model.Grant]] = defaultdict(list)
    pods = [pod for pod in cluster.pods_on.get(node.metadata.name, ()) if pod.active]
    for pod in pods:
        for resource, count in resources.pod_request(pod).items():
            if cluster.is_gpu(resource) and twins.get(resource, resource) in offer.meanings:
                grants[twins.get(resource, resource)].append(api_grants.grant(cluster, pod, resource, count))
    found = list(dra_devices.published(cluster, node, trust_free))
    for gpu in found:
        gpu.resource = vendors.ALL[gpu.vendor].dra_driver if gpu.vendor else None
    for row in (row for row in offer.rows if row.resource in offer.meanings):
        entries, own = _Entries(node, offer, row), grants[row.resource]
        ledger = offer.ledgers.get(row.resource)
        if row.capacity and (absurd := [each for each in own if each.count > max(row.capacity, _MAX_ENTRIES)]):
            found.append(entries.stranded(absurd))  # the kubelet is about to refuse them
            own = [each for each in own if each not in absurd]
        if row.resource not in offer.offered and any(each.capacity for each in offer.rows):
            found.append(entries.stranded(own))
        elif ledger and ledger.unit == "gpu":
            found += entries.of_ledger(cluster, ledger)
        elif row.unit == "replica" or max(row.capacity, sum(each.count for each in own)) > _MAX_ENTRIES:
            found.append(entries.pool(own, ledger))
        else:
            found += entries.one_each(own)
    for reservation, shares in allocators.reservations(pods):
        for gpu in (gpu for gpu in found if [each.pod_uid for each in gpu.grants] == [reservation.metadata.uid]):
            _share(gpu, [(api_grants.grant(cluster, s.pod, gpu.grants[0].resource, 1), s.fraction) for s in shares])
    return found


def _share(gpu: model.Gpu, parts: list[tuple[model.Grant, float | None]]) -> None:
    """Gives one card to these holders. Their parts never exceed the whole."""
    total = max(1.0, sum(fraction or 0 for _, fraction in parts))
    gpu.grants, gpu.sole_user = [grant for grant, _ in parts], len(parts) == 1
    gpu.shared = len(parts) > 1 or parts[0][1] != 1
    for grant, fraction in parts:
        grant.shared, grant.card_fraction = gpu.shared, fraction and fraction / total


class _Entries:
    """Makes those of one row."""

    def __init__(self, node: objects.Node, offer: supply.Supply, row: supply.Row) -> None:
        self._row = row
        self._model = offer.model(node, row.resource)
        self._devices = offer.meanings[row.resource].devices
        self._of_card = (
            resources.profile_fraction(self._model)
            if units.is_sliced(node, row.resource.removesuffix(".shared"))
            else 1.0
        )

    def _entry(self, state: model.State, held: list[model.Grant], note: str | None = None) -> model.Gpu:
        return model.Gpu(
            node=self._row.node,
            vendor=self._row.vendor,
            model=self._model,
            kind="slice" if self._row.unit == "slice" else "card",
            resource=self._row.resource,
            state=state,
            grants=held,
            sole_user=len(held) == 1,
            holders_known=bool(held) or self._row.reserved is not None,
            notes=[note] if note else [],
        )

    def stranded(self, grants: list[model.Grant]) -> model.Gpu:
        """Requests for what the node no longer offers, or never did. Which card is behind them, if any, is unknown."""
        entry = self._entry("allocated", grants, f"asks for {self._row.resource} that the node doesn't offer")
        entry.kind, entry.resource = "unresolved", None
        return entry

    def pool(self, grants: list[model.Grant], ledger: base.Ledger | None) -> model.Gpu:
        row, reserved = self._row, sum(each.count for each in grants)
        shares: dict[str | None, list[float | None]] = defaultdict(list)
        for card in (ledger and ledger.cards) or ():
            total = max(1.0, sum(share.fraction or 0 for share in card.shares))
            for share in card.shares:
                shares[share.pod.metadata.uid].append(share.fraction and share.fraction / total)
        for each in grants:
            each.shared = True
            if ledger:
                each.card_fraction = usage.total(shares.get(each.pod_uid, [None]))
            elif self._devices and self._of_card and row.capacity:
                each.card_fraction = each.count * self._devices * self._of_card / max(row.capacity, reserved)
        state: model.State = (
            "unknown" if row.free is None or row.reserved is None else "free" if row.free else "unavailable"
        )
        note = f"{reserved} of {row.capacity} {row.resource} replicas reserved"
        pool = self._entry("allocated" if grants else state, grants, note)
        pool.kind, pool.shared = "unresolved", True
        return pool

    def one_each(self, grants: list[model.Grant]) -> Iterator[model.Gpu]:
        fraction = 1.0 if self._row.unit == "gpu" else resources.profile_fraction(self._model)
        for each in grants:
            for _ in range(each.count):
                yield self._entry("allocated", [msgspec.structs.replace(each, count=1, card_fraction=fraction)])
        yield from self._unheld(sum(each.count for each in grants))

    def of_ledger(self, cluster: Cluster, ledger: base.Ledger) -> Iterator[model.Gpu]:
        held = [card for card in ledger.cards or () if card.shares]
        for card in held:
            entry = self._entry("allocated", [])
            _share(entry, [(api_grants.grant(cluster, s.pod, ledger.resource, 1), s.fraction) for s in card.shares])
            for grant, share in zip(entry.grants, card.shares, strict=True):
                grant.container = share.container
            yield entry
        for share in ledger.unplaced:
            grant = api_grants.grant(cluster, share.pod, ledger.resource, 1)
            grant.card_fraction = share.fraction
            entry = self._entry("allocated", [grant], "its scheduler's annotation doesn't say which card")
            entry.kind = "unresolved"
            yield entry
        yield from self._unheld(self._row.reserved or len(held))

    def _unheld(self, held: int) -> Iterator[model.Gpu]:
        row = self._row
        for_vms = max(0, (row.reserved or 0) - held)
        may_be_free = row.allocatable - held - for_vms if row.free is None else row.free
        for number in range(row.capacity - held):
            if row.reserved is None:
                yield self._entry("unknown", [], row.reason)
            elif number < may_be_free:
                yield self._entry("unknown", [], row.reason) if row.free is None else self._entry("free", [])
            else:
                kept = number - max(0, may_be_free) < for_vms
                yield self._entry("unavailable", [], "kept for a VM with no pod yet" if kept else row.reason)
