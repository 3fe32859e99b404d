"""`--fail-on`: a run passes only if it looked at what it was asked about."""

from collections.abc import Iterable, Sequence

from kubectl_gpu_top.cli import console, sources
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import checklist
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import some

_LIVE_SOURCES = ("--ephemeral", "--api-only", "--exec")


class Gate:
    """Decides the exit status under `--fail-on`. It is made before collecting, so that a typo costs no run."""

    def __init__(self, source: sources.Source, is_on: bool) -> None:
        self._source, self._is_on = source, is_on
        self._blind_spots: list[errors.Problem] = []
        self._flags = " and ".join(source.redactor.selection(source.selection).pod_flags)
        if is_on and self._flags and source.name in _LIVE_SOURCES:
            self._check_selection_in_cluster()

    def check_run(self, cluster: Cluster, selection: Selection, view: model.View) -> None:
        """Notes what the run did not see, and raises if a file has nothing that the selection matches."""
        if not self._is_on:
            return
        if self._flags and self._source.name not in _LIVE_SOURCES:
            self._check_selection_in_snapshot(cluster, selection, view)
        snapshot = cluster.snapshot
        is_narrowed = self._source.needs.only_selected_pods and (bool(self._flags) or snapshot.read_by_exec)
        has_no_gpu_work = is_narrowed and not snapshot.nodes
        if not (has_no_gpu_work or _has_read_a_card(snapshot)):
            remedy = "Run it with probes, or on a snapshot that was saved with them."
            self._blind_spots.append(errors.Problem("no card was read", remedy))

    def require(self, checks: Sequence[checklist.Check]) -> None:
        """Notes the checks that could not run, which keep the gate from passing."""
        missed = [check for check in checks if check.result == "unchecked" and check.applies]
        if self._is_on and missed:
            reason = f"these checks could not run: {some(sorted({check.check for check in missed}))}"
            self._blind_spots.append(errors.Problem(reason, "Their rows say why. --ignore CODE does without one."))

    def require_sight_of(self, unseen: Iterable[errors.Problem]) -> None:
        """Notes what was not seen, where that could hide what the gate looks for."""
        if self._is_on:
            self._blind_spots += unseen

    def status(self, has_failed: bool, ungated_status: int) -> int:
        """Returns the exit status, given the one that the run would have had without a gate."""
        if has_failed:
            return console.FINDINGS
        for problem in self._blind_spots:
            console.warn(errors.Problem(f"--fail-on can't pass, since {problem.reason}", problem.remedy))
        return ungated_status or (console.PARTIAL if self._blind_spots else console.COMPLETE)

    def _check_selection_in_cluster(self) -> None:
        from kubectl_gpu_top.kube import existence

        client, selection = sources.connect(self._source.connection), self._source.selection
        namespace = selection.namespace
        if self._source.exec and not self._source.all_namespaces:
            namespace = namespace or client.target.namespace
        exists = existence.has_pod(client, namespace, selection.selector)
        if namespace and not (exists or selection.selector):
            exists = existence.has_namespace(client, namespace)
        if exists is None:
            remedy = "Check the spelling, and ask for the rights to list its pods and to get the namespace."
            self._blind_spots.append(errors.Problem(f"you may not look up what {self._flags} would match", remedy))
        elif not exists:
            reason = f"no pod matches {self._flags}" if selection.selector else f"there is no namespace {namespace}"
            raise errors.GpuTopError(f"{reason}, so --fail-on has nothing to judge", "Check the spelling.")

    def _check_selection_in_snapshot(self, cluster: Cluster, selection: Selection, view: model.View) -> None:
        snapshot = cluster.unnarrowed
        if selection.matches_any_work(snapshot) or selection.narrow_view(cluster, view).gpus:
            return
        if not snapshot.knows_pods(selection.namespace):
            self._blind_spots.append(errors.Problem(f"the pods that {self._flags} would match were not listed"))
            return
        raise errors.GpuTopError(
            f"nothing in the snapshot matches {self._flags}, so --fail-on has nothing to judge",
            "Check the spelling. Only a live run can tell a namespace without GPU work from a mistyped one.",
        )


def _has_read_a_card(snapshot: Snapshot) -> bool:
    reports = (probe.report for probe in snapshot.probes.values() if probe.report)
    return any(not device.error for report in reports for device in report.devices)
