"""Gathers the results of every check on a snapshot, and an inventory of its cards."""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from kubectl_gpu_top.core.answers import checklist, checks, findings, incidents, inventory, openers, prices, waste
from kubectl_gpu_top.core.answers.checks import drift, expectations
from kubectl_gpu_top.core.answers.checks.audited import AuditedFleet, AuditedNode
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import join, model
from kubectl_gpu_top.core.attribution.checks import Checker, base
from kubectl_gpu_top.core.facts.cluster import Cluster


@dataclass
class Audit:
    view: model.View
    joined: model.View  # This is the view as it was before the selection of pods.
    whole_nodes: model.View  # This has all devices of the nodes on which `view` has any.
    findings: list[findings.Finding]  # The worst come first.
    traced: list[checklist.TracedFinding]  # These are the same findings, each with its check.
    by_node: dict[str, checklist.CheckedNode]  # This has every result, whatever was selected or ignored.
    listed_checks: list[base.Check[Any]]  # These have a row in `checks`.
    inventory: list[inventory.Card]
    jobs: list[job_rows.Judged]  # These and the holdings are all that were judged, whatever was selected.
    holdings: list[waste.Judged]
    waste: list[waste.Row]
    scope: str  # These are the names and flags that left pods or findings out.
    unchecked: list[str]  # These warnings say which pools could not be judged, and why.

    @functools.cached_property
    def checks(self) -> list[checklist.Check]:
        """Lists every check on every node. The rows are made on demand, because most commands don't show them."""
        return [row for name in self.whole_nodes.by_node for row in self.by_node[name].rows(self.listed_checks)]

    @functools.cached_property
    def verdicts(self) -> Counter[checklist.Verdict]:
        """Counts the rows of `checks` by their result, without making them."""
        nodes = (self.by_node[name] for name in self.whole_nodes.by_node)
        return Counter(verdict for node in nodes for verdict in node.verdicts(self.listed_checks))

    @functools.cached_property
    def stalled_jobs(self) -> dict[str, list[str]]:
        """Lists the nodes of each stalled job, which is named as namespace/job. Only a window can show one."""
        nodes = defaultdict(list)
        for name, node in self.by_node.items():
            for job in node.stalled_jobs:
                nodes[job].append(name)
        return dict(nodes)


def run(
    cluster: Cluster,
    selection: Selection = Selection(),  # noqa: B008 (frozen)
    rules: waste.Rules = waste.Rules(),  # noqa: B008
    table: prices.Table = prices.Table(),  # noqa: B008
    ignore: Collection[str] = (),
    expected: Sequence[expectations.Expectation] = (),
) -> Audit:
    checker = Checker(cluster, keeps_facts=True)
    view = joined = join.view(cluster, checker=checker)
    jobs = waste.watched_jobs(cluster, joined)
    holdings = list(waste.judge_all(cluster, joined, rules, table, jobs))
    fleet = AuditedFleet(cluster, waste.selected_rows(cluster, holdings, selection))
    expectation_checks = [expectations.check(wanted) for wanted in expected]
    by_node = {
        name: _check_node(AuditedNode(fleet, node, checker.facts[name]), expectation_checks)
        for name, node in joined.by_node.items()
    }
    traced = _without(ignore, [entry for node in by_node.values() for entry in node.traced])
    cards = [card for node in joined.by_node.values() for card in inventory.cards(node)]
    if selection.narrows_pods:
        view = selection.narrow_view(cluster, joined)
        pods = _pods_in(view)
        traced = _concerning(pods, view, traced)
        cards = [card for card in cards if pods.intersection(card.holders)]
    _sort(traced)
    named = dict.fromkeys(name.name for name in selection.pods)  # The typed text is real even under --redact.
    every_check = (*checks.ALL.values(), *expectation_checks)
    return Audit(
        view=view,
        joined=joined,
        whole_nodes=selection.narrow_to_nodes(cluster, joined),
        findings=[entry.finding for entry in traced],
        traced=traced,
        by_node=by_node,
        listed_checks=[check for check in every_check if check.has_row and check.code not in ignore],
        inventory=cards,
        jobs=jobs,
        holdings=holdings,
        waste=fleet.waste_rows,
        scope=" ".join([*named, *selection.pod_flags, *(f"--ignore {code}" for code in sorted(ignore))]),
        unchecked=[] if drift.CODE in ignore else drift.warnings(fleet),
    )


def _check_node(audited: AuditedNode, extra_checks: Sequence[base.Check[AuditedNode]]) -> checklist.CheckedNode:
    """Adds the remaining checks to the results that the join has, and makes findings of all their defects."""
    rows = (row for _, row in audited.fleet.waste_by_node[audited.joined.name])
    stalled_jobs = sorted({f"{row.namespace}/{row.stalled_job}" for row in rows if row.stalled_job})
    checked = checklist.CheckedNode(audited.joined, dict(audited.joined.results), stalled_jobs=stalled_jobs)
    for check in (*checks.AFTER_JOIN, *extra_checks):
        checked.results[check.name] = check.run(audited)
    for any_check in (*checks.ALL.values(), *extra_checks):
        for defect in checked.results[any_check.name].defects:
            if finding := findings.from_defect(any_check, defect, audited.joined):
                openers.add_to_remedy(audited.cluster, audited.joined, finding)
                checked.traced.append(checklist.TracedFinding(finding, any_check, defect))
    incidents.link(checked.traced, audited.probe)
    return checked


def _without(codes: Collection[str], traced: list[checklist.TracedFinding]) -> list[checklist.TracedFinding]:
    kept = [entry for entry in traced if entry.finding.code not in codes]
    ignored = (entry.finding for entry in traced if entry.finding.code in codes)
    incidents.detach_from_ignored(ignored, (entry.finding for entry in kept))
    return kept


def _sort(traced: list[checklist.TracedFinding]) -> None:
    """Puts the worst findings first. Within a severity, effects come after all that could be their causes."""

    def key(entry: checklist.TracedFinding) -> tuple[int, bool, int, int]:
        by_severity, by_code = findings.urgency(entry.finding)
        return by_severity, entry.finding.caused_by is not None, by_code, entry.defect.rank

    traced.sort(key=key)


def _pods_in(view: model.View) -> set[str]:
    holders = {grant.holder for gpu in view.gpus for grant in gpu.grants}
    return holders | {process.owner for gpu in view.gpus for process in gpu.processes}


def _concerning(
    pods: set[str], view: model.View, traced: list[checklist.TracedFinding]
) -> list[checklist.TracedFinding]:
    """Keeps the findings that name one of the pods, and their causes.

    One that names no pod stays if it is on a device that they hold.
    """
    held = {(gpu.node, gpu.device) for gpu in view.gpus if gpu.device and gpu.grants}

    def is_relevant(entry: checklist.TracedFinding) -> bool:
        if entry.check.is_always_shown:
            return True
        finding = entry.finding
        return not pods.isdisjoint(finding.pods) if finding.pods else (finding.node, finding.device) in held

    involved = {entry.finding.incident for entry in traced if entry.finding.incident and is_relevant(entry)}
    return [
        entry
        for entry in traced
        if is_relevant(entry) or (entry.finding.incident in involved and not entry.finding.caused_by)
    ]
