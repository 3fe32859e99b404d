"""Creates a run's objects. `remover` deletes them again."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.probe_runs import leftovers
from kubectl_gpu_top.kube import api, background, paging
from kubectl_gpu_top.probing import diagnosis, probe_spec, remover, thread_pools

T = TypeVar("T")


class _ConfigMap(objects.Object):
    binary_data: dict[str, str] | None = None
    immutable: bool = False


class Launcher:
    def __init__(
        self,
        client: api.Api,
        run: probe_spec.Run,
        threads: thread_pools.ThreadPools,
        failed: Callable[[int, errors.Problem], None],
        crashed: Callable[[BaseException], None],
    ) -> None:
        """Takes `failed`, which hears why a node gets no probe, and `crashed`, which hears of a bug on a thread."""
        self._client = client
        self._run = run
        self._failed = failed
        self._creators = threads.creators
        self._crashed = crashed
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._creations: dict[int, futures.Future[None]] = {}
        self.remover = remover.Remover(client, run, self._creations, threads, crashed)
        self._owner_job_uid = probe_spec.NO_UID
        self._no_owner_job: errors.Problem | None = None

    def start(self) -> None:
        """Starts creating, and returns at once. On the main thread, a signal could leave a request half done."""
        with self._lock:
            self._creations[0] = self._creators.submit(self._create_owner_job)
        if not self._run.direct_pods:  # Only direct pods have to wait for the owner Job's UID.
            self._create_the_rest()

    def _create_the_rest(self) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            for number in range(1, len(self._run.nodes)):
                self._creations[number] = self._creators.submit(self._create_probe, self._run, number)

    def _create_owner_job(self) -> None:
        """Creates the first Job and what needs its UID. If that fails, every node fails with it."""
        try:
            self._owner_job_uid = self._create_job(self._run, 0)
            if self._run.options.image is None:
                self._create_config_map()
        except errors.GpuTopError as error:
            self._no_owner_job = self._explain(error)
            for number in range(len(self._run.nodes)):
                self._failed(number, self._no_owner_job)
            return
        if self._run.direct_pods:
            self._create_the_rest()
        if self._run.window.duration_seconds:
            background.start(self._send_heartbeats, self._crashed)

    def _create_config_map(self) -> None:
        """Creates the ConfigMap with the code. One that already has its name may be anyone's, and is refused."""
        wanted = probe_spec.config_map(self._run, self._owner_job_uid)
        created = self._create(api.list_path("configmaps", self._run.namespace), wanted, _ConfigMap)
        owners = [owner.uid for owner in created.metadata.owner_references]
        if (created.binary_data, created.immutable, owners) != (wanted["binaryData"], True, [self._owner_job_uid]):
            raise errors.GpuTopError(
                f"ConfigMap {self._run.prefix} in namespace {self._run.namespace} is not the one that this run sent",
                "Its code was not run. Find out who may write ConfigMaps there, or pass a built image as --image.",
            )

    def _send_heartbeats(self) -> None:
        """Keeps noting the time on the owner Job, so that `cleanup` can tell a long run from an abandoned one."""
        owner_job = f"{self._run.jobs_path}/{self._run.name(0)}"
        while not self._closed.is_set():
            annotations = {leftovers.HEARTBEAT: str(int(self._client.now()))}
            with contextlib.suppress(errors.GpuTopError):
                self._client.request("PATCH", owner_job, body={"metadata": {"annotations": annotations}})
            self._client.clock.wait(self._closed, leftovers.HEARTBEAT_SECONDS)

    def add(self, number: int, node: str, seconds: float) -> None:
        """Launches one more probe, for the rest of a window. Its number is beyond those of the run's nodes."""
        window = dataclasses.replace(self._run.window, duration_seconds=seconds)
        run = dataclasses.replace(self._run, nodes=(node,) * (number + 1), window=window)
        with self._lock:
            self._creations[number] = self._creators.submit(self._create_probe, run, number)

    def _create_probe(self, run: probe_spec.Run, number: int) -> None:
        if run.direct_pods:
            futures.wait([self._creations[0]])
        if self._no_owner_job:
            self._failed(number, self._no_owner_job)
        if self._no_owner_job or number in self.remover.evicted:
            self.remover.gone.add(number)
            return
        try:
            if run.direct_pods:
                self._create(run.pods_path, probe_spec.pod(run, number, self._owner_job_uid), objects.Object)
            else:
                self._create_job(run, number)
        except errors.GpuTopError as error:
            self._failed(number, self._explain(error))

    def _create_job(self, run: probe_spec.Run, number: int) -> str:
        job = self._create(run.jobs_path, probe_spec.job(run, number), objects.Job)
        if job.spec.suspend:
            problem = diagnosis.suspended(self._run.namespace)
            raise errors.GpuTopError(problem.reason, problem.remedy, problem.code)
        return job.metadata.uid

    def _create(self, path: str, manifest: probe_spec.Manifest, kind: type[T]) -> T:
        try:
            # The dry run has checked the fields, and the server's check is a second decoding.
            query: api.Query = {"fieldValidation": "Ignore"}
            accept = paging.ONE_METADATA if kind is objects.Object else "application/json"
            return self._client.decode(self._client.request("POST", path, query, manifest, accept=accept), kind)
        except api.ApiError as error:
            if error.status != 409:
                raise
        # An earlier try went through, and only its answer was lost.
        return self._client.get(f"{path}/{manifest['metadata']['name']}", kind)

    def _explain(self, error: errors.GpuTopError) -> errors.Problem:
        refused = isinstance(error, api.ApiError) and not (
            error.is_retryable or error.lacks_rights or error.status == 401
        )
        return diagnosis.refusal(error.problem.reason, self._run.namespace) if refused else error.problem

    def close(self, slow: Callable[[errors.Problem], None]) -> None:
        """Creates no more, and deletes all that is left."""
        with self._lock:
            self._closed.set()
            for creation in self._creations.values():
                creation.cancel()
        self.remover.delete_all(slow)
