"""Lists what `why` needs beyond nodes and pods, all kinds at once. What the user may not list is done without."""

import functools
from collections import defaultdict
from collections.abc import Mapping

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import backlog_trimming
from kubectl_gpu_top.core.facts import backlog_objects
from kubectl_gpu_top.core.facts.snapshot import Gap, Snapshot, Unreadable
from kubectl_gpu_top.kube import api, background, paging

# Most events are these. A selector can't say "one of", and each list makes the server go through them all.
_ROUTINE = (
    "Scheduled",
    "Pulling",
    "Pulled",
    "Created",
    "Started",
    "Killing",
    "SuccessfulCreate",
    "Unhealthy",
    "BackOff",
)


class Reading:
    def __init__(self, client: api.Api, groups: Mapping[str, list[str]], namespace: str | None) -> None:
        """Starts the lists. A kind that is refused for the cluster is listed in this namespace, or the context's."""
        self._client, self._gatherer = client, backlog_trimming.Gatherer()
        self._scopes = [None, namespace or client.target.namespace]
        self._damaged: list[Unreadable] = []
        roots = {"": ["/api/v1"], "apps": ["/apis/apps/v1"], "batch": ["/apis/batch/v1"], **groups}
        served = (kind for kind in backlog_objects.KINDS if roots.get(kind.group))
        self._lists = {
            kind: background.start(functools.partial(self._list, kind, roots[kind.group])) for kind in served
        }

    def _list(self, kind: backlog_objects.Kind, roots: list[str]) -> tuple[api.ApiError, str | None] | None:
        """What went wrong, and the namespace that was listed instead."""
        refusal = None
        for namespace in self._scopes:
            try:
                self._list_in(kind, roots, namespace)
            except api.ApiError as error:
                refusal = error
                if not error.lacks_rights:
                    break
            else:
                return (refusal, namespace) if refusal else None
        return (refusal, None) if refusal else None

    def _list_in(self, kind: backlog_objects.Kind, roots: list[str], namespace: str | None) -> None:
        selector = ",".join(f"reason!={each}" for each in _ROUTINE) if kind.name == "Event" else None
        for root in roots:  # a group's preferred version may lack the kind
            path = f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{kind.plural}"
            try:
                for each in paging.items(
                    self._client, path, kind.type, {"fieldSelector": selector}, self._damaged.append
                ):
                    self._gatherer.add(kind, each)
            except api.ApiError as error:
                if error.status != 404:
                    raise
            else:
                return

    def finish(self, snapshot: Snapshot) -> None:
        """The snapshot has its pods."""
        forbidden: dict[str | None, list[backlog_objects.Kind]] = defaultdict(list)
        remedy = None
        for kind, future in self._lists.items():
            error, namespace = future.result() or (None, None)
            if error and error.lacks_rights:
                forbidden[namespace].append(kind)
                remedy = error.problem.remedy
            elif error:
                problem = errors.Problem(f"can't list {kind.title}, so {kind.cost}: {error}", error.problem.remedy)
                snapshot.gaps.append(Gap(kind.plural, problem))
        for namespace, kinds in forbidden.items():
            what = ", ".join(kind.title for kind in kinds) + (f" outside {namespace}" if namespace else "")
            costs = "; ".join(dict.fromkeys(kind.cost for kind in kinds))
            problem = errors.Problem(f"you may not list {what}, so {costs}", remedy)
            snapshot.gaps.append(Gap(kinds[0].plural, problem))
        snapshot.unreadable += sorted(self._damaged, key=lambda each: each.title)
        self._gatherer.finish(snapshot)
