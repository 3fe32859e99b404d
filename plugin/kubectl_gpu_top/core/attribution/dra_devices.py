"""The states of DRA's devices: from the API alone, and beside a probe's report."""

from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import api_grants, dra_faults, faults, model, node_sample, unreadable
from kubectl_gpu_top.core.attribution.allocators import dra
from kubectl_gpu_top.core.facts import objects, resources, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra import node_offer, published_devices


def published(cluster: Cluster, node: objects.Node, trust_free: bool) -> Iterator[model.Gpu]:
    yield from _laid_out(cluster, node, trust_free)
    name, index = node.metadata.name, cluster.claims
    for key, pods in sorted(index.unpublished_devices.get(name, {}).items()):
        grants = [api_grants.grant(cluster, pod, key[0], 1) for pod in sorted(pods, key=lambda pod: pod.metadata.key)]
        for grant in grants:
            grant.shared = len(grants) > 1
        why = "no ResourceSlice puts on this node" if not cluster.snapshot.gap("resourceslices") else "was not read"
        yield model.Gpu(
            node=name,
            vendor=vendors.BY_DRA_DRIVER[key[0]],
            kind="unresolved",
            state="allocated",
            unresolved_id=f"claim on {key[1]}/{key[2]}",
            grants=grants,
            shared=len(grants) > 1,
            sole_user=len(grants) == 1,
            notes=[f"holds {key[1]}/{key[2]}, which {why}"],
        )
    for driver, why in sorted(index.why_unknown_on(name).items()):
        if all(key[0] != driver for key in index.unpublished_devices.get(name, ())):
            vendor = vendors.BY_DRA_DRIVER[driver]
            yield model.Gpu(node=name, vendor=vendor, kind="unresolved", holders_known=False, notes=[why])


def _laid_out(cluster: Cluster, node: objects.Node, trust_free: bool) -> Iterator[model.Gpu]:
    if node.metadata.name not in cluster.claims.on_node:
        return
    offer, pods_unknown = cluster.claims.offer(node.metadata.name), not cluster.snapshot.knows_pods(None)
    claims_unknown = cluster.snapshot.gap("resourceclaims") or unreadable.doubt(cluster, node)
    closed, reported = cluster.why_closed(node), dra_faults.by_card(offer)
    for key in offer.layout:
        device, grants = offer.devices[key], list(_grants(cluster, offer, key))
        known = bool(grants) or not (claims_unknown or (key in offer.shares and pods_unknown))
        state: model.State = "free" if trust_free and key not in offer.why_unknown else "unknown"
        if closed or not offer.is_free(key):
            state = "unavailable"
        gpu = model.Gpu(
            node=node.metadata.name,
            uuid=device.attribute("uuid"),
            parent_uuid=device.attribute("parentUUID"),
            vendor=vendors.BY_DRA_DRIVER[key[0]],
            model=published_devices.model(device),
            kind="slice" if published_devices.is_slice(device) else "card",
            device=device.name,
            state="allocated" if grants else state if known else "unknown",
            holders_known=known,
            grants=grants,
            faults=[each.fault for each in reported[offer.card(key)]],
            shared=any(each.shared for each in grants),
            sole_user=len(grants) == 1,
        )
        notes = offer.why_unknown.get(key), "tainted" if offer.is_tainted(key) else None
        unused = None if grants else _why_unused(cluster, offer, key) if key in offer.shares else closed
        gpu.notes = [*filter(None, (unused, *notes)), *faults.notes(gpu)]
        gpu.notes += ["shared, with room for more claims"] if offer.has_room(key) and not closed else []
        yield gpu


def _why_unused(cluster: Cluster, offer: node_offer.Offer, key: published_devices.Key) -> str:
    """Of a device that is allocated, and that no pod is known to hold."""
    users = "which no running pod uses" if cluster.snapshot.knows_pods(None) else "whose pods were not read"
    return f"kept for the ResourceClaim {min(each.claim for each in offer.shares[key])}, {users}"


def _grants(cluster: Cluster, offer: node_offer.Offer, key: published_devices.Key) -> Iterator[model.Grant]:
    device, stated = offer.devices[key], offer.fractions(key)
    pods = [
        pod
        for uid in sorted(cluster.claims.holders.get(key, ()))
        if (pod := cluster.pods_by_uid.get(uid)) and pod.active
    ]
    size = resources.profile_fraction(published_devices.model(device)) if published_devices.is_slice(device) else 1.0
    parts = [stated.get(pod.metadata.uid, 1 / len(pods)) for pod in pods]
    for pod, part in zip(pods, parts, strict=True):
        grant = api_grants.grant(cluster, pod, key[0], 1)
        grant.shared = len(pods) > 1 or device.body.allow_multiple_allocations
        grant.card_fraction = size and size * part / max(1.0, sum(parts))
        yield grant


def add_faults(node: node_sample.NodeSample, family: list[model.Gpu]) -> None:
    """To a probed card and its slices, those that its driver reports and the probe did not find."""
    if node.node.metadata.name not in node.cluster.claims.on_node:
        return
    offer, card = node.cluster.claims.offer(node.node.metadata.name), family[0]
    for reported in dra_faults.by_card(offer).values():
        for each in reported:
            found = [fault for fault in card.faults if fault.cause == each.fault.cause]
            if dra.card_of(node, offer.devices[each.key]) == card.id and not any(f.is_serious for f in found):
                merged = [*(fault for fault in card.faults if fault not in found), each.fault]
                for gpu in family:
                    gpu.faults = merged


def withheld(node: node_sample.NodeSample, device: wire.Device) -> tuple[model.State, str] | None:
    """The state of a probed device that no running pod holds, and why, if DRA keeps it from being free."""
    name = node.node.metadata.name
    if device.vendor not in node.cluster.claims.vendors_on(name):
        return None
    offer = node.cluster.claims.offer(name)
    own = [key for key, each in offer.devices.items() if dra.resolve(node, each) is device]
    own = [key for key in own if key in offer.shares or not published_devices.is_passthrough(offer.devices[key])] or own
    if claimed := next((key for key in own if key in offer.shares), None):
        return "unavailable", _why_unused(node.cluster, offer, claimed)
    if own and not any(map(offer.is_free, own)):
        return "unavailable", "withheld by its DRA driver"
    if doubt := next(filter(None, map(offer.why_unknown.get, own)), None):
        return "unknown", doubt
    cards = {dra.card_of(node, each) for each in offer.devices.values()}
    by_plugin = device.vendor in map(resources.vendor, resources.counts(node.node.status.allocatable))
    if not by_plugin and (uncounted := node.cluster.claims.why_uncounted(name, device.vendor)):
        return "unknown", uncounted[0]
    if not by_plugin and cards.isdisjoint((None, device.parent_id or device.id)):
        return "unavailable", "its DRA driver does not publish it"
    return None
