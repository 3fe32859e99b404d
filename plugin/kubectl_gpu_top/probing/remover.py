"""Deletes a run's objects, and knows which may be left."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from concurrent import futures

from kubectl_gpu_top.core import errors, text
from kubectl_gpu_top.kube import api, background, paging
from kubectl_gpu_top.probing import probe_spec, thread_pools

_PATIENCE_SECONDS = 15
_QUIET_SECONDS = 1.0  # A clean-up that takes longer says what it is doing.
_BATCH = 20  # The server deletes a request's pods one after another, and must be done within our patience.


class Remover:
    def __init__(
        self,
        client: api.Api,
        run: probe_spec.Run,
        creations: Mapping[int, "futures.Future[None]"],
        threads: thread_pools.ThreadPools,
        crashed: Callable[[BaseException], None],
    ) -> None:
        """Takes the launcher's own `creations`, by number, which goes on growing."""
        self._client = client
        self._run = run
        self._creations = creations
        self._pools = threads
        self._crashed = crashed
        self._patience_seconds = min(_PATIENCE_SECONDS, client.timeout_seconds)
        self.gone: set[int] = set()  # These probes were deleted, or never asked for.
        self.evicted: set[int] = set()
        self._released: list[int] = []
        self._deletions: list[futures.Future[None]] = []
        self._with_owner_job: set[int] = set()  # We may not delete these pods, so they go with the owner Job.
        self._closed = threading.Event()
        self._giving_up = threading.Event()

    def release(self, number: int) -> None:
        """Deletes one node's probe, in a large run at the next `flush`. The owner Job stays until the end."""
        if number and number in self._creations:
            self._released.append(number)
            if not self._in_batches or len(self._released) >= _BATCH:
                self.flush()

    def flush(self) -> None:
        """Starts deleting the probes that were released."""
        released, self._released = self._released, []
        self._deletions += self._submit(released)

    @property
    def _in_batches(self) -> bool:
        return self._run.direct_pods and len(self._run.nodes) > thread_pools.MAX_FOLLOWED

    def _submit(self, numbers: list[int]) -> list["futures.Future[None]"]:
        size = _BATCH if self._in_batches else 1
        return [
            self._pools.deleters.submit(self._delete, *numbers[at : at + size]) for at in range(0, len(numbers), size)
        ]

    def evict(self, number: int, pod: str | None) -> None:
        """Ends one node's probe now, even the owner Job's. `pod` is its pod's name, once that is known."""
        self.evicted.add(number)
        self._pools.evictors.submit(self._evict, number, pod)

    def _evict(self, number: int, pod: str | None) -> None:
        """Deletes a Job and its pod, since the garbage collector may lag. If we may not, the whole run has to go."""
        futures.wait([self._creations[0]])
        if (creation := self._creations.get(number)) is None or creation.cancel():
            return
        futures.wait([creation])
        job = f"{self._run.jobs_path}/{self._run.name(number)}"
        if self._is_pod(number):
            pod, stopped = self._run.name(number), False
        elif number:
            stopped = self._insist(lambda: self._client.delete(job))
        else:  # The Job stays for what it owns, and makes no other pod.
            stopped = self._insist(lambda: self._client.request("PATCH", job, body={"spec": {"parallelism": 0}}))
        if pod:
            stopped |= self._insist(lambda: self._client.delete(f"{self._run.pods_path}/{pod}"))
        if not stopped and (pod or number):  # Without a pod, we are called again when the owner Job's pod appears.
            self._insist(lambda: self._client.delete(f"{self._run.jobs_path}/{self._run.name(0)}"))

    def _insist(self, request: Callable[[], object]) -> bool:
        """Repeats a request while the server is busy or away. Returns False if it refuses."""
        while True:
            try:
                request()
                return True
            except errors.GpuTopError as error:
                if isinstance(error, api.ApiError) and not (error.is_retryable or error.status == 401):
                    return False
            if self._client.clock.wait(self._closed, 1):
                return True

    def _is_pod(self, number: int) -> bool:
        return bool(number and self._run.direct_pods)

    def _delete(self, *numbers: int) -> None:
        """Deletes these probes once their creation is over: in one request if it can, and else one by one."""
        left = [number for number in numbers if number not in self.gone and not self._creations[number].cancel()]
        futures.wait([self._creations[number] for number in left], self._patience_seconds)
        if len(left) > 1 and not self._giving_up.is_set():
            self._delete_together(left)
        for number in (number for number in left if number not in self.gone):
            self._delete_one(number)

    def _delete_together(self, numbers: list[int]) -> None:
        """Deletes pods in one request, and notes those that the server names. Its cache may lack some."""
        selector = f"{self._run.selector},{probe_spec.NUMBER_LABEL} in ({','.join(map(str, numbers))})"
        with contextlib.suppress(errors.GpuTopError):
            query: api.Query = {"labelSelector": selector, "resourceVersion": 0}
            reply = self._client.delete(self._run.pods_path, self._patience_seconds, query, paging.METADATA_ONLY)
            deleted = paging.names(self._client, reply)
            self.gone.update(number for number in numbers if self._run.name(number) in deleted)

    def _delete_one(self, number: int) -> None:
        path = self._run.pods_path if self._is_pod(number) else self._run.jobs_path
        try:
            if not (number and self._giving_up.is_set()):
                self._client.delete(f"{path}/{self._run.name(number)}", self._patience_seconds)
                self.gone.add(number)
        except errors.GpuTopError as error:
            if not isinstance(error, api.ApiError) or error.is_retryable:
                self._giving_up.set()  # Waiting as long for each of the others would take hours.
            elif self._is_pod(number) and error.lacks_rights:
                self._with_owner_job.add(number)

    def delete_all(self, slow: Callable[[errors.Problem], None]) -> None:
        """Deletes all that is left, and tells `slow` if that takes a while. Nothing may be created after it."""
        self._closed.set()
        done = threading.Event()
        background.start(self._delete_all, self._crashed).add_done_callback(lambda _: done.set())
        if not self._client.clock.wait(done, _QUIET_SECONDS) and (count := self._count_left()):
            reason = f"still removing {text.plural(count, 'probe')}"
            slow(errors.Problem(reason, "Please wait, or they are left to the cluster.", code="still-removing"))
        done.wait()

    def _delete_all(self) -> None:
        """Deletes the owner Job first. If we are cut short, the cluster then takes the pods that it owned."""
        if self._run.direct_pods:
            for deletion in self._deletions:
                deletion.cancel()
        self._giving_up.clear()  # The server may be back.
        try:
            if self._creations:
                self._delete(0)
        finally:  # A bug in one deletion spares no other probe.
            futures.wait([deletion for deletion in self._deletions if not deletion.cancelled()])
            futures.wait(self._submit([number for number in self._creations if number and number not in self.gone]))

    def _count_left(self) -> int:
        asked = {number for number, creation in list(self._creations.items()) if not creation.cancelled()}
        return len(asked - self.gone - (self._with_owner_job if 0 in self.gone else set()))

    def leftovers(self) -> errors.Problem | None:
        """Returns a warning of the probes that are not known to be gone. Any thread may call it at any moment."""
        if not (count := self._count_left()):
            return None
        when = f"within {-(-2 * self._run.deadline_seconds // 60)} minutes"
        if 0 in self.gone and self._run.direct_pods:
            when = "now that their Job is deleted"
        return errors.Problem(
            f"could not delete {text.plural(count, 'probe')} of run {self._run.id} in namespace {self._run.namespace}",
            f"The cluster removes them {when}; kubectl gpu-top cleanup does it sooner.",
            code="not-removed",
        )
