"""Keeps the ResourceClaims that concern GPUs."""

from collections.abc import Iterable

from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import vendors
from kubectl_gpu_top.core.facts.dra import api_objects
from kubectl_gpu_top.core.facts.snapshot import Snapshot


def gpu_claims(claims: Iterable[api_objects.ResourceClaim], snapshot: Snapshot) -> list[api_objects.ResourceClaim]:
    """Those with a device of a GPU driver. One that is not allocated yet may turn out to have."""
    drivers = {*vendors.BY_DRA_DRIVER, *(each.spec.driver for each in snapshot.resource_slices)}
    return [
        trimming.trim(c) for c in claims if c.status.allocation is None or any(r.driver in drivers for r in c.results)
    ]
