"""Turns the findings of `audit`, the rows of `waste` and the jobs of `jobs` into notices, one for each workload."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import audit, findings, incidents, owners, snoozes, waste
from kubectl_gpu_top.core.answers.alerts import places
from kubectl_gpu_top.core.answers.alerts.memory import Notice, digest, grade
from kubectl_gpu_top.core.answers.checks import holders
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.report import actions
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster

_DESCRIBE_POD, _DESCRIBE_NODE = "kubectl gpu-top describe pod -n {} {}", "kubectl gpu-top describe node {}"
_A_WORKLOADS_OWN = (holders.IDLE.code, "ungranted-use")  # Other findings are about a card or a node.
_WITHOUT_CAUSE = grade("without a cause")  # An effect lacks this grade, so it is news when its cause has cleared.


def title(namespace: str | None, workload: str) -> str:
    """Names a workload that is given as `Kind/name`, such as `Job ml/train`."""
    kind, _, name = workload.partition("/")
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"


def size_grades(cards: float | None) -> list[str]:
    """Returns a grade for each doubling, so that waste is news again when it has grown a lot."""
    return [grade("cards", power) for power in range(1, math.floor(cards or 0).bit_length())]


class Maker:
    """Makes the notices of one run, with their owners and snoozes."""

    def __init__(self, cluster: Cluster, owner_labels: str | None = None, flags: Sequence[str] = ()) -> None:
        """`flags`, such as `--context=prod`, make the commands reach the cluster that was read."""
        self._cluster, self._flags = cluster, flags
        self._owners, self._snoozes = owners.Owners(cluster, owner_labels), snoozes.until(cluster)
        self._pods: dict[tuple[str | None, str | None], objects.Pod] = {
            pod.metadata.key: pod for pod in cluster.snapshot.pods
        }

    def of_findings(self, result: audit.Audit, least: findings.Severity) -> list[Notice[findings.Finding]]:
        """Returns notices of the findings that are severe enough. An effect has one too, which follows its cause's."""
        place_of = {id(traced.finding): places.of_finding(traced) for traced in result.traced}
        quiet = {(row.node, row.device, f"{row.namespace}/{row.pod}") for row in result.waste if row.has_served}
        measured, unmeasured = defaultdict(list), []
        for finding in incidents.in_order(findings.at_least(result.findings, least)):
            workload = self._workload_at_fault(finding)
            identity = digest(finding.code, workload) if workload else digest(*finding.identity)
            if finding.code == holders.IDLE.code and (finding.node, finding.device, finding.subject) in quiet:
                unmeasured.append(Notice[findings.Finding](identity=identity, former=_former_findings([finding])))
            else:
                measured[identity].append(finding)
        return [self._of_findings(identity, alike, place_of) for identity, alike in measured.items()] + unmeasured

    def _workload_at_fault(self, finding: findings.Finding) -> str | None:
        if finding.code not in _A_WORKLOADS_OWN or not finding.pod:
            return None
        pod = self._pods.get((finding.namespace, finding.pod))
        return title(finding.namespace, (pod and self._cluster.workload(pod)) or f"Pod/{finding.pod}")

    def _of_findings(
        self, identity: str, alike: list[findings.Finding], place_of: dict[int, str]
    ) -> Notice[findings.Finding]:
        first, workload = alike[0], self._workload_at_fault(alike[0])
        pod_names = [finding.pod for finding in alike]
        category = "waste" if first.code == holders.IDLE.code else "fault"
        ends = [self._snoozes.of(category, finding.node, finding.namespace, [finding.pod]) for finding in alike]
        grades = {grade(finding.severity) for finding in alike}
        if not all(finding.caused_by for finding in alike):
            grades.add(_WITHOUT_CAUSE)
        where = (
            f"of {workload}" if workload else f"on {first.node}" + (f", device {first.device}" if first.device else "")
        )
        return Notice(
            identity=identity,
            title=f"{first.code} {where}",
            subjects=alike,
            grades=sorted(grades),
            places=sorted({place_of[id(finding)] for finding in alike}),
            former=_former_findings(alike),
            incident=first.incident,
            is_urgent=any(finding.severity == "critical" for finding in alike),
            owner=self._owner(first.namespace, pod_names) if workload else self._owners.of(None, node=first.node),
            command=self._command(_DESCRIBE_POD, first.namespace, first.pod)
            if workload
            else self._command(_DESCRIBE_NODE, first.node),
            snoozed_until=min(filter(None, ends)) if all(ends) else None,
        )

    def of_waste(self, rows: Sequence[waste.Row]) -> list[Notice[waste.Row]]:
        """Returns a notice for each workload, dearest first."""
        by_workload = defaultdict(list)
        for row in rows:
            by_workload[title(row.namespace, waste.workload_name(row))].append(row)
        notices = (self._of_waste(workload, its_rows) for workload, its_rows in by_workload.items())
        return sorted(notices, key=lambda notice: -(notice.hourly_cost or 0))

    def _of_waste(self, workload: str, rows: list[waste.Row]) -> Notice[waste.Row]:
        wasted = [row for row in rows if row.may_be_ended]
        if not wasted:
            return Notice(identity=digest(workload), former=_former_rows(rows))
        first, pod_names, total = wasted[0], [row.pod for row in wasted], waste.total(workload, wasted)
        return Notice(
            identity=digest(workload),
            title=workload,
            subjects=wasted,
            grades=sorted({grade(row.reason) for row in wasted}) + size_grades(total.cards),
            places=sorted({places.of_node(row.node) for row in wasted}),
            former=_former_rows(wasted),
            hourly_cost=total.hourly_cost,
            owner=self._owner(first.namespace, pod_names),
            command=self._command(_DESCRIBE_POD, first.namespace, first.pod),
            snoozed_until=self._snoozes.of("waste", namespace=first.namespace, pods=pod_names),
        )

    def of_jobs(self, judged: Sequence[job_rows.Judged], jobs: Sequence[job_rows.Job]) -> list[Notice[job_rows.Job]]:
        pairs = zip(judged, jobs, strict=True)
        return [self._of_job(*pair) for pair in pairs if pair[1].verdict in ("stalled", "straggler", "unknown")]

    def _of_job(self, judged: job_rows.Judged, job: job_rows.Job) -> Notice[job_rows.Job]:
        identity = digest(job.namespace, job.kind, job.name)
        if job.verdict == "unknown":
            return Notice(identity=identity)
        suspects = [(suspect.node, suspect.uuid, suspect.rank) for suspect in job.suspects]
        template = "kubectl gpu-top jobs {} -n {}" if job.namespace else "kubectl gpu-top jobs {}"
        return Notice(
            identity=identity,
            title=title(job.namespace, f"{job.kind}/{job.name}"),
            subjects=[job],
            grades=[grade(job.verdict)],
            places=[*map(places.of_node, job.nodes), places.WINDOW],
            former={identity: grade(job.verdict, suspects)},
            is_urgent=job.verdict == "stalled",
            hourly_cost=job.hourly_cost,
            owner=self._owner(job.namespace, judged.group.pod_names),
            command=self._command(template, job.name, job.namespace),
        )

    def _command(self, template: str, *values: object) -> str:
        return actions.with_flags(shell.command(template, *values), self._flags)

    def _owner(self, namespace: str | None, pod_names: Iterable[str | None]) -> str | None:
        pods = [self._pods[namespace, name] for name in set(pod_names) if (namespace, name) in self._pods]
        return self._owners.of(namespace, pods)


def _former_findings(alike: Iterable[findings.Finding]) -> dict[str, str]:
    return {digest(*finding.identity): grade(finding.severity) for finding in alike}


def _former_rows(rows: Iterable[waste.Row]) -> dict[str, str]:
    return {
        digest(row.node, row.uuid or row.device, row.namespace, row.pod, row.pod_uid): grade(row.reason) for row in rows
    }
