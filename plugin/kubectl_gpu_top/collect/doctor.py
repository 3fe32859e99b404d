"""Tries each thing that a run needs, in order, and goes on as far as it can."""

from collections.abc import Callable, Iterator

from kubectl_gpu_top.collect import once
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.probe_runs import doctor_checks, namespace_defaults, settings
from kubectl_gpu_top.kube import api
from kubectl_gpu_top.probing import diagnosis, install, policy, preflight, site

_OLDEST_MINOR = 21  # Before this version, a Job's TTL is off by default.


def examine(
    connect: Callable[[], api.Api], selection: Selection, options: settings.Options, observer: once.Observer
) -> list[doctor_checks.Check]:
    """Returns the result of every check. Those after a failure are listed as skipped."""
    checks: list[doctor_checks.Check] = []
    try:
        checks.extend(_steps(connect, selection, options, observer))
    except errors.GpuTopError as error:
        checks.append(doctor_checks.failed(_failed_check(error, checks), error.problem))
    done = {check.check for check in checks}
    for name in set(doctor_checks.CHECKS) - done:
        checks.append(doctor_checks.Check(check=name, status="skipped", detail="needs the above"))
    return sorted(checks, key=lambda check: doctor_checks.CHECKS.index(check.check))


def _failed_check(error: errors.GpuTopError, checks: list[doctor_checks.Check]) -> str:
    """Returns the name of the check that an error belongs to, given those that were made before it."""
    is_unknown_user = isinstance(error, api.ApiError) and error.status == 401
    if not checks or is_unknown_user or isinstance(error, api.UnreachableError):
        return "connection"
    if isinstance(error, namespace_defaults.AnnotationError):
        return "settings"
    if isinstance(error, preflight.RightsError) or (isinstance(error, api.ApiError) and error.lacks_rights):
        return "rights"
    return "admission" if any(check.check == "nodes" for check in checks) else "nodes"


def _steps(
    connect: Callable[[], api.Api], selection: Selection, options: settings.Options, observer: once.Observer
) -> Iterator[doctor_checks.Check]:
    """Yields the checks in order, and raises at a failure that makes the rest impossible."""
    client = connect()
    version = client.get("/version", site.Version)
    yield doctor_checks.passed("connection", f"context {client.target.name}, Kubernetes {version.git_version}")
    if version.is_before(_OLDEST_MINOR):
        remedy = "After a client was killed, run kubectl gpu-top cleanup."
        problem = errors.Problem("this version keeps finished Jobs", remedy)
        yield doctor_checks.failed("connection", problem, fatal=False)
    options = preflight.settled(client, options)
    yield from doctor_checks.check_settings(options)
    collector = once.Collector(client, selection)
    snapshot = collector.from_api(with_owners=False)
    for gap in snapshot.gaps + snapshot.done_without:
        yield doctor_checks.failed("rights", gap.problem, fatal=False)
    yield from _choose_nodes(snapshot)
    if not snapshot.nodes:
        return
    try:
        run = collector.plan(snapshot, options, settings.Window())
    except errors.GpuTopError as error:
        if _failed_check(error, [doctor_checks.passed("nodes", "")]) == "admission":
            yield doctor_checks.passed("rights", "you may launch probes")
        raise
    assert run
    yield doctor_checks.passed("rights", f"you may launch probes in namespace {run.namespace}")
    observer.planned(run)
    once.launch(client, run, snapshot, observer)
    problems = {probe.problem for probe in snapshot.probes.values() if probe.problem}
    refusals = {problem for problem in problems if problem.code == diagnosis.REFUSED}
    yield from (doctor_checks.failed("admission", problem) for problem in refusals)
    if not refusals:
        yield doctor_checks.passed("admission", "the cluster admits the probe")
        if preflight.admits_other_images(client, run):
            yield doctor_checks.failed("admission", _no_policy(run.namespace, version), fatal=False)
    for node in snapshot.nodes:
        if (probe := snapshot.probes[node.metadata.name]).problem not in refusals:
            yield from doctor_checks.check_probe(node, probe)


def _no_policy(namespace: str, version: site.Version) -> errors.Problem:
    """Returns the warning for a namespace that has no admission policy."""
    reason = f"namespace {namespace} has no admission policy, so whoever may launch probes there is root on every node"
    if version.is_before(policy.OLDEST_MINOR):
        return errors.Problem(reason, f"It needs Kubernetes 1.{policy.OLDEST_MINOR}. Until then, keep operators few.")
    remedy = f"Have an administrator run {install.APPLY}, and probe in the namespace that it makes."
    return errors.Problem(reason, remedy)


def _choose_nodes(snapshot: Snapshot) -> Iterator[doctor_checks.Check]:
    """Leaves one usable node of each kind in the snapshot."""
    usable = [node for node in snapshot.nodes if once.why_not_probed(node) is None]
    for node in snapshot.nodes:
        if problem := once.why_not_probed(node):
            yield doctor_checks.failed("nodes", problem, node.metadata.name, fatal=not usable)
    total, snapshot.nodes = len(snapshot.nodes), doctor_checks.one_of_each_kind(usable)
    if usable:
        yield doctor_checks.passed("nodes", f"testing {len(snapshot.nodes)} of {total} GPU nodes, one of each kind")
