"""Gives DRA's devices their states, either from the API alone or beside a probe's report."""

from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import faults, model, node_sample, unreadable
from kubectl_gpu_top.core.attribution.allocators import dra
from kubectl_gpu_top.core.attribution.checks import dra_taints
from kubectl_gpu_top.core.facts import objects, resources, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra import node_offer, published_devices


def published(cluster: Cluster, node: objects.Node, trust_free: bool) -> Iterator[model.Gpu]:
    """Yields the node's devices as the API has them, and placeholders for those that no ResourceSlice lists.

    `trust_free` is false where a probe failed, so that an unheld device is unknown.
    """
    name = node.metadata.name
    if name in cluster.claims.on_node:
        yield from _published_devices(cluster, node, trust_free)
    unpublished = cluster.claims.unpublished_devices.get(name, {})
    for key, pods in sorted(unpublished.items()):
        yield _unpublished_device(cluster, name, key, pods)
    for driver, why in sorted(cluster.claims.why_unknown_on(name).items()):
        if all(key[0] != driver for key in unpublished):
            vendor = vendors.BY_DRA_DRIVER[driver]
            yield model.Gpu(node=name, vendor=vendor, kind="unresolved", holders_known=False, notes=[why])


def _unpublished_device(cluster: Cluster, node: str, key: published_devices.Key, pods: list[objects.Pod]) -> model.Gpu:
    driver, pool, device = key
    grants = [model.Grant.from_api(cluster, pod, driver, 1) for pod in sorted(pods, key=lambda pod: pod.metadata.key)]
    for grant in grants:
        grant.shared = len(grants) > 1
    why = "was not read" if cluster.snapshot.gap("resourceslices") else "no ResourceSlice puts on this node"
    return model.Gpu(
        node=node,
        vendor=vendors.BY_DRA_DRIVER[driver],
        kind="unresolved",
        state="allocated",
        unresolved_id=f"claim on {pool}/{device}",
        grants=grants,
        shared=len(grants) > 1,
        sole_user=len(grants) == 1,
        notes=[f"holds {pool}/{device}, which {why}"],
    )


def _published_devices(cluster: Cluster, node: objects.Node, trust_free: bool) -> Iterator[model.Gpu]:
    offer, pods_unknown = cluster.claims.offer(node.metadata.name), not cluster.snapshot.knows_pods(None)
    claims_unknown = cluster.snapshot.gap("resourceclaims") or unreadable.why_unknown(cluster, node)
    closed, reported = cluster.why_closed(node), dra_taints.by_card(offer)
    for key in offer.layout:
        device, grants = offer.devices[key], list(_grants(cluster, offer, key))
        gpu = model.Gpu(
            node=node.metadata.name,
            uuid=device.attribute("uuid"),
            parent_uuid=device.attribute("parentUUID"),
            vendor=vendors.BY_DRA_DRIVER[key[0]],
            model=published_devices.model(device),
            kind="slice" if published_devices.is_slice(device) else "card",
            device=device.name,
            holders_known=bool(grants) or not (claims_unknown or (key in offer.shares and pods_unknown)),
            grants=grants,
            faults=[report.fault for report in reported[offer.card(key)]],
            shared=any(grant.shared for grant in grants),
            sole_user=len(grants) == 1,
        )
        gpu.state = _state(gpu, offer, key, closed, trust_free)
        gpu.notes = _notes(cluster, gpu, offer, key, closed)
        yield gpu


def _state(
    gpu: model.Gpu, offer: node_offer.Offer, key: published_devices.Key, closed: str | None, trust_free: bool
) -> model.State:
    if gpu.grants:
        return "allocated"
    if not gpu.holders_known:
        return "unknown"
    if closed or not offer.is_free(key):
        return "unavailable"
    return "free" if trust_free and key not in offer.why_unknown else "unknown"


def _notes(
    cluster: Cluster, gpu: model.Gpu, offer: node_offer.Offer, key: published_devices.Key, closed: str | None
) -> list[str]:
    notes = []
    if not gpu.grants:
        notes.append(_why_unused(cluster, offer, key) if key in offer.shares else closed)
    notes += [offer.why_unknown.get(key), "tainted" if offer.is_tainted(key) else None, *faults.notes(gpu)]
    if offer.has_room(key) and not closed:
        notes.append("shared, with room for more claims")
    return list(dict.fromkeys(filter(None, notes)))


def _why_unused(cluster: Cluster, offer: node_offer.Offer, key: published_devices.Key) -> str:
    """Explains a device that a claim has, and that no pod is known to hold."""
    users = "which no running pod uses" if cluster.snapshot.knows_pods(None) else "whose pods were not read"
    return f"kept for the ResourceClaim {min(share.claim for share in offer.shares[key])}, {users}"


def _grants(cluster: Cluster, offer: node_offer.Offer, key: published_devices.Key) -> Iterator[model.Grant]:
    """Yields a grant for each active pod that holds the device. Pods whose claims state no share split it evenly."""
    device, stated = offer.devices[key], offer.fractions(key)
    pods = [
        pod
        for uid in sorted(cluster.claims.holders.get(key, ()))
        if (pod := cluster.pods_by_uid.get(uid)) and pod.active
    ]
    size = resources.profile_fraction(published_devices.model(device)) if published_devices.is_slice(device) else 1.0
    parts = [stated.get(pod.metadata.uid, 1 / len(pods)) for pod in pods]
    for pod, part in zip(pods, parts, strict=True):
        grant = model.Grant.from_api(cluster, pod, key[0], 1)
        grant.shared = len(pods) > 1 or device.body.allow_multiple_allocations
        grant.card_fraction = size and size * part / max(1.0, sum(parts))
        yield grant


def withheld(node: node_sample.NodeSample, device: wire.Device) -> tuple[model.State, str] | None:
    """Returns the state of a probed device that no running pod holds, and the reason, if DRA keeps it from use."""
    name = node.node.metadata.name
    if device.vendor not in node.cluster.claims.vendors_on(name):
        return None
    offer = node.cluster.claims.offer(name)
    keys = _published_as(node, offer, device)
    if claimed := next((key for key in keys if key in offer.shares), None):
        return "unavailable", _why_unused(node.cluster, offer, claimed)
    if keys and not any(map(offer.is_free, keys)):
        return "unavailable", "withheld by its DRA driver"
    if why_unknown := next(filter(None, map(offer.why_unknown.get, keys)), None):
        return "unknown", why_unknown
    if device.vendor in map(resources.vendor, resources.counts(node.node.status.allocatable)):
        return None  # A device plugin may offer what the DRA driver does not.
    if why_uncounted := node.cluster.claims.why_uncounted(name, device.vendor):
        return "unknown", why_uncounted[0]
    published_cards = {dra.card_of(node, other) for other in offer.devices.values()}
    if published_cards.isdisjoint((None, device.parent_id or device.id)):
        return "unavailable", "its DRA driver does not publish it"
    return None


def _published_as(
    node: node_sample.NodeSample, offer: node_offer.Offer, device: wire.Device
) -> list[published_devices.Key]:
    """Finds a probed device in the ResourceSlices. Its passthrough entry counts only if claimed, or if alone."""
    keys = [key for key, entry in offer.devices.items() if dra.resolve(node, entry) is device]
    in_use = [key for key in keys if key in offer.shares or not published_devices.is_passthrough(offer.devices[key])]
    return in_use or keys
