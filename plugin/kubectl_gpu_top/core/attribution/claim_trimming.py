"""Keeps the ResourceClaims that concern GPUs, and bounds the work that one namespace's claims can cause."""

from collections import defaultdict
from collections.abc import Iterable

from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import dra_objects, snapshot, vendors

_MAX_SELECTORS = 20  # different ones in a namespace's waiting claims; each is tried on every device


def gpu_claims(
    claims: Iterable[dra_objects.ResourceClaim], facts: snapshot.Snapshot
) -> list[dra_objects.ResourceClaim]:
    """Those with a device of a GPU driver. One that is not allocated yet may turn out to have."""
    drivers = {*vendors.BY_DRA_DRIVER, *(each.spec.driver for each in facts.resource_slices)}
    kept = [
        trimming.trim(c) for c in claims if c.status.allocation is None or any(r.driver in drivers for r in c.results)
    ]
    seen: dict[str, set[str]] = defaultdict(set)
    for claim in kept:
        own, requests = seen[claim.metadata.namespace], claim.spec.devices.requests
        for selector in (one for request in requests for each in request.alternatives for one in each.selectors):
            if len(own) < _MAX_SELECTORS:
                own.add(selector.cel.expression)
            elif selector.cel.expression not in own:
                selector.cel.expression = ""  # which no device is known to match
    return kept
