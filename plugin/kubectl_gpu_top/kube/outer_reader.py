"""Reads the controllers that may carry a snooze. One that can't be listed snoozes nothing, so no alert is lost."""

import contextlib
from collections.abc import Collection, Iterator

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import outer_owners
from kubectl_gpu_top.core.facts import lineage, objects
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.kube import api, paging, reader

_FEW = 8  # Up to this many namespaces are asked for one by one.


def read(client: api.Api, snapshot: Snapshot) -> None:
    """Adds the outer controllers to a snapshot that has its pods and their owners."""
    discovery = reader.Reader(client)

    def list_kind(kind: str, namespaces: Collection[str]) -> Iterator[objects.Object]:
        if (group := lineage.OUTER_KINDS.get(kind)) is None:
            return
        for scope in sorted(namespaces) if len(namespaces) <= _FEW else [""]:
            with contextlib.suppress(errors.GpuTopError):
                roots = [f"/apis/{group}/v1"] if "." not in group else discovery.groups.get(group, [])
                yield from _from_first_version(client, [api.list_path(lineage.plural(kind), scope, r) for r in roots])

    outer_owners.fill_in(snapshot, list_kind)


def _from_first_version(client: api.Api, paths: list[str]) -> list[objects.Object]:
    """Lists a kind in the first version that has it, as a group's preferred version may lack it."""
    for path in paths:
        try:
            return list(paging.items(client, path, objects.Object))
        except api.ApiError as error:
            if error.status != 404:
                raise
    return []
