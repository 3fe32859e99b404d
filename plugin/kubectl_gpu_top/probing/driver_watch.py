"""Knows within about two seconds on which nodes the driver is being worked on."""

import contextlib
import threading
from collections.abc import Callable, Iterable
from concurrent import futures

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.probe_runs import driver_work
from kubectl_gpu_top.kube import api, background, paging

POLL_SECONDS = 2.0
FEW_NODES = 50  # listing the metadata of so many costs less than asking label by label
_NODES = "/api/v1/nodes"
_LIST_ALL_SECONDS = 60.0


class DriverWatch:
    def __init__(self, client: api.Api, nodes: Iterable[objects.Object], version: str = paging.FROM_THE_START) -> None:
        """With the `version` of the list that `nodes` are from, the server sends only what has changed since."""
        self._version = version
        self.at_work = _at_work(nodes)  # replaced and never changed, so any thread may read it
        self._client = client
        self._stop = threading.Event()
        self._streams = api.Streams()

    def start(self, crashed: Callable[[BaseException], None], after_seconds: float = 0.0) -> None:
        background.start(lambda: self._follow(after_seconds), crashed)

    def stop(self) -> None:
        self._stop.set()
        self._streams.close()

    def _follow(self, pause_seconds: float) -> None:
        """An outage changes nothing: without the API server, the operator starts no work either."""
        may_watch, version = True, self._version
        while not self._client.clock.wait(self._stop, pause_seconds):
            pause_seconds = POLL_SECONDS
            try:
                if may_watch:
                    paging.watch(
                        self._client, _NODES, objects.Object, {}, self._changed, self._stop, self._streams, version
                    )
                else:
                    self._poll()
            except errors.GpuTopError as error:
                version = paging.FROM_THE_START
                if may_watch and isinstance(error, api.ApiError) and error.lacks_rights:
                    may_watch, pause_seconds = False, 0.0

    def _changed(self, node: objects.Object, deleted: bool) -> None:
        name, problem = node.metadata.name, None if deleted else driver_work.shown_by(node.metadata.labels)
        if problem != self.at_work.get(name):
            others = {other: each for other, each in self.at_work.items() if other != name}
            self.at_work = others | {name: problem} if problem else others

    def _poll(self) -> None:
        """For a minute. A large cluster is listed once, to learn its labels; the other answers are mostly empty."""
        clock, pool = self._client.clock, futures.ThreadPoolExecutor(4)
        started, nodes = clock.monotonic(), self._list(None)
        labels = (node.metadata.labels for node in nodes)
        selectors = [None] if len(nodes) <= FEW_NODES else driver_work.selectors(labels)
        self.at_work, asked_at = _at_work(nodes), started
        while not clock.wait(self._stop, max(POLL_SECONDS / 2, asked_at + POLL_SECONDS - clock.monotonic())):
            asked_at = clock.monotonic()
            # A label that only the whole list showed is among the selectors by now.
            with contextlib.suppress(errors.GpuTopError):
                answers = [pool.submit(self._list, selector) for selector in selectors]
                self.at_work = _at_work(node for answer in answers for node in answer.result())
            if asked_at - started > _LIST_ALL_SECONDS:
                return

    def _list(self, selector: str | None) -> list[objects.Object]:
        query: api.Query = {"labelSelector": selector, "resourceVersion": 0}  # from the server's cache, not from etcd
        return list(paging.items(self._client, _NODES, objects.Object, query))


def _at_work(nodes: Iterable[objects.Object]) -> dict[str, errors.Problem]:
    return {node.metadata.name: work for node in nodes if (work := driver_work.shown_by(node.metadata.labels))}
