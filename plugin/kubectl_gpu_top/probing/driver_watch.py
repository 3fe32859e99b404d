"""Watches the nodes, to know on which of them the driver is being worked on."""

import threading
from collections.abc import Callable, Iterable

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import driver_work, objects
from kubectl_gpu_top.kube import api, background, paging

RETRY_SECONDS = 2.0
_NODES = "/api/v1/nodes"


class DriverWatch:
    """Keeps `at_work` up to date: the reason to pause probes, by node."""

    def __init__(self, client: api.Api, nodes: Iterable[objects.Object], version: str = paging.FROM_THE_START) -> None:
        """With the `version` of the list that `nodes` are from, the server sends only what has changed since."""
        self._version = version
        self.at_work: dict[str, errors.Problem] = {}  # This is replaced and never changed, so any thread may read it.
        for node in nodes:
            self._changed(node, deleted=False)
        self._client = client
        self._stop = threading.Event()
        self._streams = api.Streams()

    def start(self, crashed: Callable[[BaseException], None], after_seconds: float = 0.0) -> None:
        background.start(lambda: self._follow(after_seconds), crashed)

    def stop(self) -> None:
        self._stop.set()
        self._streams.close()

    def _follow(self, pause_seconds: float) -> None:
        """Watches until it is stopped. An outage changes nothing, since the operator can start no work either."""
        version = self._version
        while not self._client.clock.wait(self._stop, pause_seconds):
            pause_seconds = RETRY_SECONDS
            try:
                paging.watch(
                    self._client, _NODES, objects.Object, {}, self._changed, self._stop, self._streams, version
                )
            except errors.GpuTopError as error:
                if isinstance(error, api.ApiError) and error.lacks_rights:
                    return  # Only a single sample is launched without this right, and that is soon over.
                version = paging.FROM_THE_START

    def _changed(self, node: objects.Object, deleted: bool) -> None:
        name, problem = node.metadata.name, None if deleted else driver_work.reason_to_pause(node.metadata.labels)
        if problem != self.at_work.get(name):
            others = {other: work for other, work in self.at_work.items() if other != name}
            self.at_work = others | {name: problem} if problem else others
