"""Lists what `why` needs beyond nodes and pods, all kinds at once. What the user may not list is done without."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import backlog_trimming
from kubectl_gpu_top.core.facts import backlog_objects
from kubectl_gpu_top.core.facts.snapshot import Gap, Snapshot, Unreadable
from kubectl_gpu_top.kube import api, background, paging

# Most events have these reasons, which are left out. An operator may give a refusal any other reason.
# A selector can't say "one of", and each list makes the server go through them all.
_ROUTINE = "Scheduled Pulling Pulled Created Started Killing SuccessfulCreate Unhealthy BackOff"
_NOT_ROUTINE = ",".join(f"reason!={reason}" for reason in _ROUTINE.split())


class _Failure(NamedTuple):
    error: api.ApiError
    listed_namespace: str | None = None  # This namespace was listed in place of the whole cluster.


class Reading:
    """Lists every kind in the background from the moment it is made, until `finish` collects the results."""

    def __init__(self, client: api.Api, groups: Mapping[str, list[str]], namespace: str | None) -> None:
        """Starts the lists. A kind that is refused for the cluster is listed in this namespace, or the context's."""
        self._client, self._gatherer = client, backlog_trimming.Gatherer()
        self._namespace = namespace or client.target.namespace
        self._damaged: list[Unreadable] = []
        roots = {"": ["/api/v1"], "apps": ["/apis/apps/v1"], "batch": ["/apis/batch/v1"], **groups}
        served = (kind for kind in backlog_objects.KINDS if roots.get(kind.group))
        self._lists = {
            kind: background.start(functools.partial(self._list, kind, roots[kind.group])) for kind in served
        }

    def _list(self, kind: backlog_objects.Kind, roots: list[str]) -> _Failure | None:
        """Lists a kind in the whole cluster or, if that is forbidden, in one namespace."""
        try:
            self._list_in(kind, roots, None)
        except api.ApiError as error:
            if not error.lacks_rights:
                return _Failure(error)
            try:
                self._list_in(kind, roots, self._namespace)
            except api.ApiError as second_error:
                return _Failure(second_error)
            return _Failure(error, self._namespace)
        return None

    def _list_in(self, kind: backlog_objects.Kind, roots: list[str], namespace: str | None) -> None:
        query = {"fieldSelector": _NOT_ROUTINE if kind.name == "Event" else None}
        for root in roots:  # A group's preferred version may lack the kind.
            path = api.list_path(kind.plural, namespace, root)
            try:
                for item in paging.items(self._client, path, kind.type, query, self._damaged.append):
                    self._gatherer.add(kind, item)
            except api.ApiError as error:
                if error.status != 404:
                    raise
            else:
                return

    def finish(self, snapshot: Snapshot) -> None:
        """Waits for the lists, and adds the backlog and its gaps to a snapshot that already has its pods."""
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
        snapshot.unreadable += sorted(self._damaged, key=lambda damage: damage.title)
        listed_kinds = self._kinds_listed_like_events()
        self._gatherer.finish(snapshot, listed_kinds)
        assert snapshot.backlog
        snapshot.backlog.has_all_quotas = "ResourceQuota" in listed_kinds

    def _kinds_listed_like_events(self) -> set[str]:
        """Returns the kinds that were listed wherever events were. What an event names, and they lack, is gone."""
        failures = {kind.name: future.result() for kind, future in self._lists.items()}
        everywhere = {name for name, failure in failures.items() if failure is None}
        in_namespace = {name for name, failure in failures.items() if failure and failure.listed_namespace}
        return everywhere | in_namespace if "Event" in in_namespace else everywhere
