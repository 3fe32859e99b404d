"""Settles where and how to launch, and learns of a refusal before anything has been created."""

import dataclasses
import secrets
from collections.abc import Sequence
from concurrent import futures

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.probe_runs import namespace_defaults, settings
from kubectl_gpu_top.kube import access, api
from kubectl_gpu_top.probing import diagnosis, install, probe_spec

# The Job controller's burst allowance covers about this many Jobs. Beyond it, it slows everyone's Jobs down.
MAX_JOBS = 12
_FALLBACK_NAMESPACE = "kube-system"  # Whoever may enter pods there is an administrator already.
_CREATE_JOBS = ("create", "jobs.batch")
_RIGHTS = (("delete", "jobs.batch"), ("list", "pods"), ("watch", "pods"), ("get", "pods/log"))


class RightsError(errors.GpuTopError):
    """The user may not launch probes."""


def probe_namespace(client: api.Api, options: settings.Options) -> str:
    """Returns where this user's probes would run, even if the user may launch none."""
    try:
        return options.probe_namespace or _locate(client, options)[0].probe_namespace or install.NAMESPACE
    except RightsError:
        return install.NAMESPACE


def settled(client: api.Api, options: settings.Options) -> settings.Options:
    """Returns the options with the namespace chosen, and its recorded settings for those that the user left open."""
    return options if options.is_settled else namespace_defaults.applied(*_locate(client, options))


def _locate(client: api.Api, options: settings.Options) -> tuple[settings.Options, dict[str, str]]:
    """Chooses the namespace, and returns it in the options, with its annotations.

    The context's namespace is never used: its tenants could enter a probe.
    """
    name = options.probe_namespace or install.NAMESPACE
    located = dataclasses.replace(options, probe_namespace=name, is_settled=True)
    try:
        return located, client.get(f"/api/v1/namespaces/{name}", objects.Object).metadata.annotations
    except api.ApiError as error:
        if error.status not in (403, 404):
            raise
        if options.probe_namespace or (error.status == 403 and access.allowed(client, *_CREATE_JOBS, name)):
            return dataclasses.replace(located, namespace_unread=error.status == 403), {}
        why = "does not exist" if error.status == 404 else "is closed to you"
    if not access.allowed(client, *_CREATE_JOBS, _FALLBACK_NAMESPACE):
        raise RightsError(
            f"namespace {name} {why}, and you may not create jobs.batch in {_FALLBACK_NAMESPACE}",
            f"Have an administrator run {install.APPLY} and add you to the group {install.OPERATORS}, or name a "
            f"namespace that no tenant can enter with --probe-namespace. {diagnosis.API_ONLY}",
        )
    origins: dict[str, settings.Origin] = {**options.origins, "probe_namespace": "fallback"}
    return dataclasses.replace(located, probe_namespace=_FALLBACK_NAMESPACE, chosen_by=origins), {}


def prepare(
    client: api.Api, nodes: Sequence[str], options: settings.Options, window: settings.Window
) -> probe_spec.Run:
    """Returns a new run on these nodes, with its namespace and settings decided."""
    options = settled(client, options)
    return new_run(probe_namespace(client, options), nodes, options, window)


def new_run(namespace: str, nodes: Sequence[str], options: settings.Options, window: settings.Window) -> probe_spec.Run:
    return probe_spec.Run(secrets.token_hex(4), namespace, tuple(nodes), options, window, _is_direct(nodes, options))


def _is_direct(nodes: Sequence[str], options: settings.Options) -> bool:
    """Tells whether probes are created as pods, and not through a Job each."""
    return options.launcher == "pods" or (options.launcher == "auto" and len(nodes) > MAX_JOBS)


class HeadStart:
    """Runs `prepare` and `check` while the nodes are still being read. Errors wait until a result is asked for."""

    def __init__(self, client: api.Api, options: settings.Options, window: settings.Window) -> None:
        self._client, self._window = client, window
        self._pool = futures.ThreadPoolExecutor(1)
        self._options = self._pool.submit(settled, client, options)
        self._reviews = access.Reviews(client)
        # The namespace is seldom another, and the connections that these open serve the requests that follow.
        _ask_for_rights(self._reviews, options, options.probe_namespace or install.NAMESPACE)
        self._tried: tuple[Sequence[str], futures.Future[probe_spec.Run]] | None = None

    def try_on(self, nodes: Sequence[str]) -> None:
        """Starts the check with nodes that will certainly be probed. More may follow."""
        self._tried = nodes, self._pool.submit(lambda: check(self._client, self.prepared(nodes), self._reviews))

    def prepared(self, nodes: Sequence[str]) -> probe_spec.Run:
        return prepare(self._client, nodes, self._options.result(), self._window)

    def checked(self, nodes: Sequence[str]) -> probe_spec.Run:
        """Returns the checked run. An earlier check holds for more nodes, if they are launched in the same way."""
        run = self.prepared(nodes)
        if self._tried and _is_direct(self._tried[0], run.options) == run.direct_pods:
            return dataclasses.replace(self._tried[1].result(), nodes=run.nodes)
        return check(self._client, run, self._reviews)


def _ask_for_rights(
    reviews: access.Reviews, options: settings.Options, namespace: str
) -> dict[tuple[str, str], futures.Future[bool]]:
    rights = _RIGHTS + ((("create", "configmaps"),) if options.image is None else ())
    return {right: reviews.ask(*right, namespace) for right in rights}


def check(client: api.Api, run: probe_spec.Run, reviews: access.Reviews | None = None) -> probe_spec.Run:
    """Returns the run, with Jobs in place of any pods that the user may not create. Raises if it can't work at all."""
    pool, reviews = futures.ThreadPoolExecutor(2), reviews or access.Reviews(client)
    verdicts = _ask_for_rights(reviews, run.options, run.namespace)
    job, pod = pool.submit(_try_job, client, run), pool.submit(_try_pod, client, run)
    if run.window.duration_seconds:
        _require_node_watch(client)
    if job.exception() or job.result():  # A dry run that passed has already shown the right to create Jobs.
        verdicts = {_CREATE_JOBS: reviews.ask(*_CREATE_JOBS, run.namespace)} | verdicts
    if missing := [" ".join(right) for right, verdict in verdicts.items() if not verdict.result()]:
        raise _lacking(missing, run.namespace)
    problem, pod_refusal = job.result(), pod.result()
    if problem:
        raise errors.GpuTopError(problem.reason, problem.remedy, problem.code)
    return _with_jobs_only(run, pod_refusal) if pod_refusal else run


def _require_node_watch(client: api.Api) -> None:
    """Raises unless nodes may be watched. A probe that samples for long must give way to work on the driver."""
    if not access.allowed(client, "watch", "nodes"):
        raise RightsError(
            "you may not watch nodes, so a probe that keeps sampling could block a driver upgrade",
            f"Have an administrator upgrade the chart, or run {install.APPLY}. {diagnosis.API_ONLY}",
        )


def _lacking(rights: list[str], namespace: str) -> RightsError:
    remedy = "Ask for the roles that kubectl gpu-top manifests prints, or choose another --probe-namespace."
    if rights == ["create configmaps"]:
        remedy = "Only the stock image needs that right: pass a built probe image as --image."
    return RightsError(f"you may not {', '.join(rights)} in namespace {namespace}", f"{remedy} {diagnosis.API_ONLY}")


def _with_jobs_only(run: probe_spec.Run, pod_refusal: api.ApiError) -> probe_spec.Run:
    """Returns the run without direct pods. Raises if a Job's pod would be refused too, or the user insists on pods."""
    if diagnosis.is_known_refusal(pod_refusal.message):
        problem = diagnosis.refusal(pod_refusal.message, run.namespace)
        raise errors.GpuTopError(problem.reason, problem.remedy, problem.code)
    if run.options.launcher == "pods":
        reason = f"with --launcher pods it needs to create pods: {pod_refusal.message}"
        raise errors.GpuTopError(reason, "Use --launcher jobs.")
    return dataclasses.replace(run, direct_pods=False)


def admits_other_images(client: api.Api, run: probe_spec.Run) -> bool:
    """Tells whether the admission policy is missing. Operators may not read policies, so a dry run has to show it."""
    other = dataclasses.replace(run.options, image="gpu-top.invalid/not-the-probe")
    return _try_job(client, dataclasses.replace(run, options=other)) is None


def _try_job(client: api.Api, run: probe_spec.Run) -> errors.Problem | None:
    """Returns why a dry run of the Job is refused or suspended. A suspended Job would never reach its deadline."""
    try:
        job = client.create(run.jobs_path, probe_spec.job(run, 0), objects.Job, dry_run=True)
    except api.ApiError as error:
        if error.is_retryable:
            raise
        return None if "does not support dry run" in error.message else diagnosis.refusal(error.message, run.namespace)
    return diagnosis.suspended(run.namespace) if job.spec.suspend else None


def _try_pod(client: api.Api, run: probe_spec.Run) -> api.ApiError | None:
    """Returns the refusal of a pod's dry run. Pod Security and quotas accept a Job, and refuse only its pod."""
    try:
        client.create(run.pods_path, probe_spec.pod(run, 0, probe_spec.NO_UID), objects.Object, dry_run=True)
    except api.ApiError as error:
        if error.is_retryable:
            raise
        return error
    return None
