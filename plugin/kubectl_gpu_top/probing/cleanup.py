"""Finds what killed clients have left, and removes it before the cluster would."""

import re
from collections.abc import Iterator
from concurrent import futures
from typing import TypeVar

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.probe_runs import leftovers, settings
from kubectl_gpu_top.kube import api, paging
from kubectl_gpu_top.probing import preflight, probe_spec

T = TypeVar("T", bound=objects.Object)

_CORE, _BATCH = "/api/v1", "/apis/batch/v1"


def run(
    client: api.Api, options: settings.Options, force: bool, dry_run: bool
) -> tuple[list[leftovers.Outcome], list[errors.Problem]]:
    """A run that can't be removed spares no other, and gives a problem."""
    outcomes, problems = [], []
    for found in _find(client, options):
        reason = leftovers.why_abandoned(found, client.now()) or ("you passed --force" if force else None)
        action = "spared" if reason is None else "would remove" if dry_run else "removed"
        try:
            if action == "removed":
                _remove(client, found)
        except errors.GpuTopError as error:
            action, reason = "not removed", error.problem.reason
            what = f"could not remove run {found.id} in namespace {found.namespace} (probes: {len(found.pods)})"
            remedy = f"The cluster removes it after its deadline. {error.problem.remedy or ''}"
            problems.append(errors.Problem(f"{what}: {reason}", remedy))
        outcomes.append(
            leftovers.Outcome(
                namespace=found.namespace,
                run=found.id,
                age_seconds=round(leftovers.age_seconds(found, client.now())),
                objects=len(found.everything),
                action=action,
                reason=reason or "it may be live; pass --force to remove it anyway",
            )
        )
    return outcomes, problems


def _find(client: api.Api, options: settings.Options) -> list[leftovers.Run]:
    """Jobs are listed last. A run creates its first Job before all else, so one that is just starting has that."""
    runs: dict[tuple[str, str], leftovers.Run] = {}

    def run_of(each: objects.Object) -> leftovers.Run:
        key = (each.metadata.namespace, each.metadata.labels[probe_spec.RUN_LABEL])
        return runs.setdefault(key, leftovers.Run(*key))

    for config_map in _ours(client, options, _CORE, "configmaps", objects.Object):
        run_of(config_map).config_maps.append(config_map)
    for pod in _ours(client, options, _CORE, "pods", objects.Pod):
        run_of(pod).pods.append(pod)
    for job in _ours(client, options, _BATCH, "jobs", objects.Job):
        run_of(job).jobs.append(job)
    return [runs[key] for key in sorted(runs)]


def _ours(client: api.Api, options: settings.Options, group: str, plural: str, kind: type[T]) -> Iterator[T]:
    """In every namespace, unless one is named or only the probes' may be read. Labels and name must both be ours."""
    scopes = (
        [options.probe_namespace] if options.probe_namespace else [None, preflight.probe_namespace(client, options)]
    )
    for namespace in scopes:
        try:
            path = f"{group}/namespaces/{namespace}/{plural}" if namespace else f"{group}/{plural}"
            found = list(paging.items(client, path, kind, {"labelSelector": probe_spec.SELECTOR}))
        except api.ApiError as error:
            if not error.lacks_rights or (namespace and plural != "configmaps"):  # those go with their Job
                raise
            continue
        for each in found:
            run_id = each.metadata.labels.get(probe_spec.RUN_LABEL, "")
            if re.fullmatch(r"[0-9a-f]{8}", run_id) and each.metadata.name.startswith(f"gpu-top-{run_id}"):
                yield each
        return


def _remove(client: api.Api, found: leftovers.Run) -> None:
    """Whatever a Job owns goes with it, but at the garbage collector's slow pace."""
    pool = futures.ThreadPoolExecutor(16)
    for group, plural, members in (
        (_BATCH, "jobs", found.jobs),
        (_CORE, "pods", found.pods),
        (_CORE, "configmaps", found.config_maps),
    ):
        paths = (f"{group}/namespaces/{found.namespace}/{plural}/{each.metadata.name}" for each in members)
        deletions = [pool.submit(client.delete, path) for path in paths]
        for deletion in deletions:
            error = deletion.exception()
            if error and not (
                plural != "jobs" and found.jobs and isinstance(error, api.ApiError) and error.lacks_rights
            ):
                for rest in deletions:
                    rest.cancel()
                raise error
