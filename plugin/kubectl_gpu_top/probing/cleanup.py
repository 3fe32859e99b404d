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
    """Removes the abandoned runs, and returns what became of each. One that can't be removed also gives a problem."""
    outcomes, problems = [], []
    for leftover in _find(client, options):
        reason = leftovers.why_abandoned(leftover, client.now()) or ("you passed --force" if force else None)
        action = "spared" if reason is None else "would remove" if dry_run else "removed"
        try:
            if action == "removed":
                _remove(client, leftover)
        except errors.GpuTopError as error:
            action, reason = "not removed", error.problem.reason
            what = f"could not remove run {leftover.id} in namespace {leftover.namespace}"
            remedy = f"The cluster removes it after its deadline. {error.problem.remedy or ''}"
            problems.append(errors.Problem(f"{what} (probes: {len(leftover.pods)}): {reason}", remedy))
        outcomes.append(
            leftovers.Outcome(
                namespace=leftover.namespace,
                run=leftover.id,
                age_seconds=round(leftovers.age_seconds(leftover, client.now())),
                objects=len(leftover.everything),
                action=action,
                reason=reason or "it may be live; pass --force to remove it anyway",
            )
        )
    return outcomes, problems


def _find(client: api.Api, options: settings.Options) -> list[leftovers.Run]:
    """Returns every run in the cluster. Jobs are listed last, so a run that is just starting is seen with its Job."""
    runs: dict[tuple[str, str], leftovers.Run] = {}

    def run_of(member: objects.Object) -> leftovers.Run:
        key = (member.metadata.namespace, member.metadata.labels[probe_spec.RUN_LABEL])
        return runs.setdefault(key, leftovers.Run(*key))

    for config_map in _list_ours(client, options, _CORE, "configmaps", objects.Object):
        run_of(config_map).config_maps.append(config_map)
    for pod in _list_ours(client, options, _CORE, "pods", objects.Pod):
        run_of(pod).pods.append(pod)
    for job in _list_ours(client, options, _BATCH, "jobs", objects.Job):
        run_of(job).jobs.append(job)
    return [runs[key] for key in sorted(runs)]


def _list_ours(client: api.Api, options: settings.Options, group: str, plural: str, kind: type[T]) -> Iterator[T]:
    """Yields the objects with our labels and name: in every namespace, unless one is named or only one may be read."""
    named = options.probe_namespace
    for namespace in [named] if named else [None, preflight.probe_namespace(client, options)]:
        try:
            path = api.list_path(plural, namespace, group)
            listed = list(paging.items(client, path, kind, {"labelSelector": probe_spec.SELECTOR}))
        except api.ApiError as error:
            if not error.lacks_rights or (namespace and plural != "configmaps"):  # ConfigMaps go with their Job.
                raise
            continue
        for member in listed:
            run_id = member.metadata.labels.get(probe_spec.RUN_LABEL, "")
            if re.fullmatch(r"[0-9a-f]{8}", run_id) and member.metadata.name.startswith(f"gpu-top-{run_id}"):
                yield member
        return


def _remove(client: api.Api, leftover: leftovers.Run) -> None:
    """Deletes all of a run's objects. Those that a Job owns would go with it, but at the garbage collector's pace."""
    pool = futures.ThreadPoolExecutor(16)
    for group, plural, members in (
        (_BATCH, "jobs", leftover.jobs),
        (_CORE, "pods", leftover.pods),
        (_CORE, "configmaps", leftover.config_maps),
    ):
        paths = (f"{group}/namespaces/{leftover.namespace}/{plural}/{member.metadata.name}" for member in members)
        deletions = [pool.submit(client.delete, path) for path in paths]
        for deletion in deletions:
            error = deletion.exception()
            is_forbidden = isinstance(error, api.ApiError) and error.lacks_rights
            if error and not (is_forbidden and plural != "jobs" and leftover.jobs):
                for rest in deletions:
                    rest.cancel()
                raise error
